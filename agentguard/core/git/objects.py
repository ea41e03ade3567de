"""A repository's objects, read from a view.

Nothing but their bytes counts: no configuration, attribute, replacement or cache can colour what is read.
"""

import hashlib
import heapq
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import NamedTuple

from agentguard.core.files import MAX_DEPTH, View, Workspace, is_dir, join
from agentguard.core.git import alternates
from agentguard.core.git.formats.index import ID_BYTES, BadData
from agentguard.core.git.formats.packs import (
    DAMAGE,
    LARGEST_OBJECT,
    STEP,
    Pack,
    PackIndex,
    Work,
    inflate,
    object_id,
)
from agentguard.core.git.layout import OID
from agentguard.core.git.repository import Repository

TREE, LINK, SUBMODULE = 0o040000, 0o120000, 0o160000
_LOOSE = re.compile(rb"(commit|tree|blob|tag) (0|[1-9][0-9]{0,11})\0")
_COMMIT = re.compile(rf"tree ({OID})\n((?:parent {OID}\n)*)".encode())
_TIME = re.compile(rb"\ncommitter [^\n]*> ([0-9]{1,18}) ")
_TAG = re.compile(rf"object ({OID})\n".encode())
_OF_PACK = (".idx", ".pack", ".promisor")
_OLD, _NEW, _BOTH = 1, 2, 3  # bits: the tips that a commit is reached from
_MOST_WALKED = 100_000
_MOST_PATHS = 2_000_000  # a few small trees can name each other into billions
_LARGEST_PARSED = 16 << 20
_LARGEST_UNMAPPED = 1 << 20
_CACHED_LEAVES = 500_000
_KEPT = 16  # the work of a byte that stays in memory


class Leaf(NamedTuple):
    mode: int
    oid: str


class Commit(NamedTuple):
    oid: str
    tree: str
    parents: list[str]
    time: int
    text: str  # the other headers, an empty line, the message

    @property
    def first_parent(self) -> str | None:
        return self.parents[0] if self.parents else None

    @property
    def subject(self) -> str:
        return self.text.partition("\n\n")[2].strip().partition("\n")[0]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        raise BadData(f"{what} is damaged, forged or larger than {LARGEST_OBJECT >> 20} MB") from None


def _subtree(leaf: Leaf | None) -> str | None:
    return leaf.oid if leaf and leaf.mode == TREE else None


def file_leaf(view: View, path: str, algorithm: str) -> Leaf | None:
    """What git would record for a file, with no filter."""
    node = view.stat(path)
    if node is None or node.type not in ("file", "link"):
        return None
    if node.type == "link":
        return Leaf(LINK, object_id(algorithm, "blob", os.fsencode(view.readlink(path))))
    with view.open(path) as file:
        digest = hashlib.new(algorithm, b"blob %d\0" % node.size)
        while chunk := file.read(min(node.size + 1, 1 << 20)):
            digest.update(chunk)
    return Leaf(0o100755 if node.mode & 0o100 else 0o100644, digest.hexdigest())


def closed_stores(workspace: Workspace, common: str) -> list[str]:
    """Those that the repository borrows from and no command may read. Its word alone opens none."""
    stores = alternates.stores_of(os.path.join(workspace.path, common))
    return [store for store in stores if not workspace.commands_may_read(store)]


