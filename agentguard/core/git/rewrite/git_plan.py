"""What a plan does to one repository, held by its meaning: ref moves, commits and the index."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

from agentguard.core.files import Change, Draft, Entry, Staged, View, join
from agentguard.core.git.index_changes import expanded
from agentguard.core.git.layout import Place, is_listable, is_planned, is_table, stands_for
from agentguard.core.git.objects import TREE, Commit
from agentguard.core.git.repository import AUTOSTASHES, Refs, Repository, read_index, same_index, text_in
from agentguard.core.git.rewrite.moves import STASH, Move, before_plan, holder_of, is_record, value_of
from agentguard.core.git.rewrite.new_table import Logged
from agentguard.core.git.rewrite.on_top import is_passing
from agentguard.core.git.rewrite.ref_files import write_refs
from agentguard.core.git.rewrite.staging_area import StagingArea, holding, leaf_of
from agentguard.core.git.rewrite.store import Store, unsigned
from agentguard.core.git.rewrite.strays import ids_in

Successors = dict[str, str | None]  # by a commit's id, the one in its place. None for a first one that went

# Of what a fetch leaves: git needs the first to read those commits, and the second says whose they are.
OF_FETCHES = ("shallow", "FETCH_HEAD")
_SEQUENCES = re.compile("rebase-merge/|rebase-apply/|sequencer/")
_FROM_ITSELF = re.compile(r"(?m)^.*\s\.$")  # in FETCH_HEAD, as after `git pull . topic`
_ANY_ID = re.compile(r"\b[0-9a-f]{7,64}\b")
_TAG_SIGNATURE = re.compile(rb"(?ms)^-----BEGIN (?:PGP SIGNATURE|SSH SIGNATURE|SIGNED MESSAGE)-----.*")


class GitPlan:
    """Change its attributes, and `laid_out` gives the files. Methods raise `BadData`."""

    def __init__(self, view: View, repository: Repository, places: list[Place], moves: Mapping[str, Move]):
        self.view, self.repository, self.places = view, repository, places
        self.store = Store(view, repository)
        self.objects = self.store.objects
        self.on_disk = Refs(View(view.workspace), repository)
        self.moves = dict(moves)
        self.logs: dict[str, list[Logged]] = {}  # what it adds to each reflog that has a file
        self.records: dict[Place, Change] = {}  # the rest: messages, the state of a stopped merge and so on
        self.successors: Successors = {}
        self.emptied: list[str] = []  # the subjects of the commits that were dropped, since nothing was left
        self.is_changed = False
        self.index_path = f"{repository.folder}/index"
        for found in places:
            self._take_in(found, view.staged[found.path])

    def _take_in(self, found: Place, change: Change) -> None:
        if found.role in ("object", "index"):
            return
        is_new_folder = change.is_folder and is_planned(self.view.workspace, self.repository.folder)
        if is_new_folder or not is_made_from_moves(self.repository, found, change):
            self.records[found] = change
        elif found.name.startswith("logs/") and change.new and not change.is_folder:
            known = set(text_in(before_plan(self.view), found.path).split("\n"))
            lines = [line for line in text_in(self.view, found.path).split("\n")[:-1] if line not in known]
            self.logs[found.name.removeprefix("logs/")] = [Logged(*line.split(" ", 2)) for line in lines]

    def name_of(self, path: str) -> str | None:
        """Git's name for a path of the plan. None for one outside its work tree."""
        tree = self.repository.tree
        if tree is None or not path.startswith(join(tree, "")):
            return None
        return self.repository.prefix + path.removeprefix(join(tree, ""))

    def value(self, name: str) -> str | None:
        return self.moves[name].new if name in self.moves else value_of(self.on_disk, name)

    def tip(self) -> str | None:
        """The commit that is checked out."""
        return self.value(holder_of(self.value("HEAD")))

    def start(self, otherwise: str | None) -> str | None:
        """The commit that was checked out before its moves. `otherwise` if HEAD has no part in them."""
        head = self.moves.get("HEAD")
        return self.moves[holder_of(head.old)].old if head else otherwise

    def is_in_sequence(self) -> bool:
        """Whether a rebase, or a run of cherry-picks, has stopped half way."""
        return any(_SEQUENCES.match(found.name) and it.new for found, it in self.records.items())

    def area_in(self, view: View) -> StagingArea:
        """With a sparse index's folders as their files."""
        source, node = read_index(view, self.repository), view.stat(self.index_path)
        if folders := [item for item in source.items if item.mode == TREE]:
            inside = [holding(item, leaf_of(item)) for item in expanded(folders, self.objects)]
            source = source._replace(items=[*(item for item in source.items if item.mode != TREE), *inside])
        return StagingArea(source, node.mtime_ns if node else 0)

    @cached_property
    def area(self) -> StagingArea:
        """The plan's index."""
        return self.area_in(self.view)

    @cached_property
    def earlier_area(self) -> StagingArea:
        """The index that the plan's was made from."""
        return self.area_in(before_plan(self.view))

    def set_area(self, area: StagingArea, *, made_from: Entry | None) -> None:
        data, node = area.serialised(), self.view.stat(self.index_path)
        new = Entry("file", node.mode if node else 0o644, self.view.blobs.put(data), len(data))
        old = self.view.blobs.read(made_from.hash) if made_from else b""
        is_same = same_index(self.view.workspace, self.index_path, old, data)
        self.index = None if is_same else Change(self.index_path, made_from, new, time.time_ns())
        self.area, self.is_changed = area, True

    @cached_property
    def index(self) -> Change | None:
        return self.view.change(self.index_path)

    def commits(self, tips: Iterable[str] | None = None) -> dict[str, Commit]:
        """Those that the plan made and did not fetch, each after its parents: all, or up to these tips."""
        fetched = [move.new or "" for name, move in self.moves.items() if name.startswith("refs/remotes/")]
        fetched += ids_in(_FROM_ITSELF.sub("", self._text_of_records("FETCH_HEAD")))
        if tips is None:
            logged = [entry.new for entries in self.logs.values() for entry in entries]
            logged += self._logged_in_tables
            tips = [*self.tips(), *self.stashes(), *logged, *self.ids_in_records()]
            tips += [move.new or "" for name, move in self.moves.items() if is_record(name)]
        return self._new_commits(tips, but=self._new_commits(fetched, but=()))

    def _new_commits(self, tips: Iterable[str], but: Collection[str]) -> dict[str, Commit]:
        found: dict[str, Commit] = {}
        peeled = (self.objects.peel(oid) for oid in tips if oid in self.store.new)
        todo = [oid for kind, oid in peeled if kind == "commit" and oid in self.store.new and oid not in but]
        while todo:
            commit = self.objects.commit(todo[-1])
            waiting = [
                it for it in commit.parents if it in self.store.new and it not in found and it not in but
            ]
            if waiting:
                todo += waiting
            else:
                found.setdefault(todo.pop(), commit)
        return found

    @cached_property
    def _logged_in_tables(self) -> list[str]:
        """A reftable's entries are not in `logs`, and go when the plan is laid out."""
        logs = Refs(self.view, self.repository).logs if self.repository.has_tables else {}
        return ids_in(" ".join(logs.values()))

    def ids_in_records(self, *names: str) -> list[str]:
        """In those of these names, or in all."""
        return ids_in(self._text_of_records(*names))

    def _text_of_records(self, *names: str) -> str:
        entries = [change.new for found, change in self.records.items() if not names or found.name in names]
        texts = (self.view.blobs.read(entry.hash) for entry in entries if entry and entry.type == "file")
        return os.fsdecode(b"\n".join(texts))

    def tips(self) -> list[str]:
        """Where it puts branches, tags and a detached HEAD."""
        values = [move.new for name, move in self.moves.items() if name != STASH and not is_record(name)]
        return [value for value in values if value and not stands_for(value)]

    def stashes(self) -> list[str]:
        held = self.ids_in_records(*AUTOSTASHES)
        values = [self.moves[name].new or "" for name in (STASH, *AUTOSTASHES) if name in self.moves]
        return [oid for oid in " ".join([*values, *held]).split() if oid in self.store.new]

    def stash_parts(self) -> set[str]:
        """Each stash, and the commits that hold its index and its untracked files."""
        return {part for oid in self.stashes() for part in (oid, *self.objects.commit(oid).parents[1:])}

    def line_of(self, oid: str | None, among: Collection[str] | None = None) -> Iterator[str]:
        """A commit, its first parent, and so on."""
        while oid and (oid in among if among is not None else self.objects.has(oid)):
            yield oid
            oid = self.objects.commit(oid).first_parent

    def base_of(self, oid: str | None, own: Collection[str]) -> str | None:
        """The first commit on its line that is not among `own`."""
        while oid and oid in own:
            oid = self.objects.commit(oid).first_parent
        return oid

    def rewrite(
        self,
        commits: Mapping[str, Commit],
        *,
        tree_for: Callable[[Commit], str] = lambda commit: commit.tree,
        parents_for: Callable[[Commit], list[str]] = lambda commit: commit.parents,
        text_for: Callable[[Commit], str] | None = None,
        drops_emptied: bool = False,
    ) -> None:
        """Make these commits anew, parents first, and point all that named one at its successor.

        `text_for` is given the commit as it will be, with its old id, and with no signature if it differs.
        """
        successors: Successors = {}
        droppable = commits.keys() - self.stash_parts() if drops_emptied and not self.is_in_sequence() else ()
        for oid, old in commits.items():
            parents = [successors.get(parent, parent) for parent in parents_for(old)]
            new = old._replace(tree=tree_for(old), parents=list(dict.fromkeys(filter(None, parents))))
            if oid in droppable and self._is_empty(new) and not self._is_empty(old):
                successors[oid] = new.first_parent
                self.emptied.append(old.subject)
                continue
            if new != old:
                new = new._replace(text=unsigned(old))
            if text_for:
                new = new._replace(text=text_for(new))
            if new != old:
                successors[oid] = self.store.commit(new.tree, new.parents, new.text)
        self._follow(successors)

    def _is_empty(self, commit: Commit) -> bool:
        if not commit.parents:
            return not self.objects.tree(commit.tree)
        return len(commit.parents) == 1 and commit.tree == self.objects.tree_of(commit.parents[0])

    def _follow(self, successors: Successors) -> None:
        if not successors:
            return
        self.is_changed = True
        self.successors = {old: successors.get(new or "", new) for old, new in self.successors.items()}
        self.successors |= successors
        for name, move in self.moves.items():
            if move.new and not stands_for(move.new) and not name.startswith("refs/remotes/"):
                values = (self._successor_of(oid, successors) for oid in move.new.split())
                self.moves[name] = move._replace(new=" ".join(filter(None, values)) or None)
        for name, entries in self.logs.items():
            self.logs[name] = list(filter(None, (_followed(entry, successors) for entry in entries)))
        for found, change in self.records.items():
            if change.new and change.new.type == "file" and found.role in ("ref", "data"):
                self.records[found] = change._replace(new=self._with_ids(change.new, successors))
        self._follow_with_notes(successors)

    def _successor_of(self, oid: str, successors: Successors) -> str | None:
        """Of a commit, or of a tag that leads to one."""
        if oid in successors or oid not in self.store.new:
            return successors.get(oid, oid)
        kind, data = self.objects.read(oid)
        if kind != "tag":
            return oid
        old = ids_in(os.fsdecode(data))[0]
        new = self._successor_of(old, successors)
        if new is None or new == old:
            return new and oid
        return self.store.put("tag", _TAG_SIGNATURE.sub(b"", data).replace(old.encode(), new.encode(), 1))

    def _with_ids(self, entry: Entry, successors: Successors) -> Entry:
        def successor(found: re.Match[str]) -> str:
            """A list of steps can abbreviate."""
            named = (new for old, new in successors.items() if new and old.startswith(found[0]))
            return next(named, found[0])[: len(found[0])]

        data = os.fsencode(_ANY_ID.sub(successor, os.fsdecode(self.view.blobs.read(entry.hash))))
        return entry._replace(hash=self.view.blobs.put(data))

    def _follow_with_notes(self, successors: Successors) -> None:
        """A note is a file with its commit's id for a name."""

        def tree_for(commit: Commit) -> str:
            notes = self.objects.differences(None, commit.tree)
            named = {name: successors.get(name.replace("/", "")) for name in notes}
            going = {name: None for name in notes if named[name]}
            return self.store.tree_with(commit.tree, going | {named[it] or "": notes[it][1] for it in going})

        tips = [move.new or "" for name, move in self.moves.items() if name.startswith("refs/notes/")]
        self.rewrite(self.commits(tips), tree_for=tree_for)

    def laid_out(self) -> dict[str, Change | None]:
        """The update from the plan's files to those that say all this, on the workspace as it is now."""
        kept = {found.path: self.view.staged[found.path] for found in self.places if found.role == "object"}
        kept |= self.store.draft.edits
        # Messages that git has used hold nothing that it needs, and `commit -v` leaves a diff in them.
        kept |= {
            found.path: change
            for found, change in self.records.items()
            if not is_passing(found.name) or found.name == "FETCH_HEAD"
        }
        if self.index:
            kept[self.index_path] = self.index
        draft = Draft(self.view.workspace, Staged(kept))
        has_moves = any(move.old != move.new and not is_record(name) for name, move in self.moves.items())
        moves = {name: move for name, move in self.moves.items() if has_moves or not is_passing(name)}
        write_refs(draft, self.repository, moves, self.logs if has_moves else {})
        edits = {path: change for path, change in draft.edits.items() if change.old != change.new}
        return {**dict.fromkeys(found.path for found in self.places), **kept, **edits}


def is_made_from_moves(repository: Repository, found: Place, change: Change) -> bool:
    """Whether git keeps refs or reflogs there."""
    if change.is_folder:
        return found.name.startswith(("refs/", "logs"))
    if repository.has_tables:
        return is_table(found.name)
    return found.name == "packed-refs" or is_listable(found.name.removeprefix("logs/"))


def _followed(entry: Logged, successors: Successors) -> Logged | None:
    """None for the entry of a commit that went."""
    old, new = successors.get(entry.old, entry.old), successors.get(entry.new, entry.new)
    return (
        None if new is None or (old == new and entry.old != entry.new) else Logged(old or "", new, entry.rest)
    )
