"""A button of the page, as one call of `Guard`. One about a plan names the digest that was on screen."""

import shlex
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from agentguard.base.display import visible
from agentguard.core.decide.decision import Approval, Comment, Decision, Rejection
from agentguard.errors import Conflict, Failed
from agentguard.guard import Guard
from agentguard.results import Result
from agentguard.web.desk import Desk

Verb = Literal[
    "approve", "actions", "reject", "send_back", "rewind", "restore", "refresh", "resolve", "undo", "redo"
]


class Press(Struct, frozen=True, forbid_unknown_fields=True):
    verb: Verb
    plan: str
    digest: str
    comments: list[Comment] = []
    message: str = ""
    paths: frozenset[str] | None = None  # None is the whole plan
    hunks: list[str] = []
    step: int = 0
    path: str = ""  # in conflict
    keep: str = ""
    always: list[str] = []  # the rules that the person saw and agreed to
    even_if_pushed: bool = False


class HostAnswer(Struct, frozen=True, forbid_unknown_fields=True):
    host: str
    allow: bool


def answer_host(desk: Desk, answer: HostAnswer) -> dict[str, Any]:
    if answer.allow:
        desk.main.allow_host(answer.host)
    else:
        desk.main.dismiss_host(answer.host)
    return {}


def _verdicts(guard: Guard, press: Press) -> Result:
    only = () if press.paths is None else press.paths.__contains__
    approval = rejection = None
    if press.verb in ("approve", "actions"):
        always = [rule for rule in guard.always_offer() if shlex.join(rule) in press.always]
        approval = Approval(only=only, actions=press.verb == "actions", always=always)
    if press.verb == "reject":
        rejection = Rejection(press.message, only=only, hunks=press.hunks)
    decision = Decision(
        digest=press.digest,
        comments=press.comments,
        rejection=rejection,
        send_back=press.message if press.verb == "send_back" else None,
        approval=approval,
    )
    return guard.decide(decision)


_OTHERS: dict[Verb, Callable[[Guard, Press], Result]] = {
    "rewind": lambda guard, press: guard.rewind(press.step, digest=press.digest),
    "restore": lambda guard, press: guard.restore(digest=press.digest),
    "refresh": lambda guard, press: guard.refresh(digest=press.digest),
    "resolve": lambda guard, press: guard.resolve(press.path, press.keep, digest=press.digest),
    "undo": lambda guard, press: guard.undo(
        plan=press.plan, digest=press.digest, even_if_pushed=press.even_if_pushed
    ),
    "redo": lambda guard, press: guard.undo(redo=True, plan=press.plan, digest=press.digest),
}


def decide(desk: Desk, press: Press) -> dict[str, Any]:
    """With `refusal`, the comments were sent and the rest was refused."""
    guard = desk.main if press.verb in ("undo", "redo") else desk.guard(press.plan)
    result = _OTHERS.get(press.verb, _verdicts)(guard, press)
    if (error := result.error) and "comments" in result.data:
        return {
            "refusal": {"code": error.code, "message": visible(error.message), "hint": visible(error.hint)}
        }
    if error:
        raise (Conflict if result.status == "conflict" else Failed)(error.code, error.message, error.hint)
    failed = any(action.get("exit_code") != 0 for action in result.data.get("actions", ()))
    # What this decision left. The page takes any other plan for somebody else's work.
    left = press.digest if press.verb == "send_back" else result.plan and result.plan.digest
    return {"output": visible(result.output), "digest": result.data.get("digest", left), "failed": failed}
