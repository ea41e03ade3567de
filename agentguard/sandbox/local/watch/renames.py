"""An overlay cannot rename a folder that a lower layer has, and says EXDEV.

So before such a rename goes on, the folder is rebuilt in place, which puts it wholly in the upper layer.
The command is still running, so every step is one name in a folder that is held open, and follows no link.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from agentguard.sandbox.launcher.notifications import AT_FDCWD, Call
from agentguard.sandbox.local.watch.caller import Memory, absolute, open_inside

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def make_way(call: Call, memory: Memory, roots: list[str], is_over: Callable[[], bool]) -> None:
    """`roots` are the writable overlays. Raises OSError where there is nothing to do, or no way."""
    folder_fd, address = (AT_FDCWD, call.values[0]) if call.name == "rename" else call.values[:2]
    above, name = os.path.split(absolute(call, folder_fd, memory.text(address)).rstrip("/"))
    with ExitStack() as stack:
        parent = open_inside(call, above, os.O_PATH | os.O_DIRECTORY)
        stack.callback(os.close, parent)
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return
        if os.fstat(parent).st_dev not in [os.stat(f"/proc/{call.pid}/root{it}").st_dev for it in roots]:
            return
        call.check_alive()
        spare = _spare_name()
        with suppress(RecursionError):
            _move(parent, name, parent, spare, is_over)
            os.rename(spare, name, src_dir_fd=parent, dst_dir_fd=parent)


def _spare_name() -> str:
    return f".agentguard-{os.urandom(8).hex()}"


def _move(source: int, name: str, target: int, new_name: str, is_over: Callable[[], bool]) -> None:
    if is_over():
        raise OSError(errno.ECANCELED, "the command is over")
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EACCES):  # a read-only folder cannot change its parent
            raise
        _rebuild(source, name, target, new_name, is_over)


def _rebuild(source: int, name: str, target: int, new_name: str, is_over: Callable[[], bool]) -> None:
    with ExitStack() as stack:
        old = os.open(name, _FOLDER, dir_fd=source)
        stack.callback(os.close, old)
        was = os.fstat(old)
        os.fchmod(old, 0o700)
        stack.callback(_restore, old, was)
        os.mkdir(new_name, 0o700, dir_fd=target)
        new = os.open(new_name, _FOLDER, dir_fd=target)
        stack.callback(os.close, new)
        try:
            for child in os.listdir(old):
                _move(old, child, new, child, is_over)
            os.rmdir(name, dir_fd=source)
        except (OSError, RecursionError):
            for child in os.listdir(new):
                _move(new, child, old, child, lambda: False)
            os.rmdir(new_name, dir_fd=target)
            raise
        _restore(new, was)


def _restore(folder: int, was: os.stat_result) -> None:
    with suppress(OSError):  # it is gone
        os.fchmod(folder, stat.S_IMODE(was.st_mode))
        os.utime(folder, ns=(was.st_atime_ns, was.st_mtime_ns))
