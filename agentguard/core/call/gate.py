"""Who must say yes: to a call before it starts, and to its changes before they apply.

The plan is not locked while a person is asked: they may answer from another terminal.
"""

import hashlib
import shlex
from collections.abc import Sequence
from contextlib import suppress

from agentguard.base.storage import encode_line
from agentguard.core import git
from agentguard.core.call.context import Context
from agentguard.core.call.stage import write_denied
from agentguard.core.decide.decision import Approval, Decision
from agentguard.core.files import Change, parents
from agentguard.core.plan.conflicts import held_open, unwritable
from agentguard.core.plan.version import Version, listed
from agentguard.core.policy import always, machine, stricter
from agentguard.core.policy.always import Words
from agentguard.core.policy.model import Verdict
from agentguard.core.tool import CallableTool, ToolPermission, stages
from agentguard.errors import Denied
from agentguard.results import ApprovalRequest

_SETTINGS = {
    ToolPermission.READ_LOCAL: "approvals.read",
    ToolPermission.WRITE_LOCAL: "approvals.write",
    ToolPermission.READ_NETWORK: "approvals.network",
}


def admit(context: Context, tool: CallableTool) -> None:
    """A tool that stages is judged by what it does; any other, by what it is."""
    if stages(tool):
        if tool.category == "files" and context.policy.approvals.write == "deny":
            raise write_denied(context.policy)
        return
    verdict, why = _verdict(context, tool)
    if verdict == "deny":
        raise Denied("tool_denied", f"{tool.name} is denied: {why}", "an operator can change the policy.")
    if verdict == "ask" and not ask_about_call(context, f"call {tool.name} ({why})"):
        hint = "go on without it. A host can pass an approver; an operator can change the policy."
        raise Denied("approval_required", f"{tool.name} needs approval ({why}), and nobody answered", hint)


def _verdict(context: Context, tool: CallableTool) -> tuple[Verdict, str]:
    policy, permission = context.policy, tool.permission
    reaches_out = permission not in (ToolPermission.PURE, ToolPermission.READ_LOCAL)
    usual: Verdict = "ask" if reaches_out else "allow"
    found = usual, f"permission {permission}, side effect {tool.side_effect}"
    key = _SETTINGS.get(permission, "")
    setting = stricter.value_of(policy, key) if key else None
    if setting == "deny" or (setting and not reaches_out):
        found = setting, f"{machine.setting(policy, key)} under [approvals]"
    named = None if tool.builtin else policy.tools.approvals.get(tool.name)
    # A tool's own entry goes before [approvals], but not before the machine's.
    if not named or (key and machine.decides(policy, key) and stricter.verdict(named, found[0]) != named):
        return found
    if named == "allow" and reaches_out and context.session.plan.exposure.taints():
        return "ask", "the agent has taken in untrusted content"
    return named, f'{tool.name} = "{named}" under [tools.approvals]'


def needs_no_review(context: Context, changed: list[Change], version: Version) -> bool:
    """Whether the policy itself approves these changes, which the plan `state` holds."""
    session, everything = context.session, context.policy.approvals.write == "allow"
    if (
        session.rehearsing
        or context.approved
        or session.plan.exposure.taints()
        or not (everything or session.auto_apply)
    ):
        return False
    if unwritable(session.workspace, changed):  # only a person's yes opens a read-only folder
        return False
    if held_open(session.workspace, changed):
        return False
    waiting = context.view.staged
    for path in (change.path for change in changed):
        if path in waiting.by_folder or any(it in waiting for it in (path, *parents(path))):
            return False  # it, its folder or its contents wait for review already, and so does this

    def exempt(change: Change) -> bool:
        if git.role_of(change):  # a commit can hold any path
            return everything and not session.always_review and len(changed) == len(version.staged)
        if session.always_review.matches(change.path, True):
            return False
        if change.relinks and session.always_review.leads_to(change.path):
            return False  # a link in place of a folder would give the paths beneath it any content
        return everything or session.auto_apply.matches(change.path, change.is_folder)

    return all(map(exempt, listed(changed)))


def ask_about_call(context: Context, question: str, rules: Sequence[Words] = ()) -> bool:
    digest = hashlib.sha256(encode_line([context.tool, context.arguments, question])).hexdigest()
    yes = _ask(context, question, "", digest, rules)
    if yes:
        session = context.session
        session.record("call_approved", call=context.call, by=session.approver_name, digest=digest)
    return yes


def ask_about_plan(context: Context, changed: list[Change]) -> Decision | None:
    """If this call is a time to ask, and the person says yes: their approval of the digest that they saw."""
    submitted = context.notes.summary is not None
    is_called_off = context.facts.get("stopped") == "cancelled"  # so nobody waits for a question
    asks_each = context.policy.approvals.write == "ask" and changed and not is_called_off
    unasked_action = context.notes.actions and not context.answers
    if context.approver is None or not (submitted or asks_each or unasked_action):
        return None
    from agentguard.core.review.snapshot import review_of
    from agentguard.core.review.summary import render_held

    review = review_of(context.session.workspace, context.session.plan)
    summary = review.summary or f"apply the plan, after {context.tool}"
    actions = context.session.plan.version().notes.actions.values()
    rules = always.offer_for([action.script for action in actions], context.policy)
    if not _ask(context, summary, render_held(review), review.digest, rules):
        return None
    left = [it.folder for it in review.ignored_folders if not _takes(context, it.meaning(), review.digest)]
    return Decision(digest=review.digest, approval=Approval(leave_out=left))


def _takes(context: Context, folder: str, digest: str) -> bool:
    with suppress(Denied):
        return _ask(context, f"add a new folder that git ignores ({folder})", "", digest, ())
    return False


def _ask(context: Context, summary: str, diff: str, digest: str, rules: Sequence[Words]) -> bool:
    """True for a yes and False when nobody answered. A no refuses the call."""
    if context.approver is None:
        return False
    shown = tuple(map(shlex.join, rules))
    request = ApprovalRequest(context.tool, dict(context.arguments), summary, diff, digest, shown)
    try:
        answer = context.approver(request)
    except Exception as error:
        if isinstance(error, Denied) and error.code == "declined":  # a no, in the front end's own words
            raise
        message = f"the approver raised {type(error).__name__}: {error}"
        raise Denied("approval_required", message, "nothing was allowed; tell the person.") from None
    if answer is False:
        raise Denied("declined", "the person said no", "ask them what they want instead.")
    if answer == "always":
        context.session.change_always(always.Saved(list(rules)))
    return answer is True or answer == "always"
