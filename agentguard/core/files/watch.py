"""Learn of changes from inotify. The kernel queues an event before the call that caused it returns."""

import ctypes
import os
import struct
from collections.abc import Iterator

from agentguard.core.files.root import Root
from agentguard.core.files.syscalls import LINUX, libc

MODIFY, ATTRIB, CLOSE_WRITE, OPEN = 0x2, 0x4, 0x8, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, ENDED, IS_DIR = 0x2000, 0x4000, 0x8000, 0x40000000
NO_FOLLOW, ONCE = 0x2000000, 0x80000000
NAMES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
LOST = _UNMOUNT | _OVERFLOW
_EVENT = struct.Struct("iIII")
# On other file systems (NFS, FUSE, a VM's shared folder) a change can come from where this kernel cannot see.
_LOCAL = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x01021994: "tmpfs",
    0xF2F52010: "f2fs",
    0x2FC12FC1: "zfs",
    0x794C7630: "overlay",
}


def local_kind(fd: int) -> str | None:
    """The name of its file system, if that is one whose every change this kernel sees."""
    status = (ctypes.c_long * 32)()
    return _LOCAL.get(status[0] & 0xFFFFFFFF) if libc.fstatfs(fd, status) == 0 else None


class Inotify:
    def __init__(self) -> None:
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if LINUX else -1
        if self._fd < 0:
            raise OSError("no inotify")

    def add(self, fd: int, mask: int, name: str = "") -> int:
        """Watch what is open, or `name` in it. Returns the watch's number, or -1."""
        path = os.fsencode(f"/proc/self/fd/{fd}/{name}".rstrip("/"))
        number: int = libc.inotify_add_watch(self._fd, path, ctypes.c_uint32(mask))
        return number

    def events(self) -> Iterator[tuple[int, int, bytes]]:
        """Each one's watch, mask and padded name, until none is left."""
        while True:
            try:
                events = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return
            end = 0
            while end < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, end)
                end += _EVENT.size + length
                yield number, mask, events[end - length : end]

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class Watch:
    """Raises OSError whenever it cannot vouch for a folder; the caller then does without it."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._inotify = Inotify()

    def add(self, folder: str) -> None:
        fd = self._root.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            number = self._inotify.add(fd, NAMES | MODIFY | ATTRIB) if local_kind(fd) else -1
        finally:
            os.close(fd)
        if number < 0:
            raise OSError(f"cannot watch {folder}")
        self._folders[number] = folder

    def forget(self) -> None:
        self._folders.clear()

    def drain(self) -> tuple[bool, set[str] | None]:
        """Whether anything happened, and the folders whose names changed: None when that could be any."""
        happened, lost = False, False
        changed: set[str] = set()
        for number, mask, _ in self._inotify.events():
            happened = True
            # A watch follows its folder, so after a folder's move or removal the paths are in doubt.
            if mask & LOST or (mask & IS_DIR and not mask & _CREATE):
                lost = True
            elif mask & NAMES and number in self._folders:
                changed.add(self._folders[number])
        return happened, None if lost else changed

    def close(self) -> None:
        self._inotify.close()
