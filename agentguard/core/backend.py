"""What every backend is given, and what it returns."""

import os
import select
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, runtime_checkable

from agentguard.core.files import Disk, Entry, Node, View, Workspace
from agentguard.core.plan.caches import Caches
from agentguard.core.plan.operations import Statuses
from agentguard.core.policy.model import Policy
from agentguard.core.policy.script import Script
from agentguard.errors import Denied

if TYPE_CHECKING:
    import socket


class Proxy(Protocol):
    def __call__(self, listener: "socket.socket", pid: int = 0, /) -> AbstractContextManager[object]:
        """While entered, serves a socket that listens in the sandbox whose first process is `pid`."""


def is_offline(backend: "Backend") -> bool:
    """Whether it says that it cannot hold a command to the proxy. It need not have been started."""
    return getattr(backend, "is_offline", False)


def no_network(backend: str) -> Denied:
    message = f"this command needs the network, and the {backend} backend cannot hold it to network.allow"
    hint = (
        "ask the user to run it. Only the namespaces backend can; `agentguard doctor` says how to get that."
    )
    return Denied("command_denied", message, hint)


def no_input(why: str) -> Denied:
    hint = "put the input in a file of the project, as in 'PROGRAM < FILE'; or run this with `</dev/null`."
    return Denied("command_denied", f"the command was given standard input, and {why}", hint)


CLIENT_HOME, CLIENT_SETTINGS = "/run/agentguard/client", "/run/agentguard/settings"  # in the sandbox
# The stops that cost a command its changes: they are too large, or it may yet run again from its start.
DROPPING = ("disk_mb", "refused")
GENTLE_STOPS = ("timeout_seconds", "cancelled")  # these start with SIGTERM, at which a build tidies up
PROXY_PORT = 31280  # on the sandbox's own loopback, below the ports that the kernel hands out


class Terminal(NamedTuple):
    """A command's own pseudo-terminal is made in the sandbox. The person's never enters it."""

    size: bytes  # a `struct winsize`
    relay: Callable[[int], AbstractContextManager[object]]  # serves the master's side while it is entered


Pause = Callable[[], AbstractContextManager[object]]  # while entered, a command and its clock stand still


class Streams(NamedTuple):
    """The person's own three, which a command uses through pipes and terminals of its own."""

    stdin: int | None
    # Is given 0 for standard output, the data, and a test of whether to stop waiting for the reader.
    # Raises `BrokenPipeError` once that has gone.
    printed: Callable[[int, bytes, Callable[[], bool]], None]
    screen: bytes | None = None  # the `struct winsize` of standard output, if that is a terminal
    is_joined: bool = False  # both outputs lead to one place, so their order matters
    is_fed: Callable[[], bool] = lambda: False  # input has come already, or a pipeline's stage may send some
    # Entered while the command runs, by a backend that can pause it.
    pausable: Callable[[Pause], AbstractContextManager[object]] = nullcontext

    def has_input(self) -> bool:
        """Unless it `is_fed`, data has a second to come: many callers leave a pipe open and never write."""
        if self.stdin is None or os.isatty(self.stdin):
            return False
        if self.is_fed():
            return True
        waiting = select.poll()
        waiting.register(self.stdin, select.POLLIN)
        return any(event & select.POLLIN for _, event in waiting.poll(1000))


class Exec(NamedTuple):
    """A program that a shell is starting."""

    argv: list[str]  # with its file's absolute path first
    cwd: str
    variables: Iterable[tuple[str, str]]  # those that the shell was not given
    # Of a client's: copies of its standard input and output, which close with the stack. Raises `OSError`.
    streams: Callable[[ExitStack], tuple[int, int]] | None = None


Ruling = Literal["allowed", "wrapper", "refused"]  # what a wrapper starts is judged too


class Background(NamedTuple):
    plan_folder: str  # of which the job's `folder` is a copy
    started: Callable[[int, int], None]  # is given its network namespace, to keep, and its first process
    printed: Callable[[int, bytes], None]  # 0 is standard output


class Home(NamedTuple):
    """A client's. `own` is its plan's, and `shared` its workspace's."""

    own: str
    kept: Sequence[str] | None  # the paths in `own` that outlast a run; None for all
    shared: str
    sessions: Sequence[str]  # the folders that it has from `shared`


class Client(NamedTuple):
    """An agent's own program. Its changes are read while it runs, and outlive its guard."""

    folder: str  # where they collect
    home: Home
    files: Mapping[str, bytes]  # by path in CLIENT_SETTINGS; or, after `~/`, in the home, if that lacks it
    judge: Callable[[Exec], str | None]  # of each program at any depth; returns why it may not start
    listed: Callable[[int, int], AbstractContextManager[object]]  # as `started` above, but only lent


# What these write is taken for a product. Cargo and its like also format sources, and build into scratch.
BUILD_TOOLS = frozenset(
    ["make", "gmake", "bmake", "ninja", "samu", "cc", "c++", "gcc", "g++", "clang", "clang++", "javac", "tsc"]
)


MOST_COMPARED = 1 << 20  # bytes of a file that may have been moved into scratch, and edited there


class Span(NamedTuple):
    """Of modification times: those after `start`, up to `end`."""

    start: int
    end: int = 2**63


class RunView(Disk):
    """A lasting run's own mounts of the view. What is written here, the run sees at once."""

    written: Disk  # only what has been written, by the run or by us. A removal is a special file
    pushed: set[str]  # the paths that we wrote, which are no effect of a job

    @abstractmethod
    def renew(self) -> None:
        """Have the mounts forget what they know of the workspace, but for what the run holds open."""


