"""A plan's git data as what it means, with the diff of whatever it holds that the file diff does not show.

Every changed path and every new object is accounted for, and what cannot be read is listed as such.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import NamedTuple

from agentguard.base.display import count, some, visible, visible_line
from agentguard.core.files import Change, Staged, View, is_dir
from agentguard.core.git import lfs
from agentguard.core.git.checks import LISTS, changed_items
from agentguard.core.git.index import BadData, Item
from agentguard.core.git.layout import Place, is_listable, is_table, place, role_of, stands_for
from agentguard.core.git.objects import SUBMODULE, TREE, Commit, Leaf, Objects, file_leaf
from agentguard.core.git.repository import (
    AUTOSTASHES,
    STASHES,
    Refs,
    Repository,
    by_repository,
    content,
    differing,
    read_index,
)

_NOUNS = {"refs/heads/": "", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}
# Git overwrites these before it reads them, or reads them only on request.
_RECORDS = ("COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG", "ORIG_HEAD", "AUTO_MERGE", "REBASE_HEAD")
_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge/head-name": "rebase",
}
_MOST_SHOWN = 64 << 20  # characters of diffs, for a repository
_LEAST_SHOWN = 100

Differ = Callable[[str, bytes | None, bytes | None], str]  # a label, the old content and the new


class GitReview(NamedTuple):
    lines: list[str]
    diff: str
    holds: set[str] | None  # the files that a commit, a stash or the index changes; None if that is not known


def describe(view: View, changes: Iterable[Change], diff: Differ) -> GitReview:
    """`changes` are all of the plan's, files too."""
    everything = {change.path: change for change in changes}
    placed = [place(path, change.is_folder) for path, change in everything.items()]
    places = sorted(filter(None, placed))
    if not places:
        return GitReview([], "", set())
    undone = {path: change.reversed() for path, change in everything.items()}
    before = View(view.workspace, Staged(undone))
    lines, diffs = [], []
    holds: set[str] = set()
    readable = True
    for repository, own in by_repository(view, places).items():
        faults: list[str] = []
        with _noting(faults):
            if repository is None:
                raise BadData("the repository is gone")
            story = _Story(before, view, repository, faults, diff)
            story.tell(own)
            where = f"in {repository.tree or repository.folder}: " if repository.tree != "" else ""
            lines += [where + line for line in story.lines]
            diffs += story.diffs
            holds |= story.holds
        if faults:
            readable = False
            lines.append(f"some of this git data cannot be read and is NOT shown: {some(faults)}")
            lines += [f"{everything[found.path].kind} {found.path}" for found in own]
    return GitReview([visible_line(line) for line in lines], "".join(diffs), holds if readable else None)


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    """One thing that cannot be read must not hide the others."""
    try:
        yield
    except (BadData, OSError) as error:
        faults.append(str(error))


def _short(oid: str | None) -> str:
    return oid[:10] if oid else "nothing"


def _label(ref: str) -> str:
    for space, noun in _NOUNS.items():
        if ref.startswith(space):
            return noun + ref.removeprefix(space)
    return ref


def _position(head: str | None) -> str:
    return _label(stands_for(head)) or f"detached {_short(head)}"


def _new_on(label: str, commits: list[Commit]) -> str:
    subjects = [f"{_short(commit.oid)} {commit.subject[:100]}" for commit in commits]
    return f"{count(len(commits), 'new commit')} on {label}: {some(subjects)}"


def _leaf(item: Item) -> Leaf:
    return Leaf(item.mode, item.oid.hex())


