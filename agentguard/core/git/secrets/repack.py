"""Write packs (gitformat-pack) for commands: one without some of its blobs, and one of stubs.

A stub is filed under the id of the blob that it stands in for. Git reads a blob without checking its id, so
all that needs only the blob's presence works. No such pack can land: `Pack.verify` would refuse it.
"""

import hashlib
import re
import struct
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from itertools import chain, pairwise
from operator import itemgetter

from agentguard.core.files import Blobs, Entry
from agentguard.core.git.formats.index import write_offset
from agentguard.core.git.formats.packs import BY_OFFSET, KINDS, Pack
from agentguard.core.git.secrets.stores import Stores

STUB = b"agentguard withholds this content, since the policy hides it: "
_STUB_OF = re.compile(re.escape(STUB) + rb"([0-9a-f]{40,64})")
_NUMBERS = {name: number for number, name in KINDS.items()}
_CHUNK = 1 << 20
_PLACE = struct.Struct(">4sQ")  # an entry's CRC and its offset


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


def without(blobs: Blobs, algorithm: str, pack: Pack, ids: Collection[bytes]) -> tuple[Entry, Entry]:
    """A copy of the pack that lacks these of its objects, and its index."""
    writer = _Writer(algorithm, pack.count() - len(ids))
    dropped = {pack.find(oid.hex()) for oid in ids}

    def entries() -> Iterator[bytes]:
        old, new = array("Q"), array("Q")  # the offsets of those that were copied
        for (oid, start), (_, end) in pairwise(chain(pack.in_order(), [(b"", 0)])):
            if oid in ids:
                continue
            header = pack.header(start)
            old.append(start)
            new.append(writer.size)
            if header.base and header.base in dropped:
                entry = _whole(*pack.read(start))
            elif header.kind == BY_OFFSET and header.base:
                back = write_offset(writer.size - new[bisect_left(old, header.base)])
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
        self._rows: list[bytes] = []  # an id, then `_PLACE`
        self.size = len(self._start)

    def add(self, oid: bytes, entry: bytes) -> bytes:
        self._rows.append(oid + _PLACE.pack(zlib.crc32(entry).to_bytes(4), self.size))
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
        rows, width = self._rows, self._digest.digest_size
        rows.sort()
        ids, sums, words, large = bytearray(), bytearray(), bytearray(), bytearray()
        for row in rows:
            crc, offset = _PLACE.unpack_from(row, width)
            ids += row[:width]
            sums += crc
            words += (offset if offset < 1 << 31 else 1 << 31 | len(large) // 8).to_bytes(4)
            if offset >= 1 << 31:
                large += offset.to_bytes(8)
        fan_out = struct.pack(">256I", *(bisect_right(rows, byte, key=itemgetter(0)) for byte in range(256)))
        body = b"".join([b"\xfftOc\0\0\0\2", fan_out, ids, sums, words, large, self._digest.digest()])
        return body + hashlib.new(self._algorithm, body).digest()
