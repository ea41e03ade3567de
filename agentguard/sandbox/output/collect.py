"""Read a running command's output in bounded memory, and say when it must stop."""

import copy
import errno
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from agentguard.core.backend import Job, Outcome, Shown, Streams
from agentguard.sandbox.output.excerpt import Excerpt

if TYPE_CHECKING:
    from agentguard.sandbox.output.screen import Screen, Spans

_TICK_SECONDS, _CLIENTS_TICK_SECONDS = 0.05, 0.2  # a client is idle for most of the day
_PATIENCE_SECONDS = 5.0
_LONGEST_WORD = 4096


class _Stream:
    """One stream as it was written and, from its first control character, as a terminal would show it."""

    def __init__(self, limit: int, secrets: "Spans") -> None:
        self.raw = Excerpt(limit)
        self.screen: Screen | None = None
        self._secrets = secrets

    def add(self, data: bytes) -> None:
        if self.screen is None and _has_controls(data):
            from agentguard.sandbox.output.screen import Screen

            self.screen = Screen(copy.deepcopy(self.raw), self._secrets)
        self.raw.add(data)
        if self.screen:
            self.screen.add(data)


def _has_controls(data: bytes) -> bool:
    return b"\x1b" in data or b"\r" in data or b"\b" in data or b"\0" in data


def _shown(*streams: _Stream) -> Shown:
    out, err = (stream.screen.finish() if stream.screen else stream.raw for stream in streams)
    overwritten = any(stream.screen and stream.screen.overwritten for stream in streams)
    return Shown(out.value(), err.value(), out.truncated or err.truncated, overwritten)


class NewOutput:
    """What a job has printed since it was last asked, within the same bounds as a command's."""

    def __init__(self, limit: int, secrets: "Spans") -> None:
        self._make = partial(_Stream, limit, secrets)
        self._streams = self._make(), self._make()
        self._unfinished = [b"", b""]
        self._lock = threading.Lock()

    def add(self, stream: int, data: bytes) -> None:
        """The last word waits for its end: half a secret would not be recognised, nor half a character."""
        with self._lock:
            data = self._unfinished[stream] + data
            word = b"" if data[-1:].isspace() else data[-_LONGEST_WORD:].rsplit(None, 1)[-1]
            self._unfinished[stream] = word = word if word.strip(b".") else b""  # dots show progress
            self._streams[stream].add(data[: len(data) - len(word)])

    def take(self, *, is_last: bool) -> Outcome:
        with self._lock:
            if is_last:
                for stream, word in zip(self._streams, self._unfinished, strict=True):
                    stream.add(word)
                self._unfinished = [b"", b""]
            (out, err), self._streams = self._streams, (self._make(), self._make())
        truncated = out.raw.truncated or err.raw.truncated
        return Outcome(0, out.raw.value(), err.raw.value(), truncated=truncated, shown=_shown(out, err))


def as_shown(outcome: Outcome, secrets: "Spans") -> Shown:
    """The output of a backend that does not use `collect` can only be cleaned after it was cut."""
    if outcome.shown:
        return outcome.shown
    out, err = _Stream(sys.maxsize, secrets), _Stream(sys.maxsize, secrets)
    out.add(outcome.stdout)
    err.add(outcome.stderr)
    return _shown(out, err)._replace(truncated=outcome.truncated)


def stopped_status(reason: str, own: int = 0) -> int:
    """The exit code of a command that was stopped, which is never 0."""
    return 124 if reason == "timeout_seconds" else own or 137


