"""Which folders of a tree are known not to have changed. Whatever cannot be vouched for counts as changed.

A folder's watch misses a write by way of a hard link elsewhere, so each file has a watch of its own. No watch
sees a write through a memory map, but the file has to be open for that:

- In a copy, every writer has ended before we look, so its closing the file is the sign.
- In the workspace, writers live on. There any opening is the sign, and a file counts as watched only if
  nobody has it open for writing.
"""

import ctypes
import errno
import fcntl
import os
import signal
from collections.abc import Callable, Iterable

from agentguard.core.files import ABSENT, Type, join, parents, watch

_OF_A_FILE = watch.MODIFY | watch.ATTRIB | watch.ONCE
_OPENING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
# Setting the watches costs a few readings of everything. Where they are lost that soon, we do without.
_ROUNDS_TO_PAY, _ROUNDS_OF_REST = 3, 8

Choose = Callable[[dict[str, Type]], Iterable[str]]  # among a folder's files, those that matter


class Exhausted(Exception):
    """The user's watches have run out, and other programs need them more."""


class Stillness:
    def __init__(self, most_watches: int, *, writers_live_on: bool) -> None:
        self._most_watches = most_watches
        self._writers_live_on = writers_live_on
        self._rounds = _ROUNDS_TO_PAY  # since the watches were last lost; below zero while we do without
        self._start_anew()

    def begin_round(self) -> None:
        self._rounds += 1

    def forget(self) -> None:
        """Anything may have changed."""
        self._rounds = 0 if self._rounds >= _ROUNDS_TO_PAY else -_ROUNDS_OF_REST
        self._start_anew()

    def _start_anew(self) -> None:
        self._inotify = watch.Inotify()
        self._still: set[str] = set()  # with all beneath them
        self._watched: dict[str, set[str]] = {}  # the names of files, by folder
        self._places: dict[int, set[tuple[str, str]]] = {}  # by watch: a folder, and a file's name or none
        self._exhausted = False

    def holds(self, folder: str) -> bool:
        return folder in self._still

    def disturb(self, folder: str) -> None:
        self._still.difference_update((folder, *parents(folder)))

    def enter(self, folder: str, open_folder: Callable[[], int], choose: Choose = iter) -> None:
        """Call it before reading the folder, and then for each subfolder that is not still."""
        if self._rounds < 0:
            return
        self._still.add(folder)
        try:
            fd = open_folder()
        except OSError as error:
            if error.errno not in ABSENT:  # if it comes to be, the folder above hears of it
                self.disturb(folder)
            return
        try:
            self._watch_folder(fd, folder, choose)
        except OSError:
            self.disturb(folder)
        finally:
            os.close(fd)

    def catch_up(self) -> None:
        """After `Exhausted` or an OSError, nothing here can be trusted."""
        if self._exhausted:
            raise Exhausted
        disturbed, replaced = set(), set()
        for number, mask, padded in self._inotify.events():
            if mask & watch.LOST:
                self.forget()
                return
            inner = os.fsdecode(padded.rstrip(b"\0"))
            for folder, file in self._places.get(number, ()):
                disturbed.add(folder)
                if file or mask & watch.NAMES:
                    self._watched.get(folder, set()).discard(file or inner)
                if mask & watch.IS_DIR and mask & watch.NAMES:
                    replaced.add(join(folder, inner))
            if mask & watch.ENDED:
                self._places.pop(number, None)
        for folder in disturbed:
            self.disturb(folder)
        for folder in self._still | self._watched.keys() if replaced else ():
            if not replaced.isdisjoint((folder, *parents(folder))):
                self._still.discard(folder)
                self._watched.pop(folder, None)

    def _check_file_system(self, fd: int) -> None:
        kind = watch.local_kind(fd)
        # On an overlay, a map holds the layer's file open, and not the one that we can ask about.
        if kind is None or (kind == "overlay" and self._writers_live_on):
            raise OSError("changes here can go unseen")

    def _watch_folder(self, fd: int, folder: str, choose: Choose) -> None:
        self._check_file_system(fd)
        self._add(fd, watch.NAMES | watch.ATTRIB, (folder, ""))
        watched = self._watched.setdefault(folder, set())
        with os.scandir(fd) as items:
            new = {
                it.name: it for it in items if not (it.name in watched or it.is_dir(follow_symlinks=False))
            }
            for name in choose(dict.fromkeys(new, "file")):
                self._watch_file(fd, folder, new[name])
                watched.add(name)

    def _watch_file(self, folder_fd: int, folder: str, item: os.DirEntry[str]) -> None:
        place = folder, item.name
        if not (self._writers_live_on and item.is_file(follow_symlinks=False)):
            self._add(folder_fd, _OF_A_FILE | watch.CLOSE_WRITE | watch.NO_FOLLOW, place, item.name)
            return
        fd = os.open(item.name, _OPENING, dir_fd=folder_fd)
        try:
            self._check_file_system(fd)  # a file can be a mount
            self._add(fd, _OF_A_FILE | watch.OPEN, place)
            _check_no_writer(fd)
        finally:
            os.close(fd)

    def _add(self, fd: int, mask: int, place: tuple[str, str], name: str = "") -> None:
        if len(self._places) >= self._most_watches and (place[1] or place[0] not in self._watched):
            raise OSError("our share of the watches is spent")
        number = self._inotify.add(fd, mask, name)
        if number < 0:
            self._exhausted |= ctypes.get_errno() == errno.ENOSPC
            raise OSError("no watch")
        self._places.setdefault(number, set()).add(place)


def _check_no_writer(fd: int) -> None:
    """The kernel refuses a read lease on a file that is open or mapped for writing, or is not ours."""
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # a writer's coming is signalled, and SIGIO would end us
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
