"""Bring back what was rejected."""

import time

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.decide.refresh import catch_up
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.submission import has_lasting_summary, staying_submitted
from agentguard.core.decide.transaction import Report, check_unmoved
from agentguard.core.files import Change, Staged
from agentguard.core.plan.detours import before_replay
from agentguard.core.plan.drop import GIT_TOPIC
from agentguard.core.plan.notes import COVERED_SUMMARY, Notes
from agentguard.core.plan.operations import RESTORABLE, Detail, Operation
from agentguard.core.plan.parts import extent, overlap
from agentguard.core.plan.version import Update, Version, listed, noting, noting_moves
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed


def restore(session: Session, digest: str | None, id: str | None = None) -> Report:
    """The rejection with this id, or else the last."""
    plan = session.plan
    check_unmoved(plan.version(), digest)
    kept = plan.history.reversible(RESTORABLE, plan.name)
    if (rejection := next((it for it in kept if id in (None, it.id)), None)) is None:
        if id:
            raise Failed("nothing_to_restore", "that rejection was restored, or is no longer kept", "")
        raise Failed("nothing_to_restore", f"no rejected plan is kept for {plan.name}", "check --plan.")
    with staying_submitted(plan):
        return _restore(session, rejection)


def _restore(session: Session, rejection: Operation) -> Report:
    plan, current = session.plan, session.plan.version()
    detail = plan.history.detail(rejection)
    is_git = {it.path for it in (*detail.made, *filter(None, detail.earlier.values())) if git.role_of(it)}
    # Commits go back together as they were taken apart, and are then replayed again.
    has_left_git = is_git and rejection.git_left
    now = before_replay(plan, session.workspace, current, rejection.git_left) if has_left_git else current
    earlier = {path: change for path, change in detail.earlier.items() if path not in is_git}
    merged = _among_other_verdicts(session, now, rejection, detail)
    files = sorted(filter(None, earlier.values()))
    unmerged = [change for change in files if change.path not in merged]
    clashes = overlap(session.workspace, unmerged, _staged_since(now, detail))
    clashes |= {path for path, change in merged.items() if change is None}
    if now.git_data == rejection.git_left:
        earlier = detail.earlier
    elif is_git and not (files and rejection.git_left):  # its commits are in no other place
        clashes |= {change.path for change in now.staged.values() if git.role_of(change)} or {".git"}
    if clashes:
        message = f"the plan has since changed {some(sorted(clashes))} too; nothing was restored"
        raise Conflict("plan_overlaps", message, "approve the plan first, or have those changes discarded.")
    earlier = earlier | merged
    session.record("plan_restored", by=session.approver_name, digest=rejection.before)
    update = _returning(now, rejection, detail, earlier, with_git=bool(is_git & earlier.keys()))
    operation = Operation(kind="restore", by=session.approver_name, restores=rejection.id)
    plan.change(
        operation, update if now is current else current.update_to(now.updated(now.completed(update)))
    )
    plan.history.conclude_restore(operation)
    plan.inbox.tell("the person restored the changes that they had rejected")
    settle_edited(session, session.approver_name)  # commits may have come back from before a resolution
    if now is not current:
        catch_up(session, session.approver_name)
    changes = sorted(filter(None, earlier.values()))
    restored = "the plan" if Notes.load(update.notes).actions else extent(changes)
    uncommitted = " The plan's commits have changed since, so that is in none of them." * bool(
        is_git - earlier.keys()
    )
    return Report(
        f"Restored {restored}.{uncommitted}", {"paths": [change.path for change in listed(changes)]}
    )


def _among_other_verdicts(
    session: Session, now: Version, rejection: Operation, detail: Detail
) -> dict[str, Change | None]:
    """The files that the person has changed in the plan since, each with just this one's hunks put back.

    None for one in which those cannot be told apart.
    """
    from agentguard.core.plan.refresh import merged_entry

    history, workspace = session.plan.history, session.workspace
    operations = history.operations(rejection.plan)
    later = operations[operations.index(rejection) + 1 :]
    own = [it for it in later if it.kind in ("reject", "restore", "refresh") or it.by == "review"]
    touched = {path for it in own for path in history.detail(it).earlier}
    merged: dict[str, Change | None] = {}
    for made in detail.made:
        rejected, staged = detail.earlier.get(made.path), now.staged.get(made.path)
        if made.path not in touched or git.role_of(made) or not rejected or made.path in now.notes.clashes:
            continue
        old = staged.old if staged else workspace.entry(made.path, keep=True)
        held = staged.new if staged else old
        if all(side and side.type == "file" for side in (made.old, made.new)) and held != made.new:
            found = merged_entry(workspace.blobs, made.new, made.old, held, 0)
            is_clean = found and not found[1]
            change = rejected._replace(old=old, old_ctime_ns=0, mtime_ns=time.time_ns())
            merged[made.path] = change._replace(new=found[0]) if found and is_clean else None
    return merged


def _staged_since(now: Version, detail: Detail) -> Staged:
    """The plan's changes, but for what the rejection left of files whose hunks it took."""
    left = {change.path: change.new for change in detail.made}

    def is_leftover(change: Change) -> bool:
        rejected = detail.earlier.get(change.path)
        return rejected is not None and (change.old, change.new) == (rejected.old, left[change.path])

    return Staged({path: change for path, change in now.staged.items() if not is_leftover(change)})


def _returning(
    now: Version, rejection: Operation, detail: Detail, earlier: dict[str, Change | None], *, with_git: bool
) -> Update:
    """Actions leave only with the whole plan, and so come back only with it. Today's protections hold."""
    then = Notes.load(detail.notes)
    others = {path: clash for path, clash in then.clashes.items() if path not in earlier and not with_git}
    staying_out = Notes(actions={} if rejection.ends else then.actions, moves=then.moves, clashes=others)
    notes = {key: detail.notes[key] for key in detail.notes.keys() - staying_out.stored().keys()}
    notes |= noting(Notes(protections=now.notes.protections))
    if with_git:
        notes |= noting_moves(now, then.moves) | noting(drop=Notes(remarks={GIT_TOPIC: ""}))
    update = Update(earlier, notes)
    if has_lasting_summary(now):
        words = Notes(summary="", summary_format=COVERED_SUMMARY, submitted="").stored()
        return update._replace(notes={key: value for key, value in notes.items() if key not in words})
    if now.updated(update).digest != rejection.before:  # the agent's summary is of another plan
        return update._replace(notes=notes | noting(drop=Notes(summary="")))
    return update
