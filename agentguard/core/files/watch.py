"""Learn of changes from inotify. The kernel queues an event before the call that caused it returns."""

import ctypes
import os
import struct

from agentguard.core.files.root import Root
from agentguard.core.files.syscalls import LINUX, libc

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, _IS_DIR = 0x2000, 0x4000, 0x40000000
_NAMES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_WATCHED = _NAMES | _MODIFY | _ATTRIB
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


def _is_local(fd: int) -> bool:
    status = (ctypes.c_long * 32)()
    return libc.fstatfs(fd, status) == 0 and status[0] & 0xFFFFFFFF in _LOCAL


class Watch:
    """Raises OSError whenever it cannot vouch for a folder; the caller then does without it."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if LINUX else -1
        if self._fd < 0:
            raise OSError("no inotify")

    def add(self, folder: str) -> None:
        fd = self._root.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            name = b"/proc/self/fd/%d" % fd
            number = libc.inotify_add_watch(self._fd, name, _WATCHED) if _is_local(fd) else -1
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
        while True:
            try:
                events = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return happened, None if lost else changed
            happened, offset = True, 0
            while offset < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                # A watch follows its folder, so after a folder's move or removal the paths are in doubt.
                if mask & (_OVERFLOW | _UNMOUNT) or (mask & _IS_DIR and not mask & _CREATE):
                    lost = True
                elif mask & _NAMES and number in self._folders:
                    changed.add(self._folders[number])

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close
