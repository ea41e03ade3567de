"""SIGHUP, SIGTERM and Ctrl-Z. By default they act at once, as in the middle of an apply, and on us alone."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress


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


@contextmanager
def suspending_within(pause: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Ctrl-Z takes effect inside `pause`, which is left at `fg` or `bg`. An outer use adds its own."""
    earlier = signal.getsignal(signal.SIGTSTP)
    if earlier == signal.SIG_IGN or threading.current_thread() is not threading.main_thread():
        yield
        return

    def suspend(_number: int, _frame: object) -> None:
        with pause():
            try:
                signal.signal(signal.SIGTSTP, earlier)
                signal.raise_signal(signal.SIGTSTP)
            finally:
                signal.signal(signal.SIGTSTP, suspend)

    signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, earlier)


def end_at(safe_moment: Callable[[], AbstractContextManager[None]]) -> None:
    """For a server whose work is done in other threads, which no exception reaches."""

    def end(number: int) -> None:
        with suppress(OSError), safe_moment():
            os._exit(128 + number)
        os._exit(128 + number)

    # In a thread, since the one that the signal has stopped may be what the moment waits for.
    _handle(lambda number, _: threading.Thread(target=end, args=(number,), daemon=True).start())
