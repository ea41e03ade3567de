"""What a command's changes to one repository must satisfy. Each check raises `BadData` with the reason."""

import os
from collections.abc import Callable
from functools import cached_property
from itertools import filterfalse

from agentguard.core.files import View, is_dir, parents
from agentguard.core.git.effects import records
from agentguard.core.git.formats import lfs, reftable
from agentguard.core.git.formats.index import (
    INTENT_TO_ADD,
    BadData,
    Item,
)
from agentguard.core.git.index_changes import NO_CONTENT, changed_items
from agentguard.core.git.layout import (
    Place,
    is_listable,
    is_ref,
    is_shared,
    is_table,
    role,
    stands_for,
)
from agentguard.core.git.objects import LINK, SUBMODULE, TREE, Commit, Leaf, Objects, file_leaf
from agentguard.core.git.repository import (
    AUTOSTASHES,
    STASHES,
    Refs,
    Repository,
    differing,
    is_partial,
    read_index,
    stack_in,
    text_in,
)
from agentguard.core.git.secrets.landing import Naming
from agentguard.core.git.setup.triggers import Triggers

PathTest = Callable[[str], bool]

LISTS = ("MERGE_HEAD", "FETCH_HEAD", "packed-refs", "shallow", reftable.LIST)  # none holds just one value
# While one of these is there, git has steps left that check out commits.
_UNDER_WAY = ("rebase-merge", "rebase-apply", "sequencer", "BISECT_START")
_NEEDED = ("HEAD", "index", "refs", reftable.LIST)
_MODES = (0o100644, 0o100755, LINK, SUBMODULE, TREE)


def _is_own(ref: str) -> bool:
    """What was fetched is other people's history, and may change any path."""
    folded = ref.lower()  # as some file systems take it
    return ref in ("HEAD", *AUTOSTASHES) or folded == "refs/stash" or folded.startswith("refs/heads/")


def _check_path(holder: str, path: str) -> None:
    if {"", ".", ".."} & set(path.split("/")) or role(path, False):
        raise BadData(f"the {holder} holds {path}, which git itself would not add")


def _put_away(refs: Refs) -> set[str]:
    return {*refs.stashes(), *filter(None, map(refs.resolve, AUTOSTASHES))}


