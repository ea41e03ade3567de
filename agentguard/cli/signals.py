"""SIGHUP and SIGTERM. By default they end a process at once, which could be in the middle of an apply."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress


class Ended(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


def _handle(handler: Callable[[int, object], None]) -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def treat_as_ctrl_c() -> None:
    def unwind(number: int, _frame: object) -> None:
        _handle(lambda *_: None)  # a terminal that closes sends several, and the clearing up must go on
        raise Ended(number)

    _handle(unwind)


def end_at(safe_moment: Callable[[], AbstractContextManager[None]]) -> None:
    """For a server whose work is done in other threads, which no exception reaches."""

    def end(number: int) -> None:
        with suppress(OSError), safe_moment():
            os._exit(128 + number)
        os._exit(128 + number)

    # In a thread, since the one that the signal has stopped may be what the moment waits for.
    _handle(lambda number, _: threading.Thread(target=end, args=(number,), daemon=True).start())
