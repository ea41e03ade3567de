"""The host's side of the launcher: keep the next sandbox ready, and run one command in it."""

import _socket
import contextlib
import dataclasses
import os
import re
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator

from agentguard.base.display import some
from agentguard.core.backend import GENTLE_STOPS, Streams
from agentguard.core.run.pipelines import failed_in
from agentguard.errors import Failed
from agentguard.sandbox.launcher.children import AT_ONCE, GENTLY, PAUSE, RESUME
from agentguard.sandbox.launcher.stages import open_terminal
from agentguard.sandbox.launcher.wire import Message, Socket, receive, send
from agentguard.sandbox.local.hints import about_owners, hints_for
from agentguard.sandbox.local.limits import MB, Meter
from agentguard.sandbox.local.openings import serving
from agentguard.sandbox.local.spawn import take_launcher
from agentguard.sandbox.local.watch.watcher import Watcher
from agentguard.sandbox.output.collect import collect, stopped_status
from agentguard.sandbox.protocol import Job, Outcome

_START_SECONDS = 30.0
_END_SECONDS = 5.0
_DOCTOR = "`agentguard doctor` shows what this machine enforces, and how to get what is missing."


class NotStarted(Failed):
    """Nothing ran."""

    def __init__(self, cause: str) -> None:
        super().__init__("sandbox_unavailable", f"the sandbox did not start: {cause}", _DOCTOR)
        self.cause = cause


class NoOverlay(NotStarted):
    """An overlay cannot be had for this workspace and state folder."""


