"""The one path that every call takes, and an action when its turn comes:

validate arguments -> decide (policy) -> act (confined, into a draft) -> stage -> gate (approval) -> record
"""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from agentguard.base.display import some, visible_line
from agentguard.base.storage import encode_line
from agentguard.core import git
from agentguard.core.apply.apply import apply, ready, recover
from agentguard.core.call import gate, record
from agentguard.core.call.context import Approver, Context, FromShell, Question, Reply
from agentguard.core.call.sizes import excess
from agentguard.core.call.stage import changes_in, judge_edits, stage
from agentguard.core.decide.decision import Decision
from agentguard.core.decide.refresh import keep_current
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.transaction import Report
from agentguard.core.decide.verdicts import carry_out
from agentguard.core.files import Change
from agentguard.core.plan.conflicts import held_open, unwritable, who_holds
from agentguard.core.plan.notes import Action
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.parts import extent, part_to_apply
from agentguard.core.plan.version import Version, files_among
from agentguard.core.session import Session
from agentguard.core.tool import CallableTool, ToolPermission, stages
from agentguard.errors import Denied, Failed, GuardError, Status, shortage_as_os_error
from agentguard.results import ClientInfo, Result, as_guard_error, error_result, refusal_facts

_DEEPEST = 100
_MOST_LISTED = 10
_MOST_KEPT, _LONGEST_KEPT = 20, 4096


def call(
    session: Session,
    tool: str,
    arguments: object,
    approver: Approver | None,
    cancel: threading.Event | None,
    client: ClientInfo,
    shell: FromShell | None = None,
) -> Result:
    """An agent's call, or with `shell` the person's."""
    approver = None if session.rehearsing else approver
    if isinstance(tool, str) and len(tool) > _LONGEST_KEPT:  # no tool has such a name
        tool = f"{tool[:_LONGEST_KEPT]}..."
    try:
        context = Context(ready(session), tool, session.masker(), approver, cancel, shell, client=client)
    except GuardError as error:  # with no policy there is no call, but the attempt is logged
        facts: dict[str, Any] = {"call": os.urandom(6).hex(), "tool": tool, "client": client.for_log()}
        session.record("tool_requested", **facts, arguments=_for_log(arguments, excess(tool, arguments)))
        session.record("tool_completed", **facts, **refusal_facts(error))
        return error_result(error)
    with session.reading():  # also while a person is asked: a no brings back content that no plan names then
        return record.result(context, _Call(context).run(arguments))


def run_action(session: Session, action: Action, shell: FromShell | None = None) -> Report:
    context = Context(session, "run_command", session.masker(), shell=shell, approved=action)
    was_empty = not context.view.staged
    ending = _Call(context).run({"command": action.command, "cwd": action.cwd or "."})
    report = f"The action `{visible_line(action.command)}`: {context.frame(ending.reply)}"
    if ending.changed:
        report += (
            f"\nIts effects ({extent(ending.changed)}) {'start the next' if was_empty else 'join the'} plan."
        )
    return Report(report, context.masked(ending.reply.data))


