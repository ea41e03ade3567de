"""Go through the objects that are new since the last scan, and note the names under which blobs are kept.

Every commit counts, whatever leads to it. Each is compared with its first parent, which is scanned too, so
what both hold is seen once.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from agentguard.core.files import MAX_DEPTH
from agentguard.core.git.secrets.ids import IdSet, split
from agentguard.core.git.secrets.names import Names
from agentguard.core.git.secrets.stores import Stores

_MOST_OPENED = 1_000_000  # trees, for one commit: a few small ones can name each other into billions
_CACHED_TREES = 2048
_FOLDERS = (b"40", b"04")  # how a tree's mode starts
_FILE, _SUBMODULE = b"10", b"16"
_TAG_OF_BLOB = re.compile(rb"object ([0-9a-f]{40}|[0-9a-f]{64})\ntype blob\n")


def named_by(kind: str, data: bytes, width: int) -> list[bytes]:
    """A tree's entries or a tag's blob, as a scan reads them: also from what today's git would not write."""
    if kind == "tree":
        return [entry[-width:] for entry in _entry(width).findall(data)]
    found = _TAG_OF_BLOB.match(data) if kind == "tag" else None
    return [bytes.fromhex(found[1].decode())] if found else []


def _entry(width: int) -> re.Pattern[bytes]:
    return re.compile(rb"[0-7]+ [^\0]+\0.{%d}" % width, re.DOTALL)


@dataclass(kw_only=True)
class Findings:
    named: IdSet  # by a tree or a tag
    suspects: dict[bytes, set[bytes]] = field(default_factory=dict)  # blobs, with their names
    templates: set[bytes] = field(default_factory=set)  # blobs
    removed: set[bytes] = field(default_factory=set)  # the names of folders and suspects
    incomplete: set[bytes] = field(default_factory=set)  # commits that lack a tree, as a partial clone's can


class Scan:
    def __init__(self, stores: Stores, names: Names) -> None:
        self.found = Findings(named=IdSet(stores.width))
        self._stores, self._names, self._width = stores, names, stores.width
        self._split = _entry(stores.width).findall
        self._head = re.compile(rb"tree ([0-9a-f]+)\n(?:parent ([0-9a-f]+)\n)?").match
        self._entries = lru_cache(_CACHED_TREES)(self._read_entries)
        self._commit = lru_cache(_CACHED_TREES)(self._read_commit)

    def commits(self, ids: bytes | bytearray, tell: Callable[[float], None]) -> None:
        """`tell` is given the share that is done."""
        for number, oid in enumerate(split(ids, self._width)):
            if not number % 256:
                tell(number * self._width / len(ids))
            tree, parent = self._commit(oid)
            if tree and not self._compare(tree, self._commit(parent)[0] if parent else b""):
                self.found.incomplete.add(oid)

    def tags(self, ids: Iterable[bytes]) -> None:
        """One can name a blob, such as a public key. A tree that it names is still a stray."""
        for oid in ids:
            for named in named_by("tag", self._stores.read(oid) or b"", self._width):
                self.found.named.add(named)

    def stray_trees(self, ids: Iterable[bytes]) -> None:
        """Those in no commit, such as another tool's checkpoints. Each counts as a work tree's top."""
        trees = [oid for oid in ids if oid not in self.found.named]
        inner = {entry[-self._width :] for oid in trees for entry in self._entries(oid) or ()}
        before, removed = b"", set(self.found.removed)
        for oid in trees:
            if oid not in inner:
                self._compare(oid, before)
                before = oid
        self.found.removed = removed  # none of them comes after another

    def _read_commit(self, oid: bytes) -> tuple[bytes, bytes]:
        """Its tree and its first parent, each empty if there is none."""
        head = self._head(self._stores.read(oid) or b"")
        if head is None or any(len(part) != 2 * self._width for part in head.groups() if part):
            return b"", b""
        return bytes.fromhex(head[1].decode()), bytes.fromhex((head[2] or b"").decode())

    def _read_entries(self, oid: bytes) -> frozenset[bytes] | None:
        data = self._stores.read(oid)
        return None if data is None else frozenset(self._split(data))

    def _compare(self, top: bytes, earlier_top: bytes) -> bool:
        """Note all that only `top` holds. Returns whether all its trees were there."""
        width, named, is_whole = self._width, self.found.named, True
        named.add(top)
        waiting = [(b"", top, earlier_top)]
        for _ in range(_MOST_OPENED):
            if not waiting:
                break
            folder, tree, earlier = waiting.pop()
            entries = self._entries(tree)
            if entries is None or folder.count(b"/") > 4 * MAX_DEPTH:
                is_whole = False
                continue
            before = (earlier and self._entries(earlier)) or frozenset()
            gone = {entry[: -width - 1]: entry[-width:] for entry in before - entries}
            for entry in entries - before:
                label, oid = entry[: -width - 1], entry[-width:]
                name, replaced = folder + label.partition(b" ")[2], gone.pop(label, b"")
                if not label.startswith(_SUBMODULE):
                    named.add(oid)
                if label.startswith(_FOLDERS):
                    waiting.append((name + b"/", oid, replaced))
                elif label.startswith(_FILE):
                    self.note_file(name, oid)
            for label in gone:
                name = folder + label.partition(b" ")[2]
                if label.startswith(_FOLDERS) or self._names.suspicion(name):
                    self.found.removed.add(name)
        return is_whole

    def note_file(self, name: bytes, oid: bytes) -> None:
        suspicion = self._names.suspicion(name)
        if suspicion == "template":
            self.found.templates.add(oid)
        elif suspicion:
            self.found.suspects.setdefault(oid, set()).add(name)