class Launcher:
    def __init__(self, *, confines: bool = True) -> None:
        self._confines = confines
        self._owner = os.getpid()
        self._pid = 0
        self._control: Socket | None = None
        self._mounts: int | None = None
        self._spare: tuple[Message, Socket] | None = None  # with the spec that it was prepared for
        self._last: Message = {}
        self._runs = 0
        self._asking_for_socket = threading.Lock()
        self.sees_execs = False  # as the last probe found

    def _request(self, spec: Message, *loopback: int) -> Socket:
        if self._control is None:
            with contextlib.suppress(OSError):
                self._mounts = os.open("/proc/self/mounts", os.O_RDONLY)
            self._pid, self._control = take_launcher(confines=self._confines)
        ours, theirs = _socket.socketpair()
        with contextlib.closing(theirs):
            try:
                send(self._control, spec, theirs.fileno(), *loopback)
            except OSError:
                ours.close()
                raise
        ours.settimeout(_START_SECONDS)
        return ours

    def _take_spare(self, spec: Message) -> tuple[Socket, int] | None:
        """The sandbox that was prepared ahead, if it still fits."""
        # It has a copy of the mounts as they were. The kernel marks our list when one comes or goes.
        remounted = self._mounts is not None and _has_event(self._mounts, select.POLLPRI)
        if self._spare is None or self._spare[0] != spec or remounted:
            self._drop_spare()
            return None
        _, channel = self._spare
        self._spare = None
        with contextlib.suppress(OSError, EOFError, NotStarted):
            pid = _answer(channel)[0]["pid"]
            if _is_open(channel):
                return channel, pid
        channel.close()
        return None

    def _drop_spare(self) -> None:
        if self._spare is None:
            return
        _, channel = self._spare
        self._spare = None
        with contextlib.closing(channel), contextlib.suppress(OSError, EOFError, NotStarted):
            _answer(channel)  # until it answers, it may be renewing folders that the next one needs

    def _take(self, spec: Message, *loopback: int) -> tuple[Socket, int]:
        """A prepared sandbox, and the ID of its first process."""
        if ready := self._take_spare(spec):
            return ready
        if self._control and not _is_open(self._control):
            self.close()  # someone killed it since the last command
        try:
            with contextlib.ExitStack() as stack:
                channel = stack.enter_context(contextlib.closing(self._request(spec, *loopback)))
                pid = _answer(channel)[0]["pid"]
                stack.pop_all()
                return channel, pid
        except (OSError, EOFError) as error:
            self.close()
            raise NotStarted(f"the launcher ({sys.executable}) did not answer: {error!r}") from None

    def socket_in(self, loopback: int, family: int) -> int:
        """An unconnected TCP socket in a running sandbox's network namespace. Any thread may ask."""
        with (
            self._asking_for_socket,
            contextlib.closing(self._request({"socket": family}, loopback)) as channel,
        ):
            message, fds = receive(channel)
        if not fds:
            raise OSError(message["error"])
        return fds[0]

    def probe(self, spec: Message, work: Message) -> str | None:
        """Set up a whole sandbox, with no command in it. Returns why that failed."""
        try:
            channel, _ = self._take(spec)
            with contextlib.closing(channel), _streams(channel, work), _handed_over(channel) as fds:
                self.sees_execs = "calls" in fds
                _answer(channel)
        except NotStarted as error:
            return error.cause
        except (OSError, EOFError) as error:
            return f"the sandbox was killed while it started: {error!r}"
        return None

    def run(
        self,
        job: Job,
        spec: Message,
        work: Message,
        folders: list[str],
        as_known: Callable[[str], str] = str,
        serve_view: Callable[
            [dict[str, int]], contextlib.AbstractContextManager[object]
        ] = contextlib.nullcontext,
    ) -> Outcome:
        """`folders` are the host's paths to which the command can write. On return, none of it still runs."""
        began = time.monotonic()
        work = work | {"terminal": job.terminal and job.terminal.size}
        shared = [job.loopback] if job.loopback and spec.get("joins") else []
        channel, pid = self._take(spec, *shared)
        meter = Meter(job.policy.limits, pid, folders, lasts=bool(job.client or job.background))

        def tell(order: bytes) -> None:
            with contextlib.suppress(OSError):
                channel.send(order)

        def stop(reason: str) -> None:
            tell(GENTLY if reason in GENTLE_STOPS else AT_ONCE)

        def pause(is_paused: bool) -> None:
            tell(PAUSE if is_paused else RESUME)

        def check() -> str | None:
            if watcher:
                watcher.tend()
            return meter.check()

        with contextlib.ExitStack() as stack:
            stack.callback(channel.close)
            try:
                pipes = stack.enter_context(_streams(channel, work, job.streams))
                with _handed_over(channel) as fds, serve_view(fds), serving(job, fds, pid, self.socket_in):
                    watcher = _watcher(job, work, fds, as_known)
                    serve = {watcher.source: watcher.serve} if watcher else {}
                    if watcher:
                        stack.callback(watcher.builds.close)
                    output = collect(
                        job, pipes, stop, done=channel.fileno(), check=check, serve=serve, pause=pause
                    )
                if output.stopped and _is_open(channel):  # it was told to stop and did not
                    raise EOFError
                report = _answer(channel)[0]
            except BaseException as error:
                _end(channel)
                if not isinstance(error, EOFError | ConnectionError | TimeoutError):
                    raise
                self.close()
                message = "the sandbox was lost while the command ran"
                raise Failed("backend_error", message, "run it again.") from None
        self._last, self._runs = spec, self._runs + 1
        stopped = output.stopped
        if stopped != "refused" and (report.get("full") or meter.over_disk()):
            stopped = "disk_mb"
        code = stopped_status(stopped, report["code"]) if stopped else report["code"]
        usage = {
            "seconds": round(time.monotonic() - began, 3),
            "cpu_seconds": round(report["cpu_seconds"], 3),
            "memory_mb": round(max(meter.memory, report["largest_bytes"]) / MB, 1),
            "processes": meter.processes,
        }
        said = output.stdout[-4096:] + output.stderr[-8192:]
        hints: tuple[str, ...] = ()
        if not job.client:  # whose output is not a command's
            hints = hints_for(job, spec["backend"], said) if code and not stopped else ()
            hints += _left_running(report["left"])
        if watcher:
            hints += watcher.hints + about_owners(watcher.processes)
            output = dataclasses.replace(output, processes=tuple(watcher.processes), started=watcher.started)
        pipelines = failed_in(report["statuses"])
        return dataclasses.replace(
            output, exit_code=code, stopped=stopped, usage=usage, hints=hints, pipelines=pipelines
        )

    def prepare_next(self) -> None:
        """A sandbox like the last. Not after the first command: a process that runs only one is common."""
        if self._runs > 1 and not self._last.get("joins"):
            with contextlib.suppress(OSError):
                self._spare = self._last, self._request(self._last)

    def close(self) -> None:
        self._drop_spare()
        if self._control:
            self._control.close()
        if self._pid:
            # Our own child, not yet reaped, so the ID is still its own. The sandboxes die with it.
            with contextlib.suppress(OSError):
                if not os.waitpid(self._pid, os.WNOHANG)[0]:
                    os.kill(self._pid, 9)
                    os.waitpid(self._pid, 0)
        if self._mounts is not None:
            os.close(self._mounts)
        self._pid, self._control, self._mounts = 0, None, None

    def __del__(self) -> None:
        # A fork of the host has a copy of this object, but the launcher is not its to end.
        if self._owner == os.getpid():
            self.close()


