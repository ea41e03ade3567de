"""A hook's standard input and output, as the guard holds them. Their other ends may stall or vanish."""

import os
import select
import time
from contextlib import suppress

MOST_BYTES = 4 << 20  # of one report
_PATIENCE_SECONDS = 30


def read_report(fd: int) -> bytes:
    """Empty if it is too long, or does not end. A long one is read too, or the client's write would fail."""
    deadline, data, size = time.monotonic() + _PATIENCE_SECONDS, bytearray(), 0
    with suppress(OSError):
        while _is_ready(fd, select.POLLIN, deadline):
            if not (part := os.read(fd, 1 << 16)):
                return bytes(data) if size <= MOST_BYTES else b""
            if (size := size + len(part)) <= MOST_BYTES:
                data += part
    return b""


def send(fd: int, text: str) -> bool:
    """Returns whether the hook was there to be given all of it."""
    deadline, data = time.monotonic() + _PATIENCE_SECONDS, text.encode()
    with suppress(OSError):
        while data and _is_ready(fd, select.POLLOUT, deadline):
            data = data[os.write(fd, data[: select.PIPE_BUF]) :]
    return not data


def has_reader(fd: int) -> bool:
    errors = select.poll()
    errors.register(fd, 0)
    return not errors.poll(0)


def _is_ready(fd: int, event: int, deadline: float) -> bool:
    poll, left = select.poll(), deadline - time.monotonic()
    poll.register(fd, event)
    return left > 0 and bool(poll.poll(left * 1000))
