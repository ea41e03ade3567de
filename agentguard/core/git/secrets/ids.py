"""Sets of raw object ids that take little more memory than the ids do. A history can have millions."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator


def split(ids: bytes | bytearray, width: int) -> Iterator[bytes]:
    return (oid for (oid,) in struct.iter_unpack(f"{width}s", ids))


def is_among(oid: bytes, ids: bytes | bytearray) -> bool:
    """It looks from the end. A tree can name any id, so two neighbours could be made to spell a third."""
    at = ids.rfind(oid)
    while at > 0 and at % len(oid):
        at = ids.rfind(oid, 0, at + len(oid) - 1)
    return at >= 0


class IdSet:
    def __init__(self, width: int, ids: Iterable[bytes] = ()) -> None:
        """`ids` are distinct."""
        self._width = width
        self._by_start: dict[bytes, bytearray] = defaultdict(bytearray)
        for oid in ids:
            self._by_start[oid[:2]] += oid

    def add(self, oid: bytes) -> None:
        if oid not in self:
            self._by_start[oid[:2]] += oid

    def __contains__(self, oid: bytes) -> bool:
        return is_among(oid, self._by_start.get(oid[:2], b""))

    def __iter__(self) -> Iterator[bytes]:
        return (oid for ids in self._by_start.values() for oid in split(ids, self._width))
