"""A pack and its version 2 index (gitformat-pack), read as hostile input."""

import hashlib
import mmap
import struct
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from agentguard.core.git.formats.index import ID_BYTES, BadData, read_offset

LARGEST_OBJECT = 512 << 20
DAMAGE = (ValueError, IndexError, KeyError, OverflowError, struct.error, zlib.error)
KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
BY_OFFSET, _BY_ID = 6, 7
_IDS = 8 + 256 * 4
_LONGEST_CHAIN = 4096  # git's own limit
_CACHE_BYTES = 64 << 20
_CACHED_KINDS = 100_000
_MOST_WORK = 8 << 30
_UNSUPPORTED = "a pack is damaged, or of a version that is not supported"
STEP = 256  # one turn of a loop, as work


class Work:
    """Small data can unfold without end, by compression, deltas and shared trees. The unit is a byte made."""

    def __init__(self, most: float = 0) -> None:
        self._left = most or _MOST_WORK

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise BadData("the git data unfolds into too much to read")


class Header(NamedTuple):
    """Of one entry in a pack."""

    kind: int
    size: int
    base: int | None  # its offset, for a delta
    end: int  # where the compressed bytes start


def object_id(algorithm: str, kind: str, data: bytes) -> str:
    digest = hashlib.new(algorithm, f"{kind} {len(data)}\0".encode())
    digest.update(data)
    return digest.hexdigest()


def inflate(data: bytes | mmap.mmap, at: int, most: int, work: Work) -> tuple[bytes, int]:
    """The stream that starts at `at`, and where it ends."""
    stream, parts, size, step = zlib.decompressobj(), [], 0, 4096
    while not stream.eof:
        chunk = data[at : at + step]
        parts.append(stream.decompress(chunk, most - size + 1))
        at += len(chunk)
        size += len(parts[-1])
        step = min(step * 2, 1 << 20)
        work.spend(16 * STEP + len(chunk) + len(parts[-1]))
        if not chunk or size > most:
            raise ValueError
    return b"".join(parts), at - len(stream.unused_data)


class PackIndex:
    """A pack's index. Its methods raise one of `DAMAGE` on malformed data."""

    def __init__(self, index: bytes | mmap.mmap, algorithm: str) -> None:
        if index[:8] != b"\xfftOc\0\0\0\2":
            raise BadData(_UNSUPPORTED)
        self._index, self._algorithm = index, algorithm
        self._width = ID_BYTES[algorithm]
        self._count = self._word(_IDS - 4)
        self._sums = _IDS + self._count * self._width
        if self._sums + 8 * self._count > len(index):
            raise ValueError

    def ids(self) -> list[str]:
        return [self._id(number).hex() for number in range(self._count)]

    def count(self) -> int:
        return self._count

    def in_order(self) -> Iterator[tuple[bytes, int]]:
        """Each object's raw id and its offset, by offset."""
        offsets = array("Q", map(self._offset, range(self._count)))
        numbers = array("I", sorted(range(self._count), key=offsets.__getitem__))
        return ((self._id(number), offsets[number]) for number in numbers)

    def checksum(self) -> bytes:
        return self._index[-self._width :]

    def find(self, oid: str) -> int | None:
        """The object's offset."""
        raw = bytes.fromhex(oid)
        number = bisect_left(range(self._count), raw, key=self._id)
        return self._offset(number) if number < self._count and self._id(number) == raw else None

    def starting_with(self, digits: str) -> Iterator[str]:
        first = bisect_left(range(self.count()), digits, key=lambda number: self._id(number).hex())
        ids = (self._id(number).hex() for number in range(first, self.count()))
        return takewhile(lambda oid: oid.startswith(digits), ids)

    def _word(self, at: int) -> int:
        return int.from_bytes(self._index[at : at + 4])

    def _id(self, number: int) -> bytes:
        at = _IDS + number * self._width
        return self._index[at : at + self._width]

    def _offset(self, number: int) -> int:
        offset = self._word(self._sums + 4 * (self._count + number))
        if offset < 1 << 31:
            return offset
        at = self._sums + 8 * (self._count + offset - (1 << 31))
        return int.from_bytes(self._index[at : at + 8])


