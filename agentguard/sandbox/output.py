"""Read a running command's output in bounded memory, and say when it must stop."""

import os
import select
import time
from collections.abc import Callable

from agentguard.sandbox.protocol import Job, Outcome

_TICK_SECONDS = 0.05
_PATIENCE_SECONDS = 5.0


class Excerpt:
    """The start and the end of one stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    @property
    def truncated(self) -> bool:
        return self.total > self._limit

    def value(self) -> bytes:
        gap = b"\n[... %d bytes left out ...]\n" % (self.total - self._limit) if self.truncated else b""
        return bytes(self._head + gap + self._tail)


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
) -> Outcome:
    """Read standard output and error until `done` is readable or, with no `done`, until both are closed.

    `stop(reason)` is called at most once: on the timeout, too much output, cancellation, or a reason from
    `check`. Five seconds after that, reading is given up. The descriptors stay the caller's, and so does
    the exit code, which is 0 here.
    """
    limits = job.policy.limits
    excerpts = {fd: Excerpt(limits.shown_bytes) for fd in pipes}
    out, err = excerpts.values()
    waiting = {*pipes} if done is None else {*pipes, done}
    poll = select.poll()
    for fd in waiting:
        poll.register(fd, select.POLLIN)
    deadline = time.monotonic() + job.timeout_seconds
    stopped, ended = None, False
    while waiting:
        events = poll.poll(0 if ended else 1000 * max(0, min(_TICK_SECONDS, deadline - time.monotonic())))
        if ended and not events:
            break
        for fd, _ in events:
            if fd != done and (data := os.read(fd, 1 << 16)):
                excerpts[fd].add(data)
                continue
            ended = ended or fd == done
            waiting.remove(fd)
            poll.unregister(fd)
        ended = ended or not waiting
        late = time.monotonic() >= deadline
        if stopped:
            if late:
                break
            continue
        if out.total + err.total > limits.output_bytes:
            stopped = "output_bytes"
        elif not ended and job.cancel and job.cancel.is_set():
            stopped = "cancelled"
        elif not ended:
            stopped = "timeout_seconds" if late else check()
        if stopped:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            stop(stopped)
    return Outcome(0, out.value(), err.value(), stopped=stopped, truncated=out.truncated or err.truncated)
