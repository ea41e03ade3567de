"""Write packs (gitformat-pack) for commands: one without some of its blobs, and one of stubs.

A stub is filed under the id of the blob that it stands in for. Git reads a blob without checking its id, so
all that needs only the blob's presence works. No such pack can land: `Pack.verify` would refuse it.
"""

import hashlib
import re
import struct
import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest

from agentguard.core.files import Blobs, Entry
from agentguard.core.git.index import write_offset
from agentguard.core.git.packs import BY_OFFSET, KINDS, Pack
from agentguard.core.git.secrets.stores import Stores

STUB = b"agentguard withholds this content, since the policy hides it: "
_STUB_OF = re.compile(re.escape(STUB) + rb"([0-9a-f]{40,64})")
_NUMBERS = {name: number for number, name in KINDS.items()}
_CHUNK = 1 << 20


def stub(oid: str) -> bytes:
    """Each differs, so that git takes no two versions for the same."""
    return STUB + f"{oid}\n".encode()


def stubbed_in(content: bytes) -> set[str]:
    """The ids of the stubs that it holds, as after a merge or with other line ends."""
    return {oid.decode() for oid in _STUB_OF.findall(content)}


def stubs(blobs: Blobs, algorithm: str, ids: Collection[bytes]) -> tuple[Entry, Entry]:
    """A pack and its index."""
    writer = _Writer(algorithm, len(ids))
    return writer.store(blobs, (writer.add(oid, _whole("blob", stub(oid.hex()))) for oid in sorted(ids)))


def of_loose(blobs: Blobs, stores: Stores, ids: Collection[bytes]) -> tuple[Entry, Entry]:
    writer = _Writer(stores.algorithm, len(ids))
    entries = (writer.add(oid, _whole(stores.loose_kind(oid), stores.read(oid) or b"")) for oid in ids)
    return writer.store(blobs, entries)


def without(
    blobs: Blobs, algorithm: str, pack: Pack, offsets: Mapping[bytes, int], ids: Collection[bytes]
) -> tuple[Entry, Entry]:
    """A copy of the pack that lacks these of its objects, and its index."""
    writer = _Writer(algorithm, len(offsets) - len(ids))
    dropped = {offsets[oid] for oid in ids}

    def entries() -> Iterator[bytes]:
        moved: dict[int, int] = {}
        in_order = sorted(offsets, key=offsets.__getitem__)
        for oid, end in zip_longest(in_order, map(offsets.__getitem__, in_order[1:])):
            start = offsets[oid]
            if start in dropped:
                continue
            header, moved[start] = pack.header(start), writer.size
            if header.base in dropped:
                entry = _whole(*pack.read(start))
            elif header.kind == BY_OFFSET and header.base:
                back = write_offset(writer.size - moved[header.base])
                entry = _header(BY_OFFSET, header.size) + back + pack.stored(header.end, end)
            else:
                entry = pack.stored(start, end)
            yield writer.add(oid, entry)

    return writer.store(blobs, entries())


def _whole(kind: str, data: bytes) -> bytes:
    return _header(_NUMBERS[kind], len(data)) + zlib.compress(data)


def _header(kind: int, size: int) -> bytes:
    header = [kind << 4 | size & 15]
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


class _Writer:
    def __init__(self, algorithm: str, count: int) -> None:
        self._algorithm = algorithm
        self._start = b"PACK" + struct.pack(">II", 2, count)
        self._digest = hashlib.new(algorithm)
        self._rows: list[tuple[bytes, int, int]] = []  # an id, its entry's CRC and its offset
        self.size = len(self._start)

    def add(self, oid: bytes, entry: bytes) -> bytes:
        self._rows.append((oid, zlib.crc32(entry), self.size))
        self.size += len(entry)
        return entry

    def store(self, blobs: Blobs, entries: Iterator[bytes]) -> tuple[Entry, Entry]:
        """`entries` are what `add` returns."""
        pack = Entry("file", 0o444, *blobs.put_stream(self._chunks(entries)))
        index = self._index()
        return pack, Entry("file", 0o444, blobs.put(index), len(index))

    def _chunks(self, entries: Iterator[bytes]) -> Iterator[bytes]:
        chunk = bytearray(self._start)
        for entry in entries:
            chunk += entry
            if len(chunk) >= _CHUNK:
                self._digest.update(chunk)
                yield bytes(chunk)
                chunk.clear()
        self._digest.update(chunk)
        yield bytes(chunk) + self._digest.digest()

    def _index(self) -> bytes:
        rows = sorted(self._rows)
        firsts = [oid[0] for oid, _, _ in rows]
        words: list[int] = []
        large: list[int] = []
        for _, _, offset in rows:
            words.append(offset if offset < 1 << 31 else 1 << 31 | len(large))
            if offset >= 1 << 31:
                large.append(offset)
        parts = [
            b"\xfftOc\0\0\0\2",
            struct.pack(">256I", *(bisect_right(firsts, byte) for byte in range(256))),
            *(oid for oid, _, _ in rows),
            struct.pack(f">{len(rows)}I", *(crc for _, crc, _ in rows)),
            struct.pack(f">{len(words)}I{len(large)}Q", *words, *large),
            self._digest.digest(),
        ]
        body = b"".join(parts)
        return body + hashlib.new(self._algorithm, body).digest()
