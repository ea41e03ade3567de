"""What a held call's arguments point to: the caller's memory, and its files."""

import errno
import os
import struct
from collections.abc import Iterator

from agentguard.sandbox.launcher import linux
from agentguard.sandbox.launcher.notifications import Call, c_int

_PAGE = 4096
_LONGEST = 128 << 10  # of one argument, as the kernel has it
_POINTER = struct.Struct("Q")
_RESOLVE_IN_ROOT = 0x10


class Memory:
    """Reads raise OSError for a bad address."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._pages: dict[int, bytes] = {}

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            if number >> 50 or len(page := os.pread(self._fd, _PAGE, number * _PAGE)) < _PAGE:
                raise OSError(errno.EFAULT, "a bad address")
            self._pages[number] = page
        return self._pages[number]

    def text(self, address: int) -> str:
        number, start = divmod(address, _PAGE)
        found = b""
        while (end := (page := self._page(number)).find(0, start)) < 0:
            found += page[start:]
            number, start = number + 1, 0
            if len(found) > _LONGEST:
                raise OSError(errno.E2BIG, "an argument is too long")
        return os.fsdecode(found + page[start:end])

    def texts(self, address: int) -> Iterator[str]:
        """Of a list that ends in a null pointer."""
        while address:
            number, start = divmod(address, _PAGE)
            page = self._page(number)
            if start > _PAGE - _POINTER.size:
                page += self._page(number + 1)
            (pointer,) = _POINTER.unpack_from(page, start)
            if not pointer:
                break
            yield self.text(pointer)
            address += _POINTER.size


def command_line_of(call: Call) -> bytes:
    fd = os.open(f"/proc/{call.pid}/cmdline", os.O_RDONLY)
    try:
        found = b""
        while len(part := os.read(fd, _PAGE)) == _PAGE:
            found += part
        return found + part
    finally:
        os.close(fd)


def absolute(call: Call, folder_fd: int, path: str) -> str:
    """As the caller would spell it. An empty `path` means the descriptor itself."""
    if path.startswith("/"):
        return path
    start = os.readlink(call.folder_link(c_int(folder_fd)))
    return f"{start}/{path}" if path else start


def open_inside(call: Call, path: str, flags: int) -> int:
    """An absolute path of the caller's. No link leads out of its root."""
    root = os.open(f"/proc/{call.pid}/root", os.O_PATH)
    try:
        how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        return linux.call("openat2", root, path, how, len(how))
    finally:
        os.close(root)
