"""How a client is set up in the sandbox: what its `wrap.toml` holds."""

import tomllib
from pathlib import Path
from typing import Literal

import msgspec

from agentguard.integrations.clients.settings import ClientSettings


class Renewal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A run of the client that renews its login and asks no model."""

    arguments: tuple[str, ...]
    input: str = ""  # its standard input stays open until it prints `until`
    until: str = ""


class Login(ClientSettings, frozen=True, kw_only=True):
    """A subscription. Keys are paths with dots. Its `files` give the client `$stand_in` and the `$plan`."""

    file: str  # in the person's home
    token: str
    ends_ms: str = ""  # if the token does not say when it expires
    plan: str = ""
    headers: dict[str, str] = msgspec.field(default_factory=dict)  # which go with the token, each from a key
    url: str
    url_setting: str = ""
    path: str = ""  # of inference, beneath either
    follows_variable: bool = False  # whether the client itself sends it to the provider's `url_variable`
    command: str  # by which the person logs in
    renewals: tuple[Renewal, ...]  # tried in turn, until the token has changed


class Gateway(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For a client whose settings choose one of several `tables`. The other keys are within that."""

    chosen_by: str
    makers: str  # the name that needs no table
    tables: str
    url: str
    key: str
    key_variable: str
    key_command: str
    key_arguments: str
    headers: str
    header_variables: str
    query: str
    takes_login: str


class Provider(ClientSettings, frozen=True, kw_only=True):
    """A model's server. Its settings hold only while it is reached through the relay, at `$address`."""

    name: str
    api: Literal["anthropic", "openai", "google"]  # by which the relay reads its requests
    keys: dict[str, str]  # variables, each with the header that carries it; the first that is set counts
    url_variable: str
    url: str
    routes: tuple[str, ...]  # all that passes: a method and a path beneath the URL. `*` stands for one name
    tool_routes: tuple[str, ...] = ()  # these pass too under `network.model_tools`
    headers: tuple[str, ...] = ()  # patterns, for those that the client sends beyond the API's own
    # What the person's own settings and files can say. Keys are paths with dots.
    url_setting: str = ""
    headers_variable: str = ""  # with a `Name: value` on each line
    key_command: str = ""
    stored_keys: dict[str, str] = msgspec.field(default_factory=dict)  # by file
    key_variable: str = ""  # the one of `keys` as which a key from these counts
    other_routes: tuple[str, ...] = ()  # variables that choose a cloud which the relay cannot serve
    gateway: Gateway | None = None
    login: Login | None = None


class Wrap(ClientSettings, frozen=True):
    """The client in the sandbox, with its own prompts off.

    A file whose path starts with `~/` is put in its home, if that lacks it.
    """

    providers: tuple[Provider, ...] = ()
    without_key: str = ""  # what to do when no provider has a key or a base URL
    # Its home is made afresh for each run, but for these. Neither should hold settings or code.
    # `$short_name` is the workspace's.
    sessions: tuple[str, ...] = ()  # folders of transcripts, which every plan shares
    kept: tuple[str, ...] | None = None  # what lasts until a rejection in its plan; by default, all
    passed: tuple[str, ...] = ()  # variables of the person's that it gets
    # The relay refuses a whole request for one tool of the provider's, so the client must not offer any.
    without_model_tools: ClientSettings = ClientSettings()


def for_any_program() -> Wrap:
    text = Path(__file__).with_name("any_program.toml").read_text()
    return msgspec.convert(tomllib.loads(text), Wrap)
