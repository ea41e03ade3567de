"""Merge the person's own changes into the plan, and replay its commits on theirs."""

from typing import NamedTuple

from msgspec.structs import replace

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.transaction import Report, check_unmoved, note_moves, occupied
from agentguard.core.files import View
from agentguard.core.plan.conflicts import find_conflicts, lag_of
from agentguard.core.plan.detours import before_detour
from agentguard.core.plan.drop import about_rewriting
from agentguard.core.plan.notes import Clash, Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import Update, Version, noting
from agentguard.core.run.own_git import sandbox_of
from agentguard.core.session import Session
from agentguard.errors import GuardError

BY_ITSELF = "agentguard"  # who refreshed, when nobody asked


class Refreshed(NamedTuple):
    merged: list[str]  # the files
    about_git: list[str]
    fault: GuardError | None = None  # why the git data is as it was


def refresh(session: Session, digest: str | None) -> Report:
    check_unmoved(session.plan.version(), digest)
    if not _has_vanished(session, session.plan.version()):
        occupied(session)
    done = catch_up(session, session.approver_name)
    lines = [f"Merged your changes to {some(done.merged)}."] if done.merged else []
    lines += [f"{line[0].upper()}{line[1:]}." for line in done.about_git]
    version = session.plan.version()
    if left := sorted(find_conflicts(session.workspace, version)):
        ways = "`agentguard resolve PATH --keep mine|plan` chooses."
        if any(clash.width for clash in version.notes.clashes.values()):
            ways = f"The agent can edit the markers away, or {ways}"
        lines.append(f"Still in conflict: {some(left)}. {ways if done.fault is None else ''}".rstrip())
    return Report(
        "\n".join(lines) or "There was nothing to merge.", {"paths": done.merged}, refusal=done.fault
    )


def keep_current(session: Session) -> None:
    """Before the agent acts. The caller holds `writing()`."""
    version = session.plan.version()
    is_behind = version.staged and any(session.conflicts.lag(session.workspace, version))
    if is_behind or _has_vanished(session, version):
        catch_up(session, BY_ITSELF)


def as_refreshed(session: Session) -> Version:
    """The version that the agent's next call would find. The plan, and so its digest, stays as it is."""
    version = session.plan.version()
    if any(lag_of(session.workspace, version, version.staged)) or _has_vanished(session, version):
        return _merged(session, before_detour(session.plan, session.workspace, version))[0]
    return version


def _has_vanished(session: Session, version: Version) -> bool:
    """Whether a refresh left nothing of the plan, on another branch than the person is now back on."""
    last = None if version.staged else session.plan.past().last_change
    if last is None or last.kind != "refresh" or not last.about:
        return False
    return bool(before_detour(session.plan, session.workspace, version).staged)


def catch_up(session: Session, by: str) -> Refreshed:
    plan, workspace = session.plan, session.workspace
    note_moves(session)
    settle_edited(session, by)
    now = plan.version()
    if not (any(lag_of(workspace, now, now.staged)) or _has_vanished(session, now)):
        return Refreshed([], [])
    after, about_git, fault = _merged(session, before_detour(plan, workspace, now))
    update = now.completed(now.update_to(after))
    after = now.updated(update)
    if (after.digest, after.notes) == (now.digest, now.notes):
        return Refreshed([], [], fault)
    if now.submitted and not after.notes.clashes:
        update = update._replace(notes={**update.notes, **noting(Notes(submitted=after.digest))})
    left = sorted(find_conflicts(workspace, after))
    merged = sorted(path for path in update.changes.keys() - left if not git.role(path, False))
    session.record("plan_refreshed", by=by, digest=after.digest, merged=merged, conflicts=left)
    branch = git.head(workspace) or ""
    plan.change(Operation(kind="refresh", by=by, about="" if branch == now.notes.branch else branch), update)
    told = [f"the person's changes to {some(merged)} were merged into your plan; read them again"] * bool(
        merged
    )
    if told or about_git:
        plan.inbox.tell("; ".join(told + about_git))
    settle_edited(session, by)
    return Refreshed(merged, about_git, fault)


def _merged(session: Session, version: Version) -> tuple[Version, list[str], GuardError | None]:
    """The files are merged even if the git data cannot be."""
    from agentguard.core.plan.refresh import Refresh

    workspace, notes = session.workspace, version.notes
    behind = {path for path in lag_of(workspace, version, version.staged).conflicts if git.role(path, False)}
    staged, caught, fault = dict(version.staged), None, None
    if behind and version.git_data:
        try:
            view, sandbox = View(workspace, version.staged), sandbox_of(session)
            caught = git.catch_up(view, notes.moves, behind, sandbox, session.protections.covers)
        except GuardError as error:
            fault = error
        else:
            changes = (staged | caught.rewritten.changes | caught.files).items()
            staged = {path: change for path, change in changes if change and change.old != change.new}
    # Git's data is brought up to date all at once, or the index would run ahead of the branch.
    waiting = {path: change for path, change in staged.items() if fault and git.role_of(change)}
    files = Refresh(workspace, staged, notes.clashes)
    for change in caught.renamed.values() if caught else ():
        files.follow_rename(change)
    for path, (base, former, is_in_file) in caught.clashes.items() if caught else ():
        # With no markers, a clash of lines counts as edited away.
        clash = files.clashes.get(path, Clash("lines" if is_in_file else "commits"))
        files.clashes[path] = clash if clash.base is not None else replace(clash, base=base, former=former)
    moves, about_git = (caught.rewritten.moves, _about(caught)) if caught else (notes.moves, [])
    was_marked = notes.was_marked or any(clash.width for clash in files.clashes.values())
    new = Notes(branch=git.head(workspace) or "", moves=moves, clashes=files.clashes, was_marked=was_marked)
    stored = noting(new, drop=Notes(moves=notes.moves))
    return (
        version.updated(Update(dict.fromkeys(version.staged) | files.changes | waiting, stored)),
        about_git,
        fault,
    )


def _about(caught: "git.CaughtUp") -> list[str]:
    lines = [
        about_rewriting(caught.rewritten, "replayed on the new tip") or "git's data was brought up to date"
    ]
    if caught.lapsed:
        lines.append(
            f"the plan no longer moves back, replaces or deletes {some(caught.lapsed)}, which moved since"
        )
    return lines
