"""The stages before this process in a pipeline."""

import fcntl
import glob
import os
import select
import stat
from collections.abc import Iterator
from contextlib import suppress

from agentguard.cli.terminal.relay import ready

_PIPE_BYTES = 1 << 20  # the most that Linux lets anybody's pipe hold
_TICK_MILLISECONDS, _TICKS_BETWEEN_RUNS = 100, 20


def let_earlier_runs_start(plan_folder: str) -> None:
    """A plan runs one command at a time. If ours went first, it would wait forever for their output.

    More may follow the one that prints, so this waits until none is left, or the pipe is full.
    """
    if not _has_earlier_run(plan_folder):
        return
    with suppress(OSError):
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, max(_PIPE_BYTES, fcntl.fcntl(0, fcntl.F_GETPIPE_SZ)))
    ready([0])
    hang_up, idle_ticks = select.poll(), 0
    hang_up.register(0, select.POLLHUP)
    while idle_ticks < _TICKS_BETWEEN_RUNS and _has_room() and not hang_up.poll(_TICK_MILLISECONDS):
        idle_ticks = 0 if _has_earlier_run(plan_folder) else idle_ticks + 1


def _has_earlier_run(plan_folder: str) -> bool:
    return any(_is_a_run(pid) and not _holds_another_plan(pid, plan_folder) for pid in earlier_stages())


def _holds_another_plan(pid: str, plan_folder: str) -> bool:
    for link in glob.glob(f"/proc/{pid}/fd/*"):
        with suppress(OSError):
            folder, name = os.path.split(os.readlink(link))
            if name == "writing.lock" and folder != os.path.realpath(plan_folder):
                return True
    return False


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
