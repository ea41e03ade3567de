"""Put changes into the workspace, and keep the plan, the history and the log in step with it."""

import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.base.storage import Ledger, is_within, locked
from agentguard.core import git
from agentguard.core.apply import dates, journal
from agentguard.core.files import Change, Staged, View
from agentguard.core.plan.conflicts import BRANCH, check, conflict_error, held_error, held_open, switched
from agentguard.core.plan.drop import has_git_data
from agentguard.core.plan.garbage import using_blobs
from agentguard.core.plan.history import LARGE
from agentguard.core.plan.jobs import is_held
from agentguard.core.plan.notes import Action, Notes
from agentguard.core.plan.operations import REDOABLE, UNDOABLE, Detail, Operation
from agentguard.core.plan.protections import Protections, protected_error
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Update, Version, noting
from agentguard.core.session import Session
from agentguard.errors import Conflict, GuardError, from_os_error

_REFRESH = "`agentguard refresh` merges both sides; `reject --only PATH` or discard_changes drops the plan's."
_RESOLVE = "`agentguard resolve PATH --keep mine|plan` chooses; or have the agent edit the markers away."
_MOST_SPELT = 20


class Purpose(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Kept in the journal: all that a later process needs to finish the bookkeeping."""

    operation: Operation
    policy: str  # its hash, for the log
    keep: int
    notice: str = ""
    reverses: str = ""  # the id of the operation that is undone or redone
    # What leaves the plan, and its exposure:
    paths: list[str] = []
    actions: list[str] = []  # by their stored keys
    ports: list[str] = []


def applying(session: Session) -> AbstractContextManager[None]:
    return locked(f"{session.state}/apply.lock")


@contextmanager
def exclusive(session: Session) -> Iterator[None]:
    """The right to change the workspace. What was cut short is first finished or rolled back."""
    with using_blobs(session.state), applying(session):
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


class Branch(NamedTuple):
    name: str
    commit: str  # its tip
    changes: list[Change]  # to git's files


def apply(
    session: Session,
    changes: list[Change],
    by: str,
    actions: dict[str, Action],
    notice: str,
    branch: Branch | None = None,
) -> None:
    """Apply these changes, or the `branch` that holds them, and take them and `actions` out of the plan.

    The caller holds `writing()`.
    """
    from agentguard.core.apply import authorship

    version, workspace = session.plan.version(), session.workspace
    _check_protections(session, version, changes)
    if not branch:
        _check_unheld(session, changes)
    check_standing(session, version, changes)
    writes = branch.changes if branch else changes
    if not branch and has_git_data(changes):
        view = View(workspace, Staged({change.path: change for change in changes}))
        writes = git.landing(view, version.notes.moves)
    with exclusive(session):
        check_standing(session, version, changes)  # signing may have waited for a person
        needed = check(workspace, writes, _REFRESH)
        part = len(changes) < len(version.staged) or len(actions) < len(version.notes.actions)
        paths = [change.path for change in changes]
        facts = {"branch": branch.name, "commit": branch.commit, "paths": paths} if branch else {}
        facts |= authorship.note(session, version, changes, writes)
        session.record("plan_approved", sync=True, by=by, digest=version.digest, partial=part, **facts)
        # A job may hold its connection open, and so go on reaching the port during the next plan.
        keeps_ports = part or by == "policy" or session.plan.has_jobs()
        operation = Operation(kind="apply", by=by, plan=session.plan.name, before=version.digest)
        if has_git_data(needed):
            moves, commits = git.landed(workspace, needed)
            operation = replace(operation, moves=moves, first_commits=commits)
        purpose = Purpose(
            operation=replace(operation, about=branch.name) if branch else operation,
            policy=session.policy_hash,
            keep=session.policy.undo.keep,
            notice=notice,
            paths=paths,
            actions=list(Notes(actions=actions).stored()),
            ports=[] if keeps_ports else session.plan.exposure.ports(),
        )
        write(session, dates.of_plan(session.plan, session.view(), needed), purpose)


def _check_unheld(session: Session, changes: list[Change]) -> None:
    """Before any conflict: a file that is being written to would be in the next one too."""
    if held := held_open(session.workspace, changes):
        # Git lets go of its own files in a moment, and to reject one would drop the plan's commits.
        flags = [f"--only=:/{path}" for path in sorted(held) if not git.role(path, False)][:_MOST_SPELT]
        command = visible_line(shlex.join(["agentguard", "--plan", session.plan.name, "reject", *flags]))
        raise held_error(held, f" Or leave that out with `{command}`, and approve the rest." if flags else "")


def check_standing(session: Session, version: Version, changes: list[Change]) -> None:
    """That none of these is in a conflict that its old hash would not show."""
    paths, has_git = {change.path for change in changes}, has_git_data(changes)
    if clashes := sorted(path for path in version.notes.clashes if has_git or path in paths):
        message = f"{some(clashes)} is still in conflict; nothing was written"
        raise Conflict("changed_on_disk", message, _RESOLVE)
    if switched(session.workspace, version):
        raise conflict_error([f"the branch ({BRANCH})"], _REFRESH)
    if has_git and (refs := git.moved(View(session.workspace), version.notes.moves)):
        raise conflict_error(refs, _REFRESH)
    if has_git:
        _check_uninterrupted(session, version)


def _check_uninterrupted(session: Session, version: Version) -> None:
    has_followed = any(it.kind == "refresh" and it.about for it in session.plan.past().operations)
    if stopped := git.interrupted(View(session.workspace, version.staged), has_followed=has_followed):
        message = f"the plan's commits would land in the middle of your {stopped}; nothing was written"
        raise Conflict("changed_on_disk", message, "finish or abort that, then `agentguard refresh`.")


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


def write(session: Session, dating: dates.Dating, purpose: Purpose) -> None:
    """Change the workspace, all or nothing. The caller holds `exclusive`."""
    changes, settle = dates.prepare(session.workspace, dating), partial(_settle, session)
    journal.apply(session.workspace, session.state, changes, msgspec.to_builtins(purpose), settle)


def _settle(session: Session, stored: dict[str, Any], settlement: journal.Settlement) -> None:
    """The bookkeeping, once the workspace is wholly old or wholly new. Each part of it can be done twice."""
    made, kept, was_cut_short = settlement
    purpose = msgspec.convert(stored, Purpose)
    operation = purpose.operation
    plan = session.plan if operation.plan == session.plan.name else PlanStore(session.state, operation.plan)
    facts: dict[str, Any] = {"plan": plan.name, "by": operation.by, "digest": operation.before}
    if operation.kind != "apply":
        facts["redo"] = operation.kind == "redo"
    facts["policy"] = purpose.policy
    saves = f"a save made meanwhile is kept as {some(kept)}" if kept else ""
    if saves:
        plan.inbox.tell(saves)
    if was_cut_short:
        _tell_of_interruption(session, plan, purpose, made is not None, saves)
    if made is None:
        reason = "it was interrupted" if was_cut_short else "it could not be completed"
        session.record("apply_rolled_back", **facts, reason=saves or reason)
        return
    if operation.kind == "apply":
        _take_out_of_plan(plan, purpose, made)
    else:
        _note_reversal(plan, purpose, made)
    session.garbage |= plan.history.limit(REDOABLE if operation.kind == "undo" else UNDOABLE, purpose.keep)
    session.garbage |= any(change.new and change.new.size >= LARGE for change in made)
    if operation.about:
        facts["branch"] = operation.about
    event = "plan_applied" if operation.kind == "apply" else "plan_undone"
    session.record(event, sync=True, **facts, changes=[change.for_log() for change in made])
    if purpose.notice:
        plan.inbox.tell(purpose.notice)


def _take_out_of_plan(plan: PlanStore, purpose: Purpose, made: list[Change]) -> None:
    before = plan.version()
    update = Update(dict.fromkeys(purpose.paths), dict.fromkeys(purpose.actions))
    rest, notes = before.updated(update), before.notes
    if before.git_data != rest.git_data:  # what git ignores may stay, even a repository
        moves = {
            key: it for key, it in notes.moves.items() if not any(is_within(at, key) for at in rest.staged)
        }
        spent = Notes(moves=moves, summary=notes.summary, submitted=notes.submitted)
        update = Update(update.changes, {**update.notes, **noting(drop=spent)})
    operation = replace(purpose.operation, is_reversible=bool(made), ends=rest.empty)
    after = plan.change(operation, update, made)
    plan.exposure.forget_ports(purpose.ports)
    with suppress(OSError):  # the downloads then stay the plan's own; the apply must still be logged
        applied = [before.staged[path] for path in purpose.paths if path in before.staged]
        plan.caches.approve(applied, is_whole=not after.staged)


def _note_reversal(plan: PlanStore, purpose: Purpose, made: list[Change]) -> None:
    plan.history.record(replace(purpose.operation, is_reversible=bool(made)), Detail(made=made), sync=True)
    if reversed_one := plan.history.find(purpose.reverses):
        plan.history.retire(reversed_one)


def _tell_of_interruption(
    session: Session, plan: PlanStore, purpose: Purpose, done: bool, saves: str
) -> None:
    operation = purpose.operation
    is_apply = operation.kind == "apply"
    what = "applying" if is_apply else f"the {operation.kind} of"
    line = f"{what} the plan {plan.name} ({operation.before[:12]}) was interrupted"
    if done:
        line += " near its end, and has been finished"
        if purpose.actions:
            line += ". Its actions did not run, and have to be proposed again"
    else:
        line += ", and has been rolled back: the workspace is as it was before"
        line += ", and the plan is kept" if is_apply else ""
    if is_apply and not done:  # for the review page, and a host that shows the diff
        plan.annotate(Notes(remarks={"interrupted": "an earlier approval was interrupted, and rolled back"}))
    plan.inbox.tell(line)
    with closing(_interruptions(session)) as ledger:
        ledger.update({operation.id: f"{line}; {saves}." if saves else f"{line}."}, sync=True)
