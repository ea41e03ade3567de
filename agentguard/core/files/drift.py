"""What has changed in a tree since a given moment. Whatever cannot be vouched for counts as changed.

Any number of readers share one `Drift`. Each keeps the moment of its last look, and works in this order:

1. `look`, to learn which folders to read again. In doubt that is all of them.
2. `watch` each folder before reading it, a parent before its subfolders.
3. `watch_files`, if it relies on what files hold. A folder's watch misses a write by way of a hard link
   elsewhere, so such a file needs a watch of its own. No watch sees a write through a memory map, but the
   file has to be open for that. So it is vouched for only from a time when nobody held it until it is opened.

A program that /proc does not show (see writers.py) may have had a file open when its watch was set. Its
writes through a map are then noticed only when it lets the file go.
"""

import errno
import os
import stat
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from agentguard.core.files import inotify
from agentguard.core.files.entries import join, parent, parents
from agentguard.core.files.root import ABSENT
from agentguard.core.files.writers import held_inodes

_OF_A_FOLDER = inotify.NAMES | inotify.MODIFY | inotify.ATTRIB | inotify.MOVED
_OF_A_FILE = inotify.MODIFY | inotify.ATTRIB | inotify.MOVED | inotify.CLOSE_WRITE | inotify.ONCE
_MOST_REMEMBERED = 50_000  # of folders that have no watch, such as removed ones; then all starts anew
# Files get watches only once checking them without has cost as much. The unit is one check of one file.
_COST_OF_A_WATCH = 2
_COST_OF_FINDING_WRITERS = 5_000


class Moment(NamedTuple):
    epoch: object  # another whenever the watches were lost
    changes: int


class Look(NamedTuple):
    moment: Moment  # for the next look
    changed: frozenset[str] | None  # the folders in which something happened; None: it could be any
    unsure: frozenset[str] = frozenset()  # those where a file given to `watch_files` can change unseen

    @property
    def is_quiet(self) -> bool:
        return self.changed is not None and not self.changed


@dataclass
class _Watched:
    watches: set[int] = field(default_factory=set)  # its own and its files'; none while it is absent
    vouched: set[str] = field(default_factory=set)  # names of files


class _Lost(Exception):
    """The watches no longer tell of every change."""


class _Unwatchable(Exception):
    """New watches would do no better, or the user's have run out and other programs need them more."""


