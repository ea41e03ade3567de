"""A repository's objects as the disk has them, in bulk. Ids are raw here, and are not checked."""

import math
import mmap
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from agentguard.core.git.formats import disk
from agentguard.core.git.formats.index import ID_BYTES, BadData
from agentguard.core.git.formats.packs import DAMAGE, KINDS, LARGEST_OBJECT, Pack, Work

UNREADABLE = (*DAMAGE, BadData, OSError)
FAN_OUT = re.compile("[0-9a-f]{2}")
_LARGEST_UNMAPPED = 1 << 20  # a map holds a descriptor

ByKind = dict[str, bytearray]  # raw ids, end to end


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def mapped(path: str) -> bytes | mmap.mmap:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        is_small = os.fstat(file.fileno()).st_size <= _LARGEST_UNMAPPED
        return (
            file.read(_LARGEST_UNMAPPED) if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        )


class Stores:
    """`folders` are absolute: the repository's own `objects`, then those that it borrows from.

    `staged` adds files of a plan to the first: by the path that each would have, where its content is.
    """

    def __init__(self, folders: list[str], algorithm: str, staged: Mapping[str, str] | None = None) -> None:
        self.folders, self.algorithm, self.staged = folders, algorithm, staged or {}
        self.width = ID_BYTES[algorithm]
        self._loose_name = re.compile(f"[0-9a-f]{{{2 * self.width - 2}}}")

    @cached_property
    def packs(self) -> dict[str, Pack]:
        """Those that can be read, by their path without its ending."""
        found = {}
        on_disk = (f"{store}/pack/{name}" for store in self.folders for name in names_in(f"{store}/pack"))
        for path in (*on_disk, *self.staged):
            if path.endswith(".idx"):
                stem = path.removesuffix(".idx")
                with suppress(*UNREADABLE):
                    files = mapped(self._source(path)), mapped(self._source(f"{stem}.pack"))
                    found[stem] = Pack(files[0], files[1], self.algorithm, Work(math.inf))
        return found

    @cached_property
    def _latest_first(self) -> list[Pack]:
        """By when each was last read."""
        return list(self.packs.values())

    def _source(self, path: str) -> str:
        return self.staged.get(path, path)

    def is_loose(self, name: str) -> bool:
        """Of a name in a folder such as `objects/ab`."""
        return self._loose_name.fullmatch(name) is not None

    def loose_in(self, folder: str) -> list[bytes]:
        return [bytes.fromhex(folder[-2:] + name) for name in names_in(folder) if self.is_loose(name)]

    def staged_loose(self) -> list[bytes]:
        names = (path.split("/")[-2:] for path in self.staged)
        return [bytes.fromhex(folder + name) for folder, name in names if FAN_OUT.fullmatch(folder)]

    def by_kind(self, packs: Iterable[Pack], loose: Iterable[bytes], seen: Container[bytes] = ()) -> ByKind:
        """Those that were not seen. A pack's come in its own order, in which they are quickest to read."""
        found = {kind: bytearray() for kind in KINDS.values()}
        for pack in packs:
            for oid, offset in pack.in_order():
                if oid not in seen:
                    try:
                        found[pack.kind_at(offset)] += oid
                    except UNREADABLE:
                        found["blob"] += oid
        for oid in loose:
            if oid not in seen:
                found[self.loose_kind(oid)] += oid
        return found

    def loose_files(self, oid: bytes) -> Iterator[str]:
        name = oid.hex()
        paths = (f"{store}/{name[:2]}/{name[2:]}" for store in self.folders)
        return (path for path in paths if os.path.isfile(self._source(path)))

    def among(self, pack: Pack, ids: Iterable[bytes]) -> set[bytes]:
        return {oid for oid in ids if pack.find(oid.hex()) is not None}

    def has(self, oid: bytes) -> bool:
        return any(pack.find(oid.hex()) for pack in self.packs.values()) or any(self.loose_files(oid))

    def loose_kind(self, oid: bytes) -> str:
        """One that cannot be read counts as a blob, which is shown only if something names it."""
        for path in map(self._source, self.loose_files(oid)):
            with suppress(zlib.error):
                head = zlib.decompressobj().decompress(disk.bytes_of(path, 4096), 32)
                kind = head.partition(b" ")[0].decode("latin-1")
                return kind if kind in KINDS.values() else "blob"
        return "blob"

    def read(self, oid: bytes) -> bytes | None:
        """None if it is missing or cannot be read."""
        for at, pack in enumerate(self._latest_first):
            if offset := pack.find(oid.hex()):
                if at:
                    self._latest_first = [pack, *(it for it in self._latest_first if it is not pack)]
                try:
                    return pack.read(offset)[1]
                except UNREADABLE:
                    continue
        for path in map(self._source, self.loose_files(oid)):
            with suppress(zlib.error):
                whole = zlib.decompressobj().decompress(disk.bytes_of(path, LARGEST_OBJECT), LARGEST_OBJECT)
                return whole.partition(b"\0")[2]
        return None