class _Story:
    """Of one repository."""

    def __init__(
        self, before: View, after: View, repository: Repository, faults: list[str], diff: Differ
    ) -> None:
        self._faults, self._differ = faults, diff
        self.lines: list[str] = []
        self.diffs: list[str] = []
        self.holds: set[str] = set()
        self._before, self._after, self._repository = before, after, repository
        self._old_refs, self._refs = Refs(before, repository), Refs(after, repository)
        self._objects = Objects(after, repository)
        self._new: set[str] = set()  # the objects that the plan adds
        self._told: set[str] = set()
        self._shallow: set[str] = set()
        self._room = _MOST_SHOWN
        self._shown: set[tuple[str, Leaf | None, Leaf | None]] = set()

    def tell(self, places: list[Place]) -> None:
        files = {}
        for found in places:
            change = self._after.staged[found.path]
            if any(side and not is_dir(side) for side in (change.old, change.new)):
                files[found.name] = found
        had = Objects(self._before, self._repository)
        stored = [found.path for found in files.values() if found.role == "object"]
        large = [found.path for found in files.values() if lfs.is_stored(found.name)]
        ids = [oid for path in {*stored} - {*large} for oid in self._objects.ids_in(path)]
        self._new = {oid for oid in ids if not had.has(oid)}
        self._shallow = self._refs.shallow()
        # What changed in reftables is told as if it had files.
        listed = differing(self._old_refs.listed, self._refs.listed)
        logs = {f"logs/{name}" for name in differing(self._old_refs.logs, self._refs.logs)}
        files = {name: found for name, found in files.items() if not is_table(name)}
        for name in sorted(listed | logs) if self._repository.has_tables else ():
            files[name] = Place(self._refs.home(name), name, "ref" if name in listed else "data")
        names = {name for name, found in files.items() if found.role == "ref"} - {*LISTS, *_RECORDS}
        names |= listed - {*_RECORDS}
        branches = sorted(names - {"HEAD", "refs/stash", *AUTOSTASHES, *_UNFINISHED})
        steps: list[Callable[[], None]] = [partial(self._ref, name) for name in branches]
        steps.append(self._head)
        if {"refs/stash", STASHES} & {*names, *files}:
            steps.append(self._stashes)
        steps += [partial(self._autostash, name) for name in AUTOSTASHES if name in files]
        if "shallow" in files:
            steps.append(self._depth)
        if "index" in files:
            steps.append(self._index)
        if large:
            steps.append(partial(self._large_files, large))
        for step in (*steps, self._unreferenced):
            with _noting(self._faults):
                step()
        rest = [f for name, f in files.items() if f.role not in ("object", "index") and name not in names]
        rest += [files[name] for name in sorted(names & _UNFINISHED.keys())]
        for found in rest:
            with _noting(self._faults):
                self._record(found)
        if rest:
            self.lines.append(f"git's own records: {some([found.name for found in rest], 8)}")
        if any(it.name == "rr-cache" and not self._before.stat(it.path) for it in places):
            self.lines.append("makes rr-cache, which turns rerere on unless rerere.enabled is false")
        if not self.lines:
            self.lines.append(f"no change of meaning in {some([found.name for found in places])}")

    def _ref(self, name: str) -> None:
        old, new, label = self._old_refs.value(name), self._refs.value(name), _label(name)
        noun = f"branch {label}" if name.startswith("refs/heads/") else label
        if old == new:
            return
        if new is None:
            self.lines.append(f"deletes {noun} (it was at {_short(self._old_refs.resolve(name))})")
        elif other := stands_for(new):
            self.lines.append(f"points {noun} at {_label(other)}")
            if was := self._old_refs.resolve(name):
                self._trees(f"the move of {label}", was, self._refs.resolve(name))
        else:
            if old is None:
                self.lines.append(f"new {noun} at {_short(new)}")
            self._move(label, self._old_refs.resolve(name), new)

    def _head(self) -> None:
        old, new = self._old_refs.value("HEAD"), self._refs.value("HEAD")
        if old == new:
            return
        now = _position(new)
        self.lines.append(f"switches from {_position(old)} to {now}" if old else f"new repository, on {now}")
        if not stands_for(new):
            self._move("HEAD", None, new or "")
        self._trees(f"the switch to {now}", self._old_refs.resolve("HEAD"), self._refs.resolve("HEAD"))

    def _move(self, label: str, old: str | None, new: str) -> None:
        kind, tip = self._objects.peel(new)
        old_kind, was = self._objects.peel(old) if old else ("", "")
        both_commits = kind == old_kind == "commit"
        if tip != new:
            self._plain(new)
        commits = self._new_commits(tip) if kind == "commit" else []
        lost, gained = self._objects.apart(was, tip) if both_commits else (0, 0)
        untold = [commit for commit in commits if commit.oid not in self._told]
        if untold:
            self.lines.append(_new_on(label, untold))
        if old and (lost or gained != len(untold) or not untold):
            counts = f"gaining {count(gained, 'commit')} and losing {lost:,}"
            self.lines.append(f"moves {label} from {_short(old)} to {_short(new)}, {counts}")
        for commit in reversed(untold):
            self._commit(commit)
        # The new commits' diffs add up to the whole change only when they form one line from the old tip.
        in_line = not lost and gained == len(commits) and all(len(c.parents) == 1 for c in commits)
        if both_commits and not in_line:
            self._trees(f"the move of {label}", was, tip)

    def _new_commits(self, tip: str) -> list[Commit]:
        found, todo = {}, [tip]
        while todo:
            oid = todo.pop()
            if oid in self._new and oid not in found:
                found[oid] = self._objects.commit(oid)
                todo += reversed(found[oid].parents)
        return list(found.values())

    def _commit(self, commit: Commit) -> None:
        if commit.oid in self._told:
            return
        self._told.add(commit.oid)
        parents = "".join(f"parent {parent}\n" for parent in commit.parents)
        self._quote(f"commit {commit.oid}", parents + commit.text)
        base = next(iter(commit.parents), None)
        if base and commit.oid in self._shallow and not self._objects.has(base):
            base = None
        self._trees(f"commit {_short(commit.oid)}", base, commit.oid)

    def _quote(self, title: str, text: str) -> None:
        """Indented, so that no line of a message can pass for a line of the review."""
        body = "".join(f"    {line}\n" for line in visible(text).rstrip("\n").split("\n"))
        self._show(title, f"{visible_line(title)}\n{body}")

    def _show(self, label: str, text: str) -> None:
        """A few small objects can name each other into more text than memory holds."""
        self._room -= len(text) + _LEAST_SHOWN
        if self._room < 0:
            raise BadData(f"{label} and all after it, past {_MOST_SHOWN >> 20} MB of diffs")
        self.diffs.append(text)

    def _compare(self, label: str, old: bytes | None, new: bytes | None) -> None:
        if max(len(old or b""), len(new or b"")) > _MOST_SHOWN // 4:
            self._faults.append(f"{label} is over {_MOST_SHOWN >> 22} MB")
        else:
            self._show(label, self._differ(label, old, new))

    def _trees(self, holder: str, old: str | None, new: str | None) -> None:
        met: set[str] = set()
        changed = self._objects.differences(self._objects.tree_of(old), self._objects.tree_of(new), met)
        above = []
        for path, (old_leaf, new_leaf) in changed.items():
            if not self._file(holder, path, old_leaf, new_leaf):
                above.append(path)
        if above:
            self._show(holder, f"{visible_line(holder)} changes, as shown above: {some(above, 20)}\n")
        self._told |= met

    def _file(self, holder: str, name: str, old: Leaf | None, new: Leaf | None) -> bool:
        """Shows the change, unless that has been done: then False."""
        if old == new or (name, old, new) in self._shown:
            return False
        if self._room < 0:
            raise BadData(f"the rest of {holder}")
        self._shown.add((name, old, new))
        path = self._hold(name)
        needed = True
        with _noting(self._faults):
            if self._repository.tree is not None and path in self._after.staged:
                old_file = file_leaf(self._before, path, self._repository.algorithm)
                new_file = file_leaf(self._after, path, self._repository.algorithm)
                needed = (old, new) != (old_file, new_file)
            if needed:
                self._diff(f"{path} (in {holder})", old, new)
            if new and new.mode not in (SUBMODULE, TREE):
                self._told.add(new.oid)
        return needed

    def _hold(self, name: str) -> str:
        """Returns the file's path from the workspace, which leads upwards for one outside."""
        path = self._repository.path_of(name)
        if path is None:
            return "../" * self._repository.prefix.count("/") + name
        self.holds.add(path)
        return path

    def _diff(self, label: str, old: Leaf | None, new: Leaf | None) -> None:
        modes = [f"{side.mode:06o}" if side else "none" for side in (old, new)]
        if modes[0] != modes[1] and not set(modes) <= {"none", "100644"}:
            self._show(label, f"{visible_line(label)}: mode {modes[0]} -> {modes[1]}\n")
        self._compare(label, self._bytes(old), self._bytes(new))

    def _bytes(self, leaf: Leaf | None) -> bytes | None:
        if leaf is None:
            return None
        if leaf.mode in (SUBMODULE, TREE):
            return f"{'Subproject commit' if leaf.mode == SUBMODULE else 'tree'} {leaf.oid}\n".encode()
        if not self._objects.has(leaf.oid):  # a partial clone
            return f"(the object {leaf.oid} is not in this repository)\n".encode()
        return self._objects.data(leaf.oid, "blob")

    def _stashes(self) -> None:
        old, new = self._old_refs.stashes(), self._refs.stashes()
        shared = set(old) & set(new)
        for oid in new:
            if oid not in shared:
                self._stash("stash", oid)
        self.lines += [f"drops the stash {_short(oid)}" for oid in old if oid not in shared]

    def _stash(self, noun: str, oid: str) -> None:
        stash = self._objects.commit(oid)
        self.lines.append(f"new {noun} {_short(oid)}: {stash.subject[:100]}")
        # Its first parent is the commit that it was made on; the others are its own.
        for part in (oid, *stash.parents[1:]):
            self._commit(self._objects.commit(part))

    def _autostash(self, name: str) -> None:
        old, new = self._old_refs.resolve(name), self._refs.resolve(name)
        if old and old != new:
            self.lines.append(f"drops the autostash {_short(old)}")
        if new and old != new:
            self._stash("autostash", new)

    def _depth(self) -> None:
        old = self._old_refs.shallow()
        if cut := sorted(self._shallow - old):
            self.lines.append(f"makes the history end at {some(list(map(_short, cut)))}")
        for end in filter(self._objects.has, sorted(old - self._shallow)):
            self.lines.append(f"deepens the history below {_short(end)}")
            for parent in self._objects.commit(end).parents:
                for commit in reversed(self._new_commits(parent)):
                    self._commit(commit)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        """The plan's, by the SHA-256 of their new content."""
        files = defaultdict(list)
        for change in self._after.staged.values():
            if change.new and not role_of(change):
                files[change.new.hash].append(change.path)
        return files

    def _large_files(self, paths: list[str]) -> None:
        self.lines.append(count(len(paths), "new Git LFS object"))
        files = self._files
        for path in paths:
            digest = path.rpartition("/")[2]
            label = f"Git LFS object {digest}"
            self.holds.update(files[digest])
            if files[digest]:
                self._show(label, f"{label} is, as shown above: {some(files[digest], 20)}\n")
            else:
                self._compare(label, None, content(self._after, path))

    def _index(self) -> None:
        objects = self._objects
        before, after = read_index(self._before, self._repository), read_index(self._after, self._repository)
        old_tree = objects.tree_of(self._old_refs.resolve("HEAD"))
        new_tree = objects.tree_of(self._refs.resolve("HEAD"))
        groups: dict[str, list[str]] = defaultdict(list)
        for path, (gone, come) in changed_items(before, after, objects).items():
            self._hold(path)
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
                self._file("the index", path, head, _leaf(item))
            self._file("the index", path, head, new)
        for note, paths in groups.items():
            self.lines.append(f"{note} {some(paths)}")
            if len(paths) > 5 and note != "stages":
                self._quote(f"the index {note}", "\n".join(map(visible_line, paths)))

    def _unreferenced(self) -> None:
        kinds = {oid: self._objects.read(oid)[0] for oid in sorted(self._new - self._told)}
        commits = []
        for oid in [oid for oid, kind in kinds.items() if kind == "commit"]:
            with _noting(self._faults):
                commits.append(self._objects.commit(oid))
                self._commit(commits[-1])
        if commits:
            self.lines.append(_new_on("no branch", commits))
        if rest := [oid for oid in kinds if oid not in self._told]:
            self.lines.append(f"{count(len(rest), 'new object')} in no commit and not in the index")
        for oid in rest:
            self._plain(oid)

    def _plain(self, oid: str) -> None:
        self._told.add(oid)
        kind, data = self._objects.read(oid)
        self.holds.update(self._files[hashlib.sha256(data).hexdigest()])
        with suppress(BadData):  # a malformed tree is shown as it is
            if kind == "tree":
                leaves = self._objects.tree(oid).items()
                rows = [f"{leaf.mode:06o} {leaf.oid} {visible_line(name)}\n" for name, leaf in leaves]
                data = os.fsencode("".join(rows))
        self._compare(f"{kind} {oid}", None, data)

    def _held(self, view: View, refs: Refs, found: Place) -> bytes | None:
        name = found.name.removeprefix("logs/")
        if not (self._repository.has_tables and is_listable(name)):
            return content(view, found.path)
        if name != found.name:
            return os.fsencode(refs.log(name))
        return os.fsencode(f"{refs.value(name)}\n") if name in refs.listed else None

    def _record(self, found: Place) -> None:
        old, new = self._held(self._before, self._old_refs, found), self._held(self._after, self._refs, found)
        if found.name in _UNFINISHED:
            verb = "ends the" if new is None else "leaves an unfinished"
            self.lines.append(f"{verb} {_UNFINISHED[found.name]}")
        is_log = found.name.startswith("logs/")
        only_grew = (new or b"").startswith(old or b"")
        if is_log and not only_grew and found.name != STASHES:
            verb = "rewrites" if new else "removes"
            self.lines.append(f"{verb} the reflog {found.name.removeprefix('logs/')}")
        if not (is_log or found.name in (*_RECORDS, *AUTOSTASHES, "packed-refs", "shallow")):
            self._compare(found.path, old, new)
