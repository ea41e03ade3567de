"""What is kept of all that a command did to git's data."""

import os
import re
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from agentguard.base.display import visible_line
from agentguard.core.files import Change, Entry, Staged, View, is_dir, parents
from agentguard.core.git.config.effects import ConfigEffects
from agentguard.core.git.effects.checks import Checks, PathTest
from agentguard.core.git.effects.put_away import files_stand_alone
from agentguard.core.git.effects.sorting import Effects, Sorting
from agentguard.core.git.formats import index
from agentguard.core.git.formats.index import ASSUME_VALID, SKIP_WORKTREE, BadData, GitIndex, meaning_of
from agentguard.core.git.layout import Place, dot_git_of, place, role
from agentguard.core.git.objects import SUBMODULE, Objects
from agentguard.core.git.repository import Repository, by_repository, read_index
from agentguard.core.git.secrets.landing import undisguised
from agentguard.core.git.stand_ins import is_masked

_OF_A_TOOL = re.compile(r"(?:logs/)?refs/(?!(?:heads|tags|remotes|stash|bisect|rewritten)(?:/|\Z))")


class Circumstances(NamedTuple):
    """Of the command whose effects are judged."""

    mtimes: Mapping[str, int]  # of the effects
    is_protected: PathTest
    configs: Mapping[str, bytes] = {}  # as `config_now` gave them when it started
    is_long: bool = False  # hours of work, whose files are kept whatever becomes of git's data


class Judgement(NamedTuple):
    """A path that is neither kept nor refused made no difference. Of one that is both, a part is kept."""

    kept: Effects
    refused: dict[str, str]  # with the reason
    remarks: dict[str, str]  # by topic: how the person can set what cannot land


_MARKS = SKIP_WORKTREE | ASSUME_VALID
_without_flags = attrgetter("path", "stage", "mode", "oid")


class _After(View):
    """`view` with effects on top, to be read and never staged."""

    def __init__(self, view: View, effects: Mapping[str, Entry | None]) -> None:
        super().__init__(view.workspace, Staged({p: Change(p, None, new) for p, new in effects.items()}))
        self._below = view

    def change(self, path: str) -> Change | None:
        own, below = super().change(path), self._below.change(path)
        if own or not below:
            return own
        changed_folders = filter(None, map(self.staged.get, parents(path)))
        return below if all(is_dir(change.new) for change in changed_folders) else None

    def _staged_names(self, folder: str) -> list[str]:
        return super()._staged_names(folder) + self._below._staged_names(folder)


def judge(view: View, effects: Mapping[str, Entry | None], circumstances: Circumstances) -> Judgement:
    """`view` is the plan's, not `prepare`'s. While the data is unsound, ever more of it is left out.

    The files go too only if they depend on it: those that a refused `git stash` put back would be lost work.
    """
    changed = {path: new for path, new in undisguised(view, effects).items() if _differs(view, path, new)}
    left_out: dict[str, str] = {}
    retreats = _retreats(view, changed)
    while True:
        rest = {path: new for path, new in changed.items() if path not in left_out}
        try:
            judgement = _judge(view, rest, circumstances)
            return judgement._replace(refused=left_out | judgement.refused)
        except BadData as error:
            fault = visible_line(str(error))
        places = next((places for places in retreats if any(it.path in rest for it in places)), None)
        if places is None or not (circumstances.is_long or _can_do_without(view, changed, places)):
            why = f"nothing that this command changed was kept: {fault}"
            return Judgement(kept={}, refused=dict.fromkeys(changed, why), remarks={})
        paths = [found.path for found in places]
        left_out = dict.fromkeys(paths, f"the command's files are kept, but {fault}") | left_out


