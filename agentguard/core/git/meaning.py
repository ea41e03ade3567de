"""A plan's git data in words: new commits, moved branches, stashes and the index.

Every changed path and every new object is accounted for, and what cannot be read is listed as such.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from agentguard.base.display import count, some, visible_line
from agentguard.core.files import Change, Staged, View, is_dir
from agentguard.core.git.config.landing import described
from agentguard.core.git.effects.checks import LISTS
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData, Item
from agentguard.core.git.index_changes import changed_items
from agentguard.core.git.layout import Place, is_listable, is_table, place, stands_for
from agentguard.core.git.object_diffs import Differ, ObjectDiffs, noting, short
from agentguard.core.git.objects import Commit, Leaf, Objects
from agentguard.core.git.repository import (
    AUTOSTASHES,
    STASHES,
    UNFINISHED,
    Refs,
    Repository,
    by_repository,
    content,
    differing,
    read_index,
    text_in,
)

_NOUNS = {"refs/heads/": "", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}
# Git overwrites these before it reads them, or reads them only on request.
_RECORDS = (
    *("COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG"),
    *("ORIG_HEAD", "AUTO_MERGE", "REBASE_HEAD", "BISECT_EXPECTED_REV"),
)


class GitReview(NamedTuple):
    lines: list[str]
    diff: str


def describe(view: View, changes: Iterable[Change], diff: Differ) -> GitReview:
    """`changes` are all of the plan's, files too."""
    everything = {change.path: change for change in changes}
    placed = [place(path, change.is_folder) for path, change in everything.items()]
    places = sorted(filter(None, placed))
    if not places:
        return GitReview([], "")
    undone = {path: change.reversed() for path, change in everything.items()}
    before = View(view.workspace, Staged(undone))
    lines, diffs = [], []
    for repository, own in by_repository(view, places).items():
        faults: list[str] = []
        with noting(faults):
            if repository is None:
                raise BadData("the repository is gone")
            shown = ObjectDiffs(before, view, repository, faults, diff)
            story = _Story(before, view, repository, faults, shown)
            story.tell(own)
            where = f"in {repository.tree or repository.folder}: " if repository.tree != "" else ""
            lines += [where + line for line in story.lines]
            diffs += shown.parts
        if faults:
            lines.append(f"some of this git data cannot be read and is NOT shown: {some(faults)}")
            lines += [f"{everything[found.path].kind} {found.path}" for found in own]
    return GitReview([visible_line(line) for line in lines], "".join(diffs))


def _label(ref: str) -> str:
    for space, noun in _NOUNS.items():
        if ref.startswith(space):
            return noun + ref.removeprefix(space)
    return ref


def _position(head: str | None) -> str:
    return _label(stands_for(head)) or f"detached {short(head)}"


def _new_on(label: str, commits: list[Commit]) -> str:
    subjects = [f"{short(commit.oid)} {commit.subject[:100]}" for commit in commits]
    return f"{count(len(commits), 'new commit')} on {label}: {some(subjects)}"


def _leaf(item: Item) -> Leaf:
    return Leaf(item.mode, item.oid.hex())


