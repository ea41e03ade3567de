"""Git's index, versions 2 to 4 (gitformat-index), read as hostile input."""

import hashlib
import mmap
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby, islice, pairwise
from operator import attrgetter
from typing import NamedTuple

ID_BYTES = {"sha1": 20, "sha256": 32}
# `flags` holds the first flag word's upper bits above the extended word.
ASSUME_VALID, SKIP_WORKTREE, INTENT_TO_ADD = 0x8000_0000, 0x4000, 0x2000
_EXTENDED, _LONG_NAME, _LONGEST_PATH = 0x4000, 0xFFF, 1 << 14
_MOST_BYTES = 1 << 30  # in memory; version 4 can spell a long path in two bytes
_ITEM_BYTES = 300
_SPLIT, _SPARSE, _RESOLVE_UNDO = b"link", b"sdir", b"REUC"
_RESOLVED = re.compile(rb"([^\0]+)\0([0-7]{1,6})\0([0-7]{1,6})\0([0-7]{1,6})\0")
_STAGES = (1, 2, 3)


class BadData(Exception):
    """Git data is damaged, missing, not supported or not acceptable. The text says which."""


class Item(NamedTuple):
    path: bytes
    stage: int
    mode: int
    oid: bytes
    flags: int
    stat: bytes  # as stored; git's shortcut for telling that a file has not changed


meaning_of = attrgetter("path", "stage", "mode", "oid", "flags")  # all of an item that a refresh leaves alone


class GitIndex(NamedTuple):
    version: int
    algorithm: str
    items: list[Item]
    sparse: bool = False
    resolve_undo: tuple[Item, ...] = ()  # the sides of resolved conflicts, for `git checkout -m`

    def meaning(self) -> list[tuple[object, ...]]:
        return [*map(meaning_of, self.items), *self.resolve_undo]


def parse(data: bytes, algorithm: str, beside: Callable[[str], bytes | None] = lambda name: None) -> GitIndex:
    """A split index comes out joined. `beside` reads a file of its folder, by name."""
    index, link = _parse_file(data, algorithm)
    shared_id = link[: ID_BYTES[algorithm]]
    if not any(shared_id):
        return index
    shared = beside(f"sharedindex.{shared_id.hex()}")
    if not shared:
        raise BadData("the shared part of the split index is missing")
    return _joined(data, shared, algorithm)


@lru_cache(maxsize=3)  # judging, reviewing and preparing a command each ask for the same few
def _parse_file(data: bytes, algorithm: str) -> tuple[GitIndex, bytes]:
    """Also what links it to a shared index."""
    id_bytes = ID_BYTES[algorithm]
    end = len(data) - id_bytes
    if end < 12 or data[:4] != b"DIRC":
        raise BadData("the index is not an index")
    # index.skipHash leaves the checksum zero.
    if any(data[end:]) and hashlib.new(algorithm, data[:end]).digest() != data[end:]:
        raise BadData("the index fails its checksum")
    version, count = struct.unpack_from(">II", data, 4)
    if version not in (2, 3, 4):
        raise BadData(f"index version {version} is not supported")
    try:
        items, at = _items(data[:end], version, count, id_bytes)
        extensions = {}
        while at < end:
            name, size = struct.unpack_from(">4sI", data, at)
            extensions[name] = data[at + 8 : at + 8 + size]
            at += 8 + size
        resolve_undo = _read_resolve_undo(extensions.get(_RESOLVE_UNDO, b""), id_bytes)
    except (struct.error, ValueError, IndexError):
        raise BadData("the index is damaged") from None
    required = {name for name in extensions if not name[:1].isupper()}
    if at != end or required - {_SPLIT, _SPARSE}:
        raise BadData("the index has an extension that is not understood")
    link = extensions.get(_SPLIT, b"")
    if not any(link[:id_bytes]):
        _check_order(items)
    return GitIndex(version, algorithm, items, sparse=_SPARSE in required, resolve_undo=resolve_undo), link


def _check_order(items: list[Item]) -> None:
    if any((a.path, a.stage) >= (b.path, b.stage) for a, b in pairwise(items)):
        raise BadData("the index is out of order")


@lru_cache(maxsize=2)
def _joined(data: bytes, shared: bytes, algorithm: str) -> GitIndex:
    """Its first entries have no path, and replace those of the shared index. The others are added."""
    index, link = _parse_file(data, algorithm)
    base = dict(enumerate(parse(shared, algorithm).items))
    try:
        deleted, at = _read_bitmap(link, ID_BYTES[algorithm], len(base))
        replaced, _ = _read_bitmap(link, at, len(base))
        for position, item in zip(replaced, index.items[: len(replaced)], strict=True):
            base[position] = item._replace(path=base[position].path)
        for position in deleted:
            del base[position]
    except (struct.error, ValueError, KeyError):
        raise BadData("the split index is damaged") from None
    by_name = {(item.path, item.stage): item for item in (*base.values(), *index.items[len(replaced) :])}
    return index._replace(items=sorted(by_name.values()))


