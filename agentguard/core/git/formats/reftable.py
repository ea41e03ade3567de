"""Git's reftable format, in which a stack of tables holds the refs and reflogs, read as hostile input.

Git finds a record through a table's indexes and restart points, and this reads from start to end. So both
are checked against the records: otherwise git could find a value that the review never saw.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from agentguard.core.git.formats.index import ID_BYTES, BadData, read_offset, write_offset

LIST = "reftable/tables.list"
TABLE = r"\w[\w-]*\.(?:ref|log)"

_HASHES = {b"": "sha1", b"sha1": "sha1", b"s256": "sha256"}
_HEADER_BYTES = {b"REFT\1": 24, b"REFT\2": 28}
_POSITIONS = struct.Struct(">5QI")  # the footer's part after its copy of the header
_ORDER = re.compile("(r+i*(o+i*)?)?(g+i*)?")  # of blocks: refs, objects and logs, each with an index
_LAST_UPDATE = 1 << 62  # git must be able to count on from a table's numbers
_MOST_BYTES = 1 << 29  # in memory; a long name can be spelt in three bytes, and logs are compressed
_RECORD_BYTES = 200

Listed = tuple[str, str]  # a ref's value and, for an annotated tag, what it is said to lead to


class Reftable(NamedTuple):
    """None is a deletion, which hides what the tables below hold."""

    refs: dict[bytes, Listed | None]
    logs: dict[bytes, str | None]  # by the ref's name and a number that falls with time


class ReftableStack(NamedTuple):
    refs: dict[str, Listed]
    logs: dict[str, str]  # each as a reflog file would start its lines


def names_in(text: str) -> list[str]:
    """The tables of a `LIST`, oldest first."""
    names = text.split()
    if not re.fullmatch(f"(?>(?:{TABLE}\n)*)", text, re.ASCII) or len(set(names)) != len(names):
        raise BadData(f"{LIST} is not a list of tables")
    return names


def as_one(tables: Iterable[bytes], algorithm: str) -> Reftable:
    whole, room = Reftable({}, {}), _Room()
    for data in tables:
        with _reading():
            table = _ReftableReader(data, room).whole(algorithm)
        whole.refs.update(table.refs)
        whole.logs.update(table.logs)
    return whole


@lru_cache(maxsize=4)  # judging and reviewing each ask for the same few
def merged(tables: tuple[bytes, ...], algorithm: str) -> ReftableStack:
    refs, entries = as_one(tables, algorithm)
    lines: dict[str, list[str]] = {}
    for key, line in sorted(entries.items(), reverse=True):
        if line is not None:
            lines.setdefault(os.fsdecode(key[:-9]), []).append(line)
    listed = {os.fsdecode(name): value for name, value in refs.items() if value}
    return ReftableStack(listed, {name: "".join(log) for name, log in lines.items()})


def head_in(data: bytes) -> str | None:
    """The value that one table gives HEAD. It sorts before `refs/`, so this reads little."""
    with _reading():
        reader = _ReftableReader(data, _Room())
        for kind, _, keys in reader.blocks():
            if kind != "r" or keys[-1] >= b"HEAD":
                break
    found = reader.table.refs.get(b"HEAD")
    return found[0] if found else None


def with_addresses(data: bytes, rewrite: Callable[[bytes, bytes], bytes]) -> bytes:
    """The table, with each log message that holds an address rewritten, given its key and the message.

    One that changes loses the index of its logs, which git can do without.
    """
    with _reading():
        header = data[: _HEADER_BYTES[data[:5]]]
        *others, logs, _, _ = _POSITIONS.unpack(data[-_POSITIONS.size :])
        parts, start, skip = [data[:logs]], logs, 0 if logs else len(header)
        room, is_changed = _Room(), False
        while data[start + skip] == ord("g"):
            body = start + skip + 4
            size = int.from_bytes(data[body - 3 : body])
            room.spend(size)
            _require(size > skip + 4)
            block, end = _inflated(data, start, body, size)
            records = old = block[skip + 4 :]
            if b"://" in block:
                records = _rewritten(block, skip + 4, ID_BYTES[_HASHES[header[24:]]], rewrite)
            if records == old:
                parts.append(data[start:end])
            else:
                parts += [block[: skip + 1], (skip + 4 + len(records)).to_bytes(3), zlib.compress(records)]
                is_changed = True
            start, skip = end, 0
    footer = header + struct.pack(">5Q", *others, logs, 0)
    return b"".join([*parts, footer, zlib.crc32(footer).to_bytes(4)]) if is_changed else data


def _rewritten(block: bytes, first: int, id_bytes: int, rewrite: Callable[[bytes, bytes], bytes]) -> bytes:
    """The records of a block of logs, and its restart points."""
    end = len(block) - 2 - 3 * int.from_bytes(block[-2:])
    cursor, key, records, moved = _Cursor(block[:end], first), b"", bytearray(), {}
    while (at := cursor.at) < end:
        moved[at] = first + len(records)
        shared, packed = cursor.number(), cursor.number()
        key = key[:shared] + cursor.take(packed >> 3)
        if packed & 7:  # else it is a deletion
            cursor.take(2 * id_bytes)
            cursor.who_and_when()
        records += block[at : cursor.at]
        if packed & 7:
            message = cursor.string()
            message = rewrite(key, message) if b"://" in message else message
            records += write_offset(len(message)) + message
    restarts = [moved[int.from_bytes(block[at : at + 3])] for at in range(end, len(block) - 2, 3)]
    return b"".join([records, *(at.to_bytes(3) for at in restarts), block[-2:]])


def _inflated(data: bytes, start: int, body: int, size: int) -> tuple[bytes, int]:
    """A block of logs, and where it ends in the table."""
    stream, packed = zlib.decompressobj(), data[body : body + 2 * size + 64]
    block = data[start:body] + stream.decompress(packed, size)
    _require(stream.eof)
    return block, body + len(packed) - len(stream.unused_data)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, OverflowError, struct.error, zlib.error):
        raise BadData("a reftable is damaged or forged") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


class _Room:
    def __init__(self) -> None:
        self._left = _MOST_BYTES

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise BadData("the reftables unfold into too much to read")


class _Cursor:
    def __init__(self, data: bytes, at: int) -> None:
        self._data, self.at = data, at

    def number(self) -> int:
        value, self.at = read_offset(self._data, self.at)
        return value

    def take(self, size: int) -> bytes:
        self.at += size
        _require(self.at <= len(self._data))
        return self._data[self.at - size : self.at]

    def string(self) -> bytes:
        return self.take(self.number())

    def who_and_when(self) -> tuple[bytes, bytes, int, bytes]:
        return self.string(), self.string(), self.number(), self.take(2)


class _ReftableReader:
    """Of one table."""

    def __init__(self, data: bytes, room: _Room) -> None:
        self._room = room
        self._header = header = data[: _HEADER_BYTES[data[:5]]]
        footer = data[-len(header) - _POSITIONS.size :]
        *self._positions, checksum = _POSITIONS.unpack(footer[len(header) :])
        _require(footer.startswith(header) and zlib.crc32(footer[:-4]) == checksum)
        first, last = struct.unpack_from(">QQ", header, 8)
        _require(first <= last < _LAST_UPDATE and len(data) >= len(header) + len(footer))
        self._data = data[: -len(footer)]
        self._block_size = int.from_bytes(header[5:8])
        self._algorithm = _HASHES[header[24:]]
        self._id_bytes = ID_BYTES[self._algorithm]
        self._pointers: dict[int, list[tuple[bytes, int]]] = {}  # by the position of an index block
        self.table = Reftable({}, {})

    def whole(self, algorithm: str) -> Reftable:
        blocks = list(self.blocks())
        kinds = "".join(kind for kind, _, _ in blocks)
        _require(_ORDER.fullmatch(kinds) and algorithm == self._algorithm)
        ref_index, objects, object_index, logs, log_index = self._positions
        sections = {"r": (0, ref_index), "o": (objects >> 5, object_index), "g": (logs, log_index)}
        for kind, (start, root) in sections.items():
            found = re.search(f"{kind}+i*", kinds)
            section = blocks[found.start() : found.end()] if found else []
            _require(start == (section[0][1] if section else 0))
            keys = [key for its_kind, _, its_keys in section if its_kind == kind for key in its_keys]
            _require(keys == sorted(set(keys)))
            self._check_index({at: its_keys[-1] for _, at, its_keys in section}, root)
        return self.table

    def _check_index(self, last_keys: dict[int, bytes], root: int) -> None:
        """From its top level, it must lead to each other block of the section once, and in order."""
        leaves = [at for at in last_keys if at not in self._pointers]
        if not root:
            _require(len(leaves) == len(last_keys))
            return
        _require(root in last_keys and root in self._pointers)
        level = [at for at in last_keys if at >= root]
        while level != leaves:
            pointers = [pointer for at in level for pointer in self._pointers.pop(at)]
            _require(all(last_keys[at] == key for key, at in pointers))
            level = [at for _, at in pointers]

    def blocks(self) -> Iterator[tuple[str, int, list[bytes]]]:
        """The kind, position and keys of each. The first one counts the file's header as its own."""
        data, start, skip = self._data, 0, len(self._header)
        while start + skip < len(data):
            body = start + skip + 4
            kind, size = chr(data[body - 4]), int.from_bytes(data[body - 3 : body])
            self._room.spend(size)
            _require(size > skip + 4)
            if kind == "g":
                block, end = _inflated(data, start, body, size)
            else:
                block, end = data[start : start + size], start + size
                _require(size <= (self._block_size or size))
                if data[end : end + 1] == b"\0":
                    _require(size < self._block_size and not any(data[end : start + self._block_size]))
                    end = start + self._block_size
            _require(len(block) == size)
            yield kind, start, self._keys(kind, start, block, skip + 4)
            start, skip = end, 0

    def _keys(self, kind: str, start: int, block: bytes, first: int) -> list[bytes]:
        readers: dict[str, Callable[[_Cursor, bytes, int], object]] = {
            "r": self._ref,
            "g": self._log,
            "o": self._object,
            "i": lambda cursor, key, _: self._pointers.setdefault(start, []).append((key, cursor.number())),
        }
        end = len(block) - 2 - 3 * int.from_bytes(block[-2:])
        _require(end > first)
        restarts = [int.from_bytes(block[at : at + 3]) for at in range(end, len(block) - 2, 3)]
        cursor, key, keys, unabridged = _Cursor(block[:end], first), b"", [], set()
        while (at := cursor.at) < end:
            shared, packed = cursor.number(), cursor.number()
            _require(shared <= len(key))
            key = key[:shared] + cursor.take(packed >> 3)
            self._room.spend(_RECORD_BYTES + len(key))
            readers[kind](cursor, key, packed & 7)
            keys.append(key)
            if not shared:
                unabridged.add(at)
        _require(restarts[:1] == [first] and restarts == sorted(unabridged.intersection(restarts)))
        return keys

    def _ref(self, cursor: _Cursor, name: bytes, form: int) -> None:
        _require(form <= 3 and b"\0" not in name)
        cursor.number()  # when it was last changed
        if form == 3:
            self.table.refs[name] = f"ref: {os.fsdecode(cursor.string())}", ""
        else:
            ids = cursor.take(form * self._id_bytes)
            oid, peeled = ids[: self._id_bytes], ids[self._id_bytes :]
            self.table.refs[name] = (oid.hex(), peeled.hex()) if ids else None

    def _log(self, cursor: _Cursor, key: bytes, form: int) -> None:
        _require(form <= 1 and key.index(0) == len(key) - 9)
        self.table.logs[key] = None
        if form:
            old, new = cursor.take(self._id_bytes), cursor.take(self._id_bytes)
            who_and_when = cursor.who_and_when()
            rest = f"{who_and_when}\t{' '.join(os.fsdecode(cursor.string()).splitlines())}"
            # With two null ids, it says only that the reflog exists.
            self.table.logs[key] = f"{old.hex()} {new.hex()} {rest}\n" if any(old + new) else ""

    def _object(self, cursor: _Cursor, key: bytes, count: int) -> None:
        """Which blocks name an object. No ref gets its value from these."""
        for _ in range(count or cursor.number()):
            cursor.number()
