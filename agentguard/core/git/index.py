"""Git's index, versions 2 to 4 (gitformat-index), read as hostile input."""

import hashlib
import mmap
import struct
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

ID_BYTES = {"sha1": 20, "sha256": 32}
# `flags` holds the first flag word's upper bits above the extended word.
ASSUME_VALID, SKIP_WORKTREE, INTENT_TO_ADD = 0x8000_0000, 0x4000, 0x2000
_EXTENDED, _LONG_NAME, _LONGEST_PATH = 0x4000, 0xFFF, 1 << 14
_MOST_BYTES = 1 << 30  # in memory; version 4 can spell a long path in two bytes
_ITEM_BYTES = 300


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

    def meaning(self) -> list[tuple[object, ...]]:
        return list(map(meaning_of, self.items))


@lru_cache(maxsize=3)  # judging, reviewing and preparing a command each ask for the same few
def parse(data: bytes, algorithm: str) -> GitIndex:
    end = len(data) - ID_BYTES[algorithm]
    if end < 12 or data[:4] != b"DIRC":
        raise BadData("the index is not an index")
    # index.skipHash leaves the checksum zero.
    if any(data[end:]) and hashlib.new(algorithm, data[:end]).digest() != data[end:]:
        raise BadData("the index fails its checksum")
    version, count = struct.unpack_from(">II", data, 4)
    if version not in (2, 3, 4):
        raise BadData(f"index version {version} is not supported")
    try:
        items, at = _items(data[:end], version, count, ID_BYTES[algorithm])
        required = set()
        while at < end:
            name, size = struct.unpack_from(">4sI", data, at)
            at += 8 + size
            if not name[:1].isupper():
                required.add(name)
    except (struct.error, ValueError, IndexError):
        raise BadData("the index is damaged") from None
    if b"link" in required:
        raise BadData("a split index is not supported (`git update-index --no-split-index` joins it)")
    if at != end or required - {b"sdir"}:
        raise BadData("the index has an extension that is not understood")
    if any((a.path, a.stage) >= (b.path, b.stage) for a, b in pairwise(items)):
        raise BadData("the index is out of order")
    return GitIndex(version, algorithm, items, bool(required))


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
    """With no optional extension. They are caches that git believes: the cached tree, for one, decides
    what the next commit holds, whatever the entries say."""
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
            out += fixed, _offset(len(previous) - shared), path[shared:], b"\0"
            previous = path
        else:
            out += fixed, path, bytes(8 - (len(fixed) + len(path)) % 8)
    if index.sparse:
        out.append(b"sdir\0\0\0\0")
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


def same_index(a: bytes, b: bytes) -> bool:
    """Equal but for a refresh, such as an editor's `git status` makes."""
    for algorithm in ID_BYTES:
        try:
            return parse(a, algorithm).meaning() == parse(b, algorithm).meaning()
        except BadData:
            continue
    return a == b


def read_offset(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """Git's variable-length offset, which packs use too, and where it ends."""
    value = -1
    for end in range(at, at + 10):
        value = (value + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError


def _offset(value: int) -> bytes:
    out = [value & 0x7F]
    while value := value >> 7:
        value -= 1
        out.append(0x80 | value & 0x7F)
    return bytes(reversed(out))