def _read_bitmap(data: bytes, at: int, bits: int) -> tuple[list[int], int]:
    """The set bits of an EWAH bitmap of at most that many, and where it ends."""
    if at == len(data):
        return [], at
    (count,) = struct.unpack_from(">4xI", data, at)
    words = iter(struct.unpack_from(f">{count}Q", data, at + 8))
    found: list[int] = []
    position = 0
    for marker in words:  # a run of equal words, then a number of literal ones
        run_end = position + 64 * (marker >> 1 & 0xFFFF_FFFF)
        if run_end > bits + 64:
            raise ValueError
        if marker & 1:
            found += range(position, run_end)
        position = run_end
        for word in islice(words, marker >> 33):
            found += [position + bit for bit in range(64) if word >> bit & 1]
            position += 64
    return found, at + 12 + 8 * count


def _read_resolve_undo(data: bytes, id_bytes: int) -> tuple[Item, ...]:
    found, at = [], 0
    while at < len(data):
        entry = _RESOLVED.match(data, at)
        if entry is None:
            raise ValueError
        at = entry.end()
        for stage in _STAGES:
            if mode := int(entry[stage + 1], 8):
                (oid,) = struct.unpack_from(f"{id_bytes}s", data, at)
                found.append(Item(path=entry[1], stage=stage, mode=mode, oid=oid, flags=0, stat=b""))
                at += id_bytes
    return tuple(found)


def _write_resolve_undo(items: tuple[Item, ...]) -> bytes:
    out = []
    for path, group in groupby(items, attrgetter("path")):
        sides = {item.stage: item for item in group}
        out.append(path + b"\0")
        out += [b"%o\0" % (sides[stage].mode if stage in sides else 0) for stage in _STAGES]
        out += [sides[stage].oid for stage in sorted(sides)]
    return b"".join(out)


def _items(data: bytes, version: int, count: int, id_bytes: int) -> tuple[list[Item], int]:
    fixed = struct.Struct(f">24xI12x{id_bytes}sH")
    items, at, path, held = [], 12, b"", 0
    for _ in range(count):
        start = at
        mode, oid, word = fixed.unpack_from(data, at)
        at += fixed.size
        flags = word << 16 & ASSUME_VALID
        if word & _EXTENDED:
            flags |= int.from_bytes(data[at : at + 2])
            at += 2
        kept = b""
        if version == 4:  # which spells only what differs from the path before, and pads nothing
            dropped, at = read_offset(data, at)
            if dropped > len(path):
                raise ValueError
            kept = path[: len(path) - dropped]
        stop = data.index(0, at)
        path = kept + data[at:stop]
        at = stop + 1 if version == 4 else start + ((stop - start + 8) & ~7)
        if word & _LONG_NAME != min(len(path), _LONG_NAME) or len(path) > _LONGEST_PATH:
            raise ValueError
        held += _ITEM_BYTES + len(path)
        if held > _MOST_BYTES:
            raise BadData("the index holds too many paths")
        items.append(Item(path, word >> 12 & 3, mode, oid, flags, data[start : start + 40]))
    return items, at


def serialise(index: GitIndex) -> bytes:
    """Never split, and without the caches that git believes: the cached tree, for one, decides what the
    next commit holds, whatever the entries say."""
    least_version = 3 if any(item.flags & 0xFFFF for item in index.items) else 2
    version = 4 if index.version == 4 else least_version
    out, previous = [b"DIRC", struct.pack(">II", version, len(index.items))], b""
    for path, stage, _, oid, flags, stat in index.items:
        word = flags >> 16 | stage << 12 | min(len(path), _LONG_NAME)
        words = struct.pack(">HH", word | _EXTENDED, flags & 0xFFFF) if flags & 0xFFFF else word.to_bytes(2)
        fixed = stat + oid + words
        if version == 4:
            folder = previous[: previous.rfind(b"/") + 1]
            shared = len(folder) if path.startswith(folder) else 0
            out += fixed, write_offset(len(previous) - shared), path[shared:], b"\0"
            previous = path
        else:
            out += fixed, path, bytes(8 - (len(fixed) + len(path)) % 8)
    if resolve_undo := _write_resolve_undo(index.resolve_undo):
        out += _RESOLVE_UNDO, len(resolve_undo).to_bytes(4), resolve_undo
    if index.sparse:
        out += _SPARSE, bytes(4)
    body = b"".join(out)
    return body + hashlib.new(index.algorithm, body).digest()


def mtime_ns(item: Item) -> int:
    """In whole seconds, which is all that some builds of git compare."""
    return int.from_bytes(item.stat[8:12]) * 10**9


def doubted(item: Item, written_ns: int) -> Item:
    """For an index that was written at that time, and is about to become younger.

    A file can change unseen within a second, so git reads it if the index is no younger than the entry.
    Without its mtime, the entry stays in doubt whatever the index's age.
    """
    if mtime_ns(item) + 10**9 <= written_ns:
        return item
    return item._replace(stat=item.stat[:8] + bytes(8) + item.stat[16:])


def read_offset(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """Git's variable-length offset, which packs use too, and where it ends."""
    value = -1
    for end in range(at, at + 10):
        value = (value + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError


def write_offset(value: int) -> bytes:
    out = [value & 0x7F]
    while value := value >> 7:
        value -= 1
        out.append(0x80 | value & 0x7F)
    return bytes(reversed(out))
