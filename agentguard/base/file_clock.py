"""The clock that dates files. It lags behind `time.time_ns`, by up to a tick of a few milliseconds."""

import sys
import time

_COARSE = 5 if sys.platform == "linux" else time.CLOCK_REALTIME  # CLOCK_REALTIME_COARSE


def earliest() -> int:
    """No file that is written from now on is older than this."""
    return time.clock_gettime_ns(_COARSE)


def wait_past(moment: int) -> None:
    """Until any file that is written is newer than `moment`, which is about now."""
    while 0 <= moment - earliest() < 10**8:
        time.sleep(0.0005)


def boundary() -> int:
    """A time after which every later write is dated, and no earlier one."""
    now = time.time_ns()
    wait_past(now)
    return now
