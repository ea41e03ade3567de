"""End a call: log it, and build its result."""

import shlex
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.call.context import Context, Reply
from agentguard.core.files import Change
from agentguard.core.plan.conflicts import find_conflicts
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.steps import Entry, Ran
from agentguard.core.plan.store import Version, listed
from agentguard.core.session import Session
from agentguard.errors import GuardError, Status
from agentguard.results import Error, PictureResult, Plan, PlanChange, Result

_LONGEST_COMMAND = 4000  # characters; the log has all of a longer one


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


def step(context: Context, before: Version, after: Version) -> None:
    """Add the call to the plan's past, from the facts that its entry in the log will have."""
    steps, facts = context.session.plan.steps, context.facts
    made = [_made(item["path"], before, after) for item in facts.get("changes", ())]
    files = [change.path for change in listed(made) if not git.role_of(change)]
    if after.digest != before.digest:
        command = facts.get("command") or context.arguments.get("command")
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            command = shlex.join(command)
        about = command if isinstance(command, str) else some(files, 3) or context.arguments.get("path", "")
        entry = Entry(0, "", context.tool, after.digest, context.call, about[:_LONGEST_COMMAND], False)
        steps.add(entry, before.digest, after.staged, after.notes, made, after.files != before.files)
    if context.is_evidence:
        command, cwd = facts["command"], context.arguments.get("cwd", ".")
        if len(command) > _LONGEST_COMMAND:
            command = f"{command[: _LONGEST_COMMAND // 2]} [...] {command[-_LONGEST_COMMAND // 2 :]}"
        ending = facts["exit_code"], facts.get("stopped")
        steps.add_command(
            Ran(command, cwd, context.call, *ending, after.files, *steps.counts(), some(files, 2))
        )


def _made(path: str, before: Version, after: Version) -> Change:
    was, now = before.staged.get(path), after.staged.get(path)
    either = was or now
    on_disk = either.old if either else None
    return Change(path, was.new if was else on_disk, now.new if now else on_disk)


def result(context: Context, ending: Ending) -> Result:
    status, reply, changed, error = ending
    session = context.session
    version = session.plan.version()
    conflicts = _conflicts(context, version, changed) if version.staged else set()
    plan = plan_result(session.plan.name, version, changed, conflicts)
    notices = _notices(session, version, conflicts)
    problem = Error(error.code, *context.masked([error.message, error.hint])) if error else None
    fields = status, context.frame(reply), context.masked(reply.data), plan, notices, problem
    return PictureResult(*fields, reply.picture) if reply.picture else Result(*fields)


def plan_result(
    name: str, version: Version, changes: Iterable[Change], conflicts: Iterable[str]
) -> Plan | None:
    if version.empty:
        return None
    shown = [PlanChange(it.path, it.kind) for it in listed(changes) if it.path in version.staged]
    return Plan(
        name, version.digest, version.total, shown, version.actions, sorted(conflicts), version.submitted
    )


def _conflicts(context: Context, version: Version, changed: list[Change]) -> set[str]:
    """While nothing has happened on disk, only the paths in doubt and this call's own need a look."""
    session = context.session
    generation = session.workspace.generation()
    stamp, known = session.known_conflicts
    revisions = {version.staged.revision, context.view.staged.revision}
    if generation is not None and stamp in {(generation, revision) for revision in revisions}:
        paths: Iterable[str] = known.union(change.path for change in changed)
    else:
        paths = version.staged
    found = find_conflicts(session.workspace, version, paths, quick=True)
    session.known_conflicts = (generation, version.staged.revision), found
    return found


def _notices(session: Session, version: Version, conflicts: set[str]) -> list[str]:
    notices = session.plan.take_notices(session.page_bytes) if version.notes.notices else []
    if notices and session.plan.version().notes.notices:
        notices.append("more notices wait, and come with your next result. Read them before you go on.")
    told = set(version.notes.told or ())
    if conflicts != told:
        session.plan.update({}, Notes(told=tuple(sorted(conflicts)) or None), Notes(told=version.notes.told))
    if new := sorted(conflicts - told):
        notices.append(
            f"conflict: the person changed {some(new)} after your plan did. They can merge with "
            "`agentguard refresh`; or call discard_changes on the path, read it, and make your change again."
        )
    return notices
