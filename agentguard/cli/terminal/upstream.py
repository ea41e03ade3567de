"""The stages before this process in a pipeline."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from agentguard.cli.terminal.relay import ready


def let_earlier_runs_start() -> None:
    """A plan runs one command at a time. If ours went first, it would wait forever for their output."""
    if any(map(_is_a_run, earlier_stages())):
        ready([0])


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
