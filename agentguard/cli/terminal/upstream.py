"""The stages before this process in a pipeline."""

import fcntl
import os
import select
import stat
from collections.abc import Iterator
from contextlib import suppress

from agentguard.cli.terminal.relay import ready

_PIPE_BYTES = 1 << 20  # the most that Linux lets anybody's pipe hold
_TICK_MILLISECONDS = 20


def let_earlier_runs_start() -> None:
    """A plan runs one command at a time. If ours went first, it would wait forever for their output.

    More may follow the one that prints, so this waits until the pipe is closed or full. It takes nothing.
    """
    if not any(map(_is_a_run, earlier_stages())):
        return
    with suppress(OSError):
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, max(_PIPE_BYTES, fcntl.fcntl(0, fcntl.F_GETPIPE_SZ)))
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    while _has_room() and not hang_up.poll(_TICK_MILLISECONDS):
        pass


def _has_room() -> bool:
    """Only a writer's end can tell: a pipe counts pages, however little each holds."""
    with suppress(OSError), open("/proc/self/fd/0", "wb", buffering=0) as sink:
        return bool(ready([], [sink.fileno()], 0))
    return False


def earlier_stages() -> Iterator[str]:
    """The IDs of the processes before us in a pipeline. A shell puts them all in one process group."""
    if not (stat.S_ISFIFO(os.fstat(0).st_mode) and os.path.isdir("/proc/self")):
        return
    writers: dict[str, list[str]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(pid)) == os.getpgrp() and int(pid) != os.getpid():
                writers.setdefault(os.readlink(f"/proc/{pid}/fd/1"), []).append(pid)
    readers = ["self"]
    while readers:
        with suppress(OSError):
            source = os.readlink(f"/proc/{readers.pop()}/fd/0")
            stages = writers.pop(source, []) if source.startswith("pipe:") else []
            readers += stages
            yield from stages


def _is_a_run(pid: str) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        words = [os.path.basename(word) for word in file.read().split(b"\0")]
        return b"agentguard" in words and b"run" in words
    return False
