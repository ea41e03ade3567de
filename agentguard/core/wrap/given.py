"""What a front end gives `wrap`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from agentguard.core.backend import Route, Terminal

END_OF_TURN = "agentguard-end-of-turn"  # `true` is started with this word


class Program(NamedTuple):
    name: str  # of its home
    command: str  # as the person gave it
    argv: list[str]
    own: str  # the real path of its package, if it is installed on the host
    variables: Mapping[str, str]
    files: Mapping[str, bytes]
    hosts: Sequence[str]
    routes: Sequence[Route]


class Console(NamedTuple):
    """The person's side of it: a terminal, or pipes."""

    terminal: Terminal | None
    suspend: Callable[[], None]  # returns when the person goes on
    stdin: int | None
    printed: Callable[[int, bytes], None]
    cancel: threading.Event
    begins: Callable[[Sequence[str]], None]  # is given the hosts that it can reach, its routes apart
