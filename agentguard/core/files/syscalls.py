"""The Linux calls that Python lacks, each with what stands in for it elsewhere."""

import ctypes
import errno
import os
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
LINUX = sys.platform == "linux"

_OPENAT2 = 437  # the same on every architecture that has it, but for Alpha and MIPS
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 0x04, 0x08
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP)
_HOW = struct.Struct("QQQ")
_HOW_SIZE = ctypes.c_size_t(_HOW.size)


def _error(path: str) -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number), path)


def openat2(root: int, path: str, flags: int, mode: int) -> int:
    name = os.fsencode(path or ".")
    if b"\0" in name:
        raise OSError(errno.EINVAL, "a NUL in a path", path)
    creates = mode if flags & os.O_CREAT else 0
    how = _HOW.pack(flags | os.O_CLOEXEC, creates, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)
    for _ in range(1000):
        fd: int = libc.syscall(_OPENAT2, root, name, how, _HOW_SIZE)
        if fd >= 0:
            return fd
        if ctypes.get_errno() not in (errno.EAGAIN, errno.EINTR):  # EAGAIN: a rename raced the lookup
            break
    raise _error(path)


def open_by_walk(root: int, path: str, flags: int, mode: int) -> int:
    """One name at a time, each from the descriptor of the folder before it."""
    *folders, name = (path or ".").split("/")
    if path.startswith("/") or ".." in (*folders, name):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), path)
    fd = root
    try:
        for folder in folders:
            outer, fd = fd, os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            if outer != root:
                os.close(outer)
        return os.open(name, flags | os.O_NOFOLLOW, mode, dir_fd=fd)
    finally:
        if fd != root:
            os.close(fd)


def has_openat2(root: int) -> bool:
    """Kernels before 5.6 lack it, and some container profiles refuse it."""
    if not LINUX:
        return False
    try:
        os.close(openat2(root, ".", os.O_RDONLY, 0))
    except OSError:
        return False
    return True


def _renameat2(from_fd: int, source: str, to_fd: int, target: str, flags: int) -> bool:
    if not hasattr(libc, "renameat2"):
        return False
    if libc.renameat2(from_fd, os.fsencode(source), to_fd, os.fsencode(target), flags) == 0:
        return True
    if ctypes.get_errno() in _UNSUPPORTED:
        return False
    raise _error(target)


def exchange(from_fd: int, source: str, to_fd: int, target: str) -> bool:
    """Swap two names in one step. False where the system cannot."""
    return _renameat2(from_fd, source, to_fd, target, _RENAME_EXCHANGE)


def rename_to_new(from_fd: int, source: str, to_fd: int, target: str) -> None:
    """Rename, but raise FileExistsError rather than replace."""
    if _renameat2(from_fd, source, to_fd, target, _RENAME_NOREPLACE):
        return
    # Without the call, an instant lies between the look and the rename.
    try:
        os.stat(target, dir_fd=to_fd, follow_symlinks=False)
    except FileNotFoundError:
        os.rename(source, target, src_dir_fd=from_fd, dst_dir_fd=to_fd)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)


def sync_filesystem(fd: int) -> None:
    if not hasattr(libc, "syncfs"):
        os.sync()
    elif libc.syncfs(fd):
        raise _error("")
