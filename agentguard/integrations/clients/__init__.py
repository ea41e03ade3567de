"""What differs between agents' clients. Each is a folder of TOML files here, named for its program.

A later major version has a folder in that, named for its number, whose files replace the keys they give.
"""

import functools
import tomllib
from pathlib import Path

import msgspec

from agentguard.integrations.clients.settings import ClientSettings
from agentguard.integrations.clients.setup import Setup
from agentguard.integrations.clients.wrap import Wrap

_FOLDER = Path(__file__).parent
NAMES = sorted(path.parent.name for path in _FOLDER.glob("*/client.toml"))


class Catalog(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The client's list of models, which brings tools of its own. A copy with `changes` goes into `file`."""

    listing: list[str]
    file: str
    changes: str  # a JSON object, since TOML has no null


class OtherServers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For a client that can turn its MCP servers off only one by one, each as `$name`."""

    listing: list[str]
    arguments: list[str]


class Features(OtherServers, frozen=True):
    """Likewise, for each of `names` that starts a line of the listing."""

    names: list[str]


class ProjectSkills(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For a client that gets them only with the project's settings. Each is written `into` as a skill."""

    patterns: list[str]
    into: str


class Launch(ClientSettings, frozen=True, kw_only=True):
    """The client on the host, with agentguard's tools in place of its own.

    Its placeholders are `$folder`, which holds `files`; `$server`, a script for `sh` that starts the server;
    `$listed`, a file made once the client has asked for the tools; and `$workspace`, escaped for JSON.
    """

    tested: str  # the version in which all this was seen to hold
    remaining: str = ""  # the built-in tools that the model still sees
    on_host: str = ""  # what the person's own configuration can still run
    home_variable: str = ""  # for a client that reads settings only in its home: `$folder/home` stands in
    root_settings: str = ""  # a folder of the machine's settings, which it skips unless it sees root own them
    skills: tuple[str, ...] = ()  # the person's folders of them, whose files its model can read as resources
    project_skills: ProjectSkills | None = None
    catalog: Catalog | None = None
    other_servers: OtherServers | None = None
    features: Features | None = None


class KnownClient(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    program: str
    title: str
    package: str  # on npm
    mcp_name: str  # what it calls itself to a server
    page_bytes: int  # the most of one result that is sure to reach its model
    # What it reads in a project's folders that can name a program, and that no flag turns off in every
    # version. A folder ends with a slash.
    project_settings: list[str]
    launch: Launch
    wrap: Wrap
    setup: Setup
    answers_questions: bool = True  # false for one that offers to, and may then leave them open
    telemetry: list[str] = []  # the hosts to which it reports on itself, as for `network.allow`


def read_part(name: str, major: str, part: str) -> dict[str, object]:
    base, later = _FOLDER / name / f"{part}.toml", _FOLDER / name / major / f"{part}.toml"
    table = tomllib.loads(base.read_text())
    return table | tomllib.loads(later.read_text()) if major and later.exists() else table


@functools.cache
def load(name: str, major: str = "") -> KnownClient:
    parts = {part: read_part(name, major, part) for part in ("launch", "wrap", "setup")}
    return msgspec.convert(read_part(name, major, "client") | parts | {"program": name}, KnownClient)


def telemetry(name: str) -> list[str]:
    return load(name).telemetry if name in NAMES else []


def later_majors(name: str) -> list[str]:
    return sorted(path.name for path in (_FOLDER / name).glob("[0-9]*"))


def by_mcp_name(name: str) -> KnownClient | None:
    return next((client for client in map(load, NAMES) if client.mcp_name == name), None)
