"""What is kept of all that a command did to git's data."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

from agentguard.base.display import visible_line
from agentguard.core.files import Area, Change, Entry, Node, Staged, View, is_dir, parents
from agentguard.core.git import index, lfs, new_repository
from agentguard.core.git.checks import Checks, PathTest
from agentguard.core.git.index import SKIP_WORKTREE, BadData, GitIndex
from agentguard.core.git.layout import Place, dot_git_of, is_planned, is_shared, place, role
from agentguard.core.git.objects import SUBMODULE
from agentguard.core.git.repository import Repository, by_repository, read_index
from agentguard.core.git.secrets.disguise import undisguised
from agentguard.core.git.triggers import Triggers

Effects = dict[str, Entry | None]
Judgement = tuple[Effects, dict[str, str]]

Judge = Callable[[View, Mapping[str, Entry | None], Mapping[str, int], PathTest], Judgement]

# Locks, temporary files and caches. Git does without them, and believes a cache that it finds.
_LEFTOVERS = re.compile(
    r"(?:^|/)(?:[^/]+\.lock|gc\.(?:pid|log)|info/refs|lfs/(?:tmp|cache|incomplete|logs).*"
    r"|sharedindex\.[0-9a-f]+"  # a plan holds an index joined
    r"|EDIT_DESCRIPTION|ADD_EDIT\.patch|opencode"  # in which that client caches a commit's id
    r"|objects/(?:info(?:/(?:packs|commit-graph.*))?|pack/[^/]+|(?:[0-9a-f]{2}/)?tmp_.*))\Z"
)
# The rest of what git wrote stands without these. Without any other file, it might be half of a state.
_SEPARABLE = re.compile(
    r"(?:^|/)(?:config(?:\.worktree)?|description|commondir|gitdir|locked"
    r"|(?:hooks|branches|remotes|info)/(?!sparse-checkout\Z).*)\Z"
)
_SETTINGS = "git's configuration, hooks and pointers are protected: git would act on them outside the sandbox"
_NEW_REPOSITORY = "a plan can create a git repository only as `git init` does"
_KEPT_OBJECT = "git's objects are never changed or removed"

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


def judge(
    view: View, effects: Mapping[str, Entry | None], mtimes: Mapping[str, int], is_protected: PathTest
) -> Judgement:
    """The effects to keep, and why others are refused. Those in neither made no difference.

    `view` is the plan's, not `prepare`'s. Where git data is refused, so is all else that the command did:
    the files that a refused `git stash` put back would otherwise be lost work.
    """
    changed = {path: new for path, new in undisguised(view, effects).items() if _differs(view, path, new)}
    try:
        return _judge(view, changed, mtimes, is_protected)
    except BadData as error:
        why = f"nothing that this command changed was kept: {visible_line(str(error))}"
        return {}, dict.fromkeys(changed, why)


def judge_in_part(
    view: View, effects: Mapping[str, Entry | None], mtimes: Mapping[str, int], is_protected: PathTest
) -> Judgement:
    """For hours of work, of which a fault in a git folder must not cost the rest.

    First what no plan can hold of that folder is left out; if the rest does not stand alone, all git's data.
    """
    changed = {path: new for path, new in undisguised(view, effects).items() if _differs(view, path, new)}
    found = (place(path, is_dir(new or view.stat(path))) for path, new in changed.items())
    places = list(filter(None, found))
    roles: dict[str, str] = {each.path: each.role for each in places}
    roles |= dict.fromkeys(_of_other_trees(view, places), "protected")
    left_out: dict[str, str] = {}
    for spared in ({None, "object", "index", "ref", "data"}, {None}, set()):
        try:
            rest = {path: new for path, new in changed.items() if path not in left_out}
            kept, refused = _judge(view, rest, mtimes, is_protected)
            return kept, left_out | refused
        except BadData as error:
            paths = {path for path in changed if roles.get(path) not in spared}
            paths |= {
                up for path in paths for up in parents(path) if up in changed and not is_dir(changed[up])
            }
            left_out = dict.fromkeys(paths, visible_line(str(error))) | left_out
    return {}, left_out


def _of_other_trees(view: View, places: list[Place]) -> Iterator[str]:
    """The data of a new worktree or submodule, and that of a work tree outside the workspace."""
    for repository, own in by_repository(view, places).items():
        for found in own:
            if repository is None:
                is_ours = is_planned(view.workspace, found.folder)
            else:
                is_ours = repository.tree is not None or is_shared(found.name)
            if not is_ours:
                yield found.path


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


def _judge(view: View, effects: Effects, mtimes: Mapping[str, int], is_protected: PathTest) -> Judgement:
    kept: Effects = {}
    refused: dict[str, str] = {}
    places = []
    after = _After(view, effects)
    triggers, settled = Triggers(after), new_repository.settle(view, after, effects)
    for path, new in effects.items():
        old = view.stat(path)
        if path in settled:
            if why := settled[path]:
                refused[path] = why
            else:
                kept[path] = _with_kept_mode(old, new)
            continue
        found = place(path, is_dir(new or old))
        removes_folder = is_dir(old) and not is_dir(new)
        if removes_folder and (found is None or found.role in ("ref", "data")):
            _check_removal(view, path)
        if found is None:
            if triggers.holds(path):
                refused[path] = _SETTINGS
            else:
                kept[path] = new
        elif _is_in_unplanned_repository(view, found):
            refused[path] = _NEW_REPOSITORY if found.name or is_dir(new) else _SETTINGS
        elif found.role == "protected" or (old and role(path, is_dir(old)) == "protected"):
            if not _LEFTOVERS.search(found.name):
                _check_dispensable(found, is_folder=is_dir(new or old))
                refused[path] = _SETTINGS
        elif any(side and side.type not in ("file", "dir") for side in (old, new)):
            raise BadData(f"{path} is not a regular file")
        elif old and found.role == "object":
            refused[path] = _KEPT_OBJECT
        elif not _is_idle_folder(found, old, new):
            kept[path] = _with_kept_mode(old, new)
            places.append(found)
    _check_repositories(view, after, kept, places, mtimes, is_protected)
    return kept, refused


def _is_in_unplanned_repository(view: View, found: Place) -> bool:
    is_outermost = Area.of(found.path) is Area.WORK and "/.git/" not in f"/{found.folder}"
    return is_outermost and not (is_dir(view.stat(found.folder)) or is_planned(view.workspace, found.folder))


def _is_idle_folder(found: Place, old: Node | None, new: Entry | None) -> bool:
    """One that was there already, or one of LFS's: a mere look makes those, and an object brings its own."""
    return is_dir(new) and (is_dir(old) or lfs.is_stored(found.name))