def _retreats(view: View, changed: Effects) -> Iterator[list[Place]]:
    """What to leave out in turn: new repositories, the refs of other tools, and then all of git's data."""
    placed = (place(path, is_dir(new or view.stat(path))) for path, new in changed.items())
    places = list(filter(None, placed))
    yield [found for found in places if (folder := dot_git_of(found.path)) and not view.stat(folder)]
    yield [found for found in places if _OF_A_TOOL.match(found.name)]
    yield places


def _can_do_without(view: View, changed: Effects, places: list[Place]) -> bool:
    data = [found for found in places if found.role != "protected" and not _OF_A_TOOL.match(found.name)]
    return files_stand_alone(view, _After(view, changed), data)


def _differs(view: View, path: str, new: Entry | None) -> bool:
    node = view.stat(path)
    if node is None and new is None:
        return view.workspace.is_hidden(path)
    if node is None or new is None or (node.type, node.mode) != (new.type, new.mode):
        return True
    if node.type == "dir":
        return False
    # Outside git's folders, comparing content is left to the caller.
    return role(path, False) is None or node.size != new.size or view.entry(path) != new


def _judge(view: View, effects: Effects, circumstances: Circumstances) -> Judgement:
    after = _After(view, effects)
    config = ConfigEffects(view, after, circumstances.configs, circumstances.is_protected)
    sorting = Sorting(view, after, effects, config)
    kept = sorting.kept
    for repository, places in by_repository(_After(view, kept), sorting.places).items():
        if repository is None:
            raise BadData(f"{places[0].folder} is not a repository")
        index_path = f"{repository.folder}/index"
        if (left := kept.get(index_path)) and left.type == "file":
            kept[index_path] = _stored_index(view, after, repository, left, circumstances.mtimes[index_path])
            if kept[index_path] is None:
                del kept[index_path]
        for path in _repacked(view, after, repository, places):
            del kept[path]
        if places := [found for found in places if found.path in kept]:
            Checks(view, _After(view, kept), repository, circumstances.is_protected).run(places)
    return Judgement(kept=kept, refused=sorting.refused, remarks=config.remarks)


def _repacked(view: View, after: View, repository: Repository, places: list[Place]) -> list[str]:
    """The files of new packs that hold nothing new, as `git gc` makes. The old copies stay in any case."""
    paths = {found.path for found in places if found.role == "object"}
    stems = [path.removesuffix(".idx") for path in paths if path.endswith(".idx")]
    old, new = Objects(view, repository), Objects(after, repository)
    idle = {stem for stem in stems if f"{stem}.promisor" not in paths and old.has_all_in(new, stem)}
    return [path for path in paths if path.rpartition(".")[0] in idle]


def _stored_index(
    view: View, after: View, repository: Repository, left: Entry, mtime_ns: int
) -> Entry | None:
    """The index as a plan holds it. None if the command only refreshed it."""
    old = read_index(view, repository)
    new = _unmasked(view, repository, old, read_index(after, repository))
    if new.meaning() == old.meaning():
        return None
    data = index.serialise(new._replace(items=[index.doubted(item, mtime_ns) for item in new.items]))
    return left._replace(hash=view.blobs.put(data), size=len(data))


def _unmasked(view: View, repository: Repository, old: GitIndex, new: GitIndex) -> GitIndex:
    """Undo `prepare`. An absent path keeps the very entry that it had, for the sandbox never saw the file."""
    marked_before = {meaning_of(item) for item in old.items if item.flags & _MARKS}
    items, originals = [], None
    node = view.stat(f"{repository.folder}/index")
    for item in new.items:
        if item.flags & _MARKS and meaning_of(item) not in marked_before:
            path = repository.path_of(os.fsdecode(item.path))
            if path is None or is_masked(view, path, item.mode == SUBMODULE):
                originals = originals or {_without_flags(original): original for original in old.items}
                item = originals.get(_without_flags(item), item._replace(flags=item.flags & ~_MARKS))
                item = index.doubted(item, node.mtime_ns if node else 0)
        items.append(item)
    return new._replace(items=items)
