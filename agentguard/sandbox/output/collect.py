"""Read a running command's output in bounded memory, and say when it must stop."""

import copy
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from agentguard.core.backend import Job, Outcome, Shown
from agentguard.sandbox.output.excerpt import Excerpt

if TYPE_CHECKING:
    from agentguard.sandbox.output.screen import Screen, Spans

_TICK_SECONDS = 0.05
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


def collect(
    job: Job,
    pipes: tuple[int, int],
    stop: Callable[[str], object],
    *,
    done: int | None = None,
    check: Callable[[], str | None] = lambda: None,
    serve: Mapping[int, Callable[[], str | None]] = {},
) -> Outcome:
    """Read standard output and error until `done` is readable or, with no `done`, until both are closed.

    `stop(reason)` is called at most once: on the timeout, too much output, cancellation, or a reason from
    `check` or from `serve`, whose functions are called when their descriptors are readable. Five seconds
    after that, reading is given up. The descriptors stay the caller's, and so does the exit code, 0 here.
    """
    limits = job.policy.limits
    streams = {fd: _Stream(limits.shown_bytes, job.secret_spans) for fd in pipes}
    out, err = (stream.raw for stream in streams.values())
    waiting = {*pipes} if done is None else {*pipes, done}
    poll = select.poll()
    for fd in (*waiting, *serve):
        poll.register(fd, select.POLLIN)
    deadline = time.monotonic() + job.timeout_seconds
    stopped, ended = None, False
    while waiting:
        events = poll.poll(0 if ended else 1000 * max(0, min(_TICK_SECONDS, deadline - time.monotonic())))
        if ended and not events:
            break
        objection = None
        for fd, event in events:
            if fd in serve and event & select.POLLIN:
                objection = serve[fd]()
            elif fd in streams and (data := os.read(fd, 1 << 16)):
                if job.client:  # it goes straight to the person, so there is no bound to keep
                    job.client.printed(pipes.index(fd), data)
                    continue
                streams[fd].add(data)
                if job.background:
                    job.background.printed(pipes.index(fd), data)
            else:
                ended = ended or fd == done
                waiting.discard(fd)
                poll.unregister(fd)
        ended = ended or not waiting
        late = time.monotonic() >= deadline
        if stopped:
            if late:
                break
            continue
        if objection:
            stopped = objection
        elif out.total + err.total > limits.output_bytes:
            stopped = "output_bytes"
        elif not ended and job.cancel and job.cancel.is_set():
            stopped = "cancelled"
        elif not ended:
            stopped = "timeout_seconds" if late else check()
        if stopped:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            stop(stopped)
    shown = _shown(*streams.values()) if any(stream.screen for stream in streams.values()) else None
    truncated = out.truncated or err.truncated
    return Outcome(0, out.value(), err.value(), stopped=stopped, truncated=truncated, shown=shown)
