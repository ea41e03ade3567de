"""`agentguard run A | agentguard run B`: a plan runs one command at a time, so each would wait forever."""

import fcntl
import os
import select
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from agentguard.errors import Invalid

_CHUNK = 1 << 20  # also the most that Linux lets anybody's pipe hold
_TICK_MILLISECONDS = 20


@contextmanager
def after_other_runs(most_megabytes: Callable[[], int]) -> Iterator[int]:
    """Standard input. Another `run` that feeds it ends first; if the pipe cannot hold it all, a file does."""
    if not any(map(_is_a_run, earlier_stages())) or _ends_within_the_pipe():
        yield 0
        return
    most = most_megabytes()
    with tempfile.TemporaryFile() as held:
        while data := os.read(0, _CHUNK):
            held.write(data)
            if held.tell() > most << 20:
                message = f"the earlier `run` in this pipeline printed over {most:,} MB (limits.disk_mb)"
                raise Invalid("limit_exceeded", message, "make it one command: agentguard run 'A | B'.")
        held.seek(0)
        yield held.fileno()


def _ends_within_the_pipe() -> bool:
    """Waits for the last writer to go. Nothing is taken, so that `while read` around us keeps its lines."""
    with suppress(OSError):
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, max(_CHUNK, fcntl.fcntl(0, fcntl.F_GETPIPE_SZ)))
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    while not hang_up.poll(_TICK_MILLISECONDS):
        if not _has_room():
            return False
    return True


def _has_room() -> bool:
    """Only a writer's end can tell: a pipe counts pages, however little each holds."""
    with suppress(OSError), open("/proc/self/fd/0", "wb", buffering=0) as sink:
        return bool(select.select([], [sink], [], 0)[1])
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
