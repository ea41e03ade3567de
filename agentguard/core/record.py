"""End a call: log it, and build its result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from agentguard.core.context import Context, Reply
from agentguard.core.display import some
from agentguard.core.files import Change
from agentguard.core.plan.conflicts import find_conflicts
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.store import State, listed
from agentguard.core.session import Session
from agentguard.errors import GuardError, Status
from agentguard.results import Error, PictureResult, Plan, PlanChange, Result


class Ending(NamedTuple):
    status: Status
    reply: Reply
    changed: list[Change]
    error: GuardError | None


def refusal_facts(error: GuardError) -> dict[str, Any]:
    return {"status": error.status, "error": msgspec.to_builtins(Error.of(error))}


def completion(context: Context, ending: Ending) -> None:
    facts, reply = {"status": ending.status, **context.facts}, ending.reply
    if ending.error:
        facts |= refusal_facts(ending.error)
    # What a read returned is known from the file's hash, so the log keeps no second copy of the project.
    plain = context.tool == "read_file" or not reply.content
    facts["output"] = reply.text if plain else f"{reply.text}\n{reply.content}"
    context.session.record("tool_completed", call=context.call, tool=context.tool, **facts)


def result(context: Context, ending: Ending) -> Result:
    status, reply, changed, error = ending
    session = context.session
    state = session.plan.state()
    conflicts = _conflicts(context, state, changed) if state.staged else set()
    plan = plan_result(session.plan.name, state, changed, conflicts)
    notices = _notices(session, state, conflicts)
    problem = Error(error.code, *context.masked([error.message, error.hint])) if error else None
    fields = status, context.frame(reply), context.masked(reply.data), plan, notices, problem
    return PictureResult(*fields, reply.picture) if reply.picture else Result(*fields)


def plan_result(name: str, state: State, changes: Iterable[Change], conflicts: Iterable[str]) -> Plan | None:
    if state.empty:
        return None
    shown = [PlanChange(it.path, it.kind) for it in listed(changes) if it.path in state.staged]
    return Plan(name, state.digest, state.total, shown, state.actions, sorted(conflicts))


def _conflicts(context: Context, state: State, changed: list[Change]) -> set[str]:
    """While nothing has happened on disk, only the paths in doubt and this call's own need a look."""
    session = context.session
    generation = session.workspace.generation()
    stamp, known = session.known_conflicts
    revisions = {state.staged.revision, context.view.staged.revision}
    if generation is not None and stamp in {(generation, revision) for revision in revisions}:
        paths: Iterable[str] = known.union(change.path for change in changed)
    else:
        paths = state.staged
    found = find_conflicts(session.workspace, state, paths, quick=True)
    session.known_conflicts = (generation, state.staged.revision), found
    return found


def _notices(session: Session, state: State, conflicts: set[str]) -> list[str]:
    notices = session.plan.take_notices() if state.notes.notices else []
    told = set(state.notes.told or ())
    if conflicts != told:
        session.plan.update({}, Notes(told=tuple(sorted(conflicts)) or None), Notes(told=state.notes.told))
    if new := sorted(conflicts - told):
        notices.append(
            f"conflict: the person changed {some(new)} after your plan did. They can merge with "
            "`agentguard refresh`; or call discard_changes on the path, read it, and make your change again."
        )
    return notices
