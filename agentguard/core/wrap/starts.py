"""Judge and log each program that a client starts."""

import os
from collections.abc import Callable, Mapping

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.backend import Exec
from agentguard.core.policy.grammar import Reading, Refusal
from agentguard.core.policy.starts import grants
from agentguard.core.run.judge import Judge
from agentguard.core.run.lookups import lookups_in
from agentguard.core.wrap.turns import Turns

_MOST_WORDS, _LONGEST_WORD = 200, 100_000  # a client hands its shell a whole script as one word


class ClientJudge(Judge):
    """The sandbox has the proxy, and neither a secret nor a person to ask."""

    def _has_network(self) -> bool:
        return self._policy.approvals.network != "deny"

    def _refuse_privileges(self, reading: Reading) -> None:
        if needed := grants(reading.rules):
            names, rule = reading.rules[-1]
            message = (
                f"{' '.join(names)} runs with {min(needed)}, which a wrapped client never has ({rule.source})"
            )
            raise Refusal(message, "leave it to the person.", names, None)


class Starts:
    """`argv` is what the person named, and `own` holds the client's files: those need no rule.

    `signs` are what to do when `true` is started with one of these words, which is how the sandbox speaks.
    `before` is given each other program first.
    """

    def __init__(
        self,
        turns: Turns,
        argv: list[str],
        own: str,
        signs: Mapping[str, Callable[[Exec], None]],
        before: Callable[[str], None],
    ) -> None:
        self._turns, self._argv, self._own, self._signs = turns, argv, own, signs
        self._before = before
        self._judge: tuple[str, ClientJudge] | None = None

    def __call__(self, start: Exec) -> str | None:
        match [os.path.basename(start.argv[0]), *start.argv[1:]]:
            case ["env", "true", sign] if sign in self._signs:
                return None
            case ["true", sign] if sign in self._signs:
                self._signs[sign](start)
                return None
        self._before(start.argv[0])
        context = self._turns.context
        refusal = None if self._is_own(start.argv) else self._refusal(start)
        argv = _for_log(start.argv)
        context.session.record(
            "program_started", call=context.call, argv=argv, allowed=not refusal, reason=refusal
        )
        return refusal and context.masker.mask(refusal)

    def _is_own(self, argv: list[str]) -> bool:
        name, *arguments = self._argv
        if os.path.basename(argv[0]) == os.path.basename(name) and argv[1:] == arguments:
            return True
        programs = argv[:1]
        if os.path.basename(argv[0]) == "node":
            programs = [word for word in argv[1:] if not word.startswith("-")][:1]
        return bool(self._own) and any(
            is_within(os.path.realpath(it), self._own) for it in programs if it[:1] == "/"
        )

    def _refusal(self, start: Exec) -> str | None:
        context = self._turns.context
        if self._judge is None or self._judge[0] != context.call:  # the plan has changed
            judge = ClientJudge(context.policy, lookups_in(context.view), context.session.state, agreed=False)
            self._judge = context.call, judge
        judge = self._judge[1]
        judge.refusal = judge.unasked = None
        if judge(start) != "refused":
            return None
        if judge.unasked:
            command = visible_line(judge.unasked.named[0])
            return f"denied: {command} needs a person's yes, and a wrapped client has nobody to ask"
        return str(judge.refusal)


def _for_log(argv: list[str]) -> list[str]:
    """A word is kept whole or not at all, since half a secret would not be masked."""
    words = [it if len(it) <= _LONGEST_WORD else f"[{len(it):,} characters]" for it in argv[:_MOST_WORDS]]
    return words + ["[more arguments]"] * (len(argv) > _MOST_WORDS)
