"""What differs between agents' clients. Each is one TOML file in this folder, named for its program."""

import functools
import tomllib
from pathlib import Path

import msgspec

from agentguard.integrations.clients.settings import Settings

_FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in _FOLDER.glob("*.toml"))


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


class Provider(Settings, frozen=True, kw_only=True):
    """A model's server. Its settings hold only while it is reached through the proxy, at `$address`."""

    name: str
    keys: list[str]  # variables; the first that is set counts
    url_variable: str
    url: str


class Wrap(Settings, frozen=True):
    """The client in the sandbox, with its own prompts off and `$end_of_turn` as its hook.

    A file whose path starts with `~/` is put in its home, if that lacks it.
    """

    providers: tuple[Provider, ...] = ()
    login_hosts: tuple[str, ...] = ()  # reached only when there is no key and no base URL
    passed: tuple[str, ...] = ()  # variables of the person's that it gets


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
    table = tomllib.loads((_FOLDER / f"{name}.toml").read_text())
    return msgspec.convert(table | {"program": name}, Client)


def by_mcp_name(name: str) -> Client | None:
    return next((client for client in map(load, NAMES) if client.mcp_name == name), None)
