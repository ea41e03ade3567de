"""Sort what a command changed, path by path: kept, left out with a reason, or of no account."""

import re

from agentguard.core.files import Area, Entry, Node, View, is_dir
from agentguard.core.git.config.effects import ConfigEffects
from agentguard.core.git.config.text import values_in
from agentguard.core.git.effects import new_repository
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place, dot_git_of, is_planned, is_shared, place, role
from agentguard.core.git.repository import by_repository, text_in
from agentguard.core.git.setup.triggers import Triggers

Effects = dict[str, Entry | None]

# Locks, temporary files and caches. Git does without them, and believes a cache that it finds.
_LEFTOVERS = re.compile(
    r"(?:^|/)(?:[^/]+\.lock|gc\.(?:pid|log)|info/refs|lfs/(?:tmp|cache|incomplete|logs).*"
    r"|sharedindex\.[0-9a-f]+"  # a plan holds an index joined
    r"|refs/notes/textconv.*"
    r"|EDIT_DESCRIPTION|ADD_EDIT\.patch|opencode"  # in which that client caches a commit's id
    r"|objects/(?:info(?:/(?:packs|commit-graph.*))?|pack/.+|(?:[0-9a-f]{2}/)?tmp_.*))\Z"
)
_OF_SETTINGS = re.compile(
    r"(?:^|/)(?:config(?:\.worktree)?|description|commondir|gitdir|locked|(?:hooks|branches|remotes|info)(?:/.*)?)\Z"
)
_SETTINGS = "git's configuration, hooks and pointers are protected: git would act on them outside the sandbox"
_SOME_SETTINGS = "these settings cannot land: git would act on them outside the sandbox"
_REPLACEMENT = "it would make git show one object in place of another"
_UNKNOWN = "it is not known to be data, and git or a tool may act on it outside the sandbox"
_NEW_REPOSITORY = "a plan can create a git repository only as `git init` or `git clone` does"
_NEW_CHECKOUT = (
    "a plan cannot add a worktree or a submodule's repository, so its folder holds plain files, and git run"
    " there acts on the repository around it"
)
_OTHER_TREE = "it belongs to a work tree outside the workspace"
_KEPT_REPOSITORY = "a plan cannot remove a repository or a worktree that is on disk"
_KEPT_OBJECT = "git's objects are never changed or removed"


