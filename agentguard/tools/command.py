"""`run_command`: decide, then run confined on the plan's view, or leave it waiting as an action."""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import msgspec

from agentguard.core.command import lookups_in
from agentguard.core.context import Context, Question, Reply
from agentguard.core.display import some, visible_line
from agentguard.core.effects import starting, take_effects
from agentguard.core.files.entries import is_dir
from agentguard.core.files.view import View
from agentguard.core.git.commands import prepare
from agentguard.core.plan.store import new_id
from agentguard.core.policy.commands import decide
from agentguard.core.policy.model import Policy, Verdict
from agentguard.core.policy.script import Script
from agentguard.errors import Denied, Failed, Invalid
from agentguard.tools.tool import SideEffectLevel, ToolPermission, tool

if TYPE_CHECKING:
    from agentguard.sandbox.protocol import Outcome, Proxy

MAX_ACTIONS = 100


def verdict(script: Script, policy: Policy, *, tainted: bool = False) -> tuple[Verdict, str]:
    """The rules' verdict with [approvals] on top: deny beats ask beats allow."""
    approvals = policy.approvals
    outward: list[tuple[Verdict, str]] = []
    if script.unsandboxed:
        why = "it runs outside the sandbox, and can read and change anything that you can"
        outward.append((approvals.unsandboxed, f'{why} (unsandboxed = "{approvals.unsandboxed}")'))
    if script.network:
        hosts = ", ".join(policy.network.allow) or "no host"
        outward.append((approvals.network, f'it uses the network: {hosts} (network = "{approvals.network}")'))
    found = [*outward, (approvals.command, f'commands have command = "{approvals.command}"')]
    found.append((script.verdict, f'its rule says "{script.verdict}"'))
    if tainted and outward:
        found.append(("ask", f"the agent has taken in untrusted content, and {outward[0][1]}"))
    strictest: Verdict = next(it for it in ("deny", "ask", "allow") if any(it == said for said, _ in found))
    return strictest, "; ".join(why for said, why in found if said == strictest)


def start_folder(view: View, cwd: str) -> str:
    folder = view.resolve(cwd)
    if not is_dir(view.stat(folder)):
        raise Failed("not_found", f"cwd {visible_line(cwd)} is not a folder", "list_files shows the folders.")
    return folder


@tool(category="commands", permission=ToolPermission.WRITE_LOCAL, side_effect=SideEffectLevel.REVERSIBLE)
def run_command(
    context: Context,
    command: Annotated[
        str | list[str], "Such as `pytest -q`. Quotes, globs, | && || ; and > work. No shell."
    ],
    cwd: Annotated[str, "A folder in the workspace."] = ".",
    timeout_seconds: float | None = None,
) -> Reply:
    """Run an allowlisted command in a sandbox. It sees your plan, and the files it changes join the plan."""
    view, policy = context.view, context.policy
    timeout = _timeout(timeout_seconds, policy)
    folder = start_folder(view, cwd)
    script = decide(policy, command, folder, lookups_in(view))
    context.facts["rules"] = list(script.rules)
    judge = partial(verdict, policy=policy, tainted=bool(context.session.plan.state().taints))
    if judge(script)[0] != "deny":
        script = _placed(context, script)
    said, why = judge(script)
    if said == "deny":
        hint = "do without it. An operator can change that under [approvals]."
        raise Denied("command_denied", f"{visible_line(script.text)}: {why}", hint)
    question = f"run {visible_line(script.text)} in {visible_line(folder or '.')} ({why})"
    rehearsable = not (script.network or script.unsandboxed)
    if said == "ask" and rehearsable and question not in context.answers:
        raise Question(question)
    if said == "allow" or (rehearsable and context.answers[question]):
        return execute(context, script, timeout)
    return _queue(context, script, folder, timeout, why)


def _timeout(asked: float | None, policy: Policy) -> float:
    most = policy.limits.max_timeout_seconds
    if asked is not None and not 0 < asked <= most:
        raise Invalid(
            "invalid_arguments",
            f"timeout_seconds must be above 0 and at most {most:g}",
            "leave it out for the default. An operator can raise max_timeout_seconds under [limits].",
        )
    return asked or policy.limits.timeout_seconds


def _placed(context: Context, script: Script) -> Script:
    """Where no sandbox starts, a command is an unsandboxed one, and is judged as that."""
    if script.unsandboxed:
        return script
    try:
        context.session.backend()
    except Failed as error:
        if error.code != "sandbox_unavailable" or context.policy.sandbox.backend != "auto":
            raise
        if context.policy.approvals.unsandboxed == "deny":
            hint = f'{error.hint} Or an operator can set unsandboxed = "ask" under [approvals].'
            raise Denied("sandbox_unavailable", error.message, hint.strip()) from None
        return msgspec.structs.replace(script, unsandboxed=True)
    return script


