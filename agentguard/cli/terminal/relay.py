"""Carry input and output between the person's terminal and a sandbox's own."""

import fcntl
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_KEYBOARD, _SCREEN = 0, 1
_CHUNK = 1 << 16
# What a program may have left on, if it crashed or meant to hide the review: another screen, mouse and
# focus reports, marked pastes, another keyboard protocol; then margins, character sets and colours.
_PLAIN = b"\x18\x1b[?1047;1000;1002;1003;1004;1006;2004l\x1b[<u\x1b[!p\x1b[0m\x1b[?7;25h"


def ready(readable: Sequence[int], writable: Sequence[int] = (), seconds: float | None = None) -> set[int]:
    """Waits until any of them is. Unlike `select`, this takes descriptors of any number."""
    waiting = select.poll()
    for fd in {*readable, *writable}:
        waiting.register(fd, select.POLLIN * (fd in readable) | select.POLLOUT * (fd in writable))
    return {fd for fd, _ in waiting.poll(None if seconds is None else 1000 * seconds)}


def send(fd: int, data: bytes, gives_up: Callable[[], bool] = lambda: False) -> bytes:
    """Waits for room, whether or not `fd` blocks. If it `gives_up` meanwhile, it returns the rest."""
    rest = memoryview(data)
    while rest:
        if ready([], [fd], 0.1):
            with suppress(BlockingIOError):
                rest = rest[os.write(fd, rest[: select.PIPE_BUF]) :]
        elif gives_up():
            break
    return bytes(rest)


def size() -> bytes:
    return fcntl.ioctl(_SCREEN, termios.TIOCGWINSZ, bytes(8))


class TerminalLink:
    def __init__(self) -> None:
        self._master = -1
        self._carrying = ExitStack()

    @contextmanager
    def serving(self, master: int) -> Iterator[None]:
        self._master = master
        with self._carrying:
            self._start()
            yield

    def suspend(self) -> None:
        """Give the terminal back and stop, as the program inside has. Returns after `fg`."""
        self._carrying.close()
        os.killpg(0, signal.SIGTSTP)
        self._start()

    def _start(self) -> None:
        stack = self._carrying
        termios.tcdrain(_KEYBOARD)  # after `bg` this stops again, before the shell's own modes are noted
        stack.callback(_put_back, termios.tcgetattr(_KEYBOARD))
        tty.setraw(_KEYBOARD, termios.TCSADRAIN)
        stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, self._resize))
        self._resize()
        ended, end = os.pipe()
        stack.callback(os.close, ended)
        carrier = threading.Thread(target=_carry, args=(self._master, ended), daemon=True)
        carrier.start()
        stack.callback(carrier.join)
        stack.callback(os.close, end)

    def _resize(self, *_: object) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, size())


def _put_back(modes: list[Any]) -> None:
    with suppress(termios.error, OSError):  # the terminal has gone
        send(_SCREEN, _PLAIN)
        # Unread input goes: keys, or the terminal's answer to a query, were not meant for the person's shell.
        termios.tcsetattr(_KEYBOARD, termios.TCSAFLUSH, modes)


def _carry(master: int, ended: int) -> None:
    """Until `ended` is readable and the last output is shown, or either side has gone."""
    os.set_blocking(master, False)  # a program that reads no keys must not hold up its own output
    keys = b""
    with suppress(OSError):
        while True:
            sources = [master, ended] if keys else [master, ended, _KEYBOARD]
            readable, writable, _ = select.select(sources, [master] if keys else [], [])
            if ended in readable:
                while _show(master):  # a read that finds nothing raises
                    pass
                return
            if master in readable:
                with suppress(BlockingIOError):
                    _show(master)
            if _KEYBOARD in readable and not (keys := os.read(_KEYBOARD, _CHUNK)):
                return
            if writable:
                with suppress(BlockingIOError):
                    keys = keys[os.write(master, keys) :]


def _show(master: int) -> int:
    send(_SCREEN, data := os.read(master, _CHUNK))
    return len(data)
