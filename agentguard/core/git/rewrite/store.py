"""A repository's objects as a plan has them, and more to add to those."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from agentguard.core.files import Draft, Entry, View
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.layout import role_of
from agentguard.core.git.objects import TREE, Commit, Leaf, Objects
from agentguard.core.git.repository import Repository
from agentguard.core.git.secrets.history import History
from agentguard.core.git.secrets.landing import histories_of

_SIGNATURE = re.compile(r"^gpgsig(?:-sha256)? .*\n(?: .*\n)*", re.MULTILINE)


class Store:
    def __init__(self, view: View, repository: Repository) -> None:
        self.draft = Draft(view.workspace, view.staged)  # its edits are what has been added
        self.objects = Objects(self.draft, repository)
        self.folder, self._algorithm = f"{repository.common}/objects", repository.algorithm
        self.files: dict[str, list[str]] = {}  # the plan's, each with the objects that it adds
        on_disk = Objects(View(view.workspace), repository)
        for path, change in view.staged.items():
            if path.startswith(f"{self.folder}/") and not change.is_folder and role_of(change) == "object":
                ids = self.objects.ids_in(path)
                self.files[path] = [it for it in ids if not (path.endswith(".idx") and on_disk.has(it))]
        self.new = {oid for ids in self.files.values() for oid in ids}
        self._view, self._repository = view, repository

    @cached_property
    def _histories(self) -> list[History]:
        self._view.workspace.hidden()  # which may be why a blob is withheld
        return histories_of(self._view, self._repository)

    def _uncover(self, oid: str) -> None:
        """The plan is about to name it, and commands would miss it if nothing on disk did."""
        for history in self._histories:
            if oid in history.absent:
                history.note_known([oid])

    def put(self, kind: str, data: bytes) -> str:
        oid = object_id(self._algorithm, kind, data)
        if not self.objects.has(oid):
            self.put_loose(oid, kind, data)
        elif kind == "blob":
            self._uncover(oid)
        return oid

    def put_loose(self, oid: str, kind: str, data: bytes) -> None:
        stored = zlib.compress(f"{kind} {len(data)}\0".encode() + data)
        self.take(oid, Entry("file", 0o444, self.draft.blobs.put(stored), len(stored)))

    def take(self, oid: str, loose: Entry) -> None:
        """Raises `BadData` unless the file holds that object."""
        self.draft.put(f"{self.folder}/{oid[:2]}/{oid[2:]}", loose._replace(mode=0o444))
        self.objects.read(oid)
        self.new.add(oid)

    def content(self, leaf: Leaf | None) -> bytes | None:
        """None unless it is a regular file that the agent may read: what is made of it joins the plan."""
        is_withheld = leaf and any(leaf.oid in history.withheld for history in self._histories)
        return None if is_withheld else self.base_content(leaf)

    def base_content(self, leaf: Leaf | None) -> bytes | None:
        """For the base of a merge, which gives the result no line."""
        return self.objects.data(leaf.oid, "blob") if leaf and leaf.mode >> 12 == 0o10 else None

    def leaf(self, commit: str | None, name: str) -> Leaf | None:
        """None also for a folder."""
        found = self.objects.leaf(self.objects.tree_of(commit), name)
        return None if found is None or found.mode == TREE else found

    def changed(self, old: str | None, new: str | None) -> set[str]:
        """The names of the files that differ between two commits."""
        return set(self.objects.differences(self.objects.tree_of(old), self.objects.tree_of(new)))

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self.objects.apart(older, newer)[0]

    def tree_with(self, tree: str | None, leaves: Mapping[str, Leaf | None]) -> str:
        """None removes a file, and with it any folder that it leaves empty."""
        return self._tree_with(tree, leaves) or self.put("tree", b"")

    def _tree_with(self, tree: str | None, leaves: Mapping[str, Leaf | None]) -> str | None:
        entries = dict(self.objects.tree(tree))
        beneath: dict[str, dict[str, Leaf | None]] = defaultdict(dict)
        for path, leaf in leaves.items():
            name, _, rest = path.partition("/")
            if rest:
                beneath[name][rest] = leaf
        for name, inner in beneath.items():
            old = entries.get(name)
            is_folder = old is not None and old.mode == TREE
            if new := self._tree_with(old.oid if old and is_folder else None, inner):
                entries[name] = Leaf(TREE, new)
            elif is_folder:
                del entries[name]
        for name, leaf in leaves.items():
            if leaf and "/" not in name:
                entries[name] = leaf
            elif name in entries and entries[name].mode != TREE:
                del entries[name]
        rows = {os.fsencode(name): leaf for name, leaf in entries.items()}
        order = sorted(rows, key=lambda name: name + b"/" * (rows[name].mode == TREE))
        data = b"".join(b"%o %s\0%s" % (rows[it].mode, it, bytes.fromhex(rows[it].oid)) for it in order)
        return self.put("tree", data) if data else None

    def commit(self, tree: str, parents: Sequence[str], text: str) -> str:
        return self.put("commit", commit_data(tree, parents, text))


def commit_data(tree: str, parents: Sequence[str], text: str) -> bytes:
    return os.fsencode("".join([f"tree {tree}\n", *(f"parent {parent}\n" for parent in parents), text]))


def unsigned(commit: Commit) -> str:
    """Its text, for a commit that takes its place."""
    headers, gap, message = commit.text.partition("\n\n")
    return _SIGNATURE.sub("", f"{headers}\n") + gap[1:] + message
