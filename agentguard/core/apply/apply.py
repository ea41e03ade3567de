"""Put changes into the workspace, and keep the plan, the history and the log in step with it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from agentguard.base.display import some
from agentguard.base.storage import Ledger, locked
from agentguard.core import git
from agentguard.core.apply import journal
from agentguard.core.files import Change, View
from agentguard.core.plan.conflicts import BRANCH, check, conflict_error, switched
from agentguard.core.plan.garbage import LARGE
from agentguard.core.plan.history import Changeset, Stack
from agentguard.core.plan.jobs import is_held
from agentguard.core.plan.notes import Action, Notes
from agentguard.core.plan.protections import Protections, protected_error
from agentguard.core.plan.store import PlanStore, Version
from agentguard.core.session import Session
from agentguard.errors import GuardError, from_os_error

_REFRESH = "`agentguard refresh` merges both sides; `reject --only PATH` or discard_changes drops the plan's."


class Purpose(msgspec.Struct, frozen=True, omit_defaults=True):
    """Kept in the journal: all that a later process needs to finish the bookkeeping."""

    event: str
    facts: dict[str, Any]  # for the log
    push: tuple[str, str]  # the stack that gains the changes, and their name there
    keep: int
    notice: str
    pop: tuple[str, str] | None = None
    paths: list[str] = []  # these leave the plan
    notes: list[str] = []  # and these, by their stored keys


def applying(session: Session) -> AbstractContextManager[None]:
    return locked(f"{session.state}/apply.lock")


@contextmanager
def exclusive(session: Session) -> Iterator[None]:
    """The right to change the workspace. What was cut short is first finished or rolled back."""
    with applying(session):
        journal.recover(session.workspace, session.state, partial(_settle, session))
        yield


def recover(session: Session) -> None:
    if journal.interrupted(session.state):
        with exclusive(session):
            pass
    if os.access(session.plan.wrap_folder, os.F_OK) and not is_held(session.plan.wrap_folder):
        session.equipment.salvage(session)


def ready(session: Session) -> Session:
    """With its policy current and its workspace whole. Raises while the policy is broken or not trusted."""
    try:
        session.load()
        recover(session)
    except OSError as error:
        raise from_os_error(error) from None
    return session


def take_interruptions(session: Session) -> list[str]:
    with suppress(GuardError, OSError):  # the command that follows meets the fault again, and says it
        if journal.interrupted(session.state):
            ready(session)
        with closing(_interruptions(session)) as ledger:
            lines = dict(ledger.load())
            ledger.update(dict.fromkeys(lines))
            return list(lines.values())
    return []


def _interruptions(session: Session) -> Ledger:
    return Ledger(f"{session.state}/interrupted.jsonl")


def apply(session: Session, changes: list[Change], by: str, actions: dict[str, Action], notice: str) -> None:
    """Apply these changes, and take them and `actions` out of the plan. The caller holds `writing()`."""
    version = session.plan.version()
    _check_protections(session, version, changes)
    with exclusive(session):
        if switched(session.workspace, version):
            raise conflict_error([f"the branch ({BRANCH})"], _REFRESH)
        needed = check(session.workspace, changes, _REFRESH)
        part = len(changes) < len(version.staged) or len(actions) < len(version.notes.actions)
        session.record("plan_approved", sync=True, by=by, digest=version.digest, partial=part)
        facts = {"plan": session.plan.name, "by": by, "digest": version.digest}
        # A job may hold its connection open, and so go on reaching the port during the next plan.
        ports = {} if part or by == "policy" or session.plan.has_jobs() else version.notes.ports
        paths, notes = [change.path for change in changes], list(Notes(actions=actions, ports=ports).stored())
        transact(session, needed, "plan_applied", facts, "undo", notice=notice, paths=paths, notes=notes)


def _check_protections(session: Session, version: Version, changes: list[Change]) -> None:
    """Those of the policy now, and of each policy that a change was staged under."""
    earlier = set(version.notes.protections.values()) - {session.protections.paths}
    for protections in (session.protections, *(Protections(it, session.workspace.fold) for it in earlier)):
        for change in changes:
            if refusal := protections.refusal(change):
                raise refusal
    # Two plans could each hold half of a repository, and git's settings may have changed since staging.
    triggers = git.Triggers(View(session.workspace, version.staged))
    for change in changes:
        if not git.role_of(change) and triggers.holds(change.path):
            hint = "drop it with `agentguard reject --only`."
            raise protected_error(change.path, "git reads or runs it", hint)


def transact(
    session: Session, changes: list[Change], event: str, facts: dict[str, Any], stack: str, **rest: Any
) -> None:
    """The caller holds `exclusive`. `rest` are the other fields of the `Purpose`."""
    push = stack, Stack(f"{session.state}/{stack}").next_name()
    purpose = Purpose(event, {**facts, "policy": session.policy_hash}, push, session.policy.undo.keep, **rest)
    settle = partial(_settle, session)
    journal.apply(session.workspace, session.state, changes, msgspec.to_builtins(purpose), settle)


def _settle(session: Session, stored: dict[str, Any], ending: journal.Settlement) -> None:
    made, kept, was_cut_short = ending
    purpose = msgspec.convert(stored, Purpose)
    facts = purpose.facts
    plan = session.plan if facts["plan"] == session.plan.name else PlanStore(session.state, facts["plan"])
    saves = f"a save made meanwhile is kept as {some(kept)}" if kept else ""
    if saves:
        plan.tell(saves)
    if was_cut_short:
        _tell_of_interruption(session, plan, purpose, made is not None, saves)
    if made is None:
        reason = "it was interrupted" if was_cut_short else "it could not be completed"
        session.record("apply_rolled_back", **facts, reason=saves or reason)
        return
    if made:
        stack, name = purpose.push
        changeset = Changeset(facts["plan"], facts["digest"], made, {})
        session.garbage |= Stack(f"{session.state}/{stack}").write(name, changeset, purpose.keep)
        session.garbage |= any(change.new and change.new.size >= LARGE for change in made)
    if purpose.pop:
        stack, name = purpose.pop
        Stack(f"{session.state}/{stack}").remove(name)
    before = plan.version().staged
    version = plan.write(dict.fromkeys(purpose.paths), dict.fromkeys(purpose.notes), sync=True)
    if purpose.event == "plan_applied":
        with suppress(OSError):  # the downloads then stay the plan's own; the apply must still be logged
            applied = [before[path] for path in purpose.paths if path in before]
            plan.caches.approve(applied, is_whole=not version.staged)
    if version.empty and purpose.event == "plan_applied":
        plan.steps.end("applied")
    elif made:
        plan.steps.note_apply()
    session.record(purpose.event, sync=True, **facts, changes=[change.for_log() for change in made])
    if purpose.notice:
        plan.tell(purpose.notice)


def _tell_of_interruption(
    session: Session, plan: PlanStore, purpose: Purpose, done: bool, saves: str
) -> None:
    is_apply = purpose.event == "plan_applied"
    what = "applying" if is_apply else f"the {'redo' if purpose.facts['redo'] else 'undo'} of"
    line = f"{what} the plan {plan.name} ({purpose.facts['digest'][:12]}) was interrupted"
    if done:
        line += " near its end, and has been finished"
        if any(key.startswith("action:") for key in purpose.notes):
            line += ". Its actions did not run, and have to be proposed again"
    else:
        line += ", and has been rolled back: the workspace is as it was before"
        line += ", and the plan is kept" if is_apply else ""
    if is_apply and not done:  # for the review page, and a host that shows the diff
        plan.update(
            {}, Notes(remarks={"interrupted": "an earlier approval was interrupted, and rolled back"})
        )
    plan.tell(line)
    with closing(_interruptions(session)) as ledger:
        ledger.update({"/".join(purpose.push): f"{line}; {saves}." if saves else f"{line}."}, sync=True)
