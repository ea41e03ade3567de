"""All that is known of a workspace's git folders, for as long as nothing in them changes."""

import os
import threading
from functools import cached_property
from weakref import WeakKeyDictionary, proxy

from agentguard.core.files import Staged, View, Workspace, join
from agentguard.core.files.secrets import hidden_files
from agentguard.core.git.formats import disk
from agentguard.core.git.layout import Place, place, role_of
from agentguard.core.git.repository import Repository, algorithm_of, by_repository, plan_path
from agentguard.core.git.secrets import texts
from agentguard.core.git.secrets.folders import Watch, git_folders
from agentguard.core.git.secrets.history import Fetched, History
from agentguard.core.git.secrets.on_disk import OnDisk
from agentguard.core.git.secrets.texts import TextKind


class Survey:
    """Only the settings are found at once. No record is read, and no history scanned, until it is needed."""

    def __init__(self, workspace: Workspace) -> None:
        self._inside = workspace.git_folders()
        self._hidden: frozenset[str] | None = None  # that the histories were given
        self._watch = Watch(proxy(workspace))
        self.folders = git_folders(self._watch)
        self.settings = {path for folder in self.folders for path in texts.settings_of(self._watch, folder)}
        self._texts_in_plan: tuple[Staged, dict[str, bytes]] | None = None
        self._histories_in_plan: tuple[Staged, list[History]] | None = None

    def is_current(self, workspace: Workspace) -> bool:
        if self._inside != workspace.git_folders() or not self._watch.is_quiet():
            return False
        if self._hidden is None:
            return True
        histories = self._histories_in_plan[1] if self._histories_in_plan else self._on_disk
        return self._hidden is workspace.last_hidden() and all(it.is_stored() for it in histories)

    @cached_property
    def _texts(self) -> dict[str, TextKind]:
        found = {path: kind for it in self.folders for path, kind in texts.texts_in(self._watch, it)}
        return found | dict.fromkeys(self.settings, "settings")

    @cached_property
    def _rewritten(self) -> dict[str, bytes]:
        view = View(self._watch.workspace)
        found = {path: texts.without_credentials(view, path, kind) for path, kind in self._texts.items()}
        return {path: content for path, content in found.items() if content is not None}

    def kind_of(self, path: str) -> TextKind | None:
        if path in self._texts:
            return self._texts[path]
        found = place(path, False) if "git" in path or path[:1] == "/" else None
        return texts.kind_of(found.name) if found else None

    def rewritten(self, view: View) -> dict[str, bytes]:
        """By path: git's settings and records without their credentials, where they have any."""
        last = self._texts_in_plan
        if last and last[0] is view.staged:
            return last[1]
        found = {path: content for path, content in self._rewritten.items() if path not in view.staged}
        for path in view.staged if self.folders else ():
            kind = self.kind_of(path)
            if kind and (content := texts.without_credentials(view, path, kind)) is not None:
                found[path] = content
        self._texts_in_plan = view.staged, found
        return found

    @cached_property
    def _on_disk(self) -> list[History]:
        workspace, sharing = self._watch.workspace, dict[str, list[str]]()
        for folder in self.folders:
            absolute = os.path.join(workspace.path, folder).rstrip("/")
            if (common := plan_path(workspace, disk.common_folder(absolute))) is not None:
                sharing.setdefault(common, []).append(folder)
        self._hidden = workspace.last_hidden() if sharing else None
        files = hidden_files(workspace, self._hidden or frozenset())
        for path in files:
            self._watch.add(os.path.dirname(path))
        return [
            History(OnDisk(self._watch, _repository(workspace, common), folders, files))
            for common, folders in sharing.items()
        ]

    def histories(self, view: View) -> list[History]:
        """Of each repository on disk, and then of what the view's plan has fetched."""
        last = self._histories_in_plan
        if not (view.staged and self._on_disk):
            return self._on_disk
        if last and last[0] is view.staged:
            return last[1]
        found = list(self._on_disk)
        by_network = [it.path for it in view.staged.values() if it.installed and role_of(it)]
        for history in self._on_disk:
            history.note_held(view.staged)
            if any(path.startswith(join(history.repository.common, "")) for path in by_network):
                found.append(Fetched(history, view))
        self._histories_in_plan = view.staged, found
        return found

    @cached_property
    def excerpts(self) -> list[str]:
        """The patches and recorded conflicts on disk that quote a withheld blob."""
        found, paths = [], [path for path, kind in self._texts.items() if kind == "excerpt"]
        for history in self._on_disk:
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


def last_survey(workspace: Workspace) -> Survey:
    """For a later step of a call. With no watches yet, `survey_of` would read all again."""
    return _surveys.get(workspace) or survey_of(workspace)
