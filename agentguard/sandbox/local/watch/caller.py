"""What a held call's arguments point to: the caller's memory, and its files."""

import ctypes
import errno
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from agentguard.sandbox.launcher import linux
from agentguard.sandbox.launcher.notifications import Call, c_int, open_memory

_PAGE = 4096
_LONGEST = 128 << 10  # of one argument, as the kernel has it
_POINTER = struct.Struct("Q")
_RESOLVE_IN_ROOT = 0x10


class Memory:
    """Reads raise OSError for a bad address. `read` takes a size and an address."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._pages: dict[int, bytes] = {}

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            if number >> 50 or len(page := self._read(_PAGE, number * _PAGE)) < _PAGE:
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


def memory_of(call: Call, stack: ExitStack) -> Memory:
    """An undumpable process's files in /proc are root's, but the owner of its user namespace may read it."""
    try:
        fd = open_memory(call.pid)
    except PermissionError:
        return Memory(partial(_copy_from, call.pid))
    stack.callback(os.close, fd)
    return Memory(partial(os.pread, fd))


def _copy_from(pid: int, size: int, address: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    ours, theirs = struct.pack("PN", ctypes.addressof(buffer), size), struct.pack("PN", address, size)
    copied = linux.call("process_vm_readv", pid, ours, 1, theirs, 1, 0)
    return buffer.raw[:copied]


def descriptor_of(call: Call, fd: int, stack: ExitStack) -> int:
    """Our own copy of one of the caller's."""
    process = os.pidfd_open(call.pid)
    stack.callback(os.close, process)
    call.check_alive()
    copy = linux.call("pidfd_getfd", process, fd, 0)
    stack.callback(os.close, copy)
    return copy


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
    try:
        start = os.readlink(call.folder_link(c_int(folder_fd)))
    except PermissionError:  # it is undumpable
        with ExitStack() as stack:
            start = os.readlink(f"/proc/self/fd/{descriptor_of(call, c_int(folder_fd), stack)}")
    return f"{start}/{path}" if path else start


def open_inside(call: Call, path: str, flags: int) -> int:
    """An absolute path of the caller's. No link leads out of its root."""
    root = os.open(f"/proc/{call.pid}/root", os.O_PATH)
    try:
        how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        return linux.call("openat2", root, path, how, len(how))
    finally:
        os.close(root)
