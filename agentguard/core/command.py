"""A command: judge it, then run it confined on the plan's view, or leave it waiting as an action."""

import dataclasses
import os
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from agentguard.core import git
from agentguard.core.backend import Job, Outcome
from agentguard.core.context import Context, Question, Reply
from agentguard.core.display import visible_line
from agentguard.core.effects import starting, take_effects
from agentguard.core.files import View, is_dir
from agentguard.core.plan.notes import Action, Notes, new_id
from agentguard.core.policy.commands import decide
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Verdict
from agentguard.core.policy.programs import installed, on_path
from agentguard.core.policy.script import Script
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, GuardError, Invalid
from agentguard.results import Result

MAX_ACTIONS = 100
_ON_THIS_HOST = ("namespaces", "landlock", "none")  # the backends whose commands read this host's /etc
Command = str | list[str]


class Permit(NamedTuple):
    script: Script
    asks: bool  # it may run only with a person's yes
    why: str


class Ran(NamedTuple):
    outcome: Outcome
    backend: str
    timeout_seconds: float
    left_out: dict[str, str]  # paths, each with the reason


def lookups_in(view: View) -> Lookups:
    """What the policy's decisions may know of the plan's view and of this host."""
    workspace = view.workspace.path

    def locate(path: str, cwd: str) -> str:
        holder, real = view.locate(path, cwd)
        return holder.workspace.name(real)

    def held(real: str) -> tuple[View, str]:
        return view.locate(real) if real.startswith("/") else (view, real)

    return Lookups(
        workspace=workspace,
        home=os.path.expanduser("~"),
        virtual_env=os.environ.get("VIRTUAL_ENV", ""),
        resolve=view.resolve,
        locate=locate,
        type_of=lambda path: node.type if (node := View.stat(*held(path))) else None,
        names=lambda path: View.names(*held(path)),
        installed=partial(installed, workspace=workspace),
        on_path=partial(on_path, workspace=workspace),
    )


def propose(context: Context, command: Command, cwd: str, seconds: float | None) -> Ran | Question | Reply:
    if action := context.approved:  # the digest covered this very script
        return _run(context, action.script, action.timeout_seconds)
    timeout = _timeout(context, seconds)
    folder = _start_folder(context.view, cwd)
    script = decide(context.policy, command, folder, lookups_in(context.view))
    context.facts["rules"] = list(script.rules)
    permit = _placed(context.session, _permit(context.session, script))
    script = permit.script
    _refuse_readable_paths(context.session, script, command, folder)
    if not permit.asks:
        return _run(context, script, timeout)
    if not (script.network or script.unsandboxed):  # its effects can wait in the plan, so ask about it now
        place = visible_line(folder or ".")
        question = Question(f"run {visible_line(script.text)} in {place} ({permit.why})")
        if question not in context.answers:
            return question
        if context.answers[question]:
            return _run(context, script, timeout)
    return _queue(context, permit, folder, timeout)


def check(session: Session, command: object, cwd: object) -> Result:
    """What `propose` would decide."""
    arguments, _ = session.tools.find("run_command", session.policy).prepare({"command": command, "cwd": cwd})
    view = session.view()
    folder = _start_folder(view, arguments.get("cwd", "."))
    permit = _permit(session, decide(session.policy, arguments["command"], folder, lookups_in(view)))
    if session.policy.sandbox.backend == "auto":  # trying a named one could reach another machine
        permit = _placed(session, permit)
    script = permit.script
    _refuse_readable_paths(session, script, arguments["command"], folder)
    lines = [f"allowed: {script.text}"]
    if permit.asks:
        lines = [f"allowed after approval: {script.text}", f"why: {permit.why}"]
    lines += [f"rule: {rule}" for rule in script.rules]
    programs = [it.program or f"{it.argv[0]} is not installed" for it in script.stages if it.argv]
    lines += [f"program: {program}" for program in dict.fromkeys(programs)]
    traits = {
        "the workspace read-only": script.read_only,
        "network access": script.network,
        "no sandbox": script.unsandboxed,
    }
    lines += [f"runs with: {trait}" for trait, holds in traits.items() if holds]
    return Result("pending" if permit.asks else "ok", "\n".join(map(visible_line, lines)))


def _timeout(context: Context, asked: float | None) -> float:
    most = context.policy.limits.max_timeout_seconds
    if asked is not None and not 0 < asked <= most:
        hint = "leave it out for the default. An operator can raise max_timeout_seconds under [limits]."
        raise Invalid("invalid_arguments", f"timeout_seconds must be above 0 and at most {most:g}", hint)
    return asked or context.policy.limits.timeout_seconds


def _start_folder(view: View, cwd: str) -> str:
    folder = view.resolve(cwd)
    if not is_dir(view.stat(folder)):
        raise Failed("not_found", f"cwd {visible_line(cwd)} is not a folder", "list_files shows the folders.")
    return folder


