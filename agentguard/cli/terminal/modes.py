"""Have the person's terminal hide typing, or hand over single keys, while a command's own terminal does.

A command can only turn those two modes off. So Ctrl-C and Ctrl-Z stay ours.
"""

import os
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentguard.cli.terminal.relay import ready

_LOCAL_MODES, _CHARACTERS = 3, 6  # among a terminal's attributes
_FOLLOWED = termios.ECHO | termios.ICANON


def reads_lines(terminal: int) -> bool:
    return bool(termios.tcgetattr(terminal)[_LOCAL_MODES] & termios.ICANON)


class _Modes:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal's handler takes it too
        self._keyboard = -1
        self._followed: int | None = None  # the command's terminal
        self._found: list[Any] | None = None  # the person's own modes, while others are in force
        self._pauses = 0

    @contextmanager
    def following(self, keyboard: int, terminal: int) -> Iterator[None]:
        self._keyboard, self._followed = keyboard, terminal
        try:
            yield
        finally:
            with self.as_found():
                self._followed = None

    @contextmanager
    def as_found(self) -> Iterator[None]:
        """For as long as someone else reads the keyboard: a question of ours, or the person's shell."""
        with self._lock:
            self._pauses += 1
            self.update()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self.update()

    def are_ours(self) -> bool:
        """Not while we run in the background, nor while a pager later in the pipeline reads single keys."""
        with self._lock:
            is_in_front = os.tcgetpgrp(self._keyboard) == os.getpgrp()
            return is_in_front and (self._found is not None or reads_lines(self._keyboard))

    def update(self) -> None:
        """No event tells of a change. Call this often, and before showing what may be a prompt."""
        with self._lock, suppress(OSError, termios.error):  # the terminal has gone
            off = 0 if self._pauses else self._turned_off()
            if not ((off or self._found) and self.are_ours()):
                return
            current = termios.tcgetattr(self._keyboard)
            self._found = self._found or current
            if (wanted := _without(self._found, off)) != current:
                self._drop_hidden_words(current)
                termios.tcsetattr(self._keyboard, termios.TCSANOW, wanted)
            if not off:
                self._found = None

    def _drop_hidden_words(self, current: list[Any]) -> None:
        """An unfinished line may be half a password, which the next reader would show."""
        if current[_LOCAL_MODES] & _FOLLOWED == termios.ICANON and not ready([self._keyboard], seconds=0):
            termios.tcflush(self._keyboard, termios.TCIFLUSH)

    def _turned_off(self) -> int:
        return 0 if self._followed is None else _FOLLOWED & ~termios.tcgetattr(self._followed)[_LOCAL_MODES]


def _without(attributes: list[Any], off: int) -> list[Any]:
    changed = list(attributes)
    changed[_LOCAL_MODES] &= ~off
    if off & termios.ICANON:
        characters = changed[_CHARACTERS] = list(attributes[_CHARACTERS])
        characters[termios.VMIN], characters[termios.VTIME] = 1, 0
    return changed


modes = _Modes()  # one, as a process has one terminal
