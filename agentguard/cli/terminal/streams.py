"""This process's three streams, as a command that it runs gets them."""

import codecs
import errno
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from agentguard.base.display import visible
from agentguard.cli.signals import suspending_within
from agentguard.cli.terminal import relay
from agentguard.cli.terminal.modes import modes
from agentguard.cli.terminal.output import clear_progress
from agentguard.cli.terminal.stdin import passed_input
from agentguard.cli.terminal.upstream import earlier_stages, let_earlier_runs_start
from agentguard.core.backend import Streams
from agentguard.guard import Guard

_CHUNK = 1 << 16
_STEERING = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # colours and cursor moves, which TERM=dumb rules out
_TEXT = re.compile(r"[^\r\x08]+")  # all but the two moves within a line, by which a line editor works


class Output:
    """One of the two. A pipe or a file gets every byte. A terminal gets only text, so none can steer it.

    Its reader may be waiting for the plan, as in `run A | xargs run B`. The rest then waits in a file.
    """

    def __init__(self, fd: int, guard: Guard, faults: list[OSError]) -> None:
        self._fd, self._is_terminal, self._guard, self._faults = fd, os.isatty(fd), guard, faults
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._held: IO[bytes] | None = None
        self._most_bytes = 0  # that may be held
        self.is_mid_line = False

    def write(self, data: bytes, gives_up: Callable[[], bool]) -> None:
        if self._is_terminal:
            text = _STEERING.sub("", self._decode(data))
            data = _TEXT.sub(lambda piece: visible(piece[0]), text).encode()
        self.is_mid_line = not data.endswith(b"\n") if data else self.is_mid_line
        try:
            if self._held is None:
                data = relay.send(self._fd, data, lambda: gives_up() or self._guard.is_awaited)
            if data and (self._held or not gives_up()):
                self._hold(data)
        except BrokenPipeError:
            raise
        except OSError as error:  # such as a full disk
            self._faults.append(OSError(error.errno, error.strerror, os.path.realpath(f"/dev/fd/{self._fd}")))
            raise BrokenPipeError from None

    def _hold(self, data: bytes) -> None:
        if self._held is None:
            self._held = tempfile.TemporaryFile(dir=self._guard.plan_folder)  # noqa: SIM115  # `finish` closes it
            self._most_bytes = self._guard.policy().limits.disk_mb << 20
        if self._held.tell() + len(data) > self._most_bytes:
            raise OSError(errno.EFBIG, "more output than limits.disk_mb waits for its reader")
        self._held.write(data)

    def finish(self) -> None:
        """Once the plan is free."""
        if self._held:
            with self._held as held, suppress(BrokenPipeError):  # the reader wants no more
                held.seek(0)
                while data := held.read(_CHUNK):
                    relay.send(self._fd, data)


@contextmanager
def own_streams(guard: Guard, faults: list[OSError]) -> Iterator[Streams]:
    """A failure to read or write one is added to `faults`."""
    outputs = Output(1, guard, faults), Output(2, guard, faults)
    is_joined = os.path.sameopenfile(1, 2)
    data_came = threading.Event()

    def printed(stream: int, data: bytes, gives_up: Callable[[], bool]) -> None:
        clear_progress()
        modes.update()
        outputs[0 if is_joined else stream].write(data, gives_up)

    def is_fed() -> bool:
        return data_came.is_set() or any(earlier_stages())

    let_earlier_runs_start(guard.plan_folder)
    with passed_input(0, faults, data_came.set) as stdin, suspending_within(modes.as_found):
        screen = relay.size() if os.isatty(1) else None
        yield Streams(
            stdin, printed, screen=screen, is_joined=is_joined, is_fed=is_fed, pausable=suspending_within
        )
    for output in outputs:
        output.finish()
    if outputs[0 if is_joined else 1].is_mid_line:
        sys.stderr.write("\n")  # our own words follow
