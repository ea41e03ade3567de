"""Put changes into the workspace, and keep the plan, the history and the log in step with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from agentguard.core.display import some
from agentguard.core.files.entries import Change
from agentguard.core.files.view import View
from agentguard.core.git.triggers import Triggers
from agentguard.core.plan import journal
from agentguard.core.plan.conflicts import BRANCH, check, conflict_error, switched
from agentguard.core.plan.history import Record, Stack
from agentguard.core.plan.parts import git_role
from agentguard.core.plan.protections import Protections, protected_error
from agentguard.core.plan.store import Plan
from agentguard.core.session import Session
from agentguard.core.stage import for_log
from agentguard.core.storage import locked

_REFRESH = "`agentguard refresh` merges both sides; `reject --only PATH` or discard_changes drops the plan's."


@contextmanager
def exclusive(session: Session) -> Iterator[None]:
    """The right to change the workspace. What was cut short is first finished or rolled back."""
    with locked(f"{session.state}/apply.lock"):
        journal.recover(session.workspace, session.state, partial(_settle, session))
        yield


def recover(session: Session) -> None:
    if journal.interrupted(session.state):
        with exclusive(session):
            pass


def land(session: Session, changes: list[Change], by: str, notes: list[str], notice: str = "") -> None:
    """Apply these changes of the plan and drop the keys `notes` from it. The caller holds `writing()`."""
    state, workspace = session.plan.state(), session.workspace
    recorded = [Protections(**saved, fold=workspace.fold) for saved in state.under("policy:").values()]
    for protections in {repr(it.saved): it for it in (session.protections, *recorded)}.values():
        for change in changes:
            if refusal := protections.refusal(change):
                raise refusal
    # Two plans could each hold half of a repository, and git's settings may have changed since staging.
    triggers = Triggers(View(workspace, state.staged))
    if path := next((it.path for it in changes if not git_role(it) and triggers.holds(it.path)), None):
        raise protected_error(path, "git reads or runs it", "drop it with `agentguard reject --only`.")
    with exclusive(session):
        if switched(workspace, state):
            raise conflict_error([f"the branch ({BRANCH})"], _REFRESH)
        needed = check(workspace, changes, _REFRESH)
        part = len(changes) < len(state.staged) or not state.under("action:").keys() <= set(notes)
        session.record("plan_approved", sync=True, by=by, digest=state.digest, partial=part)
        facts = {"plan": session.plan.name, "by": by, "digest": state.digest}
        paths = [change.path for change in changes]
        transact(session, needed, "plan_applied", facts, push="undo", paths=paths, notes=notes, notice=notice)


def transact(
    session: Session, changes: list[Change], event: str, facts: dict[str, Any], push: str, **rest: Any
) -> None:
    """The caller holds `exclusive`. The purpose is all that a later process needs to finish the job."""
    purpose = {
        "event": event,
        "facts": {**facts, "policy": session.policy_hash},
        "push": [push, Stack(f"{session.state}/{push}").next_name()],
        "keep": session.policy.undo.keep,
        **rest,
    }
    journal.apply(session.workspace, session.state, changes, purpose, partial(_settle, session))


def _settle(session: Session, purpose: dict[str, Any], made: list[Change] | None, kept: list[str]) -> None:
    facts = purpose["facts"]
    plan = session.plan if facts["plan"] == session.plan.name else Plan(session.state, facts["plan"])
    saves = f"a save made meanwhile is kept as {some(kept)}" if kept else ""
    if saves:
        plan.tell(saves)
    if made is None:
        session.record("apply_rolled_back", **facts, reason=saves or "it could not be completed")
        return
    if made:
        stack, name = purpose["push"]
        record = Record(facts["plan"], facts["digest"], made, {})
        session.garbage |= Stack(f"{session.state}/{stack}").write(name, record, purpose["keep"])
    if "pop" in purpose:
        stack, name = purpose["pop"]
        Stack(f"{session.state}/{stack}").remove(name)
    plan.update(dict.fromkeys(purpose.get("paths", ())), dict.fromkeys(purpose.get("notes", ())), sync=True)
    session.record(purpose["event"], sync=True, **facts, changes=for_log(made))
    if purpose.get("notice"):
        plan.tell(purpose["notice"])