class Checks:
    def __init__(self, before: View, after: View, repository: Repository, is_protected: PathTest) -> None:
        self._before, self._after, self._repository = before, after, repository
        self._is_protected = is_protected
        self._old, self._new = Objects(before, repository), Objects(after, repository)
        self._old_refs, self._new_refs = Refs(before, repository), Refs(after, repository)
        self._on_disk = Objects(View(before.workspace), repository)
        self._walked: set[str | None] = set()

    def run(self, places: list[Place]) -> None:
        objects = []
        for found in places:
            path, (folder, name, kind) = found.path, found
            node = self._after.stat(path)
            if not is_dir(node or self._before.stat(path)) and self._is_closed(path):
                raise BadData(f"git needs {path}, which the policy hides or protects")
            if self._is_in_other_format(name, is_dir(node)):
                raise BadData(f"{path} is not where this repository keeps its refs")
            if not is_table(name):
                self._belongs(path, folder, name, is_dir(node))
            if node is None and name in _NEEDED:
                raise BadData(f"{path} cannot be removed")
            if name == "packed-refs":
                self._packed_refs()
            elif name == reftable.LIST:
                self._stack(folder)
            elif is_table(name) and not is_dir(node):
                self._table(path, folder)
            elif name == "shallow" and node is None:
                self._shallow()
            elif node is None or is_dir(node):
                continue
            elif lfs.is_stored(name):
                lfs.verify(self._after, path)
            elif kind == "object":
                objects.append(path)
                if name.endswith(".promisor"):
                    self._promisor(path, name)
            elif kind == "index":
                self._index()
            elif kind == "ref" and name not in LISTS:
                self._ref(name)
            else:
                self._record(path, name)
            if name == STASHES:
                self._stashes()
        self._new.verify(objects)
        self._naming.check_objects(objects)
        self._naming.check_dropped(_put_away(self._old_refs) - _put_away(self._new_refs))
        if any(self._after.stat(f"{self._repository.folder}/{name}") for name in _UNDER_WAY):
            self._steps_left(objects)

    def _steps_left(self, added: list[str]) -> None:
        """They may be taken on the host, and can name a commit in any way. So no new one may bring a hook."""
        store = f"{self._repository.common}/objects/"
        earlier = [path for path, it in self._before.staged.items() if it.new and not it.is_folder]
        for path in {*added, *(path for path in earlier if path.startswith(store))}:
            for oid in filterfalse(self._on_disk.has, self._new.ids_in(path)):
                if self._new.read(oid)[0] == "commit":
                    self._brings_no_trigger(self._new.commit(oid))

    def _brings_no_trigger(self, commit: Commit) -> None:
        base = self._new.tree_of(next(filter(self._new.has, commit.parents), None))
        for name, (_, leaf) in self._new.differences(base, commit.tree).items():
            if self._is_new_trigger(name, leaf):
                self._unchanged("commit", name, leaf)

    def _is_in_other_format(self, name: str, is_folder: bool) -> bool:
        """Git would not read it, so the review could not say what it means."""
        if not self._repository.has_tables:
            return is_table(name)
        return name == "packed-refs" or (not is_folder and is_listable(name.removeprefix("logs/")))

    def _belongs(self, label: str, folder: str, name: str, is_folder: bool = False) -> None:
        if is_shared(name) and folder != self._repository.common:
            raise BadData(f"{label} is not where git keeps it")
        is_ours = self._repository.tree is not None and folder == self._repository.folder
        if not (is_shared(name) or is_folder or is_ours):
            raise BadData(f"{label} belongs to a work tree outside the workspace")

    def _stashes(self) -> None:
        for oid in set(self._new_refs.stashes()) - set(self._old_refs.stashes()):
            self._target("refs/stash", oid)

    def _table(self, path: str, folder: str) -> None:
        """Tables come and go with their line in the list, and `_stack` judges what that changes."""
        name, exists = os.path.basename(path), self._after.stat(path) is not None
        lists = [text_in(view, f"{folder}/{reftable.LIST}") for view in (self._before, self._after)]
        was, now = (name in text.split() for text in lists)
        if exists != now or (exists and was):
            raise BadData(f"{path} is not added or removed as git would do it")

    def _stack(self, folder: str) -> None:
        old, new = (
            stack_in(side, folder, self._repository.algorithm) for side in (self._before, self._after)
        )
        changed = differing(old.refs, new.refs)
        for name in sorted(changed | differing(old.logs, new.logs)):
            if not is_listable(name):
                raise BadData(f"{name} is not a ref that a command may change")
            self._belongs(f"{name} in {folder}", folder, name)
        if "HEAD" in old.refs and "HEAD" not in new.refs:
            raise BadData("HEAD cannot be removed")
        for name in sorted(changed & new.refs.keys()):
            self._peeled("a reftable", name, *new.refs[name])
            self._ref(name)
        self._stashes()

    def _peeled(self, holder: str, name: str, oid: str, peeled: str) -> None:
        if peeled and peeled != self._new.peel(oid)[1]:
            raise BadData(f"{holder} misstates what {name} leads to")

    def _ref(self, name: str) -> None:
        oid = self._new_refs.resolve(name)
        other = stands_for(self._new_refs.value(name))
        if name in AUTOSTASHES and other:
            raise BadData(f"{name} does not name a stash")
        # Or moving the other ref would later move this one, unchecked.
        if _is_own(name) and other and not other.startswith("refs/heads/"):
            raise BadData(f"{name} would stand for {other}, which is not a branch")
        if oid:
            self._target(name, oid)

    def _record(self, path: str, name: str) -> None:
        records.check(self._after, path, name)
        if name in AUTOSTASHES:
            self._ref(name)
        elif name == "shallow":
            self._shallow()
        elif name == "rebase-merge/update-refs":
            self._branches_to_update(path)
        elif name == "MERGE_RR":
            self._conflicts(path)

    def _conflicts(self, path: str) -> None:
        """The next commit, perhaps on the host, copies each of these files to where commands can read it."""
        old, new = (set(text_in(view, path).split("\0")[:-1]) for view in (self._before, self._after))
        for name in sorted(line.partition("\t")[2] for line in new - old):
            _check_path("list in MERGE_RR", name)
            file = self._repository.path_of(name)
            if file is None or self._guarded(name) or any(map(self._is_link, (file, *parents(file)))):
                raise BadData(f"MERGE_RR names {name}, which is hidden, protected, linked or outside")

    def _is_link(self, path: str) -> bool:
        node = self._after.stat(path)
        return node is not None and node.type == "link"

    def _shallow(self) -> None:
        """Git takes a missing parent for damage, unless this file excuses it."""
        ends = self._new_refs.shallow()
        todo = list(filter(self._new.has, self._old_refs.shallow() - ends))
        seen = set(ends)
        while todo:
            oid = todo.pop()
            if oid not in seen:
                seen.add(oid)
                todo += filterfalse(self._on_disk.has, self._new.commit(oid).parents)

    def _promisor(self, path: str, name: str) -> None:
        if not self._is_partial:
            raise BadData(f"{path} needs the configuration of a partial clone, which a plan cannot hold")
        records.check(self._after, path, name)

    def _branches_to_update(self, path: str) -> None:
        """The rebase will move these when it ends, perhaps on the host."""
        words = text_in(self._after, path).split()
        for name, oid in zip(words[::3], words[2::3], strict=True):
            if oid.strip("0"):
                self._target(name, oid)

    def _packed_refs(self) -> None:
        old, new = self._old_refs.listed, self._new_refs.listed
        for name in differing(old, new):
            oid, peeled = new.get(name, ("", ""))
            # Any ref may be packed with the value that it has.
            if not is_ref(name) and (not oid or oid != self._old_refs.value(name)):
                raise BadData(f"{name} is not a ref that a command may change")
            self._peeled("packed-refs", name, oid, peeled)
            if oid:
                self._target(name, oid)

    def _target(self, name: str, oid: str) -> None:
        if name == "AUTO_MERGE":  # a tree
            return
        kind, oid = self._new.peel(oid)
        self._naming.check_target(oid)
        if kind != "commit" and (_is_own(name) or not name.startswith("refs/")):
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
            trees = [self._new.tree_of(parent) for parent in commit.parents]
            first, *merged = trees or [None]
            for path, (_, leaf) in self._new.differences(first, commit.tree).items():
                if leaf:
                    _check_path("commit", path)
                    self._present(path, leaf.mode, leaf.oid)
                if any(self._new.leaf(tree, path) == leaf for tree in merged):
                    continue
                if leaf:
                    self._naming.check("commit", path, leaf.oid)
                if self._guarded(path) or self._is_new_trigger(path, leaf):
                    self._unchanged("commit", path, leaf)

    def _index(self) -> None:
        new, old = read_index(self._after, self._repository), read_index(self._before, self._repository)
        may_lack_content = NO_CONTENT if new.sparse else INTENT_TO_ADD
        for path, (_, items) in changed_items(old, new, self._new).items():
            for item in items:
                _check_path("index", path.removesuffix("/") if item.mode == TREE else path)
                if item.mode not in _MODES:
                    raise BadData(f"the index holds {path}, which git itself would not add")
                self._naming.check("index", path, item.oid.hex())
                if not item.flags & may_lack_content:
                    self._present(path, item.mode, item.oid.hex())
            leaves = (Leaf(item.mode, item.oid.hex()) for item in items)
            if self._guarded(path) or any(self._is_new_trigger(path, leaf) for leaf in leaves):
                for item in items:
                    self._unchanged("index", path, Leaf(item.mode, item.oid.hex()))
                if not items:
                    self._unchanged("index", path, None)
        for item in sorted(set(new.resolve_undo) - set(old.resolve_undo)):
            self._resolved(item)

    def _resolved(self, side: Item) -> None:
        """`git checkout -m` would write it out, perhaps on the host."""
        path = os.fsdecode(side.path)
        _check_path("index", path)
        if not self._on_disk.has(side.oid.hex()):
            self._present(path, side.mode, side.oid.hex())
            leaf = Leaf(side.mode, side.oid.hex())
            if self._guarded(path) or self._is_new_trigger(path, leaf):
                self._unchanged("index", path, leaf)

    def _present(self, path: str, mode: int, oid: str) -> None:
        """A partial clone fetches what it lacks once that is needed."""
        if mode != SUBMODULE and not self._new.has(oid) and not self._is_partial:
            raise BadData(f"the content of {path} is missing from the repository")

    @cached_property
    def _is_partial(self) -> bool:
        return is_partial(self._after.workspace, self._repository.common)

    @cached_property
    def _naming(self) -> Naming:
        return Naming(self._before, self._after, self._repository)

    @cached_property
    def _staged(self) -> dict[str, str]:
        items = read_index(self._before, self._repository).items
        return {os.fsdecode(item.path): item.oid.hex() for item in items}

    def _guarded(self, name: str) -> bool:
        path = self._repository.path_of(name)
        return path is None or self._is_closed(path)

    def _is_new_trigger(self, name: str, leaf: Leaf | None) -> bool:
        """Such as a hook in the work tree: a later checkout would write it, and git would then run it."""
        path = self._repository.path_of(name)
        if path is None or leaf is None or not self._triggers.holds(path):
            return False
        return leaf != self._new.leaf(self._tree_on_disk, name)

    @cached_property
    def _triggers(self) -> Triggers:
        return Triggers(self._after)

    @cached_property
    def _tree_on_disk(self) -> str | None:
        """Of the last commit before the plan's own, on the line that is checked out."""
        oid = self._new_refs.resolve("HEAD")
        while oid and not self._on_disk.has(oid):
            oid = self._new.commit(oid).first_parent
        return self._new.tree_of(oid)

    def _is_closed(self, path: str) -> bool:
        return self._before.workspace.is_hidden(path) or self._is_protected(path)

    def _committed(self, name: str) -> Leaf | None:
        return self._old.leaf(self._old.tree_of(self._old_refs.resolve("HEAD")), name)

    def _unchanged(self, holder: str, name: str, leaf: Leaf | None) -> None:
        """A hidden or protected path is recorded only as the person has it: committed, staged or saved."""
        workspace = self._before.workspace
        path, committed = self._repository.path_of(name), self._committed(name)
        if path is None:
            if holder == "index" or leaf != committed:  # an amended commit may keep what it held
                raise BadData(f"the {holder} would change {name}, which is outside the workspace")
            return
        allowed = [committed.oid if committed else None, self._staged.get(name)]
        if holder == "index" and workspace.is_hidden(path):  # it follows a switch, and the file stays
            now = self._new.leaf(self._new.tree_of(self._new_refs.resolve("HEAD")), name)
            allowed.append(now.oid if now else None)
        if saved := file_leaf(self._before, path, self._repository.algorithm):  # None when it is hidden
            allowed.append(saved.oid)
        elif workspace.stat(path) is None:
            allowed.append(None)
        if (leaf.oid if leaf else None) not in allowed:
            kind = "hidden" if workspace.is_hidden(path) else "protected"
            raise BadData(f"the {holder} would change {path}, which is {kind}")
