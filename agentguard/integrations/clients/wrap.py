"""How a client is set up in the sandbox: what its `wrap.toml` holds."""

from agentguard.integrations.clients.settings import Settings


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
