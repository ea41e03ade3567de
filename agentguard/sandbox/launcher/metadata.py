"""Change modes, owners and times on a command's behalf, and only where it may write.

Landlock does not govern these calls, and seccomp cannot see a path. So the kernel hands each to this process,
which opens the file, checks where that very file lies, and acts through the descriptor. The command's own
call never goes on, so there is nothing for it to swap between the check and the act.
"""

import contextlib
import errno
import os

from . import linux
from .notifications import AT_FDCWD, Call, c_int, read_memory

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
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


def answer(call: Call, writable: list[str]) -> None:
    arguments = dict(zip(_ARGUMENTS[call.name], call.values, strict=False))
    if call.name == "lchown":
        arguments["flags"] = _AT_SYMLINK_NOFOLLOW
    code = 0
    try:
        with contextlib.ExitStack() as stack:
            target = _open_target(call, arguments, stack)
            times = (
                read_memory(call.pid, arguments["times"], _TIMES_BYTES) if arguments.get("times") else None
            )
            call.check_alive()
            _act(f"/proc/self/fd/{target}", arguments, times, writable)
    except OSError as error:
        code = error.errno or errno.EPERM
    call.answer(code)


def _act(handle: str, arguments: dict[str, int], times: bytes | None, writable: list[str]) -> None:
    where = os.readlink(handle) + "/"
    if not any(where.startswith(folder + "/") for folder in writable):
        raise OSError(errno.EPERM, where)
    if "mode" in arguments:
        os.chmod(handle, arguments["mode"] & 0o7777)
    elif "uid" in arguments:
        # Root's programs expect to give files away. That takes a capability, and a plan holds no owner.
        if os.geteuid() != 0:
            linux.call("chown", handle, c_int(arguments["uid"]), c_int(arguments["gid"]))
    elif times is None or len(times) == _TIMES_BYTES:
        linux.call("utimensat", AT_FDCWD, handle, times, 0)
    else:
        raise OSError(errno.EFAULT, where)


def _open_target(call: Call, arguments: dict[str, int], stack: contextlib.ExitStack) -> int:
    pid = call.pid
    fd = c_int(arguments.get("fd", AT_FDCWD))
    flags = arguments.get("flags", 0)
    path = b""
    if arguments.get("path"):
        path, _, _ = read_memory(pid, arguments["path"], _PATH_MAX).partition(b"\0")
        if not path and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
    if path.startswith(b"/proc/self/"):  # as the C library spells a descriptor
        path = b"/proc/%d/" % pid + path.removeprefix(b"/proc/self/")
    start = None
    if not path.startswith(b"/"):
        start = os.open(call.folder_link(fd), os.O_PATH)
        stack.callback(os.close, start)
        if not path:
            return start
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    target = os.open(path, os.O_PATH | no_follow, dir_fd=start)
    stack.callback(os.close, target)
    return target
