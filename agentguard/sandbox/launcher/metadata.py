"""Change modes, owners and times on a command's behalf, and only where it may write.

Landlock does not govern these calls, and seccomp cannot see a path. So the kernel hands each to this process,
which opens the file, checks where that very file lies, and acts through the descriptor. The command's own
call never goes on, so there is nothing for it to swap between the check and the act.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

from . import linux, seccomp

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_REQUEST = struct.Struct("QIIiIQ6Q")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX = 4096
_TIMES_BYTES = 32

# What each call's arguments are, in order.
_ARGUMENTS = {
    "chmod": ("path", "mode"),
    "fchmod": ("fd", "mode"),
    "fchmodat": ("fd", "path", "mode"),
    "fchmodat2": ("fd", "path", "mode", "flags"),
    "chown": ("path", "uid", "gid"),
    "lchown": ("path", "uid", "gid"),
    "fchown": ("fd", "uid", "gid"),
    "fchownat": ("fd", "path", "uid", "gid", "flags"),
    "utimensat": ("fd", "path", "times", "flags"),
}


def answer(listener: int, writable: list[str]) -> None:
    request = bytearray(_REQUEST.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, request)
    except OSError:
        return  # the caller was killed meanwhile
    cookie, pid, _, number, _, _, *values = _REQUEST.unpack(request)
    name = seccomp.supervised_call(number)
    arguments = dict(zip(_ARGUMENTS[name], values, strict=False))
    if name == "lchown":
        arguments["flags"] = _AT_SYMLINK_NOFOLLOW
    code = 0
    try:
        with contextlib.ExitStack() as stack:
            target = _open_target(pid, arguments, stack)
            times = _read(pid, arguments["times"], _TIMES_BYTES) if arguments.get("times") else None
            fcntl.ioctl(listener, _IS_VALID, struct.pack("Q", cookie))  # or `pid` may be another's by now
            _act(f"/proc/self/fd/{target}", arguments, times, writable)
    except OSError as error:
        code = error.errno or errno.EPERM
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", cookie, 0, -code, 0))


def _act(handle: str, arguments: dict[str, int], times: bytes | None, writable: list[str]) -> None:
    where = os.readlink(handle) + "/"
    if not any(where.startswith(folder + "/") for folder in writable):
        raise OSError(errno.EPERM, where)
    if "mode" in arguments:
        os.chmod(handle, arguments["mode"] & 0o7777)
    elif "uid" in arguments:
        linux.call("chown", handle, _int(arguments["uid"]), _int(arguments["gid"]))
    elif times is None or len(times) == _TIMES_BYTES:
        linux.call("utimensat", _AT_FDCWD, handle, times, 0)
    else:
        raise OSError(errno.EFAULT, where)


def _open_target(pid: int, arguments: dict[str, int], stack: contextlib.ExitStack) -> int:
    fd = _int(arguments.get("fd", _AT_FDCWD))
    flags = arguments.get("flags", 0)
    path = b""
    if arguments.get("path"):
        path, _, _ = _read(pid, arguments["path"], _PATH_MAX).partition(b"\0")
        if not path and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
    if path.startswith(b"/proc/self/"):  # as the C library spells a descriptor
        path = b"/proc/%d/" % pid + path.removeprefix(b"/proc/self/")
    start = None
    if not path.startswith(b"/"):
        link = "cwd" if fd == _AT_FDCWD else f"fd/{fd}"
        start = os.open(f"/proc/{pid}/{link}", os.O_PATH)
        stack.callback(os.close, start)
        if not path:
            return start
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    target = os.open(path, os.O_PATH | no_follow, dir_fd=start)
    stack.callback(os.close, target)
    return target


def _read(pid: int, address: int, size: int) -> bytes:
    """Fewer bytes where the mapping ends."""
    if address >> 62:
        raise OSError(errno.EFAULT, "")
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _int(register: int) -> int:
    """A C int, from the low half of a register."""
    return ctypes.c_int(register).value
