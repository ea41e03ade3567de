"""What a command's changes to one repository must satisfy. Each check raises `BadData` with the reason."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from agentguard.core.files.entries import is_dir, join
from agentguard.core.files.view import View
from agentguard.core.git.index import INTENT_TO_ADD, SKIP_WORKTREE, BadData, Index, Item
from agentguard.core.git.layout import OID, Place, is_ref, is_shared, place, role
from agentguard.core.git.objects import SUBMODULE, TREE, Objects, file_leaf
from agentguard.core.git.repository import STASHES, Refs, Repository, by_repository, content, read_index

# Of the steps that a stopped rebase or cherry-pick has left, `exec` is the one that runs a command.
_STEPS = (
    "p|pick|revert|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m|merge|u|update-ref|noop"
)
_TODO = rf"(?>(?:[ \t]*(?:#[^\n]*|(?:{_STEPS})(?: [^\n]*)?)?\n)*)"
_CONTENT = {
    "logs/.*": (rf"(?>(?:{OID} {OID} [^\n]*\n)*)", "is not a reflog"),
    r"rebase-merge/(?:git-rebase-todo.*|done)|sequencer/todo": (_TODO, "holds a step that runs a command"),
    "MERGE_HEAD": (rf"(?>(?:{OID}\n)+)", "is not a list of commits"),
    "FETCH_HEAD": (rf"(?>(?:{OID}\t[^\n]*\n)*)", "is not a list of commits"),
}
LISTS = ("MERGE_HEAD", "FETCH_HEAD", "packed-refs")  # the refs that do not hold one value
_NO_CONTENT = INTENT_TO_ADD | SKIP_WORKTREE  # a sparse, partial clone lacks what it skips
_NEEDED = ("HEAD", "index", "refs")
_MODES = (0o100644, 0o100755, 0o120000, SUBMODULE, TREE)


def changed_items(old: Index, new: Index, objects: Objects) -> dict[str, tuple[list[Item], list[Item]]]:
    """For each path whose entries differ, those that only one side has. A sparse folder is its files."""
    gone, come = (_expanded(items, objects) for items in _apart(old.items, new.items))
    found: dict[bytes, tuple[list[Item], list[Item]]] = {}
    for side, items in enumerate(_apart(gone, come)):
        for item in items:
            found.setdefault(item.path, ([], []))[side].append(item)
    return {os.fsdecode(path): sides for path, sides in sorted(found.items())}


def _apart(old: list[Item], new: list[Item]) -> list[list[Item]]:
    shared = {item[:5] for item in old}.intersection(item[:5] for item in new)
    return [[item for item in items if item[:5] not in shared] for items in (old, new)]


def _expanded(items: list[Item], objects: Objects) -> list[Item]:
    found = []
    for item in items:
        inside = objects.differences(None, item.oid.hex()) if item.mode == TREE else {}
        found += [
            item._replace(
                path=item.path.removesuffix(b"/") + b"/" + os.fsencode(name),
                mode=leaf.mode,
                oid=bytes.fromhex(leaf.oid),
            )
            for name, (_, leaf) in inside.items()
            if leaf
        ] or [item]
    return found


def _is_own(ref: str) -> bool:
    """What was fetched is other people's history, and may change any path."""
    return ref in ("HEAD", "refs/stash") or ref.startswith("refs/heads/")


def _check_path(holder: str, path: str) -> None:
    if {"", ".", ".."} & set(path.split("/")) or role(path, False):
        raise BadData(f"the {holder} holds {path}, which git itself would not add")


def pruned(after: View) -> list[str]:
    """The staged refs and indexes that name an object which `git gc` has removed since they were made."""
    places = [place(it.path, False) for it in after.staged.values() if it.new and it.new.type == "file"]
    naming = [it for it in places if it and (it.name in ("HEAD", "index", "packed-refs") or is_ref(it.name))]
    found = []
    for repository, own in by_repository(after.workspace, naming).items() if naming else ():
        if repository and not after.stat(f"{repository.common}/objects/info/alternates"):
            with suppress(BadData):  # undo puts back what was there, readable or not
                has = Objects(after, repository).has
                found += [it.path for it in own if not all(map(has, _named(after, repository, it)))]
    return sorted(found)


def _named(after: View, repository: Repository, found: Place) -> list[str]:
    if found.name == "packed-refs":
        old, new = (Refs(view, repository).packed for view in (View(after.workspace), after))
        return [oid for _, (oid, _) in new.items() - old.items()]
    if found.role == "ref":
        return list(filter(None, [Refs(after, repository).resolve(found.name)]))
    indexes = [read_index(view, repository) for view in (View(after.workspace), after)]
    items = _apart(indexes[0].items, indexes[1].items)[1]
    return [item.oid.hex() for item in items if item.mode != SUBMODULE and not item.flags & _NO_CONTENT]


