"""A button of the page, as one call of `Guard`. One about a plan names the digest that was on screen."""

import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from agentguard.base.display import visible
from agentguard.core.decide.decision import Approval, Comment, CommitComment, Decision, Rejection
from agentguard.errors import Conflict, Failed
from agentguard.guard import Guard
from agentguard.results import Result
from agentguard.web.desk import Desk
from agentguard.web.wording import for_page

Verb = Literal[
    "approve",
    "actions",
    "reject",
    "send_back",
    "correct",
    "rewind",
    "refresh",
    "resolve",
    "restore",
    "undo",
    "redo",
]


class Press(Struct, frozen=True, forbid_unknown_fields=True):
    verb: Verb
    plan: str
    digest: str  # a restore from the history has none
    comments: list[Comment] = []
    on_commits: list[CommitComment] = []
    message: str = ""
    paths: frozenset[str] | None = None  # None is the whole plan
    hunks: list[str] = []
    branch: str | None = None
    leave_out: list[str] = []  # folders that git ignores
    always: list[str] = []  # the rules that the person saw and agreed to
    step: int = 0
    path: str = ""  # in conflict, or edited
    keep: str = ""
    lines: tuple[int, int] = (0, 0)  # the first and the last that `text` replaces
    text: str = ""
    operation: str = ""  # the id of what is taken back
    even_if_pushed: bool = False


class HostAnswer(Struct, frozen=True, forbid_unknown_fields=True):
    host: str
    allow: Literal["always", "once", "no"]
    question: str = ""  # the id of an action's, which waits


class AppPress(Struct, frozen=True, forbid_unknown_fields=True):
    plan: str
    port: Annotated[int, Meta(ge=1, le=65535)]
    open: bool


def answer_host(desk: Desk, answer: HostAnswer) -> dict[str, Any]:
    if answer.question:
        desk.hosts.answer(answer.question, "always" if answer.allow == "always" else answer.allow == "once")
    elif answer.allow == "always":
        desk.main.allow_host(answer.host)
    else:
        desk.main.dismiss_host(answer.host)
    return {}


def switch_app(desk: Desk, press: AppPress) -> dict[str, Any]:
    if press.open:
        desk.apps.open(desk.guard(press.plan), press.port)
    else:
        desk.apps.close(press.plan, press.port)
    return {}


def _verdicts(guard: Guard, press: Press) -> Result:
    only = () if press.paths is None else press.paths.__contains__
    approval = rejection = None
    if press.verb in ("approve", "actions"):
        always = [rule for rule in guard.always_offer() if shlex.join(rule) in press.always]
        approval = Approval(
            only=only,
            actions=press.verb == "actions",
            branch=press.branch,
            leave_out=press.leave_out,
            always=always,
        )
    if press.verb == "reject":
        rejection = Rejection(press.message, only=only, hunks=press.hunks)
    decision = Decision(
        digest=press.digest,
        comments=[*press.comments, *press.on_commits],
        rejection=rejection,
        send_back=press.message if press.verb == "send_back" else None,
        approval=approval,
    )
    return guard.decide(decision, has_drafts=True)


def _undo(guard: Guard, press: Press) -> Result:
    redo = press.verb == "redo"
    return guard.undo_operation(press.operation, press.digest, redo=redo, even_if_pushed=press.even_if_pushed)


_OTHERS: dict[Verb, Callable[[Guard, Press], Result]] = {
    "correct": lambda guard, press: guard.correct(press.path, *press.lines, press.text, digest=press.digest),
    "rewind": lambda guard, press: guard.rewind(press.step, digest=press.digest),
    "refresh": lambda guard, press: guard.refresh(digest=press.digest),
    "resolve": lambda guard, press: guard.resolve(press.path, press.keep, digest=press.digest),
    "restore": lambda guard, press: guard.restore_operation(press.operation, press.digest or None),
    "undo": _undo,
    "redo": _undo,
}


def decide(desk: Desk, press: Press) -> dict[str, Any]:
    guard = desk.main if press.verb in ("undo", "redo") else desk.guard(press.plan)
    result = _OTHERS.get(press.verb, _verdicts)(guard, press)
    if error := result.error:
        raise (Conflict if result.status == "conflict" else Failed)(error.code, error.message, error.hint)
    actions = result.data.get("actions", ())
    # What an action printed follows the first line, and stays as it is.
    ours, end, printed = (
        visible(result.output).partition("\n") if actions else (visible(result.output), "", "")
    )
    # What this decision left. The page takes any other plan for somebody else's work.
    left = press.digest if press.verb == "send_back" else result.plan and result.plan.digest
    return {
        "output": for_page(ours) + end + printed,
        "digest": result.data.get("digest", left),
        "failed": any(action.get("exit_code") != 0 for action in actions),
    }
