"""A button of the page, as a call of `Guard`. Each names the digest that was on screen."""

import shlex
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from agentguard.base.display import visible
from agentguard.errors import Conflict, Failed
from agentguard.guard import Guard
from agentguard.results import Result
from agentguard.web.desk import Desk

Verb = Literal[
    "approve",
    "actions",
    "reject",
    "comment",
    "earlier",
    "send_back",
    "rewind",
    "restore",
    "refresh",
    "undo",
    "redo",
]


class Decision(Struct, frozen=True, forbid_unknown_fields=True):
    verb: Verb
    plan: str
    digest: str
    message: str = ""
    paths: frozenset[str] | None = None  # None is the whole plan
    hunks: list[str] = []
    place: str = ""
    on_old: bool = False
    quote: str = ""  # the earlier line that a comment is about
    step: int = 0
    always: list[str] = []  # the rules that the person saw and agreed to

    @property
    def only(self) -> Callable[[str], bool] | tuple[()]:
        return () if self.paths is None else self.paths.__contains__


_VERBS: dict[Verb, Callable[[Guard, Decision], Result]] = {
    "approve": lambda guard, it: guard.approve(it.digest, only=it.only),
    "actions": lambda guard, it: guard.approve(it.digest, actions=True),
    "reject": lambda guard, it: guard.reject(it.message, only=it.only, hunks=it.hunks, digest=it.digest),
    "comment": lambda guard, it: guard.comment(it.place, it.message, digest=it.digest, on_old=it.on_old),
    "earlier": lambda guard, it: guard.comment_on_earlier(it.place, it.quote, it.message, it.digest),
    "send_back": lambda guard, it: guard.send_back(it.message, it.digest),
    "rewind": lambda guard, it: guard.rewind(it.step, digest=it.digest),
    "restore": lambda guard, it: guard.restore(digest=it.digest),
    "refresh": lambda guard, it: guard.refresh(digest=it.digest),
    "undo": lambda guard, it: guard.undo(digest=it.digest),
    "redo": lambda guard, it: guard.undo(redo=True, digest=it.digest),
}


def decide(desk: Desk, decision: Decision) -> dict[str, Any]:
    guard = desk.main if decision.verb in ("undo", "redo") else desk.guard(decision.plan)
    offered = guard.always_offer() if decision.always else ()
    result = _VERBS[decision.verb](guard, decision)
    if result.error:
        kind = Conflict if result.status == "conflict" else Failed
        raise kind(result.error.code, result.error.message, result.error.hint)
    guard.change_always([rule for rule in offered if shlex.join(rule) in decision.always])
    failed = any(action.get("exit_code") != 0 for action in result.data.get("actions", ()))
    # What this decision left. The page takes any other plan for somebody else's work.
    left = decision.digest if decision.verb == "send_back" else result.plan and result.plan.digest
    return {"output": visible(result.output), "digest": result.data.get("digest", left), "failed": failed}