class Drift:
    """Every look is in doubt until `start`, so that a short-lived process does not pay for watches.

    `writers_live_on` is false for a tree whose writers have all ended whenever anybody looks.
    """

    def __init__(self, open_folder: Callable[[str], int], *, writers_live_on: bool = True) -> None:
        self._open_folder, self._writers_live_on = open_folder, writers_live_on
        self._lock = threading.Lock()
        self._epoch: _Epoch | None = None
        self._is_closed = False

    def start(self) -> None:
        with self._lock:
            if self._epoch is None and not self._is_closed:
                self._start_anew()

    def look(self, since: Moment | None) -> Look:
        with self._lock:
            self._attempt(_Epoch.catch_up)
            return self._epoch.look(since) if self._epoch else Look(Moment(None, 0), None)

    def fileno(self) -> int:
        """Readable while events wait, unless another reader's look takes them first. -1 with no watches."""
        with self._lock:
            return self._epoch.fileno() if self._epoch else -1

    def watch(self, folder: str, *, is_top: bool = False) -> None:
        """`is_top` is for a folder, other than the tree's own, whose parent is no part of the tree."""
        with self._lock:
            self._attempt(lambda epoch: epoch.watch(folder, is_top=is_top or not folder))

    def watch_files(self, folder: str, names: Collection[str]) -> None:
        """Call it each time that these files are checked."""
        with self._lock:
            self._attempt(lambda epoch: epoch.note_files(folder, names))

    def close(self) -> None:
        """From here on, every look is in doubt."""
        with self._lock:
            self._is_closed = True
            self._end_epoch()

    def _attempt(self, step: Callable[["_Epoch"], None]) -> None:
        if self._epoch is None:
            return
        try:
            if self._epoch.process != os.getpid():  # a fork would take events away from its parent
                raise _Lost
            step(self._epoch)
        except _Lost:
            self._start_anew()
        except _Unwatchable:
            self._is_closed = True
            self._end_epoch()
        except BaseException:  # such as Ctrl-C, with events taken from the queue and not yet noted
            self._start_anew()
            raise

    def _start_anew(self) -> None:
        self._end_epoch()
        try:
            self._epoch = _Epoch(self._open_folder, writers_live_on=self._writers_live_on)
        except OSError:
            self._is_closed = True

    def _end_epoch(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch:
            epoch.close()


class _Epoch:
    """One unbroken stretch of watching."""

    def __init__(self, open_folder: Callable[[str], int], *, writers_live_on: bool) -> None:
        self.process = os.getpid()
        self._open_folder, self._writers_live_on = open_folder, writers_live_on
        self._inotify = inotify.Inotify()
        self._mounts = inotify.MountTable()
        self._share = inotify.most_watches() // 4  # past which files get none
        self._identity = object()
        self._folders: dict[str, _Watched] = {}
        self._places: dict[int, set[tuple[str, str]]] = {}  # by watch: a folder, and a file's name or none
        self._unsure: dict[str, set[str]] = {}  # by folder, the files that are not vouched for
        self._changed_at: dict[str, int] = {}  # by folder, the latest last
        self._changes = 0
        self._absences = 0
        self._checks = 0  # of files, since any last got watches

    def close(self) -> None:
        self._inotify.close()
        self._mounts.close()

    def fileno(self) -> int:
        return self._inotify.fileno()

    def look(self, since: Moment | None) -> Look:
        now = Moment(self._identity, self._changes)
        if since is None or since.epoch is not self._identity:
            return Look(now, None)
        newer = takewhile(lambda folder: self._changed_at[folder] > since.changes, reversed(self._changed_at))
        return Look(now, frozenset(newer), frozenset(self._unsure))

    def _note_change(self, folder: str) -> None:
        self._changes += 1
        self._changed_at.pop(folder, None)
        self._changed_at[folder] = self._changes

    def watch(self, folder: str, *, is_top: bool) -> None:
        if folder in self._folders:
            return
        # Nobody knows what happened in it so far. If it gets no watch, its reader thus comes back each time.
        self._note_change(folder)
        if not is_top and parent(folder) not in self._folders:  # nothing would tell of a move above it
            return
        try:
            fd = self._open_folder(folder)
        except OSError as error:
            if not is_top and error.errno in (*ABSENT, errno.EACCES):  # its parent hears when that ends
                self._folders[folder] = _Watched()
                self._absences += 1
            return
        try:
            if inotify.local_kind(fd):
                with suppress(OSError):
                    self._add_watch(fd, _OF_A_FOLDER, folder)
            elif not folder:
                raise _Unwatchable
        finally:
            os.close(fd)

    def _add_watch(self, folder_fd: int, mask: int, folder: str, name: str = "") -> None:
        try:
            number = self._inotify.add(folder_fd, mask, name)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise _Unwatchable from None
            raise
        self._places.setdefault(number, set()).add((folder, name))
        self._folders.setdefault(folder, _Watched()).watches.add(number)

    def note_files(self, folder: str, names: Collection[str]) -> None:
        if folder in self._folders and (unsure := set(names) - self._folders[folder].vouched):
            self._unsure.setdefault(folder, set()).update(unsure)
            self._checks += len(names)

    def catch_up(self) -> None:
        if self._mounts.has_changed():  # no watch tells of a mount over a folder
            raise _Lost
        self._read_events()
        if len(self._changed_at) > len(self._folders) + _MOST_REMEMBERED or self._absences > _MOST_REMEMBERED:
            raise _Lost
        if self._unsure and self._watching_files_pays():
            self._vouch_for_files()

    def _read_events(self) -> None:
        replaced = set()
        for number, mask, name in self._inotify.events():
            if mask & inotify.LOST:
                raise _Lost
            for folder, file in self._places.get(number, ()):
                self._note_change(folder)
                if file:
                    self._forget_file(folder, file)
                elif not name:
                    replaced.add(folder)
                elif mask & inotify.IS_DIR:  # also for a new mode, which can open or close all beneath
                    replaced.add(join(folder, name))
                elif mask & inotify.NAMES:
                    self._forget_file(folder, name)
            if mask & inotify.ENDED:
                for folder, _ in self._places.pop(number, ()):
                    self._folders[folder].watches.discard(number)
        # A watch follows its folder, so the paths of all beneath are no longer known.
        for folder in list(self._folders) if replaced else ():
            if "" in replaced or not replaced.isdisjoint((folder, *parents(folder))):
                self._forget_folder(folder)

    def _forget_file(self, folder: str, name: str) -> None:
        self._folders[folder].vouched.discard(name)
        self._settle(folder, {name})

    def _settle(self, folder: str, names: set[str]) -> None:
        """Take these files off the list of the unsure."""
        if folder in self._unsure:
            self._unsure[folder] -= names
            if not self._unsure[folder]:
                del self._unsure[folder]

    def _forget_folder(self, folder: str) -> None:
        self._note_change(folder)
        self._unsure.pop(folder, None)
        for number in self._folders.pop(folder).watches:
            self._places[number] = {place for place in self._places[number] if place[0] != folder}
            if not self._places[number]:
                del self._places[number]
                self._inotify.remove(number)

    def _watching_files_pays(self) -> bool:
        fixed = _COST_OF_FINDING_WRITERS if self._writers_live_on else 0
        return self._checks >= fixed + _COST_OF_A_WATCH * sum(map(len, self._unsure.values()))

    def _vouch_for_files(self) -> None:
        self._checks = 0
        # Watch first: a program that opens a file after the search for writers then makes an event.
        watched = {folder: self._watch_files(folder, names) for folder, names in self._unsure.items()}
        try:
            held = held_inodes() if self._writers_live_on and any(watched.values()) else set()
        except OSError:
            return
        for folder, inodes in watched.items():
            if names := {name for name, inode in inodes.items() if inode not in held}:
                self._folders[folder].vouched |= names
                self._settle(folder, names)
                self._note_change(folder)  # they may have changed since they were last checked

    def _watch_files(self, folder: str, names: set[str]) -> dict[str, int]:
        """The inode numbers of those that got a watch."""
        inodes: dict[str, int] = {}
        try:
            fd = self._open_folder(folder)
        except OSError:
            return inodes
        mask = _OF_A_FILE | (inotify.OPEN if self._writers_live_on else 0)
        try:
            for name in takewhile(lambda _: len(self._places) < self._share, names):
                with suppress(OSError):
                    status = os.lstat(name, dir_fd=fd)
                    if not stat.S_ISDIR(status.st_mode) and self._would_find_writers(fd, status):
                        self._add_watch(fd, mask, folder, name)
                        inodes[name] = status.st_ino
        finally:
            os.close(fd)
        return inodes

    def _would_find_writers(self, folder_fd: int, file: os.stat_result) -> bool:
        if not self._writers_live_on:
            return True
        is_mount = file.st_dev != os.fstat(folder_fd).st_dev
        is_layered = inotify.local_kind(folder_fd) == "overlay"  # a map holds the layer's file, not this one
        is_foreign = os.geteuid() not in (0, file.st_uid)
        return not (is_mount or is_layered or is_foreign)
