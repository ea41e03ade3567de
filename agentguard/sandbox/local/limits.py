"""Measure a running command against [limits]. The kernel's own limits lie just above, as a backstop."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from agentguard.core.policy.model import Limits

if TYPE_CHECKING:
    import psutil

MB = 1 << 20
_INTERVAL_SECONDS = 0.1  # most commands end before the first look, and never pay for importing psutil
_SURVEY_SECONDS = 2.0
_SPARE_PROCESSES = 16


def backstops(limits: Limits) -> dict[str, int]:
    """Above the limits, so that a command that reaches one is seen to be over, and is told which."""
    return {
        "processes": min(limits.processes + _SPARE_PROCESSES, 1 << 21),
        "file_bytes": min((limits.disk_mb + 1) * MB, 1 << 60),
        "tmp_bytes": min(limits.disk_mb, limits.memory_mb, 1 << 40) * MB,
    }


class Meter:
    """Of the descendants of `pid`. `folders`, all on one file system, are where they can write."""

    def __init__(self, limits: Limits, pid: int, folders: list[str], *, lasts: bool = False) -> None:
        self._ageing = 10 if lasts else 600  # seconds until the looks are a second apart
        self.memory = 0
        self.processes = 1
        self._limits = limits
        self._pid = pid
        self._strangers: set[int] = set()  # the processes that the last survey found to be no descendants
        self._survey_due = 0.0
        self._folders = folders
        self._began_ns = time.time_ns() - 10_000_000  # file times come from a coarser clock
        self._free = _free(folders[0])
        self._due = time.monotonic() + _INTERVAL_SECONDS

    def check(self) -> str | None:
        """The key of a limit that is exceeded."""
        if time.monotonic() < self._due:
            return None
        import psutil

        began = time.thread_time()
        try:
            family = self._family()
        except psutil.Error:
            return None
        exceeded = self._judge(family)
        # Less often when a look is costly, or the command has run for long.
        age = (time.time_ns() - self._began_ns) / 1e9
        pause = max(_INTERVAL_SECONDS, 10 * (time.thread_time() - began), age / self._ageing)
        self._due = time.monotonic() + min(1, pause)
        return exceeded

    def _family(self) -> "list[psutil.Process]":
        """To ask all the machine's processes for their parents is slow, and no program starts meanwhile."""
        import psutil

        pids = set(psutil.pids())
        if time.monotonic() >= self._survey_due:  # or a stranger's ID could pass to a descendant unnoticed
            family = psutil.Process(self._pid).children(recursive=True)
            self._strangers = pids.difference(process.pid for process in family)
            self._survey_due = time.monotonic() + _SURVEY_SECONDS
            return family
        self._strangers &= pids
        children = defaultdict(list)
        for pid in pids - self._strangers:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        family = children.pop(self._pid, [])
        for process in family:  # which grows
            family += children.pop(process.pid, [])
        return family

    def _judge(self, family: "list[psutil.Process]") -> str | None:
        self.processes = max(self.processes, len(family), _total(family, "num_threads"))
        if self.processes > self._limits.processes:
            return "processes"
        memory = _total(family, "memory_info", "rss")
        if memory > self._limits.memory_mb * MB:
            # Forks share their pages. Counting each page once is slow, so it is done only when it matters.
            memory = sum(
                _total([one], "memory_full_info", "pss") or _total([one], "memory_info", "rss")
                for one in family
            )
        self.memory = max(self.memory, memory)
        if memory > self._limits.memory_mb * MB:
            return "memory_mb"
        return "disk_mb" if self.over_disk(family) else None

    def over_disk(self, family: "Iterable[psutil.Process]" = ()) -> bool:
        """Free space is cheap to read, but others use the disk too, so it only says when to count."""
        limit = self._limits.disk_mb * MB
        if self._free - _free(self._folders[0]) <= limit // 2:
            return False
        return _written(self._folders, self._began_ns) + _unlinked(family) > limit


def _total(family: "list[psutil.Process]", method: str, field: str = "real") -> int:
    import psutil

    total = 0
    for process in family:
        with suppress(psutil.Error):
            total += getattr(getattr(process, method)(), field, 0)
    return total


def _free(folder: str) -> int:
    status = os.statvfs(folder)
    return status.f_bfree * status.f_frsize


def _written(folders: list[str], since_ns: int) -> int:
    """The command still runs, so this only adds up sizes: it opens no file and changes nothing."""
    total, pending = 0, list(folders)
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as items:
            for item in items:
                with suppress(OSError):
                    status = item.stat(follow_symlinks=False)
                    if status.st_ctime_ns >= since_ns:
                        total += status.st_blocks * 512 // max(1, 1 if item.is_dir() else status.st_nlink)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(item.path)
    return total


def _unlinked(family: "Iterable[psutil.Process]") -> int:
    """Files that are open but have no name fill a disk too."""
    sizes = {}
    for process in family:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as items:
            for item in items:
                with suppress(OSError):
                    if not (status := item.stat()).st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
