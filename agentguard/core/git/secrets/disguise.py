"""What stands in for the files of git's folders that hold a secret, and how that is kept out of a plan."""

import hashlib
import threading
from collections.abc import Mapping
from weakref import WeakKeyDictionary, proxy

from agentguard.base.storage import is_within
from agentguard.core.files import Change, Entry, Staged, View, Workspace
from agentguard.core.git.layout import place
from agentguard.core.git.secrets import texts
from agentguard.core.git.secrets.credentials import record_restored
from agentguard.core.git.secrets.folders import Watch, git_folders
from agentguard.core.git.secrets.texts import TextKind


class _Survey:
    """Of one workspace's disk, as long as `watch` is quiet."""

    def __init__(self, workspace: Workspace) -> None:
        self.inside = workspace.git_folders()
        self.watch = watch = Watch(proxy(workspace))
        self.folders = git_folders(watch)
        self.texts = {path: kind for it in self.folders for path, kind in texts.texts_in(watch, it)}
        rewritten = {
            path: texts.without_credentials(View(workspace), path, kind) for path, kind in self.texts.items()
        }
        self.rewritten = {path: content for path, content in rewritten.items() if content is not None}
        self.of_plan: tuple[Staged, dict[str, bytes]] | None = None


_surveys: WeakKeyDictionary[Workspace, _Survey] = WeakKeyDictionary()
_lock = threading.RLock()


def _survey(workspace: Workspace) -> _Survey:
    with _lock:
        known = _surveys.get(workspace)
        if not (known and known.inside == workspace.git_folders() and known.watch.is_quiet()):
            known = _surveys[workspace] = _Survey(workspace)
        return known


def _kind_of(survey: _Survey, path: str) -> TextKind | None:
    if path in survey.texts:
        return survey.texts[path]
    found = place(path, False) if "git" in path or path[:1] == "/" else None
    return found and texts.kind_of(found.name)


def rewritten_texts(view: View) -> dict[str, bytes]:
    """By path: git's settings and records without their credentials, where they have any."""
    survey = _survey(view.workspace)
    if survey.of_plan and survey.of_plan[0] is view.staged:
        return survey.of_plan[1]
    found = {path: content for path, content in survey.rewritten.items() if path not in view.staged}
    for path in view.staged:
        kind = _kind_of(survey, path)
        if kind and (content := texts.without_credentials(view, path, kind)) is not None:
            found[path] = content
    survey.of_plan = view.staged, found
    return found


def disguise(view: View) -> list[Change]:
    """What a command gets in place of what the view has."""
    changes = []
    for path, content in rewritten_texts(view).items():
        if node := view.stat(path):
            entry = Entry("file", node.mode, view.blobs.put(content), len(content))
            changes.append(Change(path, None, entry, node.mtime_ns))
    return changes


def disguised(view: View, top: str) -> View:
    """The view from which a file tool reads the file `top`, or the files beneath that folder."""
    if place(top, True):
        view.workspace.hidden()  # which finds the repositories of a readable folder too
    changes = {change.path: change for change in disguise(view) if not top or is_within(change.path, top)}
    return View(view.workspace, Staged(view.staged | changes)) if changes else view


def undisguised(view: View, effects: Mapping[str, Entry | None]) -> dict[str, Entry | None]:
    """A command's effects, as if it had worked on the real files. Changed settings are left as they are."""
    found = dict(effects)
    for path, given in rewritten_texts(view).items():
        left = effects.get(path)
        if left is None or left.type != "file":
            continue
        if left.hash == hashlib.sha256(given).hexdigest():
            del found[path]
        elif _kind_of(_survey(view.workspace), path) == "record":
            content = record_restored(view.blobs.read(left.hash), view.read(path))
            found[path] = left._replace(hash=view.blobs.put(content), size=len(content))
    return found
