"""How a client is set up in the sandbox: what its `wrap.toml` holds."""

import tomllib
from pathlib import Path
from typing import Literal

import msgspec

from agentguard.integrations.clients.settings import ClientSettings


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


class Wrap(ClientSettings, frozen=True):
    """The client in the sandbox, with its own prompts off.

    A file whose path starts with `~/` is put in its home, if that lacks it.
    """

    providers: tuple[Provider, ...] = ()
    without_key: str = ""  # what to do when no provider has a key or a base URL
    passed: tuple[str, ...] = ()  # variables of the person's that it gets
    # The relay refuses a whole request for one tool of the provider's, so the client must not offer any.
    without_model_tools: ClientSettings = ClientSettings()


def for_any_program() -> Wrap:
    text = Path(__file__).with_name("any_program.toml").read_text()
    return msgspec.convert(tomllib.loads(text), Wrap)
