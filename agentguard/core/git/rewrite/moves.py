"""The refs that a plan moves, and from where.

A plan's files cannot say that once the person has used git: a ref can be packed, and a reftable merged away.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from agentguard.core.files import Draft, Staged, View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place, is_listable, place, stands_for
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import UNFINISHED, Refs, Repository, by_repository, differing

STASH = "refs/stash"


class Move(NamedTuple):
    """Each side is a ref's value, and for the stash, all its commits with spaces between them.

    With equal sides, the plan only relies on the ref's staying where it is.
    """

    old: str | None
    new: str | None


Moves = dict[str, dict[str, Move]]  # by a repository's folder, and the ref's name


def repositories(view: View) -> dict[Repository, list[Place]]:
    """Those that the plan changes, with the places. One that lies in another comes before that."""
    places = filter(None, (place(path, change.is_folder) for path, change in view.staged.items()))
    found = [(key, own) for key, own in by_repository(view, sorted(places)).items() if key]
    return dict(sorted(found, key=lambda item: -len(item[0].tree or "")))


def before_plan(view: View) -> View:
    return View(view.workspace, Staged({path: change.reversed() for path, change in view.staged.items()}))


def value_of(refs: Refs, name: str) -> str | None:
    return " ".join(refs.stashes()) or None if name == STASH else refs.value(name)


def holder_of(head: str | None) -> str:
    """The ref that a commit moves, while HEAD has this value."""
    return stands_for(head) or "HEAD"


def is_record(name: str) -> bool:
    """Whether it is a ref such as ORIG_HEAD, which git sets as it goes."""
    return name != "HEAD" and not name.startswith("refs/")


def moves_in(view: View, noted: Moves) -> Moves:
    """As the plan's files have them now. A move that is `noted` keeps its start."""
    found = {}
    for repository, places in repositories(view).items():
        found[repository.folder] = noted.get(repository.folder, {})
        with suppress(BadData):  # the review says what it cannot read
            found[repository.folder] = moves_of(view, repository, places, found[repository.folder])
    return found


def moves_from(seen: View, draft: Draft, noted: Moves) -> Moves:
    """Of a run that `seen` was shown to. The person may have moved HEAD or its branch anywhere since."""
    view, starts = View(draft.workspace, Staged(draft.staged | draft.edits)), {}
    for repository in repositories(view):
        with suppress(BadData):
            refs = Refs(seen, repository)
            values = {name: refs.value(name) for name in ("HEAD", holder_of(refs.value("HEAD")))}
            held = {name: Move(value, value) for name, value in values.items() if value}
            starts[repository.folder] = held | noted.get(repository.folder, {})
            if repository.has_tables:  # git may have merged away those that the plan's earlier side names
                starts[repository.folder] |= _since(refs, Refs(view, repository), starts[repository.folder])
    return moves_in(view, noted | starts)


def _since(seen: Refs, now: Refs, noted: Mapping[str, Move]) -> dict[str, Move]:
    names = filter(is_listable, {*differing(seen.listed, now.listed), STASH})
    moves = {name: Move(value_of(seen, name), value_of(now, name)) for name in names}
    return {name: noted.get(name, it)._replace(new=it.new) for name, it in moves.items() if it.old != it.new}


def moves_of(
    view: View, repository: Repository, places: list[Place], noted: Mapping[str, Move]
) -> dict[str, Move]:
    old, new = Refs(before_plan(view), repository), Refs(view, repository)
    files = [found.name for found in places if not view.staged[found.path].is_folder]
    names = {*files, *differing(old.listed, new.listed), STASH}
    changed = {name for name in names if is_listable(name) and value_of(old, name) != value_of(new, name)}

    def start(name: str) -> str | None:
        return noted[name].old if name in noted else value_of(old, name)

    moves = {name: Move(start(name), value_of(new, name)) for name in changed}
    branch = holder_of(start("HEAD"))
    if not changed.isdisjoint(("HEAD", branch)):
        relied_on = ("HEAD", branch, holder_of(new.value("HEAD")))
        moves = {name: Move(start(name), start(name)) for name in relied_on} | moves
    if any(view.staged[found.path].stale for found in places):
        moves |= _raced(view, repository, places, moves, noted)
    return moves


def _raced(
    view: View, repository: Repository, places: list[Place], moves: dict[str, Move], noted: Mapping[str, Move]
) -> dict[str, Move]:
    """The person used git while a command did, so a branch may have been elsewhere when that started."""
    objects, on_disk = Objects(view, repository), Objects(View(view.workspace), repository)
    stale = {found.name for found in places if view.staged[found.path].stale}
    checked_out = holder_of(moves["HEAD"].old) if "HEAD" in moves else ""
    found = {}
    for name, (old, new) in moves.items():
        is_suspect = name == checked_out or (name in stale and name.startswith("refs/heads/"))
        if name in noted or not (is_suspect and old and new) or stands_for(new):
            continue
        base: str | None = Refs(view, repository).resolve("HEAD") if old == new else new
        while base and not on_disk.has(base):
            base = objects.commit(base).first_parent
        if base and not objects.apart(base, old)[0]:
            found[name] = Move(base, base if old == new else new)
    return found


def taken_back(moves: Moves) -> Moves:
    """What was fetched stays, as objects do."""
    return {
        folder: {
            name: Move(new, old) for name, (old, new) in own.items() if not name.startswith("refs/remotes/")
        }
        for folder, own in moves.items()
    }


def contested(one: Moves, other: Moves) -> list[str]:
    """The refs that either moves, and that the other moves too or relies on."""
    return sorted(
        name
        for folder, own in one.items()
        for name, move in own.items()
        if (theirs := other.get(folder, {}).get(name)) and not is_record(name)
        if move.old != move.new or theirs.old != theirs.new
    )


def moved(view: View, moves: Moves) -> list[str]:
    """The paths of the refs that are no longer where the plan takes them from."""
    on_disk, found = View(view.workspace), []
    heads = [Place(folder, "HEAD", "ref") for folder, own in moves.items() if own]
    for repository in filter(None, by_repository(on_disk, heads)):
        with suppress(BadData):  # as while git merges its tables; their list is then in conflict
            refs = Refs(on_disk, repository)
            for name, move in moves.get(repository.folder, {}).items():
                if not is_record(name) and value_of(refs, name) != move.old:
                    found.append(f"{refs.home(name)}/{name}")
    return found


def interrupted(view: View, *, has_followed: bool) -> str | None:
    """The person's stopped operation, if the plan moves HEAD in the middle of that and does not end it.

    To commit during a rebase or a bisection is usual, unless the plan `has_followed` the person there.
    """
    for repository in repositories(view):
        with suppress(BadData):  # the review says what it cannot read
            old, new = Refs(View(view.workspace), repository), Refs(view, repository)
            for name, kind in UNFINISHED.items():
                counts = has_followed or name.endswith("_HEAD")
                if counts and old.has(name) and new.has(name) and old.resolve("HEAD") != new.resolve("HEAD"):
                    return kind
    return None