def _permit(session: Session, script: Script) -> Permit:
    """The rules' verdict with [approvals] on top: deny beats ask beats allow."""
    approvals = session.policy.approvals
    reasons: dict[Verdict, list[str]] = {"deny": [], "ask": [], "allow": []}
    outward = []
    if script.unsandboxed:
        why = "it runs outside the sandbox, and can read and change anything that you can"
        outward.append(f'{why} (unsandboxed = "{approvals.unsandboxed}")')
        reasons[approvals.unsandboxed].append(outward[-1])
    if script.network:
        hosts = ", ".join(session.policy.network.allow) or "no host"
        outward.append(f'it uses the network: {hosts} (network = "{approvals.network}")')
        reasons[approvals.network].append(outward[-1])
    reasons[approvals.command].append(f'commands have command = "{approvals.command}"')
    reasons[script.verdict].append(f'its rule says "{script.verdict}"')
    if outward and session.plan.state().notes.taints:
        reasons["ask"].append(f"the agent has taken in untrusted content, and {outward[0]}")
    if reasons["deny"]:
        hint = "do without it. An operator can change that under [approvals]."
        raise Denied("command_denied", f"{visible_line(script.text)}: {'; '.join(reasons['deny'])}", hint)
    return Permit(script, bool(reasons["ask"]), "; ".join(reasons["ask"]))


def _placed(session: Session, permit: Permit) -> Permit:
    """Where no sandbox starts, a command is an unsandboxed one, and is judged as that."""
    if permit.script.unsandboxed:
        return permit
    try:
        session.backend()
    except Failed as error:
        if error.code != "sandbox_unavailable" or session.policy.sandbox.backend != "auto":
            raise
        if session.policy.approvals.unsandboxed == "deny":
            hint = f'{error.hint} Or an operator can set unsandboxed = "ask" under [approvals].'
            raise Denied("sandbox_unavailable", error.message, hint.strip()) from None
        return _permit(session, replace(permit.script, unsandboxed=True))
    return permit


def _queue(context: Context, permit: Permit, cwd: str, timeout: float) -> Reply:
    session, script = context.session, permit.script
    waiting = session.plan.state().notes.actions
    same = [key for key, it in waiting.items() if (it.command, it.cwd) == (script.text, cwd)]
    if not same and len(waiting) >= MAX_ACTIONS:
        raise Denied("limit_exceeded", f"a plan holds at most {MAX_ACTIONS} actions", "call submit_plan.")
    action = Action(script.text, cwd, permit.why, script, timeout, session.policy_hash, session.policy_name)
    # The id is in the digest, so an approval that was used cannot run the same command a second time.
    context.notes = Notes(actions={same[0] if same else new_id(): action})
    return Reply(f"The command has not run. It waits as an action, to run once after approval: {permit.why}.")


def _run(context: Context, script: Script, timeout: float) -> Ran:
    session = context.session
    backend = session.backend(confined=not script.unsandboxed)
    facts = {"rules": list(script.rules), "backend": backend.name, "command": script.text}
    context.facts.update(facts)
    outward = script.network or script.unsandboxed
    context.log_start(sync=outward, **facts)
    if outward:
        context.taint(f"a command could reach the network: {visible_line(script.text[:200])}")
    elif session.untrusted:
        context.taint("a command ran, and it could read the paths that the policy marks untrusted")
    with starting(session) as start:
        job = _job(context, script, timeout)  # which looks for hidden files, and so lists every folder
        start = start._replace(listed=session.workspace.listing())
        outcome = backend.run(job)
        context.facts["exit_code"] = outcome.exit_code
        if outcome.stopped:
            context.facts["stopped"] = outcome.stopped
        left_out = take_effects(context, outcome.effects, start) if outcome.effects else {}
    hints = _note_unhonoured(context, backend.name)
    outcome = dataclasses.replace(outcome, hints=(*outcome.hints, *hints))
    return Ran(outcome, backend.name, timeout, left_out)


def _note_unhonoured(context: Context, backend: str) -> list[str]:
    """Tell the reviewer which git settings the command went without. Returns the same for the agent."""
    remarks = git.unhonoured(context.view, sees_system=backend in _ON_THIS_HOST)
    for_reviewer = {topic: remark.fact + remark.remedy for topic, remark in remarks.items()}
    context.notes = replace(context.notes, remarks=context.notes.remarks | for_reviewer)
    return [remark.fact for remark in remarks.values() if remark.fact]


def _refuse_readable_paths(session: Session, script: Script, command: Command, cwd: str) -> None:
    """With no sandbox, nothing would keep those folders unchanged, or their hidden files unseen."""
    if not (script.unsandboxed and session.policy.paths.readable):
        return
    view = session.view()
    try:
        decide(session.policy, command, cwd, dataclasses.replace(lookups_in(view), locate=view.resolve))
    except GuardError as error:
        if error.code == "outside_workspace":
            hint = "paths.readable is closed to a command that has no sandbox: use read_file or search_files."
            raise Denied(error.code, error.message, hint) from None


def _job(context: Context, script: Script, timeout: float) -> Job:
    session, policy = context.session, context.policy
    view = View(session.workspace, context.view.staged)
    folders = f"{session.plan.folder}/sandbox", f"{session.state}/cache"
    for folder in folders:
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
    secrets = {name: os.environ[name] for it in script.stages for name in it.secrets if name in os.environ}
    proxy = None
    if script.network and not script.unsandboxed:
        record = partial(session.record, "network_connection", call=context.call)
        proxy = session.equipment.proxy(policy.network.allow, record)
    is_scratch = partial(session.is_scratch, view)
    seen = git.prepare(view)
    script = git.refreshing(script, view)
    spans = context.masker.spans
    return Job(script, seen, policy, *folders, timeout, is_scratch, secrets, proxy, context.cancel, spans)