class _Reader:
    """Waits on a command's pipes, on `done`, and on the descriptors in `serve`."""

    def __init__(
        self,
        job: Job,
        pipes: tuple[int, int],
        done: int | None,
        serve: Mapping[int, Callable[[], str | None]],
        check: Callable[[], str | None],
    ) -> None:
        self._job, self._pipes, self._done, self._serve, self.check = job, pipes, done, serve, check
        self.deadline = time.monotonic() + job.timeout_seconds
        self.stopped: str | None = None
        self._has_waited = False  # for the person's side, to pass on the last piece
        self.streams = {fd: _Stream(job.policy.limits.shown_bytes, job.secret_spans) for fd in pipes}
        self.has_ended = False  # the command; its pipes may still hold something
        self.objection: str | None = None  # that came up in the last round
        self._open = {*pipes} if done is None else {*pipes, done}
        self._poll = select.poll()
        for fd in (*self._open, *serve):
            self._poll.register(fd, select.POLLIN)

    def read(self, seconds: float) -> bool:
        """One round. False once nothing more can come."""
        if not self._open:
            return False
        events = self._poll.poll(0 if self.has_ended else 1000 * max(0, seconds))
        if self.has_ended and not events:
            return False
        self.objection = None
        for fd, event in events:
            if fd in self._serve and event & select.POLLIN:
                self.objection = self._serve[fd]() or self.objection
            elif fd in self.streams and (data := _read(fd)):
                self._take(fd, data)
            else:
                self._close(fd)
        return True

    @contextmanager
    def paused(self, pause: Callable[[bool], None]) -> Iterator[None]:
        left = self.deadline - time.monotonic()
        try:
            pause(True)
            yield
        finally:
            self.deadline = time.monotonic() + left
            pause(False)

    def _take(self, fd: int, data: bytes) -> None:
        if streams := self._job.streams:
            if not self._job.client:
                self.streams[fd].raw.add(data)  # only the excerpt is cleaned, afterwards
            self._pass_on(streams, fd, data)
            return
        self.streams[fd].add(data)
        if self._job.background:
            self._job.background.printed(self._pipes.index(fd), data)

    def _pass_on(self, streams: Streams, fd: int, data: bytes) -> None:
        left, self._has_waited = self.deadline - time.monotonic(), False
        try:
            streams.printed(self._pipes.index(fd), data, self._gives_up)
        except BrokenPipeError:
            self._break_pipe(fd)
        if (
            self._has_waited and not self.stopped
        ):  # a slow reader, such as a pager, uses up none of the command's time
            self.deadline = time.monotonic() + left

    def _break_pipe(self, fd: int) -> None:
        """The command gets SIGPIPE, as it would with nothing between."""
        if self._done is None:  # the signal would hit the program that carries it, such as ssh
            self.objection = "cancelled"
            return
        self._close(fd)
        with open(os.devnull) as nothing:  # the descriptor's number is the caller's to close
            os.dup2(nothing.fileno(), fd, inheritable=False)

    def _gives_up(self) -> bool:
        """The limits also hold while the person's side reads nothing."""
        self._has_waited = True
        self.objection = self.objection or self.check()
        return bool(self.stopped or self.objection or (self._job.cancel and self._job.cancel.is_set()))

    def _close(self, fd: int) -> None:
        self._open.discard(fd)
        self._poll.unregister(fd)
        if fd == self._done or not self._open:
            self.has_ended = True


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, 1 << 16)
    except OSError as error:
        if error.errno != errno.EIO:  # a terminal's way to say that the other side has closed
            raise
        return b""


def _reason_to_stop(job: Job, reader: _Reader, *, is_late: bool) -> str | None:
    if reader.objection:
        return reader.objection
    printed = sum(stream.raw.total for stream in reader.streams.values())
    if printed > job.policy.limits.output_bytes and not job.streams:
        return "output_bytes"
    if reader.has_ended:
        return None
    if job.cancel and job.cancel.is_set():
        return "cancelled"
    return "timeout_seconds" if is_late else reader.check()


def _read_to_end(job: Job, reader: _Reader, stop: Callable[[str], object]) -> None:
    tick = _CLIENTS_TICK_SECONDS if job.client else _TICK_SECONDS
    while True:
        try:
            if not reader.read(min(tick, reader.deadline - time.monotonic())):
                break
            is_late = time.monotonic() >= reader.deadline
            if reader.stopped and is_late:
                break
            reason = None if reader.stopped else _reason_to_stop(job, reader, is_late=is_late)
        except KeyboardInterrupt as interrupt:
            if reader.stopped or not job.interrupted:
                raise
            job.interrupted(interrupt)
            reason = "cancelled"
        if reason:
            reader.stopped, reader.deadline = reason, time.monotonic() + _PATIENCE_SECONDS
            stop(reason)


def collect(
    job: Job,
    pipes: tuple[int, int],
    stop: Callable[[str], object],
    *,
    done: int | None = None,
    check: Callable[[], str | None] = lambda: None,
    serve: Mapping[int, Callable[[], str | None]] = {},
    pause: Callable[[bool], None] | None = None,
) -> Outcome:
    """Read standard output and error until `done` is readable or, with no `done`, until both are closed.

    `stop(reason)` is called at most once: on the timeout, too much output, cancellation, or a reason from
    `check` or from `serve`, whose functions are called when their descriptors are readable. Five seconds
    after that, reading is given up. The descriptors stay the caller's, and so does the exit code, 0 here.
    `pause(True)` holds the command still for the person's Ctrl-Z, until `pause(False)`.
    """
    reader = _Reader(job, pipes, done, serve, check)
    with job.streams.pausable(partial(reader.paused, pause)) if job.streams and pause else nullcontext():
        _read_to_end(job, reader, stop)
    streams = reader.streams.values()
    out, err = (stream.raw for stream in streams)
    shown = _shown(*streams) if any(stream.screen for stream in streams) else None
    truncated = out.truncated or err.truncated
    return Outcome(0, out.value(), err.value(), stopped=reader.stopped, truncated=truncated, shown=shown)
