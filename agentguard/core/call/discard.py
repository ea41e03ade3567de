"""The agent takes its own changes, or its waiting commands, out of the plan again."""

from contextlib import nullcontext

from msgspec.structs import replace

from agentguard.core import git
from agentguard.core.call import record
from agentguard.core.call.context import Context
from agentguard.core.plan.drop import Drop
from agentguard.core.plan.notes import Action, Notes
from agentguard.core.plan.version import new_bytes, noting


def actions_named(context: Context, command: str) -> dict[str, Action]:
    """Those with this command, or all for `.`."""
    waiting = context.session.plan.version().notes.actions
    return {key: action for key, action in waiting.items() if command.strip() in (".", action.command)}


def discard(context: Context, drop: Drop, actions: dict[str, Action]) -> None:
    session, plan, changes = context.session, context.session.plan, drop.changes
    reversals = [change.reversed() for change in changes]
    step = record.step(context, reversals)
    # Commits are work that the files do not show, so a person can restore them.
    if any(git.role(path, False) for path in drop.update.changes):
        step = replace(step, is_reversible=True, size=new_bytes(changes))
    outdated = Notes(actions=actions, summary="")
    update = drop.update._replace(notes={**drop.update.notes, **noting(drop=outdated)})
    with plan.taking_back([change.path for change in changes]) if drop.paths else nullcontext():
        version = plan.change(step, update)
    session.limit_rejections()
    session.garbage |= version.empty
    context.facts["digest"] = version.digest
    if changes:
        context.facts["changes"] = [change.for_log() for change in reversals]
