"""A job's way to a far side: each line that it runs there is a session, carried by a local program."""

import os
import select
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from agentguard.errors import Failed
from agentguard.sandbox import shell
from agentguard.sandbox.launcher.wire import NO_SIGPIPE
from agentguard.sandbox.protocol import Job

_SILENCE_SECONDS = 300


class Cancelled(Exception):
    pass


class Route(NamedTuple):
    """All that a transport says about the way to its far side."""

    # Given a line for sh, the local program that runs it there and carries its three streams and its status.
    argv: Callable[[str], list[str]]
    label: str  # starts an error's message
    hint: str
    machine: str  # while this stays the same, what was sent is still there
    folder: str  # there, for the plans' copies


class Connection:
    def __init__(self, job: Job, route: Route) -> None:
        self._job, self.route, self.cancel = job, route, job.cancel

    def await_greeting(self, process: "subprocess.Popen[bytes]", doing: str) -> None:
        """Returns once `process` prints something, and raises if it fails first."""
        next(self._exchange(process, None, iter(()), doing), None)

    def run(self, doing: str, command: str, content: Iterable[bytes] = ()) -> Iterator[bytes]:
        """What `command` prints, given `content`. Raises at the end if it failed."""
        argv, workspace = self.route.argv(command), self._job.view.workspace.path
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = shell.start(argv, workspace, stdin=theirs.fileno(), cwd=self._job.folder)
            try:
                ours.setblocking(False)
                yield from self._exchange(process, ours, iter(content), doing)
            finally:
                shell.end(process, 0)

    def _exchange(
        self,
        process: "subprocess.Popen[bytes]",
        feed: socket.socket | None,
        content: Iterator[bytes],
        doing: str,
    ) -> Iterator[bytes]:
        assert process.stdout and process.stderr
        out, err = process.stdout.fileno(), process.stderr.fileno()
        poll, reading = select.poll(), {out, err}
        for fd in reading:
            poll.register(fd, select.POLLIN)
        if feed:
            poll.register(feed, select.POLLOUT)
        unsent, said, heard = b"", b"", time.monotonic()
        while reading:
            if self.cancel and self.cancel.is_set():
                raise Cancelled
            if time.monotonic() - heard > _SILENCE_SECONDS:
                raise self.failure(doing, b"it went silent")
            for fd, _ in poll.poll(50):
                if feed and fd == feed.fileno():
                    heard, unsent = time.monotonic(), unsent or next(filter(None, content), b"")
                    with suppress(BrokenPipeError, ConnectionResetError):  # its exit status will say why
                        if unsent:
                            unsent = unsent[feed.send(unsent, NO_SIGPIPE) :]
                            continue
                        feed.shutdown(socket.SHUT_WR)
                    poll.unregister(feed)
                elif not (data := os.read(fd, 1 << 16)):
                    reading.remove(fd)
                    poll.unregister(fd)
                elif fd == err:
                    said = (said + data)[-4096:]
                else:
                    heard = time.monotonic()
                    yield data
        if process.wait():
            raise self.failure(doing, said)

    def failure(self, doing: str, said: bytes) -> Failed:
        return Failed(
            "backend_error",
            f"{self.route.label}: could not {doing}; nothing was kept",
            self.route.hint,
            content=shell.last_words(said),
        )