def _check_dispensable(found: Place, *, is_folder: bool) -> None:
    if found.name and not is_folder and not _is_separable(found.name):
        raise BadData(f"git needs {found.path}, which a plan cannot hold")


def _is_separable(name: str) -> bool:
    is_ref_or_state = re.search(r"(?:^|/)(?:refs|rebase-merge|rebase-apply|sequencer|reftable)/", name)
    return not is_ref_or_state and _SEPARABLE.search(name) is not None


def _with_kept_mode(old: Node | None, new: Entry | None) -> Entry | None:
    return new._replace(mode=_kept_mode(old, new)) if new else None


def _kept_mode(old: Node | None, new: Entry) -> int:
    """The mode that the path had, or else one with which its owner can use it."""
    if old and old.type == new.type and old.mode:
        return old.mode
    return new.mode & 0o775 | 0o700 if new.type == "dir" else new.mode & 0o664 | 0o400


def _check_removal(view: View, folder: str) -> None:
    for path, kind in view.walk(folder):
        if role(path, kind == "dir") == "protected" and not is_planned(view.workspace, dot_git_of(path)):
            raise BadData(f"removing {folder} would remove {path}, which is protected")


def _check_repositories(
    view: View,
    after: View,
    kept: Effects,
    places: list[Place],
    mtimes: Mapping[str, int],
    is_protected: PathTest,
) -> None:
    """Also leaves each index in `kept` as it should be stored."""
    for repository, own in by_repository(_After(view, kept), places).items():
        if repository is None:
            raise BadData(
                f"{own[0].folder} is not a repository, and a plan cannot add a worktree or a submodule"
            )
        for found in list(own):
            entry = kept[found.path]
            if found.role != "index" or entry is None:
                continue
            old = read_index(view, repository)
            new = _unmasked(view, repository, old, read_index(after, repository))
            if new.meaning() == old.meaning():
                del kept[found.path]
                own.remove(found)
            else:
                items = [index.doubted(item, mtimes[found.path]) for item in new.items]
                data = index.serialise(new._replace(items=items))
                kept[found.path] = entry._replace(hash=view.blobs.put(data), size=len(data))
        for found in own:
            is_folder = is_dir(kept[found.path] or view.stat(found.path))
            if not is_folder and (view.workspace.is_hidden(found.path) or is_protected(found.path)):
                raise BadData(f"git needs {found.path}, which the policy hides or protects")
        if own:
            Checks(view, _After(view, kept), repository, is_protected).run(own)


def _unmasked(view: View, repository: Repository, old: GitIndex, new: GitIndex) -> GitIndex:
    """Undo `prepare`. An absent path keeps the very entry that it had, for the sandbox never saw the file."""
    skipped_before = {_without_flags(item) for item in old.items if item.flags & SKIP_WORKTREE}
    items, originals = [], None
    node = view.stat(f"{repository.folder}/index")
    for item in new.items:
        if item.flags & SKIP_WORKTREE and _without_flags(item) not in skipped_before:
            path = repository.path_of(os.fsdecode(item.path))
            if path is None or view.workspace.is_hidden(path, item.mode == SUBMODULE):
                originals = originals or {_without_flags(original): original for original in old.items}
                item = originals.get(_without_flags(item), item)
                item = item._replace(flags=item.flags & ~SKIP_WORKTREE)
                item = index.doubted(item, node.mtime_ns if node else 0)
        items.append(item)
    return new._replace(items=items)
