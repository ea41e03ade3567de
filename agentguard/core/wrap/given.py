"""What a front end gives `wrap`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from agentguard.core.backend import PROXY_PORT, Terminal
from agentguard.core.policy.model import Policy

END_OF_TURN = "agentguard-end-of-turn"  # `true` is started with this word


def has_model_tools(policy: Policy) -> bool:
    """A provider's search is network use, so the stricter of the two keys wins."""
    return policy.network.model_tools and policy.approvals.network != "deny"


class ModelServer(NamedTuple):
    """A model's server, behind the relay. The sandbox knows only `address` and `stand_in`."""

    name: str
    url: str
    api: str  # by which the relay reads its requests
    routes: Sequence[str]  # each a method and a path beneath `url`, in which `*` stands for one name
    tool_routes: Sequence[str] = ()  # those that search or fetch
    headers: Sequence[str] = ()  # patterns, for those that the client sends beyond the API's own
    key: str = ""
    key_header: str = ""
    makers_url: str = ""  # what `url` is unless the person sets `url_variable`
    url_variable: str = ""

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{PROXY_PORT}/{self.name}"

    @property
    def stand_in(self) -> str:
        return f"stand-in-{self.name}"


class Program(NamedTuple):
    name: str  # of its home
    command: str  # as the person gave it
    argv: list[str]
    own: str  # the real path of its package, if it is installed on the host
    variables: Mapping[str, str]
    files: Mapping[str, bytes]
    servers: Sequence[ModelServer]
    without_key: str  # for a known client with no server: how to give it one
    telemetry: Sequence[str] = ()  # the hosts to which it reports on itself


class Console(NamedTuple):
    """The person's side of it: a terminal, or pipes."""

    terminal: Terminal | None
    suspend: Callable[[], None]  # returns when the person goes on
    stdin: int | None
    printed: Callable[[int, bytes], None]
    cancel: threading.Event
    begins: Callable[[Sequence[str]], None]  # is given the hosts that it can reach, its models apart