class Objects:
    """Methods raise `BadData`."""

    def __init__(self, view: View, repository: Repository) -> None:
        self._view, self._algorithm = view, repository.algorithm
        self._common = repository.common
        self._entry = re.compile(rb"([0-7]{5,6}) ([^\0/]+)\0(.{%d})" % ID_BYTES[self._algorithm], re.DOTALL)
        self._commits: dict[str, Commit] = {}
        self._trees: dict[str | None, dict[str, Leaf]] = {}
        self._leaves = 0
        self._work = Work()
        self._pack = lru_cache(maxsize=8)(self._open_pack)

    @cached_property
    def _stores(self) -> list[str]:
        """Its own, and then those that it borrows from."""
        workspace = self._view.workspace
        borrowed = alternates.stores_of(os.path.join(workspace.path, self._common))
        return [f"{self._common}/objects", *filter(workspace.commands_may_read, borrowed)]

    def _source(self, path: str) -> View | alternates.OnHost:
        return self._view if path.startswith(f"{self._stores[0]}/") else alternates.OnHost()

    @cached_property
    def _indexes(self) -> dict[str, PackIndex]:
        paired = []
        for folder in (f"{store}/pack" for store in self._stores):
            source = self._source(folder)
            names = source.names(folder) if is_dir(source.stat(folder)) else {}
            stems = [name.removesuffix(".idx") for name in names if name.endswith(".idx")]
            paired += [f"{folder}/{stem}" for stem in stems if f"{stem}.pack" in names]
        return {stem: self._index(stem) for stem in paired}

    def _index(self, stem: str) -> PackIndex:
        with _reading(stem):
            return PackIndex(self._map(f"{stem}.idx"), self._algorithm)

    def _open_pack(self, stem: str) -> Pack:
        return Pack(self._map(f"{stem}.idx"), self._map(f"{stem}.pack"), self._algorithm, self._work)

    def _map(self, path: str) -> bytes | mmap.mmap:
        """A map holds a descriptor, and a repository can have more packs than a process has descriptors."""
        node = self._source(path).stat(path)
        if node is None or node.type != "file":
            raise BadData(f"{path} is missing")
        self._work.spend(min(node.size, _LARGEST_UNMAPPED))
        with self._source(path).open(path) as file:
            small = node.size <= _LARGEST_UNMAPPED
            return file.read() if small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _loose(self, oid: str) -> str | None:
        """The file of its own that holds it."""
        paths = (f"{store}/{oid[:2]}/{oid[2:]}" for store in self._stores)
        return next((path for path in paths if self._source(path).stat(path)), None)

    def _stored(self, path: str) -> bytes:
        node = self._source(path).stat(path)
        if node is None or node.type != "file" or node.size > LARGEST_OBJECT:
            raise BadData(f"{path} is too large, or not a regular file")
        with self._source(path).open(path) as file:
            return file.read()

    def ids_in(self, path: str) -> list[str]:
        """The objects that this file of the store adds. A pack's are listed by its index."""
        if path.endswith(".idx"):
            return self._index(path.removesuffix(".idx")).ids()
        return [] if path.endswith(_OF_PACK) else ["".join(path.split("/")[-2:])]

    def starting_with(self, digits: str) -> set[str]:
        """The ids that do. There are at least two digits."""
        found = {oid for index in self._indexes.values() for oid in index.starting_with(digits)}
        for folder in (f"{store}/{digits[:2]}" for store in self._stores):
            source = self._source(f"{folder}/")
            names = source.names(folder) if is_dir(source.stat(folder)) else {}
            found.update(digits[:2] + name for name in names)
        return {oid for oid in found if oid.startswith(digits) and re.fullmatch(OID, oid)}

    def has_all_in(self, other: "Objects", stem: str) -> bool:
        """Whether the other's pack of this name, without its ending, would add no object."""
        return all(self._packed(oid) or self._loose(oid) for oid in other.ids_in(f"{stem}.idx"))

    def verify(self, paths: list[str]) -> None:
        """That these files of the store hold the objects that they claim to, and nothing else."""
        for stem in {path.rpartition(".")[0] for path in paths if path.endswith(_OF_PACK)}:
            with _reading(stem):
                self._pack(stem).verify()
        for path in paths:
            if not path.endswith(_OF_PACK):
                self.read(*self.ids_in(path))

    def _packed(self, oid: str) -> tuple[str, int] | None:
        """Its pack, and its offset there."""
        for stem, index in self._indexes.items():
            self._work.spend(STEP)
            if (offset := index.find(oid)) is not None:
                return stem, offset
        return None

    def has(self, oid: str) -> bool:
        self._work.spend(16 * STEP)
        return self._loose(oid) is not None or self._packed(oid) is not None

    def read(self, oid: str) -> tuple[str, bytes]:
        """Its kind and its bytes. They are what the id says, so no object can lead back to itself."""
        with _reading(f"the object {oid}"):
            if path := self._loose(oid):
                stored = self._stored(path)
                raw, end = inflate(stored, 0, LARGEST_OBJECT, self._work)
                head = _LOOSE.match(raw)
                if head is None or end != len(stored) or int(head[2]) != len(raw) - head.end():
                    raise ValueError
                kind, data = head[1].decode(), raw[head.end() :]
            elif packed := self._packed(oid):
                stem, offset = packed
                kind, data = self._pack(stem).read(offset)
            else:
                raise BadData(f"the object {oid} is missing")
            self._work.spend(16 * STEP + len(data))
            if object_id(self._algorithm, kind, data) != oid:
                raise ValueError
        if kind != "blob" and len(data) > _LARGEST_PARSED:
            raise BadData(f"the {kind} {oid} is too large")
        return kind, data

    def data(self, oid: str, kind: str) -> bytes:
        found, data = self.read(oid)
        if found != kind:
            raise BadData(f"the object {oid} is a {found}, not a {kind}")
        return data

    def commit(self, oid: str) -> Commit:
        if oid not in self._commits:
            data = self.data(oid, "commit")
            self._work.spend(_KEPT * len(data))
            head, time = _COMMIT.match(data), _TIME.search(data)
            if head is None:
                raise BadData(f"the commit {oid} is malformed")
            parents = head[2].decode().replace("parent ", "").split()
            text = os.fsdecode(data[head.end() :])
            self._commits[oid] = Commit(oid, head[1].decode(), parents, int(time[1]) if time else 0, text)
        self._work.spend(STEP * (1 + len(self._commits[oid].parents)))
        return self._commits[oid]

    def apart(self, old: str, new: str) -> tuple[int, int]:
        """How many commits only `old` has, and how many only `new`. Newest first, until the two have met."""
        sides = {old: _BOTH} if old == new else {old: _OLD, new: _NEW}
        queue = sorted((-self.commit(oid).time, oid) for oid in sides)

        def is_open(oid: str) -> bool:
            """Commits of one second come in any order, so a parent can have been walked before its child."""
            return any(sides.get(it, _BOTH) != _BOTH for it in (oid, *self.commit(oid).parents))

        while any(is_open(oid) for _, oid in queue) and len(sides) < _MOST_WALKED:
            _, oid = heapq.heappop(queue)
            for parent in self.commit(oid).parents:
                if sides[oid] & ~sides.get(parent, 0) and self.has(parent):  # a shallow clone lacks some
                    sides[parent] = sides.get(parent, 0) | sides[oid]
                    heapq.heappush(queue, (-self.commit(parent).time, parent))
        marks = list(sides.values())
        return marks.count(_OLD), marks.count(_NEW)

    def peel(self, oid: str) -> tuple[str, str]:
        """The kind and the id of what any annotated tags lead to."""
        while True:
            kind, data = self.read(oid)
            if kind != "tag":
                return kind, oid
            if (head := _TAG.match(data)) is None:
                raise BadData(f"the tag {oid} is malformed")
            oid = head[1].decode()

    def tree(self, oid: str | None) -> dict[str, Leaf]:
        self._work.spend(STEP)
        if oid not in self._trees:
            if self._leaves > _CACHED_LEAVES:
                self._trees, self._leaves = {}, 0
            self._trees[oid] = self._tree(oid)
            self._leaves += len(self._trees[oid])
        return self._trees[oid]

    def _tree(self, oid: str | None) -> dict[str, Leaf]:
        if oid is None or oid == object_id(self._algorithm, "tree", b""):  # git need not store the empty one
            return {}
        data, at, found = self.data(oid, "tree"), 0, {}
        self._work.spend(_KEPT * len(data))
        while at < len(data):
            entry = self._entry.match(data, at)
            if entry is None or (name := os.fsdecode(entry[2])) in found:
                raise BadData(f"the tree {oid} is malformed")
            mode = int(entry[1], 8)
            found[name] = Leaf(TREE if mode & 0o170000 == TREE else mode, entry[3].hex())
            at = entry.end()
        return found

    def tree_of(self, commit: str | None) -> str | None:
        return self.commit(commit).tree if commit else None

    def leaf(self, tree: str | None, path: str) -> Leaf | None:
        *folders, name = path.rstrip("/").split("/")
        for folder in folders:
            tree = _subtree(self.tree(tree).get(folder))
        return self.tree(tree).get(name)

    def differences(
        self, old: str | None, new: str | None, met: set[str] | None = None
    ) -> dict[str, tuple[Leaf | None, Leaf | None]]:
        """Between two trees, by path. `met` gains the new side's trees that were opened."""
        found, todo, opened = {}, [("", old, new)], 0
        while todo:
            folder, old, new = todo.pop()
            before, after = self.tree(old), self.tree(new)
            opened += len(before) + len(after)
            if opened > _MOST_PATHS or folder.count("/") > MAX_DEPTH:
                raise BadData("a commit holds too many paths, or too deep a one")
            self._work.spend(STEP * (len(before) + len(after)))
            if met is not None and new:
                met.add(new)
            for name in {name for name, _ in before.items() ^ after.items()}:
                self._work.spend(_KEPT * (STEP + len(folder) + len(name)))
                old_tree, new_tree = _subtree(before.get(name)), _subtree(after.get(name))
                if old_tree or new_tree:
                    todo.append((join(folder, name), old_tree, new_tree))
                old_file = None if old_tree else before.get(name)
                new_file = None if new_tree else after.get(name)
                if old_file or new_file:
                    found[join(folder, name)] = old_file, new_file
        return dict(sorted(found.items()))
