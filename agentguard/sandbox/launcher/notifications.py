"""Calls that the kernel holds until a supervisor answers. A process tree can have only one listener."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct

from . import seccomp

_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_ADD_FD = 0x40182103
_CONTINUE, _SYNC_WAKE_UP, _AS_ANSWER = 1, 1, 2
_REQUEST = struct.Struct("QIIiIQ6Q")
REQUEST_BYTES = _REQUEST.size
AT_FDCWD = -100


class Call:
    def __init__(self, listener: int, request: bytes) -> None:
        self.request = request
        self._listener = listener
        self._cookie, pid, _, number, _, _, *values = _REQUEST.unpack(request)
        self.pid: int = pid
        self.name = seccomp.held_call(number)
        self.values: list[int] = values

    def check_alive(self) -> None:
        """Raises OSError if the caller is gone, in which case `pid` may be another's by now."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._cookie))

    def answer(self, error: int) -> None:
        """The call is not made. It fails with `error`, or succeeds if that is 0."""
        self._send(-error, 0)

    def answer_with_file(self, fd: int, flags: int) -> None:
        """The call is not made. It returns the caller's own descriptor of that file."""
        # Interrupted, the kernel would take the call as answered, with descriptor 0.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, signal.SIGTERM))
        try:
            fcntl.ioctl(self._listener, _ADD_FD, struct.pack("QIIII", self._cookie, _AS_ANSWER, fd, 0, flags))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def let_go(self) -> None:
        self._send(0, _CONTINUE)

    def _send(self, error: int, flags: int) -> None:
        with contextlib.suppress(OSError):  # the caller was killed meanwhile
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._cookie, 0, error, flags))

    def folder_link(self, fd: int) -> str:
        """The link in /proc to where a relative path starts."""
        return f"/proc/{self.pid}/cwd" if fd == AT_FDCWD else f"/proc/{self.pid}/fd/{fd}"


def receive(listener: int) -> Call | None:
    request = bytearray(REQUEST_BYTES)
    try:
        fcntl.ioctl(listener, _RECEIVE, request)
    except OSError:
        return None  # the caller was killed meanwhile
    return Call(listener, bytes(request))


def hasten(listener: int) -> None:
    """Since Linux 6.6 the two sides can take turns on one processor, which is quicker than waking another."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


def c_int(register: int) -> int:
    """From the low half of a register."""
    return ctypes.c_int(register).value


def open_memory(pid: int | str) -> int:
    return os.open(f"/proc/{pid}/mem", os.O_RDONLY)


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Fewer bytes where the mapping ends."""
    if address >> 62:
        raise OSError(errno.EFAULT, "")
    memory = open_memory(pid)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)
