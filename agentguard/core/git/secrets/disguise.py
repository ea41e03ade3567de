"""What stands in for the files of git's folders that hold a secret."""

import os
import re
from functools import lru_cache

from agentguard.base.storage import is_within
from agentguard.core.files import Change, Entry, Staged, View, Workspace, is_dir
from agentguard.core.git.formats.disk import Checkout
from agentguard.core.git.layout import OID, place
from agentguard.core.git.secrets.survey import Survey, last_survey, survey_of
from agentguard.core.git.tracking import TrackedPaths, listing_in_plan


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
    for history in survey.histories(view):
        changes += history.changes
    return changes


def not_checked_out(view: View) -> list[str]:
    """The paths that the plan's indexes give a withheld blob. After a switch, one may have no file."""
    paths: list[str] = []
    for history in last_survey(view.workspace).histories(view):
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


def withheld_in(view: View, output: bytes) -> bool:
    """Whether it names a withheld blob by its id."""
    named = {oid.decode() for oid in re.findall(OID.encode(), output)}
    return bool(named) and any(named & it.withheld for it in last_survey(view.workspace).histories(view))


def disguised(view: View, top: str) -> View:
    """The view in which a file tool looks at the file `top`, or beneath that folder."""
    if place(top, True):
        view.workspace.hidden()  # which finds the repositories of a readable folder too
    survey = survey_of(view.workspace)
    bare = [folder for folder in survey.folders if not place(folder, True)]  # a walk enters no `.git`
    if place(top, True) or any(_is_beneath(folder, top) or _is_beneath(top, folder) for folder in bare):
        changes = _of_texts(view, survey) + _of_histories(view, survey)
    elif any(_is_beneath(path, top) and not place(path, False) for path in survey.settings):
        changes = _of_texts(view, survey)
    else:
        return view
    return View(view.workspace, Staged(view.staged | {it.path: it for it in changes})) if changes else view


def _is_beneath(path: str, folder: str) -> bool:
    return not folder or is_within(path, folder)


def revealing_stores(workspace: Workspace) -> list[str]:
    """The absolute paths of the borrowed stores that would give away what is disguised in the workspace."""
    histories = last_survey(workspace).histories(View(workspace))
    return [store for history in histories for store in history.verdict.closed]


def revealing(workspace: Workspace) -> list[str]:
    """The paths on disk that have a disguise, for a folder in which they can only be closed."""
    return [change.path for change in disguise(View(workspace))]


def disguise_under(workspace: Workspace, top: str) -> dict[str, str | None]:
    """For a client on the host, by absolute path: the stored file that stands in, or None.

    `top` is the workspace, or a folder above it that has just been searched for hidden files.
    """
    found: dict[str, str | None] = {}
    for folder in (workspace, *([workspace.folder_above(top)] if top != workspace.path else [])):
        for path, _, new, *_ in disguise(View(folder)):
            if not is_dir(new):
                found[os.path.join(folder.path, path)] = folder.blobs.path(new.hash) if new else None
    return found | dict.fromkeys(revealing_stores(workspace))
