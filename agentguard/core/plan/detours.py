"""Take back refreshes: to a state that the workspace was only passing through, or for a `restore`.

A refresh cannot be reversed by another: what the workspace had too has left the plan, and a clash stays.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile

from agentguard.core import git
from agentguard.core.files import Workspace
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Update, Version, noting


def before_detour(plan: PlanStore, workspace: Workspace, now: Version) -> Version:
    """As it was on the branch that the person is back on, or else before its clashes. Later edits stay."""
    branch = git.head(workspace) or ""
    has_switched, found = now.notes.branch != branch, now
    if not (has_switched or now.notes.clashes):
        return now
    for refresh, version in _before_refreshes(plan, workspace, now):
        if has_switched and refresh.about and version.notes.branch == branch:
            return version
        if len(version.notes.clashes) < len(found.notes.clashes):
            found = version
        if not (has_switched or found.notes.clashes):
            break
    return found


def before_replay(plan: PlanStore, workspace: Workspace, now: Version, git_data: str) -> Version:
    """As it was when it had that git data, if only refreshes have changed that since. Later edits stay."""
    earlier = (version for _, version in _before_refreshes(plan, workspace, now))
    return next((version for version in chain([now], earlier) if version.git_data == git_data), now)


def _before_refreshes(
    plan: PlanStore, workspace: Workspace, now: Version
) -> Iterator[tuple[Operation, Version]]:
    """Newest first, back to the last change of the plan that was more than an edit of files."""
    version, edited = now, set[str]()
    for operation in reversed(list(dropwhile(lambda it: it.kind != "refresh", plan.past().operations))):
        if operation.kind == "command":
            continue
        if operation.kind not in ("refresh", "step", "submit") or operation.by == "discard_changes":
            return
        detail = None
        with suppress(FileNotFoundError):
            detail = plan.history.detail(operation)
        if detail is None or version.digest != operation.after:
            return
        version = version.updated(Update(detail.earlier, dict.fromkeys(version.stored_notes) | detail.notes))
        if operation.kind != "refresh":
            if any(git.role(path, False) for path in detail.earlier):
                return
            edited.update(detail.earlier)
            continue
        returning = (change for path, change in detail.earlier.items() if change and path not in edited)
        if not all(map(workspace.blobs.has_sides, returning)):
            return
        yield operation, _with_edits(version, now, edited)


def _with_edits(earlier: Version, now: Version, edited: set[str]) -> Version:
    clashes = {path: clash for path, clash in earlier.notes.clashes.items() if path not in edited}
    clashes |= {path: clash for path, clash in now.notes.clashes.items() if path in edited}
    notes = noting(
        Notes(branch=earlier.notes.branch, moves=earlier.notes.moves, clashes=clashes),
        drop=Notes(moves=now.notes.moves, clashes=now.notes.clashes),
    )
    if not now.staged:  # so these have lapsed
        notes |= noting(Notes(protections=earlier.notes.protections, was_marked=earlier.notes.was_marked))
    changes = {path: change for path, change in now.update_to(earlier).changes.items() if path not in edited}
    return now.updated(Update(changes, notes))
