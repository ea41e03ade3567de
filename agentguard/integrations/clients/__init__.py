"""What differs between agents' clients. Each is a folder of TOML files here, named for its program."""

import functools
import tomllib
from pathlib import Path

import msgspec

from agentguard.integrations.clients.settings import Settings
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


class Launch(Settings, frozen=True):
    """The client on the host, with agentguard's tools in place of its own.

    Its placeholders are `$folder`, which holds `files`; `$server`, a script for `sh` that starts the server;
    `$listed`, a file made once the client has asked for the tools; and `$workspace`, escaped for JSON.
    """

    remaining: str = ""  # the built-in tools that the model still sees
    on_host: str = ""  # what the client's own configuration can still run
    home_variable: str = ""  # for a client that reads settings only in its home: `$folder/home` stands in
    catalog: Catalog | None = None
    other_servers: OtherServers | None = None
    features: Features | None = None


class Client(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    program: str
    title: str
    package: str  # on npm
    mcp_name: str  # what it calls itself to a server
    page_bytes: int  # the most of one result that is sure to reach its model
    launch: Launch
    wrap: Wrap


@functools.cache
def load(name: str) -> Client:
    def read(part: str) -> dict[str, object]:
        return tomllib.loads((_FOLDER / name / f"{part}.toml").read_text())

    parts = {"program": name, "launch": read("launch"), "wrap": read("wrap")}
    return msgspec.convert(read("client") | parts, Client)


def by_mcp_name(name: str) -> Client | None:
    return next((client for client in map(load, NAMES) if client.mcp_name == name), None)
