"""Answer a client's hooks.

A hook is `true`, started with a sign. The guard sees every start, so it takes that one's standard input and
output, reads the report from one and writes its answer to the other. The sandbox needs no program of ours.
"""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from agentguard.core.backend import Exec, RunView
from agentguard.core.log.redact import redact_value
from agentguard.core.plan.inbox import Inbox
from agentguard.core.plan.operations import shortened
from agentguard.core.wrap.dialect import NUDGE, SIGNS, Claim, Moment
from agentguard.core.wrap.following import ClientFollower
from agentguard.core.wrap.given import END_OF_TURN, Program
from agentguard.core.wrap.hooks.commands import Commands
from agentguard.core.wrap.hooks.delivery import Delivery, Page
from agentguard.core.wrap.hooks.streams import has_reader, read_report, send
from agentguard.core.wrap.turns import Turns
from agentguard.errors import GuardError

_MOST_AT_ONCE = 32
_LONGEST_LOGGED = 20_000  # characters of one field
_LOOK_SECONDS = 0.2  # between looks at the inbox, for a hook that waits
_NO_HOOKS = "No hook of the client's ran, so it heard nothing of the review. Its settings may turn hooks off."
_SENT_BACK = "(you sent the plan back)"


class Hooks:
    def __init__(
        self, turns: Turns, follower: ClientFollower, program: Program, home: str, *, may_idle: bool
    ) -> None:
        self._session, self._turns, self._follower = turns.context.session, turns, follower
        self._dialect, self._has_relay, self._may_idle = program.dialect, bool(program.servers), may_idle
        self._commands = Commands(self._session, turns, follower, self._dialect, home)
        self.delivery = Delivery(self._session, self._dialect.page_bytes)
        self._lock = threading.Lock()  # taken before the follower's
        self._room = threading.BoundedSemaphore(_MOST_AT_ONCE)
        self._has_ended = threading.Event()
        self._waiter: object = None  # only the newest wakes the client
        self._conversation = self._last_prompt = ""
        self._is_in_turn = self._has_finished = self._has_reported = False

    @property
    def signs(self) -> dict[str, Callable[[Exec], None]]:
        hooks = {sign: partial(self._accept, moment) for sign, moment in SIGNS.items()}
        return {END_OF_TURN: self._end_turn_now, **hooks}

    @property
    def resume(self) -> tuple[str, ...]:
        """The client's arguments that go on with its conversation, if it has had one."""
        if self._conversation and self._dialect.resume:
            return (*self._dialect.resume, self._conversation)
        return self._dialect.resume_last if self.delivery.is_relayed else ()

    def remarks(self) -> list[str]:
        """For the person, once the client has ended."""
        if self._dialect.shell and self.delivery.is_relayed and not self._has_reported:
            return [_NO_HOOKS]
        return []

    @contextmanager
    def following(self, view: RunView) -> Iterator[None]:
        """For `Ties.follow`. No hook is served once the view has gone."""
        with self._follower.following(view):
            try:
                yield
            finally:
                with self._lock, suppress(GuardError, OSError):
                    self._has_ended.set()
                    self.delivery.settle(may_be_relayed=self._has_relay)
                    self._end_commands()
                    with self._follower.alone():
                        self._commands.record()

    def _end_turn_now(self, start: Exec) -> None:
        with self._lock:
            self._end_turn("")

    def _accept(self, moment: Moment, start: Exec) -> None:
        """While the start is held. The rest waits for the client, which may first start another program."""
        with ExitStack() as stack:
            if start.streams and self._room.acquire(blocking=False):
                stack.callback(self._room.release)
                with suppress(OSError):
                    streams = start.streams(stack)
                    threading.Thread(
                        target=self._serve, args=(moment, *streams, stack.pop_all()), daemon=True
                    ).start()
                    return
        if moment == "end":
            self._end_turn_now(start)

    def _serve(self, moment: Moment, report: int, answer: int, stack: ExitStack) -> None:
        with stack, suppress(GuardError, OSError):
            data = read_report(report)
            with self._lock:
                if self._has_ended.is_set():
                    return
                claim, self._has_reported = Claim(data), True
                page, event = self._hear(moment, claim), claim.id("hook_event_name")
            if moment == "wait":
                self._wait(answer)
            elif page and not send(answer, self._answer(moment, event, page)):
                self.delivery.take_back(page)

    def _answer(self, moment: Moment, event: str, page: Page) -> str:
        if moment == "end" and self._dialect.continues_by == "reason":
            return json.dumps({"decision": "block", "reason": page.text})
        return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": page.text}})

    def _hear(self, moment: Moment, claim: Claim) -> Page | None:
        """Returns what the hook is to tell the model."""
        is_main = not claim.is_subagents  # a sub-agent's context ends with it, so the review is not for that
        if is_main:
            self._conversation = claim.id("session_id") or self._conversation
        if is_main and moment in ("before", "after"):
            self.delivery.see_answer()
        if moment == "prompt" and claim.fields:
            self._prompted(claim)
        elif moment == "before" and self._is_command(claim):
            self._commands.begin(claim)
        elif moment == "after":
            self._called(claim)
        elif moment in ("end", "interrupt") and is_main:
            self._end_turn(claim.text(self._dialect.last_words))
            self._has_finished = moment == "end"
        if not (is_main and claim.fields):
            return None
        if moment == "end" and self._dialect.continues_by and self.delivery.should_continue():
            page = self.delivery.next_page()
            self._begin_turn(
                _SENT_BACK if page and any(map(Inbox.wakes, page.notices)) else self._last_prompt
            )
            return page
        if moment in ("prompt", "after"):
            return self.delivery.next_page(is_with_prompt=moment == "prompt")
        return None

    def _prompted(self, claim: Claim) -> None:
        prompt, own = claim.text("prompt"), self._dialect.own_prompts
        if not claim.is_subagents:
            self.delivery.see_prompt()
            if NUDGE in prompt:
                title = _SENT_BACK
            else:
                title = (
                    self._last_prompt if own and prompt.startswith(own) else shortened(self._redacted(prompt))
                )
            if self._is_in_turn and title != self._turns.prompt:  # it was interrupted, or is being steered
                self._follower.end_turn()
            self._begin_turn(title)
        self._record("client_prompted", claim, prompt=self._for_log(prompt))

    def _begin_turn(self, title: str) -> None:
        self._is_in_turn, self._has_finished, self._last_prompt = True, False, title
        with self._follower.lock:
            self._turns.set_prompt(title)

    def _is_command(self, claim: Claim) -> bool:
        return claim.text("tool_name") == self._dialect.shell and bool(claim.text("tool_input.command"))

    def _called(self, claim: Claim) -> None:
        """The log keeps only the shell's results. The others would be a second copy of the project."""
        if self._is_command(claim):
            self._record_command(claim, *self._commands.end(claim))
            if self._commands.has_much_unstaged:  # a step of its own, or each later command would be slow
                self._commands.has_much_unstaged = False
                self._follower.end_turn()
        else:
            self._commands.note_other_call()
            tool = self._redacted(claim.text("tool_name"))[:100]
            self._record("client_called", claim, tool=tool, input=self._for_log(claim.text("tool_input")))

    def _record_command(self, claim: Claim, exit_code: int | None, output: str) -> None:
        command = self._for_log(claim.text("tool_input.command"))
        facts = {"command": command, "exit_code": exit_code, "output": _clipped(output)}
        self._record("client_called", claim, tool=self._dialect.shell, **facts)

    def _end_commands(self) -> None:
        for claim, exit_code in self._commands.end_all():
            self._record_command(claim, exit_code, "")

    def _end_turn(self, last_words: str) -> None:
        self._is_in_turn, last_words = False, self._for_log(last_words).strip()
        with suppress(GuardError, OSError):
            self.delivery.see_answer()
            self.delivery.settle()
            self._end_commands()
            if last_words:
                self._record("client_answered", None, text=last_words)
        self._follower.end_turn(partial(self._turns.conclude, last_words))

    def _wait(self, answer: int) -> None:
        """Without a terminal, nothing is waited for: the client ends with its turn."""
        self._waiter = waiter = object()
        while self._may_idle and self._waiter is waiter and has_reader(answer):
            if self._should_wake():
                send(answer, self._conversation)
                return
            if self._has_ended.wait(_LOOK_SECONDS):
                return

    def _should_wake(self) -> bool:
        """A client that is at work hears after its next call, or as it ends its turn."""
        with self._lock:
            can_wake = self._has_finished or self._dialect.wakes_at_any_time
            return bool(self._conversation) and can_wake and self.delivery.should_wake()

    def _record(self, event: str, claim: Claim | None, **facts: Any) -> None:
        if claim and claim.is_subagents:
            facts["agent"] = claim.text("agent_id")[:100]
        self._session.record(event, call=self._turns.context.call, claimed=True, **facts)

    def _redacted(self, text: str) -> str:
        return str(redact_value(text, self._session.log.masker))

    def _for_log(self, text: str) -> str:
        """Cut only once it is redacted, since half a secret would not be."""
        return _clipped(self._redacted(text))


def _clipped(text: str) -> str:
    return shortened(text, _LONGEST_LOGGED)
