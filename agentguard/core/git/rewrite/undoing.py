"""Take back the git data of an apply, an undo or a redo.

Refs go back by their values, since a push, a commit or `git gc` changes the files that hold them.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from agentguard.base.display import some, visible_line
from agentguard.core.files import Change, Draft, Staged, View, Workspace
from agentguard.core.git.effects.new_repository import founded
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place, heads, place, stands_for
from agentguard.core.git.objects import Commit, Objects
from agentguard.core.git.repository import Refs, Repository, by_repository
from agentguard.core.git.rewrite.git_plan import OF_FETCHES, GitPlan, is_made_from_moves
from agentguard.core.git.rewrite.moves import (
    STASH,
    Move,
    Moves,
    before_plan,
    holder_of,
    is_record,
    moves_of,
    repositories,
    value_of,
)
from agentguard.core.git.rewrite.on_top import is_passing
from agentguard.core.git.rewrite.ref_files import write_refs
from agentguard.core.git.rewrite.unnoted import logged_starts
from agentguard.errors import Conflict

_REMOTES = "refs/remotes/"
_TABLES = "reftable/tables.list"
_CLOCK_SKEW = 24 * 3600  # seconds by which a commit may seem older than its parent

Commits = dict[str, list[str]]  # by a repository's folder


class Landed(NamedTuple):
    """What undo needs to know of an apply, and could not tell from git's files later."""

    moves: Moves
    first_commits: Commits  # of the plan's own, those that all the others build on


def landed(workspace: Workspace, writes: list[Change]) -> Landed:
    """Asked before they are written. A repository that they create is left out, since it goes whole."""
    return _landed(workspace, writes, partial(moves_of, noted={}))


def landed_unnoted(workspace: Workspace, made: list[Change]) -> Landed:
    """Asked afterwards, where the release that wrote them noted nothing. They must still be on disk."""
    found = _landed(workspace, made, _moves_since_packed)
    paths = {change.path for change in made}
    for folder, moves in found.moves.items():  # the person may have checked out a branch that they only made
        if paths.isdisjoint(f"{folder}/{name}" for name in ("HEAD", "logs/HEAD", "index", _TABLES)):
            moves.pop("HEAD", None)
    return found


def _moves_since_packed(view: View, repository: Repository, places: list[Place]) -> dict[str, Move]:
    """A ref whose file was new seems not to have moved, once git has copied it to `packed-refs`."""
    moves, starts = moves_of(view, repository, places, {}), dict(logged_starts(view, places))
    before = Refs(before_plan(view), repository)
    for it in places:
        is_new = view.staged[it.path].old is None and it.name in before.listed
        if is_new and (value := before.value(it.name)) == Refs(view, repository).value(it.name):
            if it.name not in starts:
                message = f"git has since packed {visible_line(it.name)}; nothing was written"
                raise Conflict("changed_on_disk", message, "make the change with git.")
            moves[it.name] = Move(starts[it.name], value)
    return moves


def _landed(
    workspace: Workspace,
    writes: list[Change],
    find_moves: Callable[[View, Repository, list[Place]], dict[str, Move]],
) -> Landed:
    view = View(workspace, Staged({change.path: change for change in writes}))
    found, checked_out, new_folders = Landed({}, {}), {}, founded(writes)
    for repository, places in repositories(view).items():
        if repository.folder in new_folders:
            continue
        with suppress(BadData):  # its files are then put back as they were, readable or not
            plan = GitPlan(view, repository, places, find_moves(view, repository, places))
            commits = plan.commits(plan.tips())
            firsts = [oid for oid, commit in commits.items() if commits.keys().isdisjoint(commit.parents)]
            checked_out[repository] = Refs(before_plan(view), repository).value("HEAD")
            found.moves[repository.folder], found.first_commits[repository.folder] = plan.moves, firsts
    for repository, head in checked_out.items():  # a linked work tree's branch is among another's moves
        if holder_of(head) in found.moves.get(repository.common, {}):
            found.moves[repository.folder].setdefault("HEAD", Move(head, head))
    return found


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except BadData as error:
        message = f"git's data is not as it was left: {visible_line(str(error))}; nothing was written"
        raise Conflict("changed_on_disk", message, "make the change with git.") from None


def _repositories(workspace: Workspace, folders: Mapping[str, object]) -> list[Repository]:
    places = [Place(folder, "HEAD", "ref") for folder in folders]
    return list(filter(None, by_repository(View(workspace), places)))


@_reading()
def moving_back(workspace: Workspace, moves: Moves, inverse: list[Change]) -> list[Change]:
    """The `inverse` of some changes, with `moves` in place of those to the files that held refs then."""
    found = _repositories(workspace, moves)
    _check_not_checked_out(workspace, found, moves)
    draft = Draft(workspace, Staged())
    for repository in found:
        write_refs(draft, repository, _still_standing(workspace, repository, moves[repository.folder]), {})
    others = {change.path: change for change in inverse}
    places = filter(None, (place(change.path, change.is_folder) for change in inverse))
    by_owner = by_repository(View(workspace), list(places))
    for repository in found:
        for it in by_owner.get(repository, ()):
            change = others[it.path]
            if (
                it.name in OF_FETCHES
                or it.name.startswith(f"logs/{_REMOTES}")
                or (is_passing(it.name) and workspace.entry(it.path) != change.old)
            ):
                del others[it.path]
            elif is_made_from_moves(repository, it, change):
                del others[it.path]
                if it.name.startswith("logs/") and not change.is_folder:
                    _restore_reflog(draft, change)
    return [*others.values(), *(change for change in draft.edits.values() if change.old != change.new)]


