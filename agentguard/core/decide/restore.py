"""Bring back what was last rejected."""

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.decide.refresh import catch_up
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.transaction import Report, check_unmoved
from agentguard.core.files import Change, Staged
from agentguard.core.plan.detours import before_replay
from agentguard.core.plan.drop import GIT_TOPIC
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import RESTORABLE, Detail, Operation
from agentguard.core.plan.parts import extent, overlap
from agentguard.core.plan.version import Update, Version, listed, noting, noting_moves
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed


def restore(session: Session, digest: str | None) -> Report:
    plan, current = session.plan, session.plan.version()
    check_unmoved(current, digest)
    rejection = next(iter(plan.history.reversible(RESTORABLE, plan.name)), None)
    if rejection is None:
        raise Failed("nothing_to_restore", f"no rejected plan is kept for {plan.name}", "check --plan.")
    detail = plan.history.detail(rejection)
    is_git = {it.path for it in (*detail.made, *filter(None, detail.earlier.values())) if git.role_of(it)}
    # Commits go back together as they were taken apart, and are then replayed again.
    has_left_git = is_git and rejection.git_left
    now = before_replay(plan, session.workspace, current, rejection.git_left) if has_left_git else current
    earlier = {path: change for path, change in detail.earlier.items() if path not in is_git}
    files = sorted(filter(None, earlier.values()))
    clashes = overlap(session.workspace, files, _staged_since(now, detail))
    if now.git_data == rejection.git_left:
        earlier = detail.earlier
    elif is_git and not (files and rejection.git_left):  # its commits are in no other place
        clashes |= {change.path for change in now.staged.values() if git.role_of(change)} or {".git"}
    if clashes:
        message = f"the plan has since changed {some(sorted(clashes))} too; nothing was restored"
        raise Conflict("plan_overlaps", message, "approve the plan first, or have those changes discarded.")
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
    if now.updated(update).digest != rejection.before:  # the agent's summary is of another plan
        return update._replace(notes=notes | noting(drop=Notes(summary="")))
    return update