class Sorting:
    """`after` is `view` with all of `effects`. Raises `BadData` for what cannot simply be left out."""

    def __init__(self, view: View, after: View, effects: Effects, config: ConfigEffects) -> None:
        self.kept: Effects = {}
        self.refused: dict[str, str] = {}
        self.places: list[Place] = []  # of the git data that is kept
        self._view, self._config, self._triggers = view, config, Triggers(after)
        settled = new_repository.settle(view, after, effects)
        places = {path: place(path, is_dir(new or view.stat(path))) for path, new in effects.items()}
        self._not_ours = _not_ours(view, effects, [found for found in places.values() if found])
        for path, new in effects.items():
            if path in settled:
                self._keep_unless(settled[path], path, new)
            elif found := places[path]:
                self._sort_in_git_folder(found, view.stat(path), new)
            else:
                self._sort_in_work_tree(path, new)

    def _keep_unless(self, why: str | None, path: str, new: Entry | None) -> None:
        if why:
            self.refused[path] = why
        else:
            self.kept[path] = new and new._replace(mode=_kept_mode(self._view.stat(path), new))

    def _sort_in_work_tree(self, path: str, new: Entry | None) -> None:
        if self._triggers.holds(path):
            self.refused[path] = _SETTINGS
        else:
            self.kept[path] = new

    def _sort_in_git_folder(self, found: Place, old: Node | None, new: Entry | None) -> None:
        path = found.path
        if _is_in_unplanned_repository(self._view, found):
            self.refused[path] = _NEW_REPOSITORY if found.name or is_dir(new) else _SETTINGS
        elif path in self._not_ours:
            self.refused[path] = self._not_ours[path]
        elif found.role == "protected" or (old and role(path, is_dir(old)) == "protected"):
            self._leave_out(found, new)
        elif found.role == "config":
            self._sort_config(found, old, new)
        else:
            self._sort_data(found, old, new)

    def _leave_out(self, found: Place, new: Entry | None) -> None:
        if not _LEFTOVERS.search(found.name):
            self.refused[found.path] = _why_protected(found.name)
            self._config.advise(found, new)

    def _sort_config(self, found: Place, old: Node | None, new: Entry | None) -> None:
        may_be_new = is_planned(self._view.workspace, found.folder)
        if new is None or new.type != "file" or not (old.type == "file" if old else may_be_new):
            self.refused[found.path] = _SETTINGS
            return
        landing, is_whole = self._config.land(found, new)
        if landing:
            self._keep_unless(None, found.path, landing)
            self.places.append(found)
        if not is_whole:
            self.refused[found.path] = _SOME_SETTINGS

    def _sort_data(self, found: Place, old: Node | None, new: Entry | None) -> None:
        if any(side and side.type not in ("file", "dir") for side in (old, new)):
            raise BadData(f"{found.path} is not a regular file")
        if old and found.role == "object":
            self.refused[found.path] = _KEPT_OBJECT
        elif not _is_idle(found, old, new):
            self._check_removal(found.path, new)
            self._keep_unless(None, found.path, new)
            self.places.append(found)

    def _check_removal(self, path: str, new: Entry | None) -> None:
        view = self._view
        if is_dir(new) or not is_dir(view.stat(path)):
            return
        for inner, kind in view.walk(path):
            is_protected = role(inner, kind == "dir") == "protected"
            if is_protected and not is_planned(view.workspace, dot_git_of(inner)):
                raise BadData(f"removing {path} would remove {inner}, which is protected")


def _not_ours(view: View, effects: Effects, places: list[Place]) -> dict[str, str]:
    """With the reason: the data of a repository that comes or goes, and that of a work tree elsewhere."""
    reasons = {}
    data = [found for found in places if found.role != "protected"]
    for repository, own in by_repository(view, data).items():
        for found in own:
            if repository is None:
                if not is_planned(view.workspace, found.folder):
                    reasons[found.path] = _NEW_CHECKOUT
            elif found.folder in effects and not is_dir(effects[found.folder]):
                reasons[found.path] = _KEPT_REPOSITORY
            elif repository.tree is None and not (is_shared(found.name) or is_dir(effects[found.path])):
                # As by `git branch -m`: without it, that work tree would be left on no branch.
                if found.name == "HEAD" and effects[found.path] and not _is_bare(view, found.folder):
                    raise BadData(f"{found.path} belongs to a work tree outside the workspace")
                reasons[found.path] = _OTHER_TREE
    return reasons


def _is_bare(view: View, folder: str) -> bool:
    return values_in(text_in(view, f"{folder}/config")).get("core.bare") == ["true"]


def _why_protected(name: str) -> str:
    if not name or _OF_SETTINGS.search(name):
        return _SETTINGS
    return _REPLACEMENT if "refs/replace" in name else _UNKNOWN


def _is_in_unplanned_repository(view: View, found: Place) -> bool:
    is_outermost = Area.of(found.path) is Area.WORK and "/.git/" not in f"/{found.folder}"
    return is_outermost and not (is_dir(view.stat(found.folder)) or is_planned(view.workspace, found.folder))


def _is_idle(found: Place, old: Node | None, new: Entry | None) -> bool:
    """Such as a folder that was there, or one of LFS's, which a mere look makes and an object brings."""
    if new and found.name == "rebase-apply/patch-merge-index":  # `git am` makes it anew for each patch
        return True
    return is_dir(new) and (is_dir(old) or lfs.is_stored(found.name))


def _kept_mode(old: Node | None, new: Entry) -> int:
    """The mode that the path had, or else one with which its owner can use it."""
    if old and old.type == new.type and old.mode:
        return old.mode
    return new.mode & 0o775 | 0o700 if new.type == "dir" else new.mode & 0o664 | 0o400