class _Story:
    """Of one repository. It says what changed, and has `diffs` show it."""

    def __init__(
        self, before: View, after: View, repository: Repository, faults: list[str], diffs: ObjectDiffs
    ) -> None:
        self.lines: list[str] = []
        self._diffs, self._objects, self._faults = diffs, diffs.objects, faults
        self._before, self._after, self._repository = before, after, repository
        self._old_refs, self._refs = Refs(before, repository), Refs(after, repository)
        self._new: set[str] = set()  # the objects that the plan adds
        self._shallow: set[str] = set()

    def tell(self, places: list[Place]) -> None:
        files = {found.name: found for found in places if self._is_file(found)}
        large = [found.path for found in files.values() if lfs.is_stored(found.name)]
        stored = {found.path for found in files.values() if found.role == "object"}
        self._new = self._added_objects(stored.difference(large))
        self._shallow = self._refs.shallow()
        listed = differing(self._old_refs.listed, self._refs.listed)
        files = self._without_tables(files, listed)
        loose = {name for name, found in files.items() if found.role == "ref"}.difference(LISTS)
        refs = (loose | listed).difference(_RECORDS)
        for part in self._parts(refs, files, large):
            with noting(self._faults):
                part()
        self._records(refs, files)
        if any(found.name == "rr-cache" and not self._before.stat(found.path) for found in places):
            self.lines.append("makes rr-cache, which turns rerere on unless rerere.enabled is false")
        if not self.lines:
            self.lines.append(f"no change of meaning in {some([found.name for found in places])}")

    def _is_file(self, found: Place) -> bool:
        change = self._after.staged[found.path]
        return any(side and not is_dir(side) for side in (change.old, change.new))

    def _added_objects(self, paths: set[str]) -> set[str]:
        had = Objects(self._before, self._repository)
        return {oid for path in paths for oid in self._objects.ids_in(path) if not had.has(oid)}

    def _without_tables(self, files: dict[str, Place], listed: set[str]) -> dict[str, Place]:
        """What changed in reftables is told as if it had files."""
        logs = {f"logs/{name}" for name in differing(self._old_refs.logs, self._refs.logs)}
        files = {name: found for name, found in files.items() if not is_table(name)}
        if self._repository.has_tables:
            for name in sorted(listed | logs):
                files[name] = Place(self._refs.home(name), name, "ref" if name in listed else "data")
        return files

    def _parts(
        self, refs: set[str], files: dict[str, Place], large: list[str]
    ) -> Iterator[Callable[[], None]]:
        """In the order of telling. The last takes the objects that no other has accounted for."""
        for name in sorted(refs - {"HEAD", "refs/stash", *AUTOSTASHES, *UNFINISHED}):
            yield partial(self._ref, name)
        yield self._head
        if {"refs/stash", STASHES} & {*refs, *files}:
            yield self._stashes
        yield from (partial(self._autostash, name) for name in AUTOSTASHES if name in files)
        if "config" in files:
            yield partial(self._config, files["config"].path)
        if "shallow" in files:
            yield self._depth
        if "index" in files:
            yield self._index
        if large:
            yield partial(self._lfs_objects, large)
        yield self._unreferenced

    def _records(self, refs: set[str], files: dict[str, Place]) -> None:
        """Reflogs, messages, and the state of an unfinished operation."""
        records = [
            found
            for name, found in files.items()
            if found.role not in ("object", "index", "config") and name not in refs
        ]
        records += [files[name] for name in sorted(refs & UNFINISHED.keys())]
        for found in records:
            with noting(self._faults):
                self._record(found)
        if records:
            self.lines.append(f"git's own records: {some([found.name for found in records], 8)}")

    def _ref(self, name: str) -> None:
        old, new, label = self._old_refs.value(name), self._refs.value(name), _label(name)
        noun = f"branch {label}" if name.startswith("refs/heads/") else label
        if old == new:
            return
        if new is None:
            self.lines.append(f"deletes {noun} (it was at {short(self._old_refs.resolve(name))})")
        elif other := stands_for(new):
            self.lines.append(f"points {noun} at {_label(other)}")
            if was := self._old_refs.resolve(name):
                self._diffs.trees(f"the move of {label}", was, self._refs.resolve(name))
        else:
            if old is None:
                self.lines.append(f"new {noun} at {short(new)}")
            self._move(label, self._old_refs.resolve(name), new)

    def _head(self) -> None:
        old, new = self._old_refs.value("HEAD"), self._refs.value("HEAD")
        if old == new:
            return
        now = _position(new)
        self.lines.append(f"switches from {_position(old)} to {now}" if old else f"new repository, on {now}")
        if not stands_for(new):
            self._move("HEAD", None, new or "")
        self._diffs.trees(f"the switch to {now}", self._old_refs.resolve("HEAD"), self._refs.resolve("HEAD"))

    def _move(self, label: str, old: str | None, new: str) -> None:
        kind, tip = self._objects.peel(new)
        old_kind, was = self._objects.peel(old) if old else ("", "")
        both_commits = kind == old_kind == "commit"
        if tip != new:
            self._diffs.raw_object(new)
        commits = self._new_commits(tip) if kind == "commit" else []
        lost, gained = self._objects.apart(was, tip) if both_commits else (0, 0)
        untold = [commit for commit in commits if commit.oid not in self._diffs.told]
        if untold:
            self.lines.append(_new_on(label, untold))
        if old and (lost or gained != len(untold) or not untold):
            counts = f"gaining {count(gained, 'commit')} and losing {lost:,}"
            self.lines.append(f"moves {label} from {short(old)} to {short(new)}, {counts}")
        for commit in reversed(untold):
            self._commit(commit)
        # The new commits' diffs add up to the whole change only when they form one line from the old tip.
        in_line = not lost and gained == len(commits) and all(len(c.parents) == 1 for c in commits)
        if both_commits and not in_line:
            self._diffs.trees(f"the move of {label}", was, tip)

    def _new_commits(self, tip: str) -> list[Commit]:
        found, todo = {}, [tip]
        while todo:
            oid = todo.pop()
            if oid in self._new and oid not in found:
                found[oid] = self._objects.commit(oid)
                todo += reversed(found[oid].parents)
        return list(found.values())

    def _commit(self, commit: Commit) -> None:
        self._diffs.commit(commit, may_lack_parent=commit.oid in self._shallow)

    def _stashes(self) -> None:
        old, new = self._old_refs.stashes(), self._refs.stashes()
        shared = set(old) & set(new)
        for oid in new:
            if oid not in shared:
                self._stash("stash", oid)
        self.lines += [f"drops the stash {short(oid)}" for oid in old if oid not in shared]

    def _stash(self, noun: str, oid: str) -> None:
        stash = self._objects.commit(oid)
        self.lines.append(f"new {noun} {short(oid)}: {stash.subject[:100]}")
        # Its first parent is the commit that it was made on; the others are its own.
        for part in (oid, *stash.parents[1:]):
            self._commit(self._objects.commit(part))

    def _autostash(self, name: str) -> None:
        old, new = self._old_refs.resolve(name), self._refs.resolve(name)
        if old and old != new:
            self.lines.append(f"drops the autostash {short(old)}")
        if new and old != new:
            self._stash("autostash", new)

    def _config(self, path: str) -> None:
        """Only a new repository's is shown as text: another's may hold a credential."""
        if self._before.stat(path):
            self.lines += described(text_in(self._before, path), text_in(self._after, path))
        else:
            self._diffs.compare(path, None, content(self._after, path))

    def _depth(self) -> None:
        old = self._old_refs.shallow()
        if cut := sorted(self._shallow - old):
            self.lines.append(f"makes the history end at {some(list(map(short, cut)))}")
        for end in filter(self._objects.has, sorted(old - self._shallow)):
            self.lines.append(f"deepens the history below {short(end)}")
            for parent in self._objects.commit(end).parents:
                for commit in reversed(self._new_commits(parent)):
                    self._commit(commit)

    def _lfs_objects(self, paths: list[str]) -> None:
        self.lines.append(count(len(paths), "new Git LFS object"))
        self._diffs.large_files(paths)

    def _index(self) -> None:
        objects = self._objects
        before, after = read_index(self._before, self._repository), read_index(self._after, self._repository)
        old_tree = objects.tree_of(self._old_refs.resolve("HEAD"))
        new_tree = objects.tree_of(self._refs.resolve("HEAD"))
        groups: dict[str, list[str]] = defaultdict(list)
        for path, (gone, come) in changed_items(before, after, objects).items():
            old = _leaf(gone[-1]) if gone else None
            new = _leaf(come[-1]) if come else None
            head = objects.leaf(new_tree, path)
            if any(item.stage for item in come):
                groups["leaves unmerged"].append(path)
            elif new not in (head, old):
                groups["stages"].append(path)
            if old not in (objects.leaf(old_tree, path), head, new):
                groups["replaces what was staged for"].append(path)
            old_flags = {item.flags for item in gone if item.flags}
            new_flags = {item.flags for item in come if item.flags}
            if new_flags - old_flags:
                groups["marks as skip-worktree, assume-unchanged or intent-to-add"].append(path)
            elif come and old_flags - new_flags:
                groups["clears skip-worktree, assume-unchanged or intent-to-add from"].append(path)
            for item in come[:-1]:
                self._diffs.file("the index", path, head, _leaf(item))
            self._diffs.file("the index", path, head, new)
        for side in sorted(set(after.resolve_undo) - set(before.resolve_undo)):
            path, remembered = os.fsdecode(side.path), groups["remembers the resolved conflict in"]
            if path not in remembered[-1:]:
                remembered.append(path)
            if side.oid.hex() in self._new and side.oid.hex() not in self._diffs.told:
                self._diffs.file("a resolved conflict", path, objects.leaf(new_tree, path), _leaf(side))
        for note, paths in groups.items():
            self.lines.append(f"{note} {some(paths)}")
            if len(paths) > 5 and note != "stages":
                self._diffs.quote(f"the index {note}", "\n".join(map(visible_line, paths)))

    def _unreferenced(self) -> None:
        kinds = {oid: self._objects.read(oid)[0] for oid in sorted(self._new - self._diffs.told)}
        commits = []
        for oid in [oid for oid, kind in kinds.items() if kind == "commit"]:
            with noting(self._faults):
                commits.append(self._objects.commit(oid))
                self._commit(commits[-1])
        if commits:
            self.lines.append(_new_on("no branch", commits))
        if rest := [oid for oid in kinds if oid not in self._diffs.told]:
            self.lines.append(f"{count(len(rest), 'new object')} in no commit and not in the index")
        for oid in rest:
            self._diffs.raw_object(oid)

    def _held(self, view: View, refs: Refs, found: Place) -> bytes | None:
        name = found.name.removeprefix("logs/")
        if not (self._repository.has_tables and is_listable(name)):
            return content(view, found.path)
        if name != found.name:
            return os.fsencode(refs.log(name))
        return os.fsencode(f"{refs.value(name)}\n") if name in refs.listed else None

    def _record(self, found: Place) -> None:
        old, new = self._held(self._before, self._old_refs, found), self._held(self._after, self._refs, found)
        if found.name in UNFINISHED:
            verb = "ends the" if new is None else "leaves an unfinished"
            self.lines.append(f"{verb} {UNFINISHED[found.name]}")
        is_log = found.name.startswith("logs/")
        only_grew = (new or b"").startswith(old or b"")
        if is_log and not only_grew and found.name != STASHES:
            verb = "rewrites" if new else "removes"
            self.lines.append(f"{verb} the reflog {found.name.removeprefix('logs/')}")
        if not (is_log or found.name in (*_RECORDS, *AUTOSTASHES, "packed-refs", "shallow")):
            self._diffs.compare(found.path, old, new)