def _queue(context: Context, script: Script, cwd: str, timeout: float, why: str) -> Reply:
    action = {
        "command": script.text,
        "cwd": cwd,
        "reason": why,
        "script": msgspec.to_builtins(script),
        "timeout_seconds": timeout,
        "policy": context.session.policy_hash,
        "policy_name": context.session.policy_name,
    }
    waiting = context.session.plan.state().under("action:")
    same = (key for key, it in waiting.items() if (it["command"], it["cwd"]) == (script.text, cwd))
    # The id is in the digest, so an approval that was used cannot run the same command a second time.
    key = next(same, f"action:{new_id()}")
    if key not in waiting and len(waiting) >= MAX_ACTIONS:
        raise Denied("limit_exceeded", f"a plan holds at most {MAX_ACTIONS} actions", "call submit_plan.")
    context.notes[key] = action
    return Reply(f"The command has not run. It waits as an action, to run once after approval: {why}.")


def execute(context: Context, script: Script, timeout: float) -> Reply:
    from agentguard.sandbox.protocol import Job

    session, policy = context.session, context.policy
    backend = session.backend(confined=not script.unsandboxed)
    view = View(session.workspace, context.view.staged)
    facts = {"rules": list(script.rules), "backend": backend.name, "command": script.text}
    context.facts.update(facts)
    outward = script.network or script.unsandboxed
    context.log_start(sync=outward, **facts)
    if outward:
        context.taint(f"a command could reach the network: {visible_line(script.text[:200])}")
    elif session.untrusted:
        context.taint("a command ran, and it could read the paths that the policy marks untrusted")
    folders = f"{session.plan.folder}/sandbox", f"{session.state}/cache"
    for folder in folders:
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
    with starting(session) as start:
        job = Job(
            script,
            prepare(view),
            policy,
            *folders,
            timeout_seconds=timeout,
            is_scratch=partial(session.is_scratch, view),
            secrets={
                name: os.environ[name] for it in script.stages for name in it.secrets if name in os.environ
            },
            proxy=_proxy(context) if script.network and not script.unsandboxed else None,
            cancel=context.cancel,
        )
        outcome = backend.run(job)
        context.facts["exit_code"] = outcome.exit_code
        if outcome.stopped:
            context.facts["stopped"] = outcome.stopped
        refused = take_effects(context, outcome.effects, start) if outcome.effects else {}
    return _reply(outcome, backend.name, timeout, refused, policy)


def _proxy(context: Context) -> "Proxy":
    from agentguard.sandbox.network.proxy import make_proxy

    record = partial(context.session.record, "network_connection", call=context.call)
    return make_proxy(context.policy.network.allow, record)


def _reply(
    outcome: "Outcome", backend: str, timeout: float, refused: dict[str, str], policy: Policy
) -> Reply:
    stdout, stderr = (stream.decode(errors="replace") for stream in (outcome.stdout, outcome.stderr))
    lines = [
        f"exit code {outcome.exit_code} ({'NOT SANDBOXED' if backend == 'none' else f'sandbox: {backend}'})"
    ]
    if outcome.stopped == "timeout_seconds":
        lines.append(f"Timed out after {timeout:g} s; its file changes were dropped. Pass timeout_seconds.")
    elif outcome.stopped == "cancelled":
        lines.append("Cancelled; its file changes were dropped.")
    elif outcome.stopped:
        limit = f"{outcome.stopped} = {getattr(policy.limits, outcome.stopped):,}"
        lines.append(f"Stopped at the limit {limit} under [limits]; its file changes were dropped.")
    if outcome.truncated:
        lines.append("The output is cut in the middle.")
    for why in dict.fromkeys(refused.values()):
        paths = sorted(path for path in refused if refused[path] == why)
        lines.append(f"Left out of the plan ({visible_line(why)}): {some(paths)}")
    lines += [f"hint: {visible_line(hint)}" for hint in outcome.hints]
    labelled = stderr and (("\n" if stdout[-1:] not in ("", "\n") else "") + f"[stderr]\n{stderr}")
    data = {
        "exit_code": outcome.exit_code,
        "stdout": stdout,
        "stderr": stderr,
        "timed_out": outcome.stopped == "timeout_seconds",
        "stopped": outcome.stopped,
        "truncated": outcome.truncated,
        "backend": backend,
        "usage": dict(outcome.usage),
        "left_out": sorted(refused)[:1000],
    }
    return Reply("\n".join(lines), stdout + labelled, data)
