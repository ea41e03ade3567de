"""End a conflict, in the plan's file and in the commits that had it."""

from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.files import Change, View
from agentguard.core.plan.clashes import is_edited_away
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import Update, Version, noting, noting_moves
from agentguard.core.run.own_git import sandbox_of
from agentguard.core.session import Session
from agentguard.errors import GuardError


def settling(
    session: Session, version: Version, resolution: "git.Resolution", change: Change | None
) -> Update:
    """`change` is the plan's to the file afterwards."""
    path = resolution.path
    notes = noting(drop=Notes(clashes={path: version.notes.clashes[path]}))
    if not version.git_data:
        return Update({path: change}, notes)
    view = View(session.workspace, version.staged)
    rewritten = git.settle(view, version.notes.moves, resolution, sandbox_of(session))
    return Update(rewritten.changes | {path: change}, notes | noting_moves(version, rewritten.moves))


def settle_edited(session: Session, by: str) -> None:
    """Those whose markers are gone. The caller holds `writing()`."""
    for path in sorted(session.plan.version().notes.clashes):
        try:
            _settle_if_edited(session, path, by)
        except GuardError as error:
            session.plan.inbox.tell(f"{visible_line(path)} is still in conflict: {error.message}")


def _settle_if_edited(session: Session, path: str, by: str) -> None:
    plan, version, view = session.plan, session.plan.version(), session.view()
    if path not in version.notes.clashes or not is_edited_away(view, version.notes, path):
        return
    clash, entry = version.notes.clashes[path], view.entry(path)
    resolution = git.Resolution(
        path=path,
        width=clash.width,
        base=clash.base,
        former=clash.former,
        file=entry if clash.kind == "lines" and entry and entry.type == "file" else None,
        rejected=clash.kind == "file",
    )
    update = settling(session, version, resolution, view.change(path))
    session.record("conflict_resolved", by=by, digest=version.digest, path=path, keep="edit")
    after = plan.change(Operation(kind="resolve", by=by, about=path), update)
    in_commits = ", also in the commits that had it" if after.git_data != version.git_data else ""
    plan.inbox.tell(f"the conflict in {visible_line(path)} is resolved{in_commits}")
