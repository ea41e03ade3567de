"""End a call: log it, and build its result."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.call.context import Context, Reply
from agentguard.core.files import Change
from agentguard.core.plan.operations import LONGEST_COMMAND, Operation
from agentguard.core.plan.version import files_among
from agentguard.core.session import Session
from agentguard.errors import GuardError, Status
from agentguard.results import Error, PictureResult, Result, refusal_facts

_MOST_LEFT_OUT = 1000
_MARKERS = "Both sides are now in the file, between git's markers. Resolve that by editing them away."
_GIT = "If you have a rebase or cherry-pick under way, finish or abort it; your commits are then replayed."
_CHOICE = (
    "They can choose a side with `agentguard resolve`; or call discard_changes on it, and read it again."
)


class Ending(NamedTuple):
    status: Status
    reply: Reply
    changed: list[Change]
    error: GuardError | None


def completion(context: Context, ending: Ending) -> None:
    facts, reply = {"status": ending.status, **context.facts}, ending.reply
    if ending.error:
        facts |= refusal_facts(ending.error)
    if context.left_out:
        left_out = sorted(context.left_out.items())[:_MOST_LEFT_OUT]
        facts["left_out"] = [{"path": path, "reason": reason} for path, reason in left_out]
        if ending.status in ("ok", "pending"):  # the agent goes on, but a write of its was refused
            facts |= {"status": "denied", "result": ending.status}
    # What a read returned is known from the file's hash, so the log keeps no second copy of the project.
    plain = context.tool == "read_file" or not reply.content
    facts["output"] = reply.text if plain else f"{reply.text}\n{reply.content}"
    context.log("tool_completed", **facts)


def step(context: Context, made: list[Change]) -> Operation:
    """The call as a step of the plan's past."""
    command = context.facts.get("command") or context.arguments.get("command")
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    about = (
        command if isinstance(command, str) else some(_paths(made), 3) or context.arguments.get("path", "")
    )
    about, prompt = about[:LONGEST_COMMAND], context.facts.get("prompt", "")
    return Operation(kind="step", by=context.tool, call=context.call, about=about, prompt=prompt)


@contextmanager
def evidence(context: Context, made: list[Change]) -> Iterator[None]:
    """Around the staging of a call's changes: add how its command ended to the plan's past."""
    if context.evidence is None:
        yield
        return
    (run, outcome, left_out), cwd = context.evidence, context.arguments.get("cwd", ".")
    try:
        yield
    except GuardError:  # a pass says nothing of a plan that lacks its changes
        if outcome.exit_code or outcome.pipelines:
            run.add_evidence(context.call, cwd, outcome)
        raise
    run.advance()
    run.add_evidence(context.call, cwd, outcome, some([*left_out, *_paths(made)], 2))


def _paths(changes: list[Change]) -> list[str]:
    return [change.path for change in files_among(changes)]


def result(context: Context, ending: Ending) -> Result:
    status, reply, changed, error = ending
    session = context.session
    version = session.plan.version()
    conflicts = session.conflicts.find(session.workspace, version)
    plan = version.for_result(session.plan.name, changed, conflicts)
    notices = [] if context.shell else _notices(session, conflicts)  # they wait for the agent
    problem = Error(error.code, *context.masked([error.message, error.hint])) if error else None
    fields = status, context.frame(reply), context.masked(reply.data), plan, notices, problem
    return PictureResult(*fields, reply.picture) if reply.picture else Result(*fields)


def _notices(session: Session, conflicts: set[str]) -> list[str]:
    inbox = session.plan.inbox
    notices = inbox.take(session.page_bytes)
    if notices and inbox.due():
        notices.append("more notices wait, and come with your next result. Read them before you go on.")
    return notices + conflict_notices(session, conflicts, _CHOICE)


def conflict_notices(session: Session, conflicts: set[str], about_choice: str) -> list[str]:
    """For those that are news to the agent. `about_choice` is the advice where nothing can be merged."""
    inbox = session.plan.inbox
    clashes, by_advice = session.plan.version().notes.clashes, defaultdict(list)
    # A conflict is news again once it has got markers.
    marked = {f"{path}\0": path for path, clash in clashes.items() if clash.kind == "lines"}
    for news in inbox.news_among(conflicts.difference(marked.values()).union(marked)):
        advice = _MARKERS if news in marked else _GIT if git.role(news, False) else about_choice
        by_advice[advice].append(marked.get(news, news))
    return [f"conflict: the person changed {some(it)} too. {advice}" for advice, it in by_advice.items()]