def _answer(channel: Socket) -> tuple[Message, list[int]]:
    message, fds = receive(channel)
    if "error" in message:
        failure = NoOverlay if "overlay" in message else NotStarted
        raise failure(message["error"])
    return message, fds


@contextlib.contextmanager
def _handed_over(channel: Socket) -> Iterator[dict[str, int]]:
    """The descriptors that a sandbox sends just before its command starts."""
    message, received = _answer(channel)
    fds = dict(zip(message["names"], received, strict=True))
    try:
        yield fds
    finally:
        for fd in fds.values():
            os.close(fd)


def _left_running(names: list[str]) -> tuple[str, ...]:
    if not names:
        return ()
    plain = [re.sub(r"[^\w.+-]", "?", name) for name in names]  # a process chooses its own name
    killed = f"still running when the command ended, and killed: {some(plain)}."
    return (f"{killed} To keep a server running, pass background to run_command.",)


def _watcher(job: Job, work: Message, fds: dict[str, int], as_known: Callable[[str], str]) -> Watcher | None:
    if "calls" not in fds:
        if job.judge or job.client:
            raise NotStarted("the programs that a shell starts can no longer be seen")
        return None
    if job.client:
        from agentguard.sandbox.local.watch.client import ClientWatcher

        _, (last,) = work["pipelines"][-1]
        return ClientWatcher(job, fds, last, as_known)
    shell = None
    if job.judge:
        _, (shell,) = work["pipelines"][-1]
    return Watcher(job, fds, shell, as_known)


def _end(channel: Socket) -> None:
    """End a command that is still running, and wait: the caller is about to remove what it wrote."""
    with contextlib.suppress(OSError):
        channel.shutdown(_socket.SHUT_WR)
        channel.settimeout(_END_SECONDS)
        while channel.recv(4096):
            pass


def _is_open(channel: Socket) -> bool:
    """A waiting process says nothing, so anything to read is its end."""
    return not _has_event(channel.fileno(), select.POLLIN)


def _has_event(fd: int, event: int) -> bool:
    poll = select.poll()
    poll.register(fd, event)
    return bool(poll.poll(0))


@contextlib.contextmanager
def _streams(channel: Socket, work: Message, streams: Streams | None = None) -> Iterator[tuple[int, int]]:
    """Send the command with its streams, and yield the ends from which its output is read."""
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            out, out_sink = _screen(streams.screen) if streams and streams.screen else os.pipe()
            err, err_sink = os.pipe()
            for source, sink in ((out, out_sink), (err, err_sink)):
                ours.callback(os.close, source)
                theirs.callback(os.close, sink)
            given = [out_sink, out_sink if streams and streams.is_joined else err_sink]
            given += [streams.stdin] if streams and streams.stdin is not None else []
            send(channel, work, *given)
        yield out, err


def _screen(size: bytes) -> tuple[int, int]:
    """A terminal that changes no byte. A program that writes to one holds back no line."""
    import tty

    master, own = open_terminal(size)
    tty.setraw(own)
    return master, own
