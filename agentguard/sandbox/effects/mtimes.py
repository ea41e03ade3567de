"""Times for a copy of the view, in which Python's bytecode stays from one command to the next."""

_SECOND = 10**9


def past_bytecode(path: str, mtime: int, earlier: int) -> int:
    """Python believes a .pyc whose source has the same size and whole second as an `earlier` version."""
    return max(mtime, (earlier // _SECOND + 1) * _SECOND) if path.endswith(".py") else mtime
