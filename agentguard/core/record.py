"""End a call: build its result, and log it."""

from collections.abc import Iterable

from agentguard.core.context import Context, Reply
from agentguard.core.display import some
from agentguard.core.files.entries import Change
from agentguard.core.plan.conflicts import find_conflicts
from agentguard.core.plan.store import State, listed
from agentguard.core.session import Session
from agentguard.errors import GuardError, Status, from_os_error
from agentguard.results import Error, Plan, PlanChange, Result


def plan_result(name: str, state: State, changes: Iterable[Change], conflicts: Iterable[str]) -> Plan | None:
    if state.empty:
        return None
    shown = [PlanChange(it.path, it.kind) for it in listed(changes) if it.path in state.staged]
    return Plan(name, state.digest, state.total, shown, state.actions, sorted(conflicts))


def as_guard_error(error: GuardError | OSError) -> GuardError:
    return error if isinstance(error, GuardError) else from_os_error(error)


def error_result(error: GuardError) -> Result:
    return Result(error.status, str(error), error=Error(error.code, error.message, error.hint))


def after_error(reply: Reply, error: GuardError) -> Reply:
    """If a command ran, that is still said: it must not be sent again for want of its output."""
    ran = reply if "exit_code" in reply.data else Reply()
    return Reply(f"{error}\n{ran.text}".rstrip(), error.content or ran.content, ran.data)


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
    notices = session.plan.take_notices() if state.under("notice:") else []
    told = set(state.notes.get("told", ()))
    if conflicts != told:
        session.plan.update({}, {"told": sorted(conflicts) or None})
    if new := sorted(conflicts - told):
        notices.append(
            f"conflict: the person changed {some(new)} after your plan did. They can merge with "
            "`agentguard refresh`; or call discard_changes on the path, read it, and make your change again."
        )
    return notices


def log_completion(context: Context, status: Status, reply: Reply, error: GuardError | None) -> None:
    facts = context.facts
    if error:
        facts["error"] = {"code": error.code, "message": error.message, "hint": error.hint}
    # What a read returned is known from the file's hash, so the log keeps no second copy of the project.
    plain = context.tool == "read_file" or not reply.content
    facts["output"] = reply.text if plain else f"{reply.text}\n{reply.content}"
    context.session.record("tool_completed", call=context.call, tool=context.tool, status=status, **facts)


def conclude(
    context: Context, status: Status, reply: Reply, changed: list[Change], error: GuardError | None
) -> Result:
    log_completion(context, status, reply, error)
    session = context.session
    state = session.plan.state()
    conflicts = _conflicts(context, state, changed) if state.staged else set()
    plan = plan_result(session.plan.name, state, changed, conflicts)
    notices = _notices(session, state, conflicts) if state.notes or conflicts else []
    problem = Error(error.code, *context.masked([error.message, error.hint])) if error else None
    return Result(status, context.frame(reply), context.masked(reply.data), plan, notices, problem)
