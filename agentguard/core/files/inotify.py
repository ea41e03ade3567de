"""The kernel's notices of change, for `drift.py`. Each is queued before the call that caused it returns."""

import ctypes
import os
import select
import struct
from collections.abc import Iterator

from agentguard.core.files.syscalls import LINUX, libc

MODIFY, ATTRIB, CLOSE_WRITE, OPEN = 0x2, 0x4, 0x8, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, ENDED, IS_DIR = 0x2000, 0x4000, 0x8000, 0x40000000
MOVED, _NO_FOLLOW, ONCE = 0x800, 0x2000000, 0x80000000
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


def most_watches() -> int:
    """That all of this user's programs may have together."""
    with open("/proc/sys/fs/inotify/max_user_watches", "rb") as file:
        return int(file.read())


class Inotify:
    def __init__(self) -> None:
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if LINUX else -1
        if self._fd < 0:
            raise OSError("no inotify")

    def add(self, fd: int, mask: int, name: str = "") -> int:
        """Watch what is open, or `name` in it, even if that is a link. Returns the watch's number."""
        path = os.fsencode(f"/proc/self/fd/{fd}/{name}".rstrip("/"))
        number: int = libc.inotify_add_watch(
            self._fd, path, ctypes.c_uint32(mask | (_NO_FOLLOW if name else 0))
        )
        if number < 0:
            raise OSError(ctypes.get_errno(), "no watch")
        return number

    def fileno(self) -> int:
        return self._fd

    def remove(self, number: int) -> None:
        libc.inotify_rm_watch(self._fd, number)

    def events(self) -> Iterator[tuple[int, int, str]]:
        """Each one's watch, mask and name, until none is left."""
        while True:
            try:
                events = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return
            end = 0
            while end < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, end)
                end += _EVENT.size + length
                yield number, mask, os.fsdecode(events[end - length : end].rstrip(b"\0"))

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class MountTable:
    def __init__(self) -> None:
        self._fd = -1
        self._fd = os.open("/proc/self/mounts", os.O_RDONLY)
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLPRI)

    def has_changed(self) -> bool:
        """Whether a mount came or went since this was last asked."""
        return bool(self._poll.poll(0))

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close