class _Call:
    def __init__(self, context: Context) -> None:
        self.context, self.session = context, context.session
        self.reply = Reply()
        self.changed: list[Change] = []

    def run(self, arguments: object) -> record.Ending:
        context, error = self.context, None
        too_much = excess(context.tool, arguments)
        logged = _for_log(arguments, too_much)
        context.log("tool_requested", arguments=logged)
        try:
            if too_much:
                raise too_much
            tool = self.session.tools.find(context.tool, context.policy)
            context.arguments, context.repairs = tool.prepare(arguments)
            gate.admit(context, tool)
            with shortage_as_os_error():
                status = self._change(tool) if stages(tool) else self._look(tool)
        except (GuardError, OSError) as caught:
            error = as_guard_error(caught)
            status = error.status
            # If a command ran, that is still said: it must not be sent again for want of its output.
            ran = self.reply if "exit_code" in self.reply.data else Reply()
            self.reply = Reply(f"{error}\n{ran.text}".rstrip(), error.content or ran.content, ran.data)
        ending = record.Ending(status, self.reply, self.changed, error)
        record.completion(context, ending)
        if context.interrupts:
            raise context.interrupts[0]
        return ending

    def _start(self, tool: CallableTool) -> None:
        if self.context.cancel and self.context.cancel.is_set():  # while it waited for its turn, or a person
            raise Failed("cancelled", f"{tool.name} was cancelled before it started", "nothing was done.")
        self.context.begin()
        if not (stages(tool) and tool.category == "commands"):  # logged once it is known what runs, and where
            self.context.log_start()

    def _look(self, tool: CallableTool) -> Status:
        """A tool that stages nothing. It waits for no lock, so a slow command does not hold it up."""
        self._refresh_if_free()
        self._start(tool)
        if tool.permission == ToolPermission.READ_NETWORK:
            self.context.taint(f"the agent took in network content through {tool.name}")
        value = tool.run(self.context.arguments, self.context)
        self.reply = value if tool.builtin else _custom_reply(tool, value)
        return "ok"

    def _refresh_if_free(self) -> None:
        session = self.session
        version = session.plan.version()
        if version.staged and session.conflicts.lag(session.workspace, version).conflicts:
            with suppress(BlockingIOError), session.plan.writing(wait=False):
                recover(session)
                keep_current(session)

    def _change(self, tool: CallableTool) -> Status:
        context, session = self.context, self.session
        while True:
            with session.writing():
                recover(session)
                if not context.approved:  # an action runs on the very files that were approved
                    keep_current(session)
                before = session.plan.version()
                self._start(tool)
                answer: Reply | Question = tool.run(context.arguments, context)
                if isinstance(answer, Reply):
                    self.reply = answer
                    if answer.refusal:
                        raise answer.refusal
                    with record.evidence(context, changes_in(context.view)):
                        after = self._stage(tool)
                    if self._apply_if_allowed(after):
                        return "ok"
                    break
            context.answers[answer] = gate.ask_about_call(context, answer.text, answer.always)
        return self._gate(before, after)

    def _stage(self, tool: CallableTool) -> Version:
        if tool.category == "files":
            judge_edits(self.context)
        self.changed = stage(self.context)
        settle_edited(self.session, self.context.tool)
        version = self.session.plan.version()
        self.changed = [version.staged[it.path] for it in self.changed if it.path in version.staged]
        edited = [it.path for it in self.changed if it.old and it.new and it.old.type == "file"]
        nodes = {path: self.session.workspace.stat(path) for path in edited}
        if linked := [path for path, node in nodes.items() if node and node.links > 1]:
            self._say(f"{some(linked)}: applying splits a hard link; its other names keep the old content.")
        closed = unwritable(self.session.workspace, self.changed)
        if barred := sorted(folder or "." for folder, opens in closed.items() if not opens):
            self._say(f"The person may not write in {some(barred)}, so this cannot be applied yet.")
        if held := held_open(self.session.workspace, self.changed):
            self._say(
                f"Outside the sandbox, {who_holds(held)}, so the plan cannot be applied while that lasts."
                " Unless you meant to change that, take it out with discard_changes."
            )
        return version

    def _apply_if_allowed(self, version: Version) -> bool:
        if not (self.changed and gate.needs_no_review(self.context, self.changed, version)):
            return False
        paths = {change.path for change in self.changed}
        apply(self.session, part_to_apply(version.staged, lambda it: it.path in paths), "policy", {}, "")
        self._say(f"Applied {extent(self.changed)}, as the policy allows.")
        return True

    def _gate(self, before: Version, after: Version) -> Status:
        notes, session = self.context.notes, self.session
        if not (self.changed or notes.actions or notes.summary):
            if self.context.shell and not self.context.approved:
                self._say("It would change nothing.")
            return "ok"
        if self.context.approved:
            return "pending"
        try:
            if decision := gate.ask_about_plan(self.context, self.changed):
                self._carry_out(decision)
                if not self.changed:
                    return "ok"
        except Denied:
            with session.writing():  # a no takes this call back, unless all it did was to submit
                if notes.summary is None and session.plan.version().digest == after.digest:
                    session.plan.go_back(Operation(kind="revert", by=session.approver_name), before)
                    session.record("plan_reverted", digest=before.digest)
            raise
        what, then = "an action", "Call submit_plan when done."
        if notes.summary is not None:
            what, then = "the plan", "A person reviews it with `agentguard approve`."
        if self.changed:
            what = extent(self.changed)
        if not self.context.shell:
            self._say(f"Pending: this call proposed {what}, and it has not been applied. {then}")
        elif self.changed:
            self._say(_would_change(self.changed))
        return "pending"

    def _carry_out(self, decision: Decision) -> None:
        session = self.session
        session.load()  # the policy may have changed while the person read
        with session.writing():
            recover(session)
            actions = session.plan.version().notes.actions
            done = carry_out(session, decision, self._run_action, tell=False)
            if done.refusal:
                raise done.refusal
            self.changed = list(session.plan.version().staged.values())  # what the actions wrote
        for key, ran in zip(actions, done.data["actions"], strict=True):
            if key in self.context.notes.actions:  # this call's own command
                self.reply = Reply(data={name: value for name, value in ran.items() if name != "command"})
        self._say(f"The person approved. {done.text}")

    def _run_action(self, session: Session, action: Action) -> Report:
        is_own = action in self.context.notes.actions.values()
        return run_action(session, action, self.context.shell if is_own else None)

    def _say(self, line: str) -> None:
        self.reply = replace(self.reply, text=f"{self.reply.text}\n{line}".lstrip())


def _would_change(changes: list[Change]) -> str:
    files = files_among(changes)
    lines = [f"  {change.kind} {visible_line(change.path)}" for change in files[:_MOST_LISTED]]
    if len(files) > _MOST_LISTED:
        lines.append(f"  and {len(files) - _MOST_LISTED:,} more")
    if any(map(git.role_of, changes)):
        lines.append("  change git's data")
    return "\n".join(["It would:", *lines])


def _for_log(arguments: object, too_much: GuardError | None) -> object:
    """Of arguments that are refused for their size, only the short texts."""
    if too_much is None:
        return arguments

    def is_short(value: object) -> bool:
        return isinstance(value, str) and len(value) <= _LONGEST_KEPT

    items = islice(arguments.items(), _MOST_KEPT) if isinstance(arguments, dict) else ()
    return {key: value if is_short(value) else "[not logged]" for key, value in items if is_short(key)}


def _custom_reply(tool: CallableTool, value: object) -> Reply:
    level = [value]
    for _ in range(_DEEPEST + 1):
        holders = [it for it in level if isinstance(it, dict | list | tuple)]
        if not holders:
            return Reply(
                "", value if isinstance(value, str) else encode_line(value).decode(), {"value": value}
            )
        level = []
        for holder in holders:
            level += holder.values() if isinstance(holder, dict) else holder
    message = f"{tool.name} ran, and returned a value nested more than {_DEEPEST} deep"
    raise Failed("tool_error", message, "have the tool return text, or flatter data.")
