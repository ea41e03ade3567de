"""Carry keys and output between the person's terminal and a sandbox's own."""

import fcntl
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_KEYBOARD, _SCREEN = 0, 1
_CHUNK = 1 << 16


def size() -> bytes:
    return fcntl.ioctl(_SCREEN, termios.TIOCGWINSZ, bytes(8))


@contextmanager
def relay(master: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_put_back, termios.tcgetattr(_KEYBOARD))
        tty.setraw(_KEYBOARD, termios.TCSADRAIN)
        earlier = signal.signal(signal.SIGWINCH, lambda *_: fcntl.ioctl(master, termios.TIOCSWINSZ, size()))
        stack.callback(signal.signal, signal.SIGWINCH, earlier)
        ended, end = os.pipe()
        stack.callback(os.close, ended)
        carrier = threading.Thread(target=_carry, args=(master, ended), daemon=True)
        carrier.start()
        stack.callback(carrier.join)
        stack.callback(os.close, end)
        yield


def _put_back(modes: list[Any]) -> None:
    with suppress(termios.error):  # the terminal has gone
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
    with open(_SCREEN, "wb", closefd=False) as screen:
        return screen.write(os.read(master, _CHUNK))
