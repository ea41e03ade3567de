"""The one path that every call takes: validate, decide, act, gate, record."""

import hashlib
from collections.abc import Callable
from typing import Any

from agentguard.core import decisions as host
from agentguard.core.apply import land, recover
from agentguard.core.context import Context, Question, Reply
from agentguard.core.display import some
from agentguard.core.files.entries import Change, is_dir, parents
from agentguard.core.plan.parts import extent, git_role, part_to_apply
from agentguard.core.plan.store import State, listed
from agentguard.core.policy.model import Verdict
from agentguard.core.record import after_error, as_guard_error, conclude
from agentguard.core.stage import commit, judge_edits, write_denied
from agentguard.core.storage import encode_line
from agentguard.errors import Denied, Failed, GuardError, Status
from agentguard.results import ApprovalRequest, Result
from agentguard.tools.command import run_command
from agentguard.tools.tool import Tool, ToolPermission

Approver = Callable[[ApprovalRequest], bool | None]
_DEEPEST = 100


class Call:
    """No lock is held while a person is asked: they may answer from another terminal."""

    def __init__(self, context: Context, approver: Approver | None) -> None:
        self.context, self.session, self.approver = context, context.session, approver
        self.arguments: dict[str, Any] = {}
        self.reply = Reply()
        self.changed: list[Change] = []

    def run(self, given: object) -> Result:
        context, session = self.context, self.session
        try:
            tool = session.registry.find(context.tool, context.policy)
            self.arguments, context.repairs = tool.prepare(given)
            self._decide(tool)
            status = self._change(tool) if tool.builtin and _writes(tool) else self._look(tool)
        except (GuardError, OSError) as caught:
            error = as_guard_error(caught)
            return conclude(context, error.status, after_error(self.reply, error), self.changed, error)
        return conclude(context, status, self.reply, self.changed, None)

    def _decide(self, tool: Tool) -> None:
        if tool.builtin and _writes(tool):
            if tool.category == "files" and self.context.policy.approvals.write == "deny":
                raise write_denied()
            return
        said, why = self._verdict(tool)
        if said == "deny":
            raise Denied("tool_denied", f"{tool.name} is denied: {why}", "an operator can change the policy.")
        if said == "ask" and not self._ask_about_call(f"call {tool.name} ({why})"):
            hint = "go on without it. A host can pass an approver; an operator can change the policy."
            raise Denied(
                "approval_required", f"{tool.name} needs approval ({why}), and nobody answered", hint
            )

    def _verdict(self, tool: Tool) -> tuple[Verdict, str]:
        policy, permission = self.context.policy, tool.permission
        reaches_out = permission not in (ToolPermission.PURE, ToolPermission.READ_LOCAL)
        if not tool.builtin and (named := policy.tools.approvals.get(tool.name)):
            if named == "allow" and reaches_out and self.session.plan.state().taints:
                return "ask", "the agent has taken in untrusted content"
            return named, f'{tool.name} = "{named}" under [tools.approvals]'
        if permission == ToolPermission.READ_LOCAL:
            return policy.approvals.read, f'read = "{policy.approvals.read}" under [approvals]'
        key = {ToolPermission.WRITE_LOCAL: "write", ToolPermission.READ_NETWORK: "network"}.get(permission)
        if key and getattr(policy.approvals, key) == "deny":
            return "deny", f'{key} = "deny" under [approvals]'
        return "ask" if reaches_out else "allow", f"permission {permission}, side effect {tool.side_effect}"

    def _ask(self, summary: str, diff: str, digest: str) -> bool:
        """True for a yes and False when nobody answered. A no is raised."""
        if self.approver is None:
            return False
        request = ApprovalRequest(self.context.tool, dict(self.arguments), summary, diff, digest)
        try:
            answer = self.approver(request)
        except Exception as error:
            message = f"the approver raised {type(error).__name__}: {error}"
            raise Denied("approval_required", message, "nothing was allowed; tell the person.") from None
        if answer is False:
            raise Denied("declined", "the person said no", "ask them what they want instead.")
        return answer is True

    def _ask_about_call(self, question: str) -> bool:
        digest = hashlib.sha256(encode_line([self.context.tool, self.arguments, question])).hexdigest()
        if yes := self._ask(question, "", digest):
            self.session.record(
                "call_approved", call=self.context.call, by=self.session.approver_name, digest=digest
            )
        return yes

    def _start(self, tool: Tool) -> None:
        if self.context.cancel and self.context.cancel.is_set():  # while it waited for its turn, or a person
            raise Failed("cancelled", f"{tool.name} was cancelled before it started", "nothing was done.")
        self.context.begin()
        if tool is not run_command:  # which logs its start itself, once it knows what will run and where
            self.context.log_start()

    def _look(self, tool: Tool) -> Status:
        """A tool that stages nothing. It takes no lock, so a slow command does not hold it up."""
        self._start(tool)
        if tool.builtin:
            self.reply = tool.run(self.arguments, self.context)
            return "ok"
        if tool.permission == ToolPermission.READ_NETWORK:
            self.context.taint(f"the agent took in network content through {tool.name}")
        value = tool.run(self.arguments, self.context)
        if _too_deep(value):
            message = f"{tool.name} ran, and returned a value nested more than {_DEEPEST} deep"
            raise Failed("tool_error", message, "have the tool return text, or flatter data.")
        self.reply = Reply(
            "", value if isinstance(value, str) else encode_line(value).decode(), {"value": value}
        )
        return "ok"

    def _change(self, tool: Tool) -> Status:
        context, session = self.context, self.session
        try:
            with session.writing():
                recover(session)
                before = session.plan.state()
                self._start(tool)
                self.reply = tool.run(self.arguments, context)
                if tool.category == "files":
                    judge_edits(context)
                self.changed = commit(context)
                after = session.plan.state()
                self._mention_split_links()
                if self.changed and self._needs_no_review(after):
                    paths = {change.path for change in self.changed}
                    land(session, part_to_apply(after.staged, lambda it: it.path in paths), "policy", [])
                    self._say(f"Applied {extent(self.changed)}, as the policy allows.")
                    return "ok"
        except Question as question:
            context.answers[str(question)] = self._ask_about_call(str(question))
            return self._change(tool)
        return self._gate(before, after)

    def _needs_no_review(self, state: State) -> bool:
        session, everything = self.session, self.context.policy.approvals.write == "allow"
        if session.rehearsing or not (everything or session.auto_apply) or state.taints:
            return False

        waiting = self.context.view.staged
        for path in (change.path for change in self.changed):
            if path in waiting.by_folder or any(it in waiting for it in (path, *parents(path))):
                return False  # it, its folder or its contents wait for review already, and so does this

        def exempt(change: Change) -> bool:
            if git_role(change):  # a commit can hold any path
                return everything and not session.always_review and len(self.changed) == len(state.staged)
            allowed = everything or session.auto_apply.matches(change.path, is_dir(change.new or change.old))
            # A link in place of a folder would give the paths beneath it any content.
            relinks = change.relinks and session.always_review.leads_to(change.path)
            return allowed and not (relinks or session.always_review.matches(change.path, True))

        return all(map(exempt, listed(self.changed)))

    def _gate(self, before: State, after: State) -> Status:
        notes = self.context.notes
        action = any(key.startswith("action:") for key in notes)
        if not (self.changed or action or "summary" in notes):
            return "ok"
        asks_each = self.context.policy.approvals.write == "ask" and self.changed
        # A command that could have been rehearsed has had its question.
        if "summary" in notes or asks_each or (action and not self.context.answers):
            try:
                if self._ask_about_plan() and not self.changed:
                    return "ok"
            except Denied:
                with self.session.writing():
                    if "summary" not in notes and self.session.plan.state().digest == after.digest:
                        self.session.plan.put_back(before)
                        self.session.record("plan_reverted", digest=before.digest)
                raise
        what = extent(self.changed) if self.changed else "an action" if action else "the plan"
        then = (
            "A person reviews it with `agentguard approve`."
            if "summary" in notes
            else "Call submit_plan when done."
        )
        self._say(f"Pending: this call proposed {what}, and it has not been applied. {then}")
        return "pending"

    def _ask_about_plan(self) -> bool:
        if self.approver is None:
            return False
        from agentguard.core.review.summary import render

        review = host.review(self.session)
        if not self._ask(
            review.summary or f"apply the plan, after {self.context.tool}", render(review), review.digest
        ):
            return False
        self.session.load()  # the policy may have changed while the person read
        with self.session.writing():
            recover(self.session)
            actions = self.session.plan.state().under("action:")
            done = host.carry_out(self.session, review.digest, tell=False)
            self.changed = list(self.session.plan.state().staged.values())  # what the actions wrote
        for key, ran in zip(actions, done.data["actions"], strict=True):
            if key in self.context.notes:  # this call's own command
                self.reply = Reply(data={name: value for name, value in ran.items() if name != "command"})
        self._say(f"The person approved. {done.text}")
        return True

    def _mention_split_links(self) -> None:
        edited = [it.path for it in self.changed if it.old and it.new and it.old.type == "file"]
        if linked := [
            path for path in edited if (node := self.session.workspace.stat(path)) and node.links > 1
        ]:
            self._say(f"{some(linked)}: applying splits a hard link; its other names keep the old content.")

    def _say(self, line: str) -> None:
        self.reply = Reply(f"{self.reply.text}\n{line}".lstrip(), self.reply.content, self.reply.data)


def _writes(tool: Tool) -> bool:
    return tool.permission == ToolPermission.WRITE_LOCAL


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST + 1):
        holders = [it for it in level if isinstance(it, dict | list | tuple)]
        if not holders:
            return False
        level = [item for it in holders for item in (it.values() if isinstance(it, dict) else it)]
    return True
