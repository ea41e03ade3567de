"""Pass standard input to a command, through a pipe or a terminal of its own.

The descriptor itself never enters the sandbox. Through /proc it could be opened for writing, and so change
a file, or put words into the pipe from which the person's shell reads its script.
"""

import ctypes
import fcntl
import os
import stat
import struct
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from agentguard.cli.terminal.modes import modes, reads_lines
from agentguard.cli.terminal.output import screen
from agentguard.cli.terminal.relay import ready, send

_CHUNK, _PAGE = 1 << 16, 4096
_TICK_SECONDS = 0.05
_END_OF_INPUT = b"\x04"


@contextmanager
def passed_input(
    source: int, faults: list[OSError], on_data: Callable[[], None] = lambda: None
) -> Iterator[int | None]:
    """What the command is to read; None for nothing. A failure to read is added to `faults`."""
    if os.path.samestat(os.fstat(source), os.stat(os.devnull)):
        yield None  # a pipe would make some programs, such as `rg`, read that in place of their files
        return
    with ExitStack() as stack:
        ended, end = os.pipe()
        stack.callback(os.close, ended)
        if os.isatty(source):
            ours, theirs = os.openpty()
            stack.callback(os.close, ours)
            carry: Callable[[], None] = partial(_carry_typing, source, ours, theirs, ended)
        else:
            theirs, ours = os.pipe()
            carry = partial(_Copy(source, ours, ended, on_data).run, faults)
        stack.callback(os.close, theirs)
        if os.isatty(theirs):
            stack.enter_context(modes.following(source, theirs))
        os.set_blocking(ours, False)
        carrier = threading.Thread(target=carry, daemon=True)
        carrier.start()
        stack.callback(carrier.join)
        stack.callback(os.close, end)
        yield theirs


def _is_readable(fd: int) -> bool:
    return bool(ready([fd], seconds=0))


def _unread(fd: int) -> int:
    count: int = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0]
    return count


def _carry_typing(keyboard: int, master: int, terminal: int, ended: int) -> None:
    """The person's terminal edits the line and shows it, unless the command's `terminal` says otherwise.

    Lines that were typed ahead may be for the shell, and a terminal takes none back. So they stay there until
    the command is seen to read. One that only polls cannot be seen, so any further line releases them all.
    """
    with suppress(OSError, termios.error):  # the terminal has gone
        ahead = _unread(keyboard)
        while ended not in ready([keyboard, ended], seconds=_TICK_SECONDS):
            modes.update()
            typed = None
            with screen:
                if _unread(keyboard) != ahead:
                    ahead = 0
                if modes.are_ours() and _is_readable(keyboard) and (not ahead or _is_being_read(terminal)):
                    typed = os.read(keyboard, _CHUNK)
                    ahead = max(0, ahead - len(typed))
            if typed is not None:
                is_cut_short = not typed.endswith(b"\n") and reads_lines(keyboard) and reads_lines(terminal)
                send(master, typed + _END_OF_INPUT * is_cut_short, partial(_is_readable, ended))
                termios.tcflush(master, termios.TCIFLUSH)  # its echo: the person has had their own
            if (ahead or typed is None) and _is_readable(keyboard):
                ready([ended], seconds=_TICK_SECONDS)


def _is_being_read(terminal: int) -> bool:
    """Linux lets in one reader at a time. While one waits, it refuses even a read of no bytes."""
    if _is_readable(terminal):
        return False
    if not reads_lines(terminal):  # a line editor, which polls
        return True
    probe = os.open(os.ttyname(terminal), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        os.read(probe, 0)
    except BlockingIOError:
        return True
    finally:
        os.close(probe)
    return False


class _Copy:
    """The first page is only lent. So a command that reads none leaves `while read` its lines."""

    def __init__(self, source: int, sink: int, ended: int, on_data: Callable[[], None]) -> None:
        self._source, self._sink, self._ended, self._on_data = source, sink, ended, on_data

    def run(self, faults: list[OSError]) -> None:
        try:
            self._lend()
            while self._waits_for(self._source, []) and (data := os.read(self._source, _CHUNK)):
                self._on_data()
                self._write(data)
        except OSError as error:
            faults.append(OSError(error.errno, error.strerror, "standard input"))
        finally:
            os.close(self._sink)

    def _waits_for(self, readable: int | None, writable: list[int], seconds: float | None = None) -> bool:
        """False once the command has ended."""
        sources = [self._ended] if readable is None else [self._ended, readable]
        return self._ended not in ready(sources, writable, seconds)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self._waits_for(None, [self._sink]):
            with suppress(BlockingIOError):
                rest = rest[os.write(self._sink, rest) :]

    def _lend(self) -> None:
        if not self._waits_for(self._source, []):
            return
        lent, pause = self._copy_unread(), 0.0005
        if lent:
            self._on_data()
        while _unread(self._sink) and self._waits_for(None, [], pause):
            pause = min(2 * pause, _TICK_SECONDS)
        if taken := lent - _unread(self._sink):
            os.read(self._source, taken)

    def _copy_unread(self) -> int:
        """Returns how many bytes went to the sink, and are still in the source too."""
        mode = os.fstat(self._source).st_mode
        if stat.S_ISREG(mode):
            position = os.lseek(self._source, 0, os.SEEK_CUR)
            return os.write(self._sink, os.pread(self._source, _PAGE, position))
        if stat.S_ISFIFO(mode) and sys.platform == "linux":
            tee: Callable[..., int] = ctypes.CDLL(None).tee
            return max(0, tee(self._source, self._sink, ctypes.c_size_t(_PAGE), os.SPLICE_F_NONBLOCK))
        return 0
