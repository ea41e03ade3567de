"""What a front end gives `wrap`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from agentguard.core.backend import PROXY_PORT, Outcome, Streams, Terminal
from agentguard.core.policy.model import Policy
from agentguard.core.wrap.dialect import Dialect

END_OF_TURN = "agentguard-end-of-turn"  # `true` is started with this word


def has_model_tools(policy: Policy) -> bool:
    """A provider's search is network use, so the stricter of the two keys wins."""
    return policy.network.model_tools and policy.approvals.network != "deny"


class Credential(Protocol):
    """One that can change while a client runs. Both methods may block, and raise `GuardError`."""

    remedy: str  # for when it cannot be renewed

    def headers(self) -> Mapping[str, str]: ...

    def renew(self, refused: Mapping[str, str]) -> bool:
        """Whether there is now another than the one that a server has refused."""


class Sight(Protocol):
    """What a client's sandbox will have of this host. Paths are absolute."""

    workspace: str
    variables: tuple[str, ...]  # those that the policy passes

    @property
    def hosts(self) -> tuple[str, ...]: ...

    def hides(self, path: str, content: bytes | None = None) -> bool:
        """Whether this file, or with no content this folder, must not be shown even as a copy."""

    def is_projects(self, path: str) -> bool:
        """Whether the project, which an agent can write, decides by a file or a link what is there."""

    def reads(self, path: str) -> bool: ...

    def reaches(self, url: str) -> bool: ...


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
    credential: Credential | None = None  # in place of `key`
    added_headers: Mapping[str, str] = {}  # the person's own, for a gateway
    added_query: Mapping[str, str] = {}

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
    kept: Sequence[str] | None = None  # as for `Home`
    sessions: Sequence[str] = ()
    notes: Sequence[str] = ()  # on its set-up, for the person
    telemetry: Sequence[str] = ()  # the hosts to which it reports on itself
    dialect: Dialect = Dialect()  # of its hooks
    version: str = ""  # if its installation tells


class Wrapped(NamedTuple):
    """How a client's run ended."""

    outcome: Outcome  # its hints say what was refused on its way out, and what was left out of the plan
    resume: Sequence[str]  # the client's arguments that go on with its conversation, if it has had one


class Console(NamedTuple):
    """The person's side of it: a terminal, or pipes."""

    terminal: Terminal | None
    suspend: Callable[[], None]  # returns when the person goes on
    streams: Streams
    cancel: threading.Event
    begins: Callable[[Sequence[str]], None]  # is given the hosts that it can reach, its models apart
