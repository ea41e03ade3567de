"""Bytes of any size, read a piece at a time. A review holds no large file in memory."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Generic, TypeVar

from agentguard.core.files import Blobs, Entry

PIECE = 1 << 18
LARGEST_HELD = 1 << 20
_LARGEST_CHECKED = 8 << 20  # against its hash. Apply checks every file
_MOST_REMEMBERED = 5000
_NEARBY = 1024
_READ_AHEAD = 1 << 16
T = TypeVar("T")


class OnDisk:
    """Can be sliced and measured, as bytes can. `read` takes a size and an offset."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        self._held = 0, b""  # a diff takes many short slices that lie close together

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, end, _ = span.indices(self._size)
        if end - start > _READ_AHEAD:
            return self._read(end - start, start)
        if end <= start:
            return b""
        at, held = self._held
        if start < at or end > at + len(held):
            at = max(0, start - 2 * _NEARBY)
            at, held = self._held = at, self._read(min(self._size, start + _READ_AHEAD) - at, at)
        return held[start - at : end - at]


Content = bytes | OnDisk


def content_of(entry: Entry, blobs: Blobs) -> Content:
    if entry.size <= LARGEST_HELD:
        return blobs.read(entry.hash)
    if entry.size <= _LARGEST_CHECKED:
        blobs.check(entry.hash)
    return OnDisk(partial(blobs.part, entry.hash), entry.size)


def blocks(content: Content, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    end = len(content) if end is None else end
    for at in range(start, end, PIECE):
        yield content[at : min(at + PIECE, end)]


def pieces(content: Content, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Blocks that end with a line where they can, and never inside a character or a CRLF."""
    end = len(content) if end is None else end
    while end - start > PIECE:
        block = content[start : start + PIECE + 1]
        whole = (at for at in range(PIECE, PIECE - 4, -1) if block[at] >> 6 != 2 and block[at] != 10)
        size = block.rfind(b"\n", 0, PIECE) + 1 or next(whole, PIECE + (block[PIECE] == 10))
        yield block[:size]
        start += size
    if start < end:
        yield content[start:end]


def count_lines(content: Content, start: int, end: int) -> int:
    """`start` is that of a line."""
    ends = sum(block.count(b"\n") for block in blocks(content, start, end))
    return ends + (start < end and content[end - 1 : end] != b"\n")


def line_start(content: Content, at: int) -> int:
    """Just past the last line feed before `at`."""
    step = _NEARBY
    while at > 0:
        start = max(0, at - step)
        if found := content[start:at].rfind(b"\n") + 1:
            return start + found
        at, step = start, PIECE
    return 0


def line_end(content: Content, at: int) -> int:
    """Just past the first line feed from `at` on."""
    step = _NEARBY
    while at < len(content):
        if found := content[at : at + step].find(b"\n") + 1:
            return at + found
        at, step = at + step, PIECE
    return len(content)


def nth_line_start(content: Content, number: int) -> int:
    """From 1. The content's end, if it has fewer lines."""
    at, ahead = 0, number - 1
    for block in blocks(content):
        if (ends := block.count(b"\n")) >= ahead:
            return at + len(block) - len(block.split(b"\n", ahead)[-1])
        at, ahead = at + len(block), ahead - ends
    return at


class Replay(Generic[T]):
    """What `find` yields, to go through more than once. A few are remembered, and many are found again."""

    def __init__(self, find: Callable[[], Iterator[T]]) -> None:
        self._find = find

    @cached_property
    def _first(self) -> list[T]:
        return list(islice(self._find(), _MOST_REMEMBERED))

    def __iter__(self) -> Iterator[T]:
        return iter(self._first) if len(self._first) < _MOST_REMEMBERED else self._find()
