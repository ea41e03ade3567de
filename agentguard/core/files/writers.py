"""Which files a running program could write to without opening them again, and which program that is.

/proc tells of all files at once, and asking disturbs nobody. But it takes a while, and leaves out the
programs of other PID namespaces, and to an ordinary user also those of other users and those that forbid
inspection. A lease tells of one file, quickly and whoever holds it, but names nobody.
"""

import errno
import fcntl
import os
import signal
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from agentguard.core.files import inotify
from agentguard.core.files.disk import Disk
from agentguard.core.files.syscalls import LINUX

_GONE_OR_CLOSED_TO_US = (FileNotFoundError, ProcessLookupError, PermissionError)
_UNSEEN = "a process of another user or container"


class _Hold(NamedTuple):
    pid: str
    inode: int | None  # a descriptor's is shown only from Linux 5.14
    link: str  # leads to the file, as that process sees it
    device: int | None = None
    is_writable: bool = True


def held_inodes() -> set[int]:
    """The inode numbers of the files that are open for writing, or mapped shared. Raises OSError in doubt.

    They come without a device, which Btrfs numbers differently here and in `stat`. So a file whose number is
    among them may be held, and one whose number is not, is not. Read-only maps count too, since a program
    can make one writable.
    """
    found = set()
    for hold in _holds():
        if hold.inode is None:
            raise OSError(errno.ENOSYS, "a descriptor's inode is not shown", hold.link)
        found.add(hold.inode)
    return found


def writers_of(disk: Disk, paths: Iterable[str]) -> dict[str, str]:
    """Of these files, those that are open for writing or mapped so, each with a name for who has it."""
    found, suspects = {}, defaultdict(list)
    for path in paths if LINUX else ():
        is_held = _is_held(disk, path)
        if is_held:
            found[path] = _UNSEEN
        if is_held is not False:
            root, inner = disk.split(path)
            with suppress(OSError):
                status = root.lstat(inner)
                suspects[status.st_ino].append((path, status))
    if not suspects or not os.path.isdir("/proc/self"):
        return found
    pids = defaultdict(set)
    for hold in _holds():
        if hold.is_writable and (hold.inode is None or hold.inode in suspects):
            with suppress(OSError):
                for path, status in suspects.get(hold.inode or os.stat(hold.link).st_ino, ()):
                    # The number alone is not enough: a sandbox's copy of a file has the same.
                    if hold.device == status.st_dev or os.path.samestat(os.stat(hold.link), status):
                        pids[path].add(hold.pid)
    return found | {path: _named(min(own, key=int), len(own) - 1) for path, own in pids.items()}


def _is_held(disk: Disk, path: str) -> bool | None:
    """None where a lease tells nothing."""
    try:
        with leased(disk, path) as is_wanted:
            return None if is_wanted is None else False
    except BlockingIOError:
        return True


@contextmanager
def leased(disk: Disk, path: str) -> Iterator[Callable[[], bool] | None]:
    """Whoever opens the file for writing waits meanwhile. Yields a test of whether anybody does.

    Raises `BlockingIOError` if it is open so already. Yields None where no lease can be had.
    """
    with ExitStack() as stack:
        fd = None
        with suppress(OSError):
            fd = disk.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            stack.callback(os.close, fd)
        if fd is None or not _lease(fd):
            yield None
            return
        try:
            yield lambda: fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        finally:
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork in another thread may share `fd`


def is_open(disk: Disk, path: str) -> bool:
    """Whether anybody has the file open or mapped, even for reading, as far as a lease tells."""
    fd = disk.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if _lease(fd, fcntl.F_WRLCK):
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def _lease(fd: int, kind: int = fcntl.F_RDLCK) -> bool:
    # A server can refuse a lease for other reasons, and a map holds an overlay's layer, not its file.
    if inotify.local_kind(fd) in (None, "overlay"):
        return False
    try:
        # Whoever opens the file meanwhile sends us a signal, and the usual one would be fatal.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, kind)
    except BlockingIOError:
        raise
    except OSError:  # only the file's owner may ask
        return False
    return True


def _named(pid: str, others: int) -> str:
    name = "a process"
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
        name = os.fsdecode(file.read().removesuffix(b"\n"))
    return f"{name} (pid {pid}{f', and {others} more' if others else ''})"


def _holds() -> Iterator[_Hold]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        # Descriptors first: a file that is mapped and closed between the two is then still found.
        with suppress(*_GONE_OR_CLOSED_TO_US):
            yield from _open_for_writing(pid)
        with suppress(*_GONE_OR_CLOSED_TO_US):
            yield from _mapped_shared(pid)


def _open_for_writing(pid: str) -> Iterator[_Hold]:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{fd}"
        with suppress(FileNotFoundError):
            if os.lstat(link).st_mode & stat.S_IWUSR and os.readlink(link).startswith("/"):
                yield _Hold(pid, _inode(f"/proc/{pid}/fdinfo/{fd}"), link)


def _inode(fdinfo: str) -> int | None:
    """Not by `stat`, which waits for ever on a network file system that has gone away."""
    with open(fdinfo, "rb") as lines:
        return next((int(line.removeprefix(b"ino:")) for line in lines if line.startswith(b"ino:")), None)


def _mapped_shared(pid: str) -> Iterator[_Hold]:
    with open(f"/proc/{pid}/maps", "rb") as lines:
        for line in lines:
            _, permissions, _, device, inode, *name = line.removesuffix(b"\n").split(maxsplit=5)
            if permissions.endswith(b"s"):
                major, minor = (int(number, 16) for number in device.split(b":"))
                yield _Hold(
                    pid,
                    int(inode),
                    link=f"/proc/{pid}/root{os.fsdecode(b''.join(name))}",
                    device=os.makedev(major, minor),
                    is_writable=b"w" in permissions,
                )
