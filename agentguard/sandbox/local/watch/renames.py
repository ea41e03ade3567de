"""An overlay cannot rename a folder that a lower layer has, and says EXDEV.

So before such a rename goes on, the folder is rebuilt in place, which puts it wholly in the upper layer.
The command is still running, so every step is one name in a folder that is held open, and follows no link.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from agentguard.sandbox.launcher import linux
from agentguard.sandbox.launcher.notifications import AT_FDCWD, Call, c_int
from agentguard.sandbox.local.watch.caller import Memory, absolute, open_inside

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_EXCHANGE, _WHITEOUT = 2, 4


class _Place(NamedTuple):
    folder: int
    name: str


def make_way(call: Call, memory: Memory, roots: list[str], is_over: Callable[[], bool]) -> int | None:
    """The call's result if it is settled, as an error or 0. `roots` are the writable overlays.

    Raises OSError where the kernel will answer for itself.
    """
    values = [AT_FDCWD, call.values[0], AT_FDCWD, call.values[1]] if call.name == "rename" else call.values
    flags = c_int(values[4]) if call.name == "renameat2" else 0
    with ExitStack() as stack:
        source = _place(call, values[0], memory.text(values[1]), stack)
        if not (flags & _EXCHANGE or stat.S_ISDIR(os.lstat(source.name, dir_fd=source.folder).st_mode)):
            return None
        target = _place(call, values[2], memory.text(values[3]), stack)
        device = os.fstat(source.folder).st_dev
        overlays = [os.stat(f"/proc/{call.pid}/root{root}").st_dev for root in roots]
        if device not in overlays or device != os.fstat(target.folder).st_dev or flags & _WHITEOUT:
            return None
        call.check_alive()
        # A process loses its place in a rebuilt folder, so first rule out each other reason to fail.
        try:
            linux.call("renameat2", *source, *target, flags)
            return 0
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        if not flags & _EXCHANGE and _holds_anything(target):  # which an overlay checks last
            return errno.ENOTEMPTY
        for folder, name in (source, target) if flags & _EXCHANGE else (source,):
            spare = f".agentguard-{os.urandom(8).hex()}"
            with suppress(RecursionError):
                _move(folder, name, folder, spare, is_over)
                os.rename(spare, name, src_dir_fd=folder, dst_dir_fd=folder)
    return None


def _place(call: Call, folder_fd: int, path: str, stack: ExitStack) -> _Place:
    if not path:
        raise OSError(errno.ENOENT, "an empty path")
    above, name = os.path.split(absolute(call, folder_fd, path).rstrip("/"))
    folder = open_inside(call, above, os.O_PATH | os.O_DIRECTORY)
    stack.callback(os.close, folder)
    return _Place(folder, name)


def _holds_anything(place: _Place) -> bool:
    try:
        fd = os.open(place.name, _FOLDER, dir_fd=place.folder)
    except FileNotFoundError:
        return False
    try:
        return bool(os.listdir(fd))
    finally:
        os.close(fd)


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
