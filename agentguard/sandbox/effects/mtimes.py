"""Times for a copy of the view, in which Python's bytecode stays from one command to the next."""

import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

_SECOND = 10**9


def past_bytecode(path: str, mtime: int, earlier: int) -> int:
    """Python believes a .pyc whose source has the same size and whole second as an `earlier` version."""
    return max(mtime, (earlier // _SECOND + 1) * _SECOND) if path.endswith(".py") else mtime


def bytecode_stamp(source: str) -> bytes:
    """What a .pyc's header holds after its magic number, if it is this file's. Empty if that is no file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(source)).st_mode):
            return struct.pack("<III", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
    return b""


def may_be_believed(open_bytecode: Callable[[int], int], stamp: bytes) -> bool:
    """False only for a .pyc that Python is sure to compile again."""
    with suppress(OSError), open(open_bytecode(os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        header = os.pread(file.fileno(), 12, 4)
        goes_by_time = header.startswith(bytes(4))
        return not goes_by_time or header.startswith(stamp)
    return True