class Pack(PackIndex):
    def __init__(self, index: bytes | mmap.mmap, data: bytes | mmap.mmap, algorithm: str, work: Work) -> None:
        super().__init__(index, algorithm)
        if data[:8] != b"PACK\0\0\0\2":
            raise BadData(_UNSUPPORTED)
        self._data, self._work = data, work
        self._cache: dict[int, tuple[str, bytes]] = {}
        self._cached = 0
        self._kinds: dict[int, str] = {}

    def read(self, offset: int) -> tuple[str, bytes]:
        deltas: list[tuple[int, bytes]] = []
        held = 0
        while offset not in self._cache:
            kind, base, data, _ = self._entry(offset)
            if base is None:
                self._keep(offset, KINDS[kind], data)
                break
            deltas.append((offset, data))
            held += len(data)
            if len(deltas) > _LONGEST_CHAIN or held > LARGEST_OBJECT:
                raise ValueError
            offset = base
        name, data = self._cache[offset]
        for offset, delta in reversed(deltas):
            data = _patch(data, delta, self._work)
            self._keep(offset, name, data)
        return name, data

    def verify(self) -> None:
        """Git believes a pack's index, so a forged one could stand in for any object, old ones included."""
        for file in (self._index, self._data):
            with memoryview(file) as whole, whole[: -self._width] as body:
                if hashlib.new(self._algorithm, body).digest() != file[-self._width :]:
                    raise ValueError
        self._work.spend(STEP * self._count)
        ids = [self._id(number) for number in range(self._count)]
        firsts = [oid[0] for oid in ids]
        in_order = all(a < b for a, b in pairwise(ids))
        fans_out = all(self._word(8 + 4 * byte) == bisect_right(firsts, byte) for byte in range(256))
        names_pack = self._index[-2 * self._width : -self._width] == self._data[-self._width :]
        same_count = int.from_bytes(self._data[8:12]) == self._count
        if not (in_order and fans_out and names_pack and same_count):
            raise ValueError
        at = 12  # the entries must fill the pack: nothing rides along unlisted
        for offset, number in sorted((self._offset(number), number) for number in range(self._count)):
            *_, end = self._entry(offset)
            if offset != at or zlib.crc32(self._data[at:end]) != self._word(self._sums + 4 * number):
                raise ValueError
            if object_id(self._algorithm, *self.read(offset)) != ids[number].hex():
                raise ValueError
            at = end
        if at != len(self._data) - self._width:
            raise ValueError

    def header(self, offset: int) -> Header:
        first, base = self._data[offset], None
        kind, at, size = first >> 4 & 7, offset + 1, 0
        if first & 0x80:
            size, at = _size(self._data, at)
        size = size << 4 | first & 15
        if kind == BY_OFFSET:
            back, at = read_offset(self._data, at)
            base = offset - back
        elif kind == _BY_ID:
            base = self.find(self._data[at : at + self._width].hex()) or 0
            at += self._width
        if base is not None and base < 12:
            raise ValueError
        return Header(kind, size, base, at)

    def kind_at(self, offset: int) -> str:
        """Without unpacking anything."""
        if len(self._kinds) > _CACHED_KINDS:
            self._kinds.clear()
        chain = []
        while offset not in self._kinds:
            header = self.header(offset)
            if header.base is None:
                self._kinds[offset] = KINDS[header.kind]
                break
            chain.append(offset)
            if len(chain) > _LONGEST_CHAIN:
                raise ValueError
            offset = header.base
        kind = self._kinds[offset]
        self._kinds.update(dict.fromkeys(chain, kind))
        return kind

    def stored(self, start: int, end: int | None) -> bytes:
        """The pack's own bytes; with no `end`, up to its checksum."""
        return self._data[start : end or -self._width]

    def _entry(self, offset: int) -> tuple[int, int | None, bytes, int]:
        """Its kind, the offset of its base if it is a delta, its bytes, and where it ends."""
        kind, size, base, at = self.header(offset)
        if size > LARGEST_OBJECT:
            raise ValueError
        data, end = inflate(self._data, at, size, self._work)
        if len(data) != size:
            raise ValueError
        return kind, base, data, end

    def _keep(self, offset: int, kind: str, data: bytes) -> None:
        self._cached += STEP + len(data)
        if self._cached > _CACHE_BYTES:
            self._cache, self._cached = {}, len(data)
        self._cache[offset] = kind, data


def _size(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError


def _patch(base: bytes, delta: bytes, work: Work) -> bytes:
    base_size, at = _size(delta, 0)
    size, at = _size(delta, at)
    if base_size != len(base) or size > LARGEST_OBJECT:
        raise ValueError
    out = bytearray()
    while at < len(delta) and len(out) <= size:
        code, at = delta[at], at + 1
        if code & 0x80:  # copy; each low bit says that a byte of the start or the length follows
            fields = 0
            for bit in range(7):
                if code >> bit & 1:
                    fields |= delta[at] << 8 * bit
                    at += 1
            start, length = fields & 0xFFFF_FFFF, fields >> 32 or 0x10000
            piece = base[start : start + length]
        else:
            piece, length = delta[at : at + code], code
            at += length
        if not piece or len(piece) != length:
            raise ValueError
        work.spend(2 * STEP + length)
        out += piece
    if len(out) != size:
        raise ValueError
    return bytes(out)
