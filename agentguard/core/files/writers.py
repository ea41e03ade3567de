"""Which files a running program could write to without opening them again, as /proc tells it.

Unlike a lease, asking disturbs nobody. But /proc leaves out the programs of other PID namespaces, and to an
ordinary user also those of other users and those that forbid inspection.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

_GONE_OR_CLOSED_TO_US = (FileNotFoundError, ProcessLookupError, PermissionError)


def held_inodes() -> set[int]:
    """The inode numbers of the files that are open for writing, or mapped shared. Raises OSError in doubt.

    They come without a device, which Btrfs numbers differently here and in `stat`. So a file whose number is
    among them may be held, and one whose number is not, is not.
    """
    found: set[int] = set()
    for process in (f"/proc/{name}" for name in os.listdir("/proc") if name.isdigit()):
        # Descriptors first: a file that is mapped and closed between the two is then still found.
        with suppress(*_GONE_OR_CLOSED_TO_US):
            found.update(_open_for_writing(process))
        with suppress(*_GONE_OR_CLOSED_TO_US):
            found.update(_mapped_shared(process))
    return found


def _open_for_writing(process: str) -> Iterator[int]:
    for fd in os.listdir(f"{process}/fd"):
        link = f"{process}/fd/{fd}"
        with suppress(FileNotFoundError):
            if os.lstat(link).st_mode & stat.S_IWUSR and os.readlink(link).startswith("/"):
                yield _inode(f"{process}/fdinfo/{fd}")


def _inode(fdinfo: str) -> int:
    """Not by `stat`, which waits for ever on a network file system that has gone away."""
    with open(fdinfo, "rb") as lines:
        for line in lines:
            if line.startswith(b"ino:"):
                return int(line.removeprefix(b"ino:"))
    raise OSError(errno.ENOSYS, "a descriptor's inode is shown only from Linux 5.14", fdinfo)


def _mapped_shared(process: str) -> Iterator[int]:
    """Read-only maps count too, since a program can make one writable."""
    with open(f"{process}/maps", "rb") as lines:
        for line in lines:
            _, permissions, _, _, inode, *_ = line.split(maxsplit=5)
            if permissions.endswith(b"s"):
                yield int(inode)
