"""Bring back what was last rejected."""

from agentguard.base.display import some
from agentguard.core.decide.transaction import Report, check_unmoved
from agentguard.core.files import Change, Staged
from agentguard.core.plan.drop import GIT_TOPIC, has_git_data
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import RESTORABLE, Detail, Operation
from agentguard.core.plan.parts import extent, overlap
from agentguard.core.plan.version import Update, Version, listed, noting
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed


def restore(session: Session, digest: str | None) -> Report:
    plan, now = session.plan, session.plan.version()
    check_unmoved(now, digest)
    rejection = next(iter(plan.history.reversible(RESTORABLE, plan.name)), None)
    if rejection is None:
        raise Failed("nothing_to_restore", f"no rejected plan is kept for {plan.name}", "check --plan.")
    detail = plan.history.detail(rejection)
    changes = sorted(filter(None, detail.earlier.values()))
    if clashes := overlap(session.workspace, changes, _staged_since(now, detail)):
        message = f"the plan has since changed {some(sorted(clashes))} too; nothing was restored"
        raise Conflict("plan_overlaps", message, "approve the plan first, or have those changes discarded.")
    session.record("plan_restored", by=session.approver_name, digest=rejection.before)
    update = _returning(now, rejection, detail, changes)
    operation = Operation(kind="restore", by=session.approver_name, restores=rejection.id)
    plan.change(operation, update)
    plan.history.conclude_restore(operation)
    plan.inbox.tell("the person restored the changes that they had rejected")
    restored = "the plan" if Notes.load(update.notes).actions else extent(changes)
    return Report(f"Restored {restored}.", {"paths": [change.path for change in listed(changes)]})


def _staged_since(now: Version, detail: Detail) -> Staged:
    """The plan's changes, but for what the rejection left of files whose hunks it took."""
    left = {change.path: change.new for change in detail.made}

    def is_leftover(change: Change) -> bool:
        rejected = detail.earlier.get(change.path)
        return rejected is not None and (change.old, change.new) == (rejected.old, left[change.path])

    return Staged({path: change for path, change in now.staged.items() if not is_leftover(change)})


def _returning(now: Version, rejection: Operation, detail: Detail, changes: list[Change]) -> Update:
    """Actions leave only with the whole plan, and so come back only with it. Today's protections hold."""
    notes = {key: it for key, it in detail.notes.items() if rejection.ends or not key.startswith("action:")}
    notes |= noting(Notes(protections=now.notes.protections))
    if has_git_data(changes):
        notes |= noting(drop=Notes(remarks={GIT_TOPIC: ""}))
    update = Update({change.path: change for change in changes}, notes)
    if now.updated(update).digest != rejection.before:  # the agent's summary is of another plan
        return update._replace(notes=notes | noting(drop=Notes(summary="")))
    return update
