"""What stands in for the files of git's folders that hold a secret."""

import os
import re
import threading
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary, proxy

from agentguard.base.storage import is_within
from agentguard.core.files import Change, Entry, Staged, View, Workspace, is_dir, join
from agentguard.core.files.secrets import hidden_files
from agentguard.core.git import disk
from agentguard.core.git.disk import Checkout
from agentguard.core.git.layout import OID, Place, place
from agentguard.core.git.repository import Repository, algorithm_of, by_repository, plan_path
from agentguard.core.git.secrets import texts
from agentguard.core.git.secrets.folders import Watch, git_folders
from agentguard.core.git.secrets.history import History
from agentguard.core.git.secrets.on_disk import OnDisk
from agentguard.core.git.secrets.texts import TextKind
from agentguard.core.git.tracking import TrackedPaths, listing_in_plan


class Survey:
    """Of one workspace's disk. No history is looked at until it is asked for."""

    def __init__(self, workspace: Workspace) -> None:
        self._inside = workspace.git_folders()
        self._hidden: frozenset[str] | None = None  # that the histories were given
        self._watch = watch = Watch(proxy(workspace))
        self.folders = git_folders(watch)
        self._texts = {path: kind for it in self.folders for path, kind in texts.texts_in(watch, it)}
        disk_view = View(workspace)
        rewritten = {path: texts.without_credentials(disk_view, path, it) for path, it in self._texts.items()}
        self._rewritten = {path: content for path, content in rewritten.items() if content is not None}
        self._of_plan: tuple[Staged, dict[str, bytes]] | None = None

    def is_current(self, workspace: Workspace) -> bool:
        is_same = self._inside == workspace.git_folders() and self._watch.is_quiet()
        if not is_same or self._hidden is None:
            return is_same
        return self._hidden is workspace.last_hidden() and all(
            it.is_stored() for it in self.histories.values()
        )

    def kind_of(self, path: str) -> TextKind | None:
        if path in self._texts:
            return self._texts[path]
        found = place(path, False) if "git" in path or path[:1] == "/" else None
        return texts.kind_of(found.name) if found else None

    def rewritten(self, view: View) -> dict[str, bytes]:
        """By path: git's settings and records without their credentials, where they have any."""
        of_plan = self._of_plan
        if of_plan and of_plan[0] is view.staged:
            return of_plan[1]
        found = {path: content for path, content in self._rewritten.items() if path not in view.staged}
        for path in view.staged:
            kind = self.kind_of(path)
            if kind and (content := texts.without_credentials(view, path, kind)) is not None:
                found[path] = content
        self._of_plan = view.staged, found
        return found

    @cached_property
    def histories(self) -> dict[str, History]:
        """By the folder that holds a repository's objects."""
        workspace, sharing = self._watch.workspace, dict[str, list[str]]()
        for folder in self.folders:
            common = plan_path(
                workspace, disk.common_folder(os.path.join(workspace.path, folder).rstrip("/"))
            )
            if common is not None:
                sharing.setdefault(common, []).append(folder)
        self._hidden = workspace.last_hidden() if sharing else None
        files = hidden_files(workspace, self._hidden or frozenset())
        for path in files:
            self._watch.add(os.path.dirname(path))
        return {
            common: History(OnDisk(self._watch, _repository(workspace, common), folders, files))
            for common, folders in sharing.items()
        }

    @cached_property
    def excerpts(self) -> list[str]:
        """The patches and recorded conflicts on disk that quote a withheld blob."""
        found, paths = [], [path for path, kind in self._texts.items() if kind == "excerpt"]
        for history in self.histories.values():
            folder = join(history.repository.common, "")
            found += texts.quoting(history, [it for it in paths if it.startswith(folder)])
        return found


def _repository(workspace: Workspace, common: str) -> Repository:
    for repository in by_repository(View(workspace), [Place(common, "objects", "object")]):
        if repository:
            return repository
    return Repository(common, common, None, algorithm_of(os.path.join(workspace.path, common)))


