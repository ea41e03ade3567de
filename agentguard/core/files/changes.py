"""The paths of a tree that have changed since they were last asked for, found in the folders that drifted."""

import os
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from agentguard.base import file_clock
from agentguard.core.files.disk import Disk
from agentguard.core.files.drift import Drift
from agentguard.core.files.entries import join
from agentguard.core.files.hidden_index import Listing

_Stamp = tuple[int, ...]
_ONLY_NAMED: _Stamp = ()  # by the first listing
_UNSETTLED: _Stamp = (0,)  # so new that it could change again and keep its times


class _Folder(NamedTuple):
    inode: int
    stamps: dict[str, _Stamp]


class Changed(NamedTuple):
    paths: set[str]
    has_lost_a_folder: bool = False  # it was removed, moved, or replaced by another


class Changes:
    """It starts from what `listing` takes. A top that is not in that starts as empty."""

    def __init__(
        self,
        disk: Disk,
        drift: Drift,
        tops: Collection[str],
        enters: Callable[[str], bool],
        listing: Callable[[], Listing] = lambda: Listing({}),
    ) -> None:
        self._disk, self.drift, self._tops, self._enters = disk, drift, tops, enters
        self._since, self._moment = file_clock.earliest(), drift.look(None).moment
        self._listing = listing()
        self._folders: dict[str, _Folder | None] = dict.fromkeys(self._listing.folders)  # None: as listed
        self._unread = {top for top in tops if top not in self._folders}
        self._folders |= {top: _Folder(0, {}) for top in self._unread}
        self.is_scanning = False  # for want of watches, the last look read every folder

    def has_news(self) -> bool:
        """As far as the watches tell."""
        return bool(self.drift.look(self._moment).changed)

    def note_seen(self, paths: Iterable[str]) -> None:
        """They were found by other means since the last look, and may be gone again by the next."""
        for path in paths:
            folder, _, name = path.rpartition("/")
            if known := self._folders.get(folder):
                known.stamps.setdefault(name, _UNSETTLED)

    def take(self) -> Changed:
        look = self.drift.look(self._moment)
        # A mount anywhere on the machine also costs one full scan, after which the watches are back.
        self._moment, self.is_scanning = look.moment, look.changed is None and self.drift.fileno() < 0
        drifted = self._folders.keys() if look.changed is None else look.changed & self._folders.keys()
        pending, self._unread = sorted({*drifted, *self._unread}, reverse=True), set()
        found, lost = set[str](), False
        while pending:
            if (folder := pending.pop()) not in self._folders:  # it went with one above it
                continue
            before, now = self._known(folder), self._read(folder)
            self._folders[folder] = now
            if before.inode not in (0, now.inode):
                lost, before = True, _Folder(0, dict.fromkeys(before.stamps, _UNSETTLED))
            for name in before.stamps.keys() | now.stamps.keys():
                path, was, stamp = join(folder, name), before.stamps.get(name), now.stamps.get(name)
                is_folder = stamp is not None and stat.S_ISDIR(stamp[0])
                if path in self._folders and not is_folder:
                    found |= self._forget(path)
                    lost = True
                if self._differs(was, stamp):
                    found.add(path)
                if is_folder and was != stamp and self._needs_reading(path, stamp, was):
                    if path not in self._folders:
                        self._folders[path] = _Folder(0, {})
                        found.add(path)
                    pending.append(path)
        return Changed(found, lost)

    def _differs(self, was: _Stamp | None, now: _Stamp | None) -> bool:
        if was == _ONLY_NAMED and now not in (None, _UNSETTLED):
            return now is not None and not stat.S_ISDIR(now[0]) and now[-1] >= self._since
        return was != now or now == _UNSETTLED

    def _needs_reading(self, folder: str, stamp: _Stamp | None, was: _Stamp | None) -> bool:
        if folder not in self._folders:
            return self._enters(folder)
        return was != _ONLY_NAMED or (stamp is not None and self._known(folder).inode != stamp[1])

    def _known(self, folder: str) -> _Folder:
        if known := self._folders[folder]:
            return known
        listed = self._listing.folder(folder)
        assert listed
        return _Folder(listed.inode, dict.fromkeys(filter(None, listed.names.split("/")), _ONLY_NAMED))

    def _forget(self, folder: str) -> set[str]:
        """Returns all that was beneath it."""
        found, pending = set(), [folder]
        while pending:
            paths = [join(pending[-1], name) for name in self._known(pending[-1]).stamps]
            del self._folders[pending.pop()]
            found.update(paths)
            pending += filter(self._folders.__contains__, paths)
        return found

    def _read(self, folder: str) -> _Folder:
        """One that is gone, or closed to us, is empty."""
        self.drift.watch(folder, is_top=folder in self._tops)
        settled, stamps = file_clock.earliest(), {}
        try:
            fd = self._disk.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return _Folder(0, {})
        try:
            for name in os.listdir(fd):
                with suppress(OSError):
                    stamps[name] = _stamp(os.lstat(name, dir_fd=fd), settled)
            return _Folder(os.fstat(fd).st_ino, stamps)
        finally:
            os.close(fd)


def _stamp(status: os.stat_result, settled: int) -> _Stamp:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, status.st_ino
    if status.st_ctime_ns >= settled:
        return _UNSETTLED
    return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns
