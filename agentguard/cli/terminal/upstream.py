"""`agentguard run A | agentguard run B`: a plan runs one command at a time, so each would wait forever."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from agentguard.errors import Invalid

_CHUNK = 1 << 20


@contextmanager
def after_other_runs(most_megabytes: Callable[[], int]) -> Iterator[int]:
    """Standard input. If it comes from another `run`, all of it is read first, into a file."""
    if not _comes_from_a_run():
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


def _comes_from_a_run() -> bool:
    """Also by way of other stages. A shell puts all those of a pipeline in one process group."""
    if not (stat.S_ISFIFO(os.fstat(0).st_mode) and os.path.isdir("/proc/self")):
        return False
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
            if any(map(_is_a_run, stages)):
                return True
    return False


def _is_a_run(pid: str) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        words = [os.path.basename(word) for word in file.read().split(b"\0")]
        return b"agentguard" in words and b"run" in words
    return False
