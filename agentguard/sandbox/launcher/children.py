"""Wait for a command's processes, and end every one of them."""

import _socket
import contextlib
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable

from .stages import exit_code
from .wire import Message, Socket

GENTLY, AT_ONCE = b"t", b"k"  # what the host sends to stop a command
PAUSE, RESUME = b"z", b"c"
# Not SIGTSTP, which the kernel drops for a group that no shell controls.
_JOB_CONTROL = {PAUSE: signal.SIGSTOP, RESUME: signal.SIGCONT}
_MOST_GENERATIONS = 100
_GRACE_SECONDS = 1.0
_DRAIN_SECONDS = 0.1  # for what is about to end anyway, such as the far end of `>(tee log)`


class _Stopped(Exception):
    pass


class Children:
    """For a process that inherits its orphaned descendants: PID 1, or a subreaper."""

    def __init__(self, host: Socket) -> None:
        self.group = 0  # outside a PID namespace, the command's process group
        self.requests: dict[int, Callable[[int], None]] = {}  # descriptors to serve while waiting
        self._host = host
        self._codes: dict[int, int] = {}
        # A socket, since a pipe could be opened through /proc and emptied. Once full, it takes no more.
        self._recorded, self.statuses = _socket.socketpair()
        for end in (self._recorded, self.statuses):
            end.setblocking(False)
        self._signals, self._wakeup = _socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def see_through(self, command: Callable[[], int]) -> Message:
        """The report for the host. `command` calls `wait`. On return nothing is left that could write."""
        left: list[str] = []
        try:
            code = command()
            left = self._left_running()
        except _Stopped:
            code = 137
        finally:
            self._end_all()
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        largest = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = used.ru_utime + used.ru_stime
        report = {
            "code": code,
            "left": left,
            "cpu_seconds": seconds,
            "largest_bytes": largest,
            "statuses": b"",
        }
        with contextlib.suppress(BlockingIOError):
            report["statuses"] = self._recorded.recv(1 << 16)
        return report

    def _left_running(self) -> list[str]:
        """The names of the children that outlast the command."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._reap():
            if time.monotonic() > deadline:
                return list(_own_children().values())
            self._serve(self._poll(), _DRAIN_SECONDS / 10)
        return []

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return True
                self._codes[pid] = exit_code(status)
        except ChildProcessError:
            return False

    def wait(self, pid: int) -> int:
        """Raises _Stopped when the host says so, or is gone."""
        poll = self._poll()
        while pid not in self._codes:
            self._serve(poll, None)
        return self._codes.pop(pid)

    def _poll(self, *, heed_host: bool = True) -> "select.poll":
        poll = select.poll()
        for fd in (self._signals.fileno(), *self.requests):
            poll.register(fd, select.POLLIN)
        if heed_host:
            poll.register(self._host.fileno(), select.POLLIN)
        return poll

    def _serve(self, poll: "select.poll", seconds: float | None) -> None:
        for fd, event in poll.poll(seconds and seconds * 1000):
            if fd == self._host.fileno():
                order = self._host.recv(1) if event == select.POLLIN else AT_ONCE
                if order in _JOB_CONTROL:
                    self._signal_all(_JOB_CONTROL[order])
                    continue
                if order == GENTLY:
                    self._terminate()
                raise _Stopped
            if fd == self._signals.fileno():
                if signal.SIGTERM in self._signals.recv(4096):
                    raise _Stopped
                self._reap()
            elif event & select.POLLIN:
                self.requests[fd](fd)
            else:
                poll.unregister(fd)

    def _terminate(self) -> None:
        if self.group:  # its leader blocks SIGTERM, and would start the next stage
            os.kill(self.group, signal.SIGKILL)
        self._signal(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._reap() and time.monotonic() < deadline:
            self._serve(self._poll(heed_host=False), 0.01)  # what tidies up may need its calls answered

    def _end_all(self) -> None:
        self._signal_group(signal.SIGKILL)
        while self._reap():
            self._signal(signal.SIGKILL)
            if select.select([self._signals], [], [], 0.01)[0]:
                self._signals.recv(4096)

    def _signal_group(self, number: int) -> None:
        if self.group:
            with contextlib.suppress(OSError):
                os.killpg(self.group, number)

    def _signal(self, number: int) -> None:
        self._signal_group(number)
        # For PID 1, -1 is everything in its namespace and nothing else.
        pids = [-1] if os.getpid() == 1 else list(_own_children())
        for pid in pids:
            with contextlib.suppress(OSError):
                # Each gets it once: many programs take a second SIGTERM as the order to leave at once.
                if pid == -1 or os.getpgid(pid) != self.group:
                    os.kill(pid, number)

    def _signal_all(self, number: int) -> None:
        """Also those in groups of their own. Parents go first, since a stopped one starts and reaps none."""
        self._signal(number)
        if os.getpid() == 1:  # which has reached its whole namespace
            return
        seen = {os.getpid()}
        for _ in range(_MOST_GENERATIONS):
            if not (pids := _children_of(seen).keys() - seen):
                return
            for pid in pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            seen |= pids


def _own_children() -> dict[int, str]:
    """With names. No other process gets their IDs before they are reaped. Theirs become ours as they die."""
    return _children_of({os.getpid()})


def _children_of(parents: set[int]) -> dict[int, str]:
    found = {}
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    for name in filter(str.isdigit, names):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            up_to_name, _, after_name = file.read().rpartition(b")")  # the name may hold anything
            parent = int(after_name.split()[1])
            if parent in parents:
                found[int(name)] = os.fsdecode(up_to_name.partition(b"(")[2])
    return found


def lower_limit(which: int, value: int) -> None:
    _, hard = resource.getrlimit(which)
    if hard != resource.RLIM_INFINITY:
        value = min(value, hard)
    resource.setrlimit(which, (value, value))
