"""The calls of an agent's client. Its shells cannot be told from its helpers, so every program is judged."""

import errno
import os
import select
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

from agentguard.core.backend import Exec
from agentguard.sandbox.launcher.notifications import Call
from agentguard.sandbox.local.watch.caller import descriptor_of
from agentguard.sandbox.local.watch.watcher import Watcher, command_line


class ClientWatcher(Watcher):
    """A refusal fails that one start. The client goes on."""

    def _is_judged(self, call: Call) -> bool:
        return self.started > 0 or not self._is_launcher(call)

    def _record(self, argv: Iterator[str]) -> None:
        """Only the launcher's own stages come here. The last of them is the client's shell."""
        self.started += command_line(["", *list(argv)[1:]]).endswith(self._shell or b"")

    def _rule(self, call: Call, start: Exec, argv: list[str], as_spelt: str) -> int:
        assert self._job.client
        refusal = self._job.client.judge(start._replace(streams=partial(_streams, call)))
        if refusal is None:
            return 0
        with suppress(OSError):
            _say(call, f"agentguard: {refusal}\n")
        return errno.EPERM  # after EACCES, a search along PATH would go on


def _streams(call: Call, stack: ExitStack) -> tuple[int, int]:
    """Only pipes and local sockets: in our hands, another file could do what it cannot in the caller's."""
    streams = descriptor_of(call, 0, stack), descriptor_of(call, 1, stack)
    if not all(map(_is_channel, streams)):
        raise OSError(errno.EBADF, "not a pipe")
    return streams


def _is_channel(fd: int) -> bool:
    if stat.S_ISFIFO(os.fstat(fd).st_mode):
        return True
    other = socket.socket(fileno=fd)
    try:
        return other.family == socket.AF_UNIX
    finally:
        other.detach()


def _say(call: Call, text: str) -> None:
    """On the caller's standard error, where the model will look. It may be a socket, which has no path."""
    with ExitStack() as stack:
        stderr = descriptor_of(call, 2, stack)
        room = select.poll()
        room.register(stderr, select.POLLOUT)
        if room.poll(0):
            os.write(stderr, text.encode(errors="replace")[: select.PIPE_BUF])