class Checks:
    def __init__(
        self, before: View, after: View, repository: Repository, is_protected: Callable[[str], bool]
    ) -> None:
        self._before, self._after, self._repository = before, after, repository
        self._is_protected = is_protected
        self._old, self._new = Objects(before, repository), Objects(after, repository)
        self._old_refs, self._new_refs = Refs(before, repository), Refs(after, repository)
        self._on_disk = Objects(View(before.workspace), repository)
        self._walked: set[str | None] = set()

    def run(self, places: list[Place]) -> None:
        objects = []
        for folder, name, kind in places:
            path = f"{folder}/{name}"
            node = self._after.stat(path)
            if is_shared(name) and folder != self._repository.common:
                raise BadData(f"{path} is not where git keeps it")
            if not is_shared(name) and not is_dir(node) and self._repository.tree is None:
                raise BadData(f"{path} belongs to a work tree outside the workspace")
            if node is None and name in _NEEDED:
                raise BadData(f"{path} cannot be removed")
            if name == "packed-refs":
                self._packed_refs()
            elif node is None or is_dir(node):
                continue
            elif kind == "object":
                objects.append(path)
            elif kind == "index":
                self._index()
            elif kind == "ref" and name not in LISTS:
                self._ref(name)
            else:
                self._text(path, name)
            if name == STASHES:
                self._stashes()
        self._new.verify(objects)

    def _ref(self, name: str) -> None:
        oid, value = self._new_refs.resolve(name), self._new_refs.value(name) or ""
        # Or moving the other ref would later move this one, unchecked.
        if _is_own(name) and value.startswith("ref: ") and not value.startswith("ref: refs/heads/"):
            raise BadData(f"{name} would stand for {value[5:]}, which is not a branch")
        if oid:
            self._target(name, oid)

    def _stashes(self) -> None:
        for oid in set(self._new_refs.stashes()) - set(self._old_refs.stashes()):
            self._target("refs/stash", oid)

    def _text(self, path: str, name: str) -> None:
        for names, (pattern, fault) in _CONTENT.items():
            if re.fullmatch(names, name):
                text = os.fsdecode(content(self._after, path) or b"")
                if not re.fullmatch(pattern, text):
                    raise BadData(f"{path} {fault}")

    def _packed_refs(self) -> None:
        old, new = self._old_refs.packed, self._new_refs.packed
        for name in {name for name, _ in old.items() ^ new.items()}:
            # Any ref may be packed with the value that it has.
            if not is_ref(name) and (name not in new or new[name][0] != self._old_refs.value(name)):
                raise BadData(f"{name} is not a ref that a command may change")
            if name in new:
                oid, peeled = new[name]
                if peeled and peeled != self._new.peel(oid)[1]:
                    raise BadData(f"packed-refs misstates what {name} leads to")
                self._target(name, oid)

    def _target(self, name: str, oid: str) -> None:
        if name == "AUTO_MERGE":  # a tree
            return
        kind, oid = self._new.peel(oid)
        if kind != "commit" and not name.startswith("refs/tags/"):
            raise BadData(f"{name} does not lead to a commit")
        if _is_own(name):
            self._walked |= {self._old_refs.resolve("HEAD"), self._old_refs.resolve(name)}
            self._commits(oid)

    def _commits(self, tip: str) -> None:
        todo = [tip]
        while todo:
            oid = todo.pop()
            if oid in self._walked or self._on_disk.has(oid):
                continue
            self._walked.add(oid)
            commit = self._new.commit(oid)
            todo += commit.parents
            first, *others = [self._new.tree_of(parent) for parent in commit.parents] or [None]
            for path, (_, leaf) in self._new.differences(first, commit.tree).items():
                if leaf:
                    _check_path("commit", path)
                    self._present(path, leaf.mode, leaf.oid)
                if self._guarded(path) and all(self._new.leaf(tree, path) != leaf for tree in others):
                    self._unchanged("commit", path, leaf.oid if leaf else None)

    def _index(self) -> None:
        new = read_index(self._after, self._repository)
        for path, (_, items) in changed_items(self._old_index, new, self._new).items():
            for item in items:
                _check_path("index", path.removesuffix("/" if item.mode == TREE else ""))
                if item.mode not in _MODES:
                    raise BadData(f"the index holds {path}, which git itself would not add")
                if not item.flags & (_NO_CONTENT if new.sparse else INTENT_TO_ADD):
                    self._present(path, item.mode, item.oid.hex())
            if self._guarded(path):
                for item in items:
                    self._unchanged("index", path, item.oid.hex())
                if not items:
                    self._unchanged("index", path, None)

    def _present(self, path: str, mode: int, oid: str) -> None:
        if mode != SUBMODULE and not self._new.has(oid):
            raise BadData(f"the content of {path} is missing from the repository")

    @cached_property
    def _old_index(self) -> Index:
        return read_index(self._before, self._repository)

    @cached_property
    def _staged(self) -> dict[str, str]:
        return {os.fsdecode(item.path): item.oid.hex() for item in self._old_index.items}

    def _guarded(self, name: str) -> bool:
        path = join(self._repository.tree or "", name)
        return self._before.workspace.is_hidden(path) or self._is_protected(path)

    def _unchanged(self, holder: str, name: str, oid: str | None) -> None:
        """A hidden or protected path is recorded only as the person has it: committed, staged or saved."""
        workspace = self._before.workspace
        path = join(self._repository.tree or "", name)
        committed = self._old.leaf(self._old.tree_of(self._old_refs.resolve("HEAD")), name)
        allowed = [committed.oid if committed else None, self._staged.get(name)]
        if saved := file_leaf(self._before, path, self._repository.algorithm):  # None when it is hidden
            allowed.append(saved.oid)
        elif workspace.stat(path) is None:
            allowed.append(None)
        if oid not in allowed:
            kind = "hidden" if workspace.is_hidden(path) else "protected"
            raise BadData(f"the {holder} would change {path}, which is {kind}")
