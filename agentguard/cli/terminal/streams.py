"""This process's three streams, as a command that it runs gets them."""

import codecs
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentguard.base.display import visible
from agentguard.cli.terminal import relay
from agentguard.cli.terminal.output import clear_progress
from agentguard.cli.terminal.stdin import passed_input
from agentguard.cli.terminal.upstream import after_other_runs, earlier_stages
from agentguard.core.backend import Streams

_STEERING = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # colours and cursor moves, which TERM=dumb rules out


class Output:
    """One of the two. A pipe or a file gets every byte. A terminal gets only text, so none can steer it."""

    def __init__(self, fd: int, faults: list[OSError]) -> None:
        self._fd, self._is_terminal, self._faults = fd, os.isatty(fd), faults
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self.is_mid_line = False

    def write(self, data: bytes, gives_up: Callable[[], bool]) -> None:
        if self._is_terminal:
            pieces = _STEERING.sub("", self._decode(data)).split("\r")
            data = "\r".join(map(visible, pieces)).encode()
        self.is_mid_line = not data.endswith(b"\n") if data else self.is_mid_line
        try:
            relay.send(self._fd, data, gives_up)
        except BrokenPipeError:
            raise
        except OSError as error:  # such as a full disk
            self._faults.append(OSError(error.errno, error.strerror, os.path.realpath(f"/dev/fd/{self._fd}")))
            raise BrokenPipeError from None


@contextmanager
def own_streams(faults: list[OSError], most_megabytes: Callable[[], int]) -> Iterator[Streams]:
    """A failure to read or write one is added to `faults`. The limit is that of `after_other_runs`."""
    outputs = Output(1, faults), Output(2, faults)
    is_joined = os.path.sameopenfile(1, 2)
    data_came = threading.Event()

    def printed(stream: int, data: bytes, gives_up: Callable[[], bool]) -> None:
        clear_progress()
        outputs[0 if is_joined else stream].write(data, gives_up)

    def is_fed() -> bool:
        return data_came.is_set() or any(earlier_stages())

    with after_other_runs(most_megabytes) as source, passed_input(source, faults, data_came.set) as stdin:
        screen = relay.size() if os.isatty(1) else None
        yield Streams(stdin, printed, screen=screen, is_joined=is_joined, is_fed=is_fed)
    if outputs[0 if is_joined else 1].is_mid_line:
        sys.stderr.write("\n")  # our own words follow
