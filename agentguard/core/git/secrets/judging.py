"""Which of a repository's blobs are kept from the agent: the rules of `Hiding`, for files of the past."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain

from agentguard.core.files import View, join, parents
from agentguard.core.files.credentials import gained_a_secret, holds
from agentguard.core.git.formats import disk, lfs
from agentguard.core.git.formats.disk import Checkout
from agentguard.core.git.formats.index import BadData, Item
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import Refs
from agentguard.core.git.secrets.ids import split
from agentguard.core.git.secrets.names import SHORTEST_SECRET, Names, Suspicion
from agentguard.core.git.secrets.on_disk import OnDisk
from agentguard.core.git.secrets.rebuilding import Rebuilding
from agentguard.core.git.secrets.record import Record, Seen, Suspect, Verdict, WithheldBefore
from agentguard.core.git.secrets.scan import Findings, Scan
from agentguard.core.git.secrets.stores import FAN_OUT, ByKind, Stores
from agentguard.core.git.tracking import listing_on_disk

_MOST_BYTES = 4 << 20  # of a hidden file on disk that is looked for under other names
_FEW_COMMITS = 200
_BRANCHES = ("refs/heads/", "refs/remotes/")


class Judging:
    """`view` has the branches that count, and `staged` is as `Stores` takes it."""

    def __init__(
        self, on_disk: OnDisk, record: Record, view: View, staged: Mapping[str, str] | None = None
    ) -> None:
        self._on_disk, self._record, self._view = on_disk, record, view
        self._workspace, self._repository = on_disk.workspace, on_disk.repository
        self._stores = Stores(on_disk.stores, on_disk.repository.algorithm, staged)
        self._withheld_before = WithheldBefore(on_disk.workspace.state)
        self._names = Names(on_disk.workspace, on_disk.repository)
        self._gained: dict[str, bool] = {}
        self._versions: dict[str, set[str]] = {}

    def of_disk(self, stamps: dict[str, str], basis: str) -> Verdict:
        """The record is brought up to `stamps`."""
        record = self._record
        self._tell(0)
        self._scan(stamps)
        self._read_suspects()
        self._match_hidden_files()
        record.unnamed = {oid: it for oid, it in record.unnamed.items() if self._has(oid)}
        withheld = self._withheld()
        record.gained = self._gained
        absent = record.unnamed.keys() - record.known - record.suspects.keys()
        large = {record.suspects[oid].lfs for oid in withheld} | {record.unnamed[oid] for oid in absent}
        verdict = Verdict(basis=basis, withheld=sorted(withheld), absent=sorted(absent))
        return Rebuilding(self._on_disk, self._stores, record, verdict).of_disk(large - {""})

    def of_plan(self, basis: str) -> Verdict:
        """On the staged objects alone. The record starts as a copy of the disk's."""
        stores, record = self._stores, self._record
        packs = [pack for stem, pack in stores.packs.items() if f"{stem}.idx" in stores.staged]
        loose = stores.staged_loose()
        self._take(self._scanned(stores.by_kind(packs, loose)).found, unnamed=set())
        self._read_suspects()
        self._match_hidden_files()
        ids = set(map(bytes.fromhex, self._withheld()))
        withheld = {
            oid.hex() for oid in ids.intersection(loose).union(*(stores.among(it, ids) for it in packs))
        }
        large = {record.suspects[oid].lfs for oid in withheld} - {""}
        verdict = Verdict(basis=basis, withheld=sorted(withheld))
        return Rebuilding(self._on_disk, stores, record, verdict).of_plan(self._view, large)

    def _tell(self, share: float) -> None:
        self._workspace.activity = f"looking for hidden files in git's history, {share:.0%}"

    def _has(self, oid: str) -> bool:
        return self._stores.has(bytes.fromhex(oid))

    def _scan(self, stamps: dict[str, str]) -> None:
        record = self._record
        if record.stamps == stamps and not record.unnamed:
            return
        seen = Seen(f"{self._on_disk.file}.seen", record, self._stores.width)
        if not seen.is_sound:
            record.stamps, record.seen_size, record.seen_sum = {}, 0, 0
            seen = Seen(f"{self._on_disk.file}.seen", record, self._stores.width)
        changed = [part for part, stamp in stamps.items() if record.stamps.get(part) != stamp]
        kinds = self._new_objects(changed, seen)
        again = set[str]()
        if len(record.incomplete) <= _FEW_COMMITS or any(part.endswith(".idx") for part in changed):
            again, record.incomplete = record.incomplete, set()
        scan = self._scanned(kinds, map(bytes.fromhex, again))
        named, width = scan.found.named, self._stores.width
        blobs = chain(split(kinds["blob"], width), map(bytes.fromhex, record.unnamed))
        unnamed = {oid for oid in blobs if oid not in named}
        for item in self._entries(self._on_disk.git_folders, set(unnamed)):
            scan.note_file(item.path, item.oid)
            unnamed.discard(item.oid)
        if unnamed:
            targets = self._targets("refs/")
            unnamed = {oid for oid in unnamed if oid.hex() not in targets}
        self._take(scan.found, unnamed)
        # A blob that nothing names is left out: it can be pruned, and come back.
        new = (oid for ids in kinds.values() for oid in split(ids, width))
        others = (oid for oid in new if oid not in named and oid not in unnamed)
        seen.add(chain(others, (oid for oid in named if oid not in seen)))
        record.stamps = stamps
        for part in changed:  # such as an index whose pack is still on its way
            if part.endswith(".idx") and part.removesuffix(".idx") not in self._stores.packs:
                record.stamps = record.stamps | {part: ""}

    def _new_objects(self, parts: list[str], seen: Seen) -> ByKind:
        stores = self._stores
        packs = [stores.packs[stem] for it in parts if (stem := it.removesuffix(".idx")) in stores.packs]
        folders = [part for part in parts if FAN_OUT.fullmatch(os.path.basename(part))]
        loose = [oid for folder in folders for oid in stores.loose_in(folder)]
        return stores.by_kind(packs, loose, seen)

    def _scanned(self, kinds: ByKind, again: Iterable[bytes] = ()) -> Scan:
        scan = Scan(self._stores, self._names)
        scan.commits(kinds["commit"] + b"".join(again), self._tell)
        scan.tags(split(kinds["tag"], self._stores.width))
        scan.stray_trees(split(kinds["tree"], self._stores.width))
        return scan

    def _take(self, found: Findings, unnamed: set[bytes]) -> None:
        record = self._record
        for oid, names in found.suspects.items():
            record.unread[oid.hex()] = sorted({*record.unread.get(oid.hex(), ()), *map(os.fsdecode, names)})
        record.templates.update(oid.hex() for oid in found.templates)
        record.removed.update(map(os.fsdecode, found.removed))
        record.incomplete.update(oid.hex() for oid in found.incomplete)
        record.unnamed = {oid.hex(): self._pointed_to(oid) for oid in unnamed}

    def _pointed_to(self, oid: bytes) -> str:
        if oid.hex() in self._record.unnamed:
            return self._record.unnamed[oid.hex()]
        return lfs.pointed_to(self._stores.read(oid) or b"") if self._has_lfs else ""

    @cached_property
    def _has_lfs(self) -> bool:
        return os.path.isdir(f"{self._on_disk.common}/lfs/objects")

    def _entries(self, git_folders: Iterable[str], ids: set[bytes]) -> Iterator[Item]:
        """Those in these folders' indexes that name one of these blobs."""
        for folder in git_folders if ids else ():
            yield from (item for item in self._index_of(folder) if item.oid in ids)

    def _index_of(self, git_folder: str) -> list[Item]:
        listing = listing_on_disk(Checkout("", os.path.join(self._workspace.path, git_folder)))
        return listing.index.items if listing else []

    def _read_suspects(self) -> None:
        record = self._record
        for oid in list(filter(self._has, record.unread)):
            names, stored = record.unread.pop(oid), self._stores.read(bytes.fromhex(oid))
            content, large = self._content(stored) if stored is not None else (None, "")
            if content is not None:  # or it is too large to read, and could hold anything
                names = [name for name in names if _holds(self._suspicion(name), content)]
            if names:
                suspect = self._suspect(oid, content or b"", large)
                suspect.names = sorted({*suspect.names, *names})

    def _content(self, stored: bytes) -> tuple[bytes, str]:
        """What a blob stands for, and its name in the LFS store if it is a pointer."""
        large = lfs.pointed_to(stored)
        pointed = large and disk.bytes_of(f"{self._on_disk.common}/{lfs.name_of(large)}", _MOST_BYTES)
        return pointed or stored, large

    def _suspect(self, oid: str, content: bytes, large: str) -> Suspect:
        new = Suspect(names=[], sha256=hashlib.sha256(content).hexdigest(), lfs=large)
        return self._record.suspects.setdefault(oid, new)

    def _suspicion(self, name: str) -> Suspicion | None:
        return self._names.suspicion(os.fsencode(name))

    def _match_hidden_files(self) -> None:
        """One may have been committed under another name, and renamed by hand."""
        for path in self._on_disk.hidden_files:
            content = disk.bytes_of(f"{self._workspace.path}/{path}", _MOST_BYTES)
            if len(content) == _MOST_BYTES or not _holds("hidden", content):
                continue
            pointer = lfs.pointer(hashlib.sha256(content).hexdigest(), len(content))
            for form in {content, content.replace(b"\r\n", b"\n"), pointer}:
                oid = object_id(self._repository.algorithm, "blob", form)
                is_template = oid in self._record.templates and oid not in self._withheld_before
                if not is_template and self._has(oid):
                    self._suspect(oid, content, lfs.pointed_to(form)).is_on_disk = True

    def _withheld(self) -> set[str]:
        record = self._record
        present = {bytes.fromhex(oid) for oid in record.suspects.keys() - record.known if self._has(oid)}
        own = [self._repository.folder] if self._repository.tree is not None else []
        items = self._entries(own, present)
        readable = {it.oid.hex() for it in items if not self._names.is_hidden_if_tracked(it.path)}
        others = {oid.hex() for oid in present} - readable
        withheld = {oid for oid in others if self._is_withheld(oid, record.suspects[oid])}
        self._withheld_before.update(withheld, uncovered=readable)
        return withheld

    @cached_property
    def _written(self) -> set[str]:
        return set(self._workspace.hiding.credentials.written())

    def _is_withheld(self, oid: str, suspect: Suspect) -> bool:
        kinds = set(map(self._suspicion, suspect.names))
        if suspect.is_on_disk or "hidden" in kinds:
            return True
        if suspect.sha256 in self._written:
            return False
        return "registry" in kinds or not any(self._is_fixture(oid, name) for name in suspect.names)

    def _is_fixture(self, oid: str, name: str) -> bool:
        """It has no secret that the tracked version lacks, or it is what another branch tracks."""
        tracked = self._tracked.get(os.fsencode(name))
        is_agents = tracked and oid in self._withheld_before and self._is_written(tracked)
        if tracked and not is_agents and not self._gained_a_secret(tracked.hex(), oid):
            return True
        if oid in self._withheld_before:  # or a plan could uncover it, by adding a file or making a branch
            return False
        is_removed = not tracked and not self._record.removed.isdisjoint([name, *parents(name)])
        return not is_removed and oid in self._at_tips(name)

    def _is_written(self, oid: bytes) -> bool:
        return hashlib.sha256(self._content(self._stores.read(oid) or b"")[0]).hexdigest() in self._written

    @cached_property
    def _tracked(self) -> dict[bytes, bytes]:
        return {item.path: item.oid for item in self._index_of(self._repository.folder)}

    def _gained_a_secret(self, tracked: str, oid: str) -> bool:
        key = f"{oid} {tracked}"
        if key in self._record.gained:
            self._gained[key] = self._record.gained[key]
        else:
            ours, theirs = (self._stores.read(bytes.fromhex(it)) for it in (oid, tracked))
            is_unknown = ours is None or theirs is None
            self._gained[key] = is_unknown or gained_a_secret(
                self._content(theirs or b"")[0], self._content(ours or b"")[0]
            )
        return self._gained[key]

    def _at_tips(self, name: str) -> set[str]:
        """The blobs that the branches, local or remote, have under this name."""
        if name not in self._versions:
            self._versions[name] = set()
            for tree in self._tips:
                with suppress(BadData, OSError):
                    if leaf := self._objects.leaf(tree, name):
                        self._versions[name].add(leaf.oid)
        return self._versions[name]

    @cached_property
    def _objects(self) -> Objects:
        return Objects(self._view, self._repository)

    @cached_property
    def _tips(self) -> set[str | None]:
        """Their trees."""
        trees = set[str | None]()
        for oid in self._targets("HEAD", *_BRANCHES):
            with suppress(BadData, OSError):
                trees.add(self._objects.tree_of(oid))
        return trees

    def _targets(self, *spaces: str) -> set[str | None]:
        """What the refs lead to, in these folders or of these names."""
        common, found = join(self._repository.common, ""), set[str | None]()
        with suppress(BadData, OSError):
            refs = Refs(self._view, self._repository)
            files = [*self._on_disk.watch.files_under(f"{common}refs"), *self._view.staged]
            names = {
                "HEAD",
                *refs.listed,
                *(it.removeprefix(common) for it in files if it.startswith(common)),
            }
            for name in (name for name in names if name.startswith(spaces)):
                with suppress(BadData):
                    found.add(refs.resolve(name))
        return found


def _holds(suspicion: Suspicion | None, content: bytes) -> bool:
    if suspicion is None or suspicion == "template" or len(content.strip()) < SHORTEST_SECRET:
        return False
    return suspicion == "hidden" or holds(suspicion, content)
