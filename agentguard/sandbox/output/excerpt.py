"""The start and the end of a stream, in bounded memory."""

_RESERVE = 1 << 16  # kept beyond the limit, so that lines taken back leave the end whole


class Excerpt:
    """`limit` bytes in all, half from the start and half from the end."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = limit // 2
        self._kept = bytearray()
        self._dropped = 0  # from just after the head

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = len(self._kept) - self._limit - _RESERVE
        if excess > self._limit + _RESERVE:  # seldom, since it moves the whole end
            del self._kept[self._head : self._head + excess]
            self._dropped += excess

    def take_line(self, most: int) -> bytes:
        """Remove and return the last line, with its line feed if it has one, or its last `most` bytes."""
        floor = max(self._head if self._dropped else 0, len(self._kept) - most)
        start = max(floor, self._kept.rfind(b"\n", floor, -1) + 1)
        line = bytes(self._kept[start:])
        del self._kept[start:]
        return line

    @property
    def total(self) -> int:
        return len(self._kept) + self._dropped

    @property
    def truncated(self) -> bool:
        return self.total > self._limit or self._dropped > 0

    def value(self) -> bytes:
        if not self.truncated:
            return bytes(self._kept)
        excess = max(0, len(self._kept) - self._limit)
        gap = b"\n[... %d bytes left out ...]\n" % (self._dropped + excess)
        return bytes(self._kept[: self._head] + gap + self._kept[self._head + excess :])
