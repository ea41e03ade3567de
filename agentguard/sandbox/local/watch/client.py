"""The calls of an agent's client. Its shells cannot be told from its helpers, so every program is judged."""

import errno
import os
import select
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from agentguard.core.backend import Exec
from agentguard.core.files import Root
from agentguard.sandbox.launcher.notifications import Call
from agentguard.sandbox.local.watch.caller import descriptor_of
from agentguard.sandbox.local.watch.watcher import Watcher, command_line


class ClientWatcher(Watcher):
    """A refusal fails that one start. The client goes on."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._view: Root | None = None  # the overlay, as the sandbox has it
        self._due = 0.0

    def tend(self) -> None:
        """The layers cannot change, so a hidden file that comes meanwhile is deleted in the overlay."""
        super().tend()
        if self._view is None or time.monotonic() < self._due:
            return
        began = time.thread_time()
        assert self._job.client
        for path in self._job.client.newly_hidden():
            with suppress(OSError), self._view.parent(path) as (folder, name):
                try:
                    os.unlink(name, dir_fd=folder)
                except IsADirectoryError:
                    shutil.rmtree(name, dir_fd=folder)
        self._due = time.monotonic() + 10 * (time.thread_time() - began)

    def _is_judged(self, call: Call) -> bool:
        return self.started > 0 or not self._is_launcher(call)

    def _record(self, argv: Iterator[str]) -> None:
        """Only the launcher's own stages come here. The last of them is the client's shell."""
        self.started += command_line(["", *list(argv)[1:]]).endswith(self._shell or b"")

    def _rule(self, call: Call, start: Exec, argv: list[str], as_spelt: str) -> int:
        assert self._job.client
        if self._view is None:  # so far only our own shell has run
            self._view = Root(f"/proc/{call.pid}/root{self._job.view.workspace.path}")
        self.tend()
        refusal = self._job.client.judge(start)
        if refusal is None:
            return 0
        with suppress(OSError):
            _say(call, f"agentguard: {refusal}\n")
        return errno.EPERM  # after EACCES, a search along PATH would go on


def _say(call: Call, text: str) -> None:
    """On the caller's standard error, where the model will look. It may be a socket, which has no path."""
    with ExitStack() as stack:
        stderr = descriptor_of(call, 2, stack)
        room = select.poll()
        room.register(stderr, select.POLLOUT)
        if room.poll(0):
            os.write(stderr, text.encode(errors="replace")[: select.PIPE_BUF])
