"""Carry out a decision: every approval, rejection and comment, from any front end, comes through here.

The digest is checked once, under the plan's lock, so all the verdicts are about the version that was shown.
"""

from collections.abc import Callable
from functools import partial

from agentguard.core.decide import approve, comment, correct, reject
from agentguard.core.decide.approve import RunAction
from agentguard.core.decide.decision import Decision
from agentguard.core.decide.transaction import Report, check_digest, transaction
from agentguard.core.session import Session
from agentguard.errors import GuardError, Invalid
from agentguard.results import Result, as_guard_error


def decide(session: Session, decision: Decision, run_action: RunAction, *, has_drafts: bool) -> Result:
    name, _ = _last_verdict(decision)
    act = partial(carry_out, session, decision, run_action, has_drafts=has_drafts)
    approval = decision.approval
    rewrites = bool(decision.rejection or decision.corrections or (approval and approval.branch is not None))
    return transaction(session, name, act, decision.digest, rewrites=rewrites)


def carry_out(
    session: Session,
    decision: Decision,
    run_action: RunAction,
    *,
    tell: bool = True,
    has_drafts: bool = False,
) -> Report:
    """The caller holds `writing()`. Without `tell`, it tells the agent of an approval itself.

    If a comment or the rejection is unsound, nothing is done. If the approval then fails, as for a conflict,
    they stand: they are the person's work, and the report says so. But a caller that `has_drafts` loses no
    comment, so its comments go only with a verdict that holds.
    """
    approval, rejection = decision.approval, decision.rejection
    if approval and approval.actions and approval.only:
        message = "--actions applies no file, so it takes no --only"
        raise Invalid("invalid_arguments", message, "leave one out.")
    if approval and approval.branch is not None and (approval.actions or approval.only):
        message = "--branch takes the whole plan, and neither --only nor --actions"
        raise Invalid("invalid_arguments", message, "`agentguard reject --only` takes a part out first.")
    needs_digest = (
        approval or decision.corrections or decision.send_back is not None or (rejection and rejection.hunks)
    )
    if needs_digest or decision.digest is not None:
        _, done = _last_verdict(decision)
        check_digest(session.plan.version(), decision.digest, done)
    acts: list[Callable[[], Report]] = []
    if decision.comments:
        acts.append(comment.prepare(session, decision.comments))
    if rejection:
        acts.append(reject.prepare(session, rejection))
    if decision.corrections:
        acts.append(correct.prepare(session, decision.corrections))
    if decision.send_back is not None:
        acts.append(comment.prepare_sending_back(session, decision.send_back))
    if approval:
        acts.append(approve.prepare(session, approval, run_action, tell))
    if has_drafts and decision.comments and decision.send_back is None:  # which wakes the agent, and holds
        acts.append(acts.pop(0))
    return _in_turn(acts)


def _last_verdict(decision: Decision) -> tuple[str, str]:
    """Its name in the log, and its word in "nothing was ..."."""
    if decision.approval:
        return "approve", "run" if decision.approval.actions else "applied"
    if decision.send_back is not None:
        return "send_back", "sent"
    if decision.corrections:
        return "correct", "changed"
    return ("reject", "rejected") if decision.rejection else ("comment", "sent")


def _in_turn(acts: list[Callable[[], Report]]) -> Report:
    done = Report("")
    for act in acts:
        try:
            report = act()
        except (GuardError, OSError) as caught:
            return Report(done.text, done.data, refusal=as_guard_error(caught))
        done = Report(f"{done.text}\n{report.text}".lstrip(), done.data | report.data)
    return done
