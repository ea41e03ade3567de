"""The files that make an object store, as commands see it, lack the blobs that are kept from them.

A pack that cannot be read, such as one with an index of version 1, is absent. `git repack -ad` mends that.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from agentguard.core.files import Entry, View, join
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.formats.packs import DAMAGE
from agentguard.core.git.repository import plan_path
from agentguard.core.git.secrets import repack
from agentguard.core.git.secrets.on_disk import OnDisk
from agentguard.core.git.secrets.record import Record, Verdict
from agentguard.core.git.secrets.stores import FAN_OUT, Stores, names_in

# No plan can hold a pack of such a name, and `git gc` leaves one that is marked to be kept as it is.
_STUBS, _FETCHED_STUBS, _BORROWED = "pack-withheld", "pack-withheld-fetched", "pack-borrowed"
_OF_A_PACK = (".rev", ".bitmap", ".mtimes")  # these count its objects
_OF_ALL_PACKS = "multi-pack-index"
_TEMPORARY = re.compile(r"tmp_.*|\.tmp-.*|incoming-.*", re.DOTALL)  # of a git that is running, or was killed

Files = dict[str, Entry | None]


class Rebuilding:
    """`large` are the LFS objects that go too. The record keeps the packs that were made."""

    def __init__(self, on_disk: OnDisk, stores: Stores, record: Record, verdict: Verdict) -> None:
        self._workspace, self._stores, self._verdict = on_disk.workspace, stores, verdict
        self._common, self._own, self._absolute = (
            on_disk.repository.common,
            on_disk.own_store,
            stores.folders[0],
        )
        self._withheld = set(map(bytes.fromhex, verdict.withheld))
        self._all = self._withheld.union(map(bytes.fromhex, verdict.absent))
        self._earlier_packs, self._packs = record.packs, dict[str, tuple[Entry, Entry]]()
        record.packs = self._packs

    def of_disk(self, large: set[str]) -> Verdict:
        files = self._files(self._is_own, _STUBS) | self._gone(self._unaccounted())
        files |= self._without_large(View(self._workspace), large)
        closed = self._borrowed_stores()
        if closed and self._workspace.takes_stand_ins:
            files |= self._copies()
        return replace(self._verdict, files=files, closed=closed)

    def of_plan(self, view: View, large: set[str]) -> Verdict:
        files = self._files(self._stores.staged.__contains__, _FETCHED_STUBS)
        return replace(self._verdict, files=files | self._without_large(view, large))

    def _files(self, is_ours: Callable[[str], bool], stubs: str) -> Files:
        """In place of those of the store's files that `is_ours` picks."""
        gone = [path for oid in self._all for path in self._stores.loose_files(oid) if is_ours(path)]
        files: Files = {}
        for stem, pack in self._stores.packs.items():
            if is_ours(f"{stem}.idx") and self._stores.among(pack, self._all):
                files |= self._pack_files(os.path.basename(stem), self._without(stem))
                gone += filter(os.path.exists, (stem + ending for ending in _OF_A_PACK))
        if files:
            folder = f"{self._absolute}/pack"
            gone += [f"{folder}/{name}" for name in names_in(folder) if name.startswith(_OF_ALL_PACKS)]
        if self._withheld and self._workspace.takes_stand_ins:
            pack_of_stubs = repack.stubs(self._workspace.blobs, self._stores.algorithm, self._withheld)
            files |= self._kept(stubs, pack_of_stubs)
        return files | self._gone(gone)

    def _gone(self, paths: Iterable[str]) -> Files:
        return {self._own + path.removeprefix(self._absolute): None for path in paths}

    def _without_large(self, view: View, large: set[str]) -> Files:
        return dict.fromkeys(filter(view.stat, (join(self._common, lfs.name_of(it)) for it in large)))

    def _is_own(self, path: str) -> bool:
        return path.startswith(f"{self._absolute}/")

    def _unaccounted(self) -> Iterator[str]:
        """What was not scanned, and so could hold anything."""
        top = self._absolute
        for folder in (top, f"{top}/pack", *(f"{top}/{it}" for it in names_in(top) if FAN_OUT.fullmatch(it))):
            for name in names_in(folder):
                stem, _, ending = f"{folder}/{name}".rpartition(".")
                if _TEMPORARY.fullmatch(name) or (ending == "pack" and stem not in self._stores.packs):
                    yield f"{folder}/{name}"

    def _borrowed_stores(self) -> list[str]:
        """All that lie outside, if one holds a withheld blob. Nothing can be laid over those."""
        outside = [it for it in self._stores.folders[1:] if plan_path(self._workspace, it) is None]
        holders = (
            [path for oid in self._withheld for path in self._stores.loose_files(oid)] if outside else []
        )
        holders += [
            stem for stem, pack in self._stores.packs.items() if self._stores.among(pack, self._withheld)
        ]
        return outside if any(it.startswith(f"{store}/") for it in holders for store in outside) else []

    def _copies(self) -> Files:
        """All that the repository borrows, in its own store."""
        files: Files = {f"{self._own}/info/alternates": None}
        for number, stem in enumerate(it for it in self._stores.packs if not self._is_own(it)):
            files |= self._kept(f"{_BORROWED}-{number}", self._without(stem))
        ids = {
            oid
            for store in self._stores.folders[1:]
            for name in filter(FAN_OUT.fullmatch, names_in(store))
            for oid in self._stores.loose_in(f"{store}/{name}")
        }
        loose = sorted(ids - self._all)
        key = _key(*loose)
        self._packs[key] = self._stored(key) or repack.of_loose(self._workspace.blobs, self._stores, loose)
        return files | self._kept(_BORROWED, self._packs[key])

    def _without(self, stem: str) -> tuple[Entry, Entry] | None:
        """None for a pack that cannot be copied."""
        if not self._workspace.takes_stand_ins:
            return None
        stores, pack = self._stores, self._stores.packs[stem]
        ids = stores.among(pack, self._all)
        key = _key(pack.checksum(), *sorted(ids))
        self._workspace.activity = "copying a pack of git's without its hidden files"
        try:
            self._packs[key] = self._stored(key) or repack.without(
                self._workspace.blobs, stores.algorithm, pack, ids
            )
        except (*DAMAGE, BadData):
            return None
        return self._packs[key]

    def _stored(self, key: str) -> tuple[Entry, Entry] | None:
        known = self._earlier_packs.get(key)
        return known if known and all(self._workspace.blobs.has(it.hash, it.size) for it in known) else None

    def _pack_files(self, name: str, pack: tuple[Entry, Entry] | None) -> Files:
        paths = (f"{self._own}/pack/{name}.{ending}" for ending in ("pack", "idx"))
        return dict(zip(paths, pack or (None, None), strict=True))

    def _kept(self, name: str, pack: tuple[Entry, Entry] | None) -> Files:
        mark = Entry("file", 0o444, self._workspace.blobs.put(b""))
        files = self._pack_files(name, pack) | {f"{self._own}/pack/{name}.keep": mark}
        is_missing = self._workspace.stat(f"{self._own}/pack") is None
        return files | ({f"{self._own}/pack": Entry("dir", 0o755)} if is_missing else {})


def _key(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
