"""Make a plan what it was after one of its steps."""

from agentguard.base.display import some, visible_line
from agentguard.core import git
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.transaction import Report, check_unmoved
from agentguard.core.plan.conflicts import against_disk
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.past import Past
from agentguard.core.plan.version import EMPTY, Update, Version, files_among, noting
from agentguard.core.session import Session
from agentguard.errors import Failed, Invalid

_LONGEST_ABOUT = 200


def rewind(session: Session, number: int, digest: str | None) -> Report:
    """Step 0 is the plan before any call."""
    plan, now, past = session.plan, session.plan.version(), session.plan.past()
    check_unmoved(now, digest)
    step = _find(past, number, plan.name)
    earlier = plan.history.version_after(past.submission(step), past, now) if step else EMPTY
    target = _fit_to_return(earlier, past, now)
    lost = _lost(session, target, number)
    target = target.updated(Update(dict.fromkeys(lost)))
    returning = _rejected_since(session, past, step) & target.staged.keys() if step else set()
    session.record("plan_rewound", by=session.approver_name, digest=now.digest, step=number)
    back_to = _step_for(session, now)
    with plan.taking_back():  # also if the later steps left no file changed
        plan.go_back(Operation(kind="rewind", by=session.approver_name, about=f"step {number}"), target)
    did = step and ("turn" if step.prompt else step.by)
    since = (
        f"it is as it was after your {did} ({visible_line(step.title[:_LONGEST_ABOUT])})"
        if step
        else "it is empty"
    )
    plan.inbox.tell(f"the person rewound the plan to step {number}, so {since}. Look again before you go on")
    settle_edited(session, session.approver_name)  # the step may be the one that edited markers away
    lines = [f"The plan is as it was after step {number}. `agentguard rewind {back_to}` takes that back."]
    if lost:
        left_out = f"that version of {some(lost)} is no longer kept, so the plan does not change it"
        plan.inbox.tell(left_out)
        lines.append(f"But {left_out}.")
    if back := sorted(path for path in returning if target.staged[path] != now.staged.get(path)):
        lines.append(f"That is before you rejected changes to {some(back)}, so look at those again.")
    return Report("\n".join(lines))


def _find(past: Past, number: int, plan: str) -> Operation | None:
    """None for step 0."""
    steps = {step.step: step for step in past.steps}
    if not steps or type(number) is not int or number not in (0, *steps):
        kept = f"steps {min(steps)} to {max(steps)}" if steps else "no step"
        message = f"the plan {plan} has {kept}, and no step {visible_line(str(number)[:20])}"
        raise Invalid("not_found", message, "`agentguard steps` lists them.")
    return steps.get(number)


def _fit_to_return(earlier: Version, past: Past, now: Version) -> Version:
    """Without the actions that have run since, so that no approval can run one twice.

    A protection that held for a later step goes on holding.
    """
    spent = [key for operation in past.operations for key in operation.spent]
    lasting = Notes(protections=now.notes.protections)
    notes = dict.fromkeys(spent) | noting(lasting)
    return earlier.updated(Update(notes=notes))


def _lost(session: Session, target: Version, number: int) -> list[str]:
    """The paths whose content had to give way, since only steps named it."""
    workspace = session.workspace
    lost = [change for change in target.staged.values() if not workspace.blobs.has_sides(change)]
    for change in lost:
        against_disk(
            workspace, change, target.staged
        )  # which keeps the old side again, if the workspace has it
    lost = [change for change in lost if not workspace.blobs.has_sides(change)]
    if any(map(git.role_of, lost)):
        message = f"git's data of step {number} is no longer kept; nothing was changed"
        raise Failed("not_found", message, "choose a later step, or 0.")
    return sorted(change.path for change in lost)


def _rejected_since(session: Session, past: Past, step: Operation) -> set[str]:
    """And not restored."""
    later, history = past.since(step), session.plan.history
    restored = {operation.restores for operation in later}
    standing = [it for it in later if it.kind == "reject" and it.id not in restored]
    return {change.path for it in standing for change in files_among(history.detail(it).made)}


def _step_for(session: Session, now: Version) -> int:
    """The step that leads back to the plan as it is. If the person has changed it, that becomes a step."""
    plan = session.plan
    past = plan.past()
    for step in reversed(past.steps):
        if past.submission(step).after == now.digest:
            return step.step
    if now.empty:
        return 0
    plan.change(Operation(kind="step", by="review", about="the plan as you had changed it"), Update())
    return plan.past().steps[-1].step
