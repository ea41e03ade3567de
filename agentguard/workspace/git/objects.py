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

from agentguard.workspace.entries import is_dir, join
from agentguard.workspace.git.index import ID_BYTES, BadData
from agentguard.workspace.git.layout import OID
from agentguard.workspace.git.packs import DAMAGE, LARGEST_OBJECT, Pack, inflate, object_id
from agentguard.workspace.git.repository import Repository, content
from agentguard.workspace.view import MAX_DEPTH, View

TREE, LINK, SUBMODULE = 0o040000, 0o120000, 0o160000
_LOOSE = re.compile(rb"(commit|tree|blob|tag) (0|[1-9][0-9]{0,11})\0")
_COMMIT = re.compile(rf"tree ({OID})\n((?:parent {OID}\n)*)".encode())
_TIME = re.compile(rb"\ncommitter [^\n]*> ([0-9]{1,18}) ")
_TAG = re.compile(rf"object ({OID})\n".encode())
_MOST_WALKED = 100_000
_MOST_PATHS = 2_000_000  # a few small trees can name each other into billions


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
    def subject(self) -> str:
        return self.text.partition("\n\n")[2].strip().partition("\n")[0]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        raise BadData(f"{what} is damaged, forged or larger than {LARGEST_OBJECT >> 20} MB") from None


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


class Objects:
    """Methods raise `BadData`."""

    def __init__(self, view: View, repository: Repository) -> None:
        self._view, self._algorithm = view, repository.algorithm
        self._folder = f"{repository.common}/objects"
        self._entry = re.compile(rb"([0-7]{5,6}) ([^\0/]+)\0(.{%d})" % ID_BYTES[self._algorithm], re.DOTALL)
        self._commits: dict[str, Commit] = {}
        self.tree = lru_cache(maxsize=1024)(self._tree)

    @cached_property
    def _packs(self) -> list[Pack]:
        folder = f"{self._folder}/pack"
        names = self._view.names(folder) if is_dir(self._view.stat(folder)) else {}
        stems = [name.removesuffix(".idx") for name in names if name.endswith(".idx")]
        return [self._pack(f"{folder}/{stem}") for stem in stems if f"{stem}.pack" in names]

    def _pack(self, stem: str) -> Pack:
        maps = []
        with _reading(stem):
            for path in (f"{stem}.idx", f"{stem}.pack"):
                if (node := self._view.stat(path)) is None or node.type != "file":
                    raise BadData(f"{path} is missing")
                with self._view.open(path) as file:
                    maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return Pack(maps[0], maps[1], self._algorithm)

    def _loose(self, oid: str) -> str:
        return f"{self._folder}/{oid[:2]}/{oid[2:]}"

    def ids_in(self, path: str) -> list[str]:
        """The objects that this file of the store adds. A pack's are listed by its index."""
        if path.endswith(".idx"):
            return self._pack(path.removesuffix(".idx")).ids()
        return [] if path.endswith(".pack") else ["".join(path.split("/")[-2:])]

    def verify(self, paths: list[str]) -> None:
        """That these files of the store hold the objects that they claim to, and nothing else."""
        for stem in {path.rpartition(".")[0] for path in paths if path.endswith((".idx", ".pack"))}:
            with _reading(stem):
                self._pack(stem).verify()
        for path in paths:
            if not path.endswith((".idx", ".pack")):
                self.read(*self.ids_in(path))

    def has(self, oid: str) -> bool:
        packed = any(pack.find(oid) is not None for pack in self._packs)
        return packed or self._view.stat(self._loose(oid)) is not None

    def read(self, oid: str) -> tuple[str, bytes]:
        """Its kind and its bytes."""
        with _reading(f"the object {oid}"):
            if (stored := content(self._view, self._loose(oid))) is not None:
                raw, end = inflate(stored, 0, LARGEST_OBJECT)
                head = _LOOSE.match(raw)
                if head is None or end != len(stored) or int(head[2]) != len(raw) - head.end():
                    raise ValueError
                if hashlib.new(self._algorithm, raw).hexdigest() != oid:
                    raise ValueError
                return head[1].decode(), raw[head.end() :]
            for pack in self._packs:
                if (offset := pack.find(oid)) is not None:
                    return pack.read(offset)
        raise BadData(f"the object {oid} is missing")

    def data(self, oid: str, kind: str) -> bytes:
        found, data = self.read(oid)
        if found != kind:
            raise BadData(f"the object {oid} is a {found}, not a {kind}")
        return data

    def commit(self, oid: str) -> Commit:
        if oid not in self._commits:
            data = self.data(oid, "commit")
            if (head := _COMMIT.match(data)) is None:
                raise BadData(f"the commit {oid} is malformed")
            time = _TIME.search(data)
            parents, text = head[2].decode().split()[1::2], os.fsdecode(data[head.end() :])
            self._commits[oid] = Commit(oid, head[1].decode(), parents, int(time[1]) if time else 0, text)
        return self._commits[oid]

    def apart(self, old: str, new: str) -> tuple[int, int]:
        """How many commits only `old` has, and how many only `new`. Newest first, until the two have met."""
        sides, queue = {old: 1}, [(-self.commit(oid).time, oid) for oid in {old, new}]
        sides[new] = sides.get(new, 0) | 2
        heapq.heapify(queue)
        while any(sides[oid] != 3 for _, oid in queue) and len(sides) < _MOST_WALKED:
            oid = heapq.heappop(queue)[1]
            for parent in self.commit(oid).parents:
                if sides[oid] & ~sides.get(parent, 0) and self.has(parent):  # a shallow clone lacks some
                    sides[parent] = sides.get(parent, 0) | sides[oid]
                    heapq.heappush(queue, (-self.commit(parent).time, parent))
        marks = list(sides.values())
        return marks.count(1), marks.count(2)

    def peel(self, oid: str) -> tuple[str, str]:
        """The kind and the id of what any annotated tags lead to."""
        while True:
            kind, data = self.read(oid)
            if kind != "tag":
                return kind, oid
            if (head := _TAG.match(data)) is None:
                raise BadData(f"the tag {oid} is malformed")
            oid = head[1].decode()

    def _tree(self, oid: str | None) -> dict[str, Leaf]:
        if oid is None or oid == object_id(self._algorithm, "tree", b""):  # git need not store the empty one
            return {}
        data, at, found = self.data(oid, "tree"), 0, {}
        while at < len(data):
            entry = self._entry.match(data, at)
            if entry is None or (name := os.fsdecode(entry[2])) in found:
                raise BadData(f"the tree {oid} is malformed")
            mode = int(entry[1], 8)
            found[name], at = Leaf(TREE if mode & 0o170000 == TREE else mode, entry[3].hex()), entry.end()
        return found

    def tree_of(self, commit: str | None) -> str | None:
        return self.commit(commit).tree if commit else None

    def leaf(self, tree: str | None, path: str) -> Leaf | None:
        *folders, name = path.rstrip("/").split("/")
        for folder in folders:
            found = self.tree(tree).get(folder)
            tree = found.oid if found and found.mode == TREE else None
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
            if met is not None and new:
                met.add(new)
            for name in {name for name, _ in before.items() ^ after.items()}:
                sides = before.get(name), after.get(name)
                a, b = (side.oid if side and side.mode == TREE else None for side in sides)
                if a or b:
                    todo.append((join(folder, name), a, b))
                leaves = None if a else sides[0], None if b else sides[1]
                if any(leaves):
                    found[join(folder, name)] = leaves
        return dict(sorted(found.items()))