def _check_not_checked_out(workspace: Workspace, found: list[Repository], moves: Moves) -> None:
    """Only where HEAD is among the moves do the files and the index go back with the branch."""
    expecting = {os.path.join(workspace.path, folder) for folder, own in moves.items() if "HEAD" in own}
    for repository in found:
        changing = {name for name, move in moves[repository.folder].items() if move.old != move.new}
        for folder, branch in heads(os.path.join(workspace.path, repository.common)).items():
            if branch in changing and folder not in expecting:
                name = some([branch.removeprefix("refs/heads/")])
                message = f"that would change the branch {name}, which is checked out; nothing was changed"
                raise Conflict("changed_on_disk", message, "switch to another first.")


def _still_standing(workspace: Workspace, repository: Repository, moves: dict[str, Move]) -> dict[str, Move]:
    """Without the refs such as ORIG_HEAD that git has set again since, or whose commits it has pruned."""
    refs, objects = Refs(View(workspace), repository), Objects(View(workspace), repository)

    def stands(name: str, move: Move) -> bool:
        return value_of(refs, name) == move.old and (move.new is None or objects.has(move.new))

    return {name: move for name, move in moves.items() if not is_record(name) or stands(name, move)}


def _restore_reflog(draft: Draft, change: Change) -> None:
    """One that git has written to since stays, with the entry that the move adds."""
    if draft.workspace.entry(change.path) != change.old:
        return
    if change.new:
        draft.put(change.path, change.new)
    else:
        draft.remove(change.path)


@_reading()
def built_on(workspace: Workspace, commits: Commits, moves: Moves) -> bool:
    """Whether one of these moves leads to one of the commits."""
    for repository in _repositories(workspace, commits):
        tips = {
            name: move.new for name, move in moves.get(repository.folder, {}).items() if not is_record(name)
        }
        if _first_reached(Objects(View(workspace), repository), commits[repository.folder], tips):
            return True
    return False


@_reading()
def committed(workspace: Workspace, commits: Commits, moves: Moves) -> set[str]:
    """The paths that change from these first commits on, up to where the moves lead."""
    paths: set[str | None] = set()
    for repository in _repositories(workspace, commits):
        objects = Objects(View(workspace), repository)
        for name, (_, tip) in moves.get(repository.folder, {}).items():
            if not tip or name == STASH or is_record(name) or repository.tree is None:
                continue
            if reached := _first_reached(objects, commits[repository.folder], {name: tip}):
                old, new = objects.tree_of(reached[1].first_parent), objects.tree_of(objects.peel(tip)[1])
                paths.update(map(repository.path_of, objects.differences(old, new)))
    return set(filter(None, paths))


@_reading()
def pushed(view: View, commits: Commits) -> str:
    """Says which of the commits a remote-tracking ref holds. Empty if none does."""
    for repository in _repositories(view.workspace, commits):
        folder = f"{repository.common}/{_REMOTES}".removesuffix("/")
        for seen in (View(view.workspace), view) if commits[repository.folder] else ():
            refs = Refs(seen, repository)
            files = [path for path, kind in seen.walk(folder) if kind == "file"] if seen.stat(folder) else []
            names = {path.removeprefix(f"{repository.common}/") for path in files}.union(refs.listed)
            tips = {
                it: refs.value(it) for it in names if it.startswith(_REMOTES) and not it.endswith(".lock")
            }
            if reached := _first_reached(Objects(seen, repository), commits[repository.folder], tips):
                name, commit = reached
                said = f"the commit {commit.oid[:10]} ({commit.subject}) is on {name.removeprefix(_REMOTES)}"
                return visible_line(said)
    return ""


def _first_reached(
    objects: Objects, commits: list[str], tips: Mapping[str, str | None]
) -> tuple[str, Commit] | None:
    """The name of a tip that leads to one of the commits, and that commit. Older history is not walked."""
    wanted = {oid: objects.commit(oid) for oid in commits if objects.has(oid)}
    seen = {parent for commit in wanted.values() for parent in commit.parents if objects.has(parent)}
    oldest = min((objects.commit(oid).time for oid in (*wanted, *seen)), default=0) - _CLOCK_SKEW
    for name, value in sorted(tips.items()) if wanted else ():
        todo = value.split() if value and not stands_for(value) else []
        while todo:
            if (oid := todo.pop()) in seen or not objects.has(oid):
                continue
            seen.add(oid)
            kind, oid = objects.peel(oid)
            if oid in wanted:
                return name, wanted[oid]
            if kind == "commit" and (commit := objects.commit(oid)).time >= oldest:
                todo += commit.parents
    return None