_surveys: WeakKeyDictionary[Workspace, Survey] = WeakKeyDictionary()
_lock = threading.RLock()


def survey_of(workspace: Workspace) -> Survey:
    with _lock:
        known = _surveys.get(workspace)
        if known is None or not known.is_current(workspace):
            known = _surveys[workspace] = Survey(workspace)
        return known


def disguise(view: View) -> list[Change]:
    """What a command gets in place of what the view has."""
    survey = survey_of(view.workspace)
    return _of_texts(view, survey) + _of_histories(view, survey)


def _of_texts(view: View, survey: Survey) -> list[Change]:
    changes = []
    for path, content in survey.rewritten(view).items():
        if node := view.stat(path):
            entry = Entry("file", node.mode, view.blobs.put(content), len(content))
            changes.append(Change(path, None, entry, node.mtime_ns))
    return changes


def _of_histories(view: View, survey: Survey) -> list[Change]:
    changes = [Change(path, None, None) for path in survey.excerpts if path not in view.staged]
    for history in survey.histories.values():
        changes += history.changes
    return changes


def not_checked_out(view: View) -> list[str]:
    """The paths that the plan's indexes give a withheld blob. After a switch, one may have no file."""
    paths: list[str] = []
    for history in survey_of(view.workspace).histories.values():
        repository = history.repository
        if history.withheld and repository.tree is not None:
            listing = listing_in_plan(
                view, Checkout("", os.path.join(view.workspace.path, repository.folder))
            )
            names = _naming(listing, history.withheld) if listing else ()
            paths += filter(None, map(repository.path_of, names))
    return list(filter(view.workspace.is_hidden, paths))


@lru_cache(maxsize=4)
def _naming(listing: TrackedPaths, ids: frozenset[str]) -> list[str]:
    return [os.fsdecode(item.path) for item in listing.index.items if item.oid.hex() in ids]


def withheld_in(workspace: Workspace, output: bytes) -> bool:
    """Whether it names a withheld blob by its id."""
    named = {oid.decode() for oid in re.findall(OID.encode(), output)}
    return bool(named) and any(named & it.withheld for it in survey_of(workspace).histories.values())


def disguised(view: View, top: str) -> View:
    """The view in which a file tool looks at the file `top`, or beneath that folder."""
    if place(top, True):
        view.workspace.hidden()  # which finds the repositories of a readable folder too
    survey = survey_of(view.workspace)
    changes = [it for it in _of_texts(view, survey) if not top or is_within(it.path, top)]
    bare = (folder for folder in survey.folders if not place(folder, True))  # a walk enters no `.git`
    if place(top, True) or any(is_within(f"/{a}", f"/{b}") for it in bare for a, b in ((it, top), (top, it))):
        changes += _of_histories(view, survey)
    return View(view.workspace, Staged(view.staged | {it.path: it for it in changes})) if changes else view


def revealing_stores(workspace: Workspace) -> list[str]:
    """The absolute paths of the borrowed stores that would give away what is disguised in the workspace."""
    return [store for history in survey_of(workspace).histories.values() for store in history.verdict.closed]


def revealing(workspace: Workspace) -> list[str]:
    """The paths on disk that have a disguise, for a folder in which they can only be closed."""
    return [change.path for change in disguise(View(workspace))]


def disguise_under(workspace: Workspace, top: str) -> dict[str, str | None]:
    """For a client on the host, by absolute path: the stored file that stands in, or None.

    `top` is the workspace, or a folder above it that has just been searched for hidden files.
    """
    found: dict[str, str | None] = dict.fromkeys(revealing_stores(workspace))
    for folder in (workspace, *([workspace.folder_above(top)] if top != workspace.path else [])):
        for path, _, new, *_ in disguise(View(folder)):
            if not is_dir(new):
                found[os.path.join(folder.path, path)] = folder.blobs.path(new.hash) if new else None
    return found
