"""A private /dev/shm with no mount namespace, for POSIX semaphores and shared memory.

The kernel hands this process the calls with which C libraries make those. If a call names a file directly in
/dev/shm, it is made here, in a folder of the command's own, and the command's call never goes on. Any other
goes on, and Landlock judges it as if nobody had looked: a path that is swapped meanwhile gains nothing.

The command has no right to that folder itself, so it holds nothing but plain files that were made here.
"""

import errno
import os

from .notifications import Call, c_int, read_memory

_PREFIX = b"/dev/shm/"
_NAME_MAX = 255
_HONOURED = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND

# Which of each call's arguments are paths. Those of `open` are followed by its flags and its mode.
_PATHS = {"open": (0,), "openat": (1,), "link": (0, 1), "linkat": (1, 3), "unlink": (0,), "unlinkat": (1,)}


def answer(call: Call, folder: str) -> None:
    positions = _PATHS[call.name]
    paths = [_private_path(call, call.values[position], folder) for position in positions]
    if not all(paths):
        return call.let_go()
    flags, mode = map(c_int, call.values[positions[-1] + 1 :][:2])
    try:
        call.check_alive()
        if call.name.startswith("open"):
            return _open(call, paths[0], flags, mode)
        if call.name.startswith("link"):
            os.link(paths[0], paths[1])
        elif call.name == "unlinkat" and flags:  # it asks for a folder's removal
            raise OSError(errno.ENOTDIR, "")
        else:
            os.unlink(paths[0])
    except OSError as error:
        return call.answer(error.errno or errno.EPERM)
    return call.answer(0)


def _private_path(call: Call, address: int, folder: str) -> bytes:
    """Empty unless the address holds the path of a file directly in /dev/shm."""
    try:
        path, ended, _ = read_memory(call.pid, address, len(_PREFIX) + _NAME_MAX + 1).partition(b"\0")
    except OSError:
        return b""
    name = path[len(_PREFIX) :]
    if not (ended and path.startswith(_PREFIX)) or b"/" in name or name in (b"", b".", b".."):
        return b""
    return os.fsencode(folder) + b"/" + name


def _open(call: Call, path: bytes, flags: int, mode: int) -> None:
    fd = os.open(path, flags & _HONOURED | os.O_NOFOLLOW, mode & 0o777)
    try:
        call.answer_with_file(fd, flags & os.O_CLOEXEC)
    finally:
        os.close(fd)