Follow = Callable[[RunView], AbstractContextManager[object]]  # entered for as long as the run lasts


class Snapshot(NamedTuple):
    """All that a lasting run has changed, against the version that it is on."""

    effects: "Mapping[str, Effect]"
    special: list[str]  # what no plan can hold
    too_large: list[str]


@dataclass(frozen=True)
class Job:
    script: Script
    view: View  # the files that the command must see; hidden paths are not part of it
    policy: Policy
    folder: str  # this plan's, for layers, mirrors and scratch; one job at a time; may vanish between jobs
    cache: str  # for toolchains; shared only with the plan's commands that are trusted as far as this one
    timeout_seconds: float
    is_scratch: Callable[[str, bool], bool]  # (path, is a folder); true of a folder means all beneath it
    secrets: Mapping[str, str] = field(default_factory=dict)  # values for `Stage.secrets`
    proxy: Proxy | None = None  # the one way out; a backend that cannot enforce that refuses the job
    cancel: threading.Event | None = None
    interrupted: Callable[[KeyboardInterrupt], None] | None = None  # with it, a first Ctrl-C only cancels
    secret_spans: Callable[[str], list[tuple[int, int]]] = lambda text: []  # where a text holds secrets
    judge: Callable[[Exec], Ruling] | None = None  # of a shell, for a backend that has `sees_execs`
    terminal: Terminal | None = None  # for a script of one stage, on a local backend
    streams: Streams | None = None  # with these, only an excerpt of the output is kept, so it has no limit
    keeps_effects: bool = True  # else only their paths matter
    retimed: Mapping[str, Node] = field(default_factory=dict)  # files of the view, with the time to give each
    builds: list[Span] = field(default_factory=list)  # a backend that sees programs adds when BUILD_TOOLS ran
    # The rest is for a `LiveBackend`.
    loopback: int | None = None  # the network namespace to share
    is_beside_jobs: bool = False  # it could reach one, by their loopback or by a socket in a lasting /tmp
    background: Background | None = None
    follow: Follow | None = None
    reached: Callable[..., object] | None = None  # logs a connection to one of `network.host_ports`
    published: Sequence["socket.socket"] = ()  # listening on the host, for the same ports inside
    client: Client | None = None  # then `run` returns no effects: `snapshot` reads them
    caches: Caches | None = None  # the plan's, for a backend that can lay `cache` over what was downloaded


class Effect(NamedTuple):
    entry: Entry | None  # None: gone, with everything beneath it. Content is already in `view.blobs`.
    mtime_ns: int = 0


class Shown(NamedTuple):
    """The output as a terminal would show it, cut after it was cleaned."""

    stdout: bytes
    stderr: bytes
    truncated: bool
    overwritten: bool


@dataclass(frozen=True)
class Outcome:
    exit_code: int  # 128 + N after signal N; 124 after a timeout; 127 when the program is missing
    stdout: bytes
    stderr: bytes
    # Paths that may differ from the view. Of scratch, only what a file may have been moved to.
    # Empty after a stop that is among `DROPPING`.
    effects: Mapping[str, Effect] = field(default_factory=dict)
    stopped: str | None = None  # "cancelled", "refused" by the judge, or the key under [limits] that was hit
    truncated: bool = False
    usage: Mapping[str, float] = field(default_factory=dict)  # seconds, cpu_seconds, memory_mb, processes
    hints: tuple[str, ...] = ()  # for a kernel denial, the setting that lifts it; files that were left out
    processes: tuple[tuple[str, ...], ...] | None = None  # the first programs that started; None: not seen
    started: int = 0  # how many there were in all
    shown: Shown | None = None  # None: it is made from `stdout` and `stderr`
    pipelines: tuple[Statuses, ...] = ()  # those in which a stage failed

    @property
    def complaints(self) -> bytes:
        """Standard error. If a failed command has none, `2>&1` may have put them in its output."""
        return self.stderr or (self.stdout[-4096:] if self.exit_code else b"")

    @property
    def was_killed(self) -> bool:
        """Whether it was stopped at once. What a build had half written would pass for up to date."""
        return bool(self.stopped) and self.stopped not in GENTLE_STOPS


class Backend(Protocol):
    """Made by calling its entry point with the policy. Errors are `GuardError`s; then nothing is left."""

    name: str

    def unavailable(self, workspace: str) -> str | None:
        """Why it cannot run here and what fixes that, or None. Found by a real launch.

        No program may be taken from `workspace`, which an agent can write.
        """

    def run(self, job: Job) -> Outcome: ...

    def close(self) -> None: ...


@runtime_checkable
class LiveBackend(Backend, Protocol):
    """One for runs that last, jobs and clients: it has a private loopback, and reaches into their views."""

    def copy_layers(self, folder: str, to: str) -> None:
        """Give a job's new folder what the plan's holds now."""

    def adopt(self, job: Job) -> str:
        """Give the folder of `job`, on its view, what the last run wrote to scratch. Returns why not."""

    def cannot_wrap(self, workspace: Workspace) -> str:
        """Why no client can run on it. Empty if one can."""

    def snapshot(self, job: Job, folder: str, added: Iterable[str], room: int, *, running: bool) -> Snapshot:
        """Of the client whose changes collect in `folder`.

        `added` are the paths that only that folder has held; `room` is in bytes.
        """
