"""A command: judge it, then run it confined on the plan's view, or leave it waiting as an action."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentguard.core import always, git, jobs
from agentguard.core.backend import Job, Outcome
from agentguard.core.context import Context, Question, Reply
from agentguard.core.display import visible_line
from agentguard.core.effects import starting, take_effects
from agentguard.core.files import View, is_dir
from agentguard.core.hosts import HostQuestions, reached
from agentguard.core.judge import Judge
from agentguard.core.permit import Command, Permit, permit_for, sees_execs, weigh
from agentguard.core.plan.jobs import open_loopback
from agentguard.core.plan.notes import Action, Notes, new_id
from agentguard.core.policy import shell
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.programs import installed, on_path
from agentguard.core.policy.script import Script
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, GuardError, Invalid
from agentguard.results import Result

MAX_ACTIONS = 100
_ON_THIS_HOST = ("namespaces", "landlock", "none")  # the backends whose commands read this host's /etc


class Ran(NamedTuple):
    outcome: Outcome
    backend: str
    timeout_seconds: float
    left_out: dict[str, str]  # paths, each with the reason
    refusal: GuardError | None = None  # of a program that its shell was about to start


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
    session = context.session
    if action := context.approved:  # the digest covered this very script
        return _run(context, action.script, action.timeout_seconds, _judge(context, action.script, True))
    limits = context.policy.limits
    timeout = _timeout(seconds, limits.timeout_seconds, limits.max_timeout_seconds, "max_timeout_seconds")
    folder = _start_folder(context.view, cwd)
    permit = permit_for(session, command, folder, lookups_in(context.view))
    script = permit.script
    context.facts["rules"] = list(script.rules)
    stopped_for = next((question for question in context.answers if question.met), None)
    met = stopped_for.met if stopped_for else ()
    if not (permit.asks or met):
        judge = _judge(context, script, False)
        ran = _run(context, script, timeout, judge)
        if not (judge and judge.unasked):
            return ran
        met = judge.unasked.named
    if met:
        permit = weigh(session, replace(script, verdict="ask", asked=(met,)))
    if not (script.network or script.unsandboxed):  # its effects can wait in the plan, so ask about it now
        text = f"run {visible_line(script.text)} in {visible_line(folder or '.')} ({permit.why})"
        # An "always" has since changed the reason, but it is the same question.
        question = stopped_for or Question(text, always.offer(context.policy, permit.script), met)
        if question not in context.answers:
            return question
        if context.answers[question]:
            return _run(context, script, timeout, _judge(context, script, True))
    return _queue(context, permit, folder, timeout, was_stopped=bool(met))


def start_job(
    context: Context, command: Command, cwd: str, seconds: float | None, output: jobs.Output
) -> jobs.RunningJob | Question:
    session, limits = context.session, context.policy.limits
    backend = jobs.backend_for_jobs(session)
    life = _timeout(seconds, limits.job_seconds, limits.job_seconds, "job_seconds")
    folder = _start_folder(context.view, cwd)
    script, asks, why = permit_for(session, command, folder, lookups_in(context.view))
    context.facts["rules"] = list(script.rules)
    text = f"start {visible_line(script.text)} in {visible_line(folder or '.')}, in the background"
    if asks and not (context.answers or script.network or script.unsandboxed):
        return Question(f"{text} ({why})", always.offer(context.policy, script))
    agreed = any(context.answers.values())
    if script.unsandboxed or (asks and not agreed):
        message = f"{visible_line(script.text)} cannot be a job: {why or 'it runs outside the sandbox'}"
        raise Denied("approval_required", message, "send it without background, so that it can wait.")
    _announce(context, script, backend.name)
    with _loopback(context, script) as loopback:
        job = dataclasses.replace(_job(context, script, life), loopback=loopback)
        running = jobs.RunningJob(context, job, _judge(context, script, agreed), output)
        running.start(backend)
    jobs.keep(session, running)
    context.facts["job"] = running.info.job
    return running


def _judge(context: Context, script: Script, agreed: bool) -> Judge | None:
    session = context.session
    if not script.shell or (not sees_execs(session) and shell.denies_no_program(context.policy)):
        return None
    return Judge(context.policy, lookups_in(context.view), session.state, agreed=agreed)


def check(session: Session, command: object, cwd: object) -> Result:
    """What `propose` would decide."""
    arguments, _ = session.tools.find("run_command", session.policy).prepare({"command": command, "cwd": cwd})
    view = session.view()
    folder = _start_folder(view, arguments.get("cwd", "."))
    permit = permit_for(session, arguments["command"], folder, lookups_in(view))
    script = permit.script
    lines = [f"allowed: {script.text}"]
    if permit.asks:
        lines = [f"allowed after approval: {script.text}", f"why: {permit.why}"]
    lines += [f"rule: {rule}" for rule in script.rules]
    programs = [it.program or f"{it.argv[0]} is not installed" for it in script.stages if it.argv]
    lines += [f"program: {program}" for program in dict.fromkeys(programs)]
    traits = {
        "a shell, whose programs are judged as they start": script.shell,
        "the workspace read-only": script.read_only,
        "network access": script.network,
        "no sandbox": script.unsandboxed,
    }
    lines += [f"runs with: {trait}" for trait, holds in traits.items() if holds]
    return Result("pending" if permit.asks else "ok", "\n".join(map(visible_line, lines)))


def _timeout(asked: float | None, default: float, most: float, key: str) -> float:
    if asked is not None and not 0 < asked <= most:
        hint = f"leave it out for the default. An operator can raise {key} under [limits]."
        raise Invalid("invalid_arguments", f"timeout_seconds must be above 0 and at most {most:g}", hint)
    return asked or default


def _start_folder(view: View, cwd: str) -> str:
    folder = view.resolve(cwd)
    if not is_dir(view.stat(folder)):
        raise Failed("not_found", f"cwd {visible_line(cwd)} is not a folder", "list_files shows the folders.")
    return folder


def _queue(context: Context, permit: Permit, cwd: str, timeout: float, *, was_stopped: bool) -> Reply:
    session, script = context.session, permit.script
    waiting = session.plan.state().notes.actions
    same = [key for key, it in waiting.items() if (it.command, it.cwd) == (script.text, cwd)]
    if not same and len(waiting) >= MAX_ACTIONS:
        raise Denied("limit_exceeded", f"a plan holds at most {MAX_ACTIONS} actions", "call submit_plan.")
    action = Action(script.text, cwd, permit.why, script, timeout, session.policy_hash, session.policy_name)
    # The id is in the digest, so an approval that was used cannot run the same command a second time.
    context.notes = Notes(actions={same[0] if same else new_id(): action})
    so_far = "was stopped, and its file changes were dropped" if was_stopped else "has not run"
    return Reply(f"The command {so_far}. It waits as an action, to run once after approval: {permit.why}.")


def _announce(context: Context, script: Script, backend: str) -> None:
    facts = {"rules": list(script.rules), "backend": backend, "command": script.text}
    context.facts.update(facts)
    outward = script.network or script.unsandboxed
    context.log_start(sync=outward, **facts)
    if outward:
        context.taint(f"a command could reach the network: {visible_line(script.text[:200])}")
    elif context.session.untrusted:
        context.taint("a command ran, and it could read the paths that the policy marks untrusted")


@contextmanager
def _loopback(context: Context, script: Script) -> Iterator[int | None]:
    """The jobs' own. Not for a command with the network: any job could use its proxy."""
    ports = context.policy.network.host_ports
    fd = None if script.privileged else open_loopback(context.session.plan.folder, ports)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


def _run(context: Context, script: Script, timeout: float, judge: Judge | None) -> Ran:
    session = context.session
    backend = session.backend(confined=not script.unsandboxed)
    _announce(context, script, backend.name)
    with starting(session) as start, _loopback(context, script) as loopback:
        job = _job(context, script, timeout)  # which looks for hidden files, and so lists every folder
        start = start._replace(listed=session.workspace.listing())
        outcome = backend.run(dataclasses.replace(job, judge=judge, loopback=loopback))
        _note_ending(context.facts, outcome)
        left_out = take_effects(context, outcome.effects, start) if outcome.effects else {}
    context.installs = script.network and not script.unsandboxed
    only_read = script.read_only or (judge and judge.only_read and not outcome.effects)
    context.is_evidence = not only_read and outcome.stopped != "refused"
    hints = _note_unhonoured(context, backend.name) + jobs.out_of_reach(session)
    if context.policy.network.host_ports and backend.name not in ("namespaces", "none"):
        hints.append(f"the {backend.name} backend does not carry network.host_ports; namespaces does.")
    outcome = dataclasses.replace(outcome, hints=(*outcome.hints, *hints))
    if judge:
        context.facts["rules"] = list(dict.fromkeys([*script.rules, *judge.rules]))
    return Ran(outcome, backend.name, timeout, left_out, judge.refusal if judge else None)


def _note_ending(facts: dict[str, Any], outcome: Outcome) -> None:
    """A first try, which was stopped to ask the person, may have left its own facts."""
    earlier, started = facts.get("processes", []), facts.get("processes_started", 0)
    facts.pop("stopped", None)
    facts |= jobs.ending_facts(outcome)
    if earlier:
        facts |= {"processes": earlier + facts["processes"], "processes_started": started + outcome.started}


def _note_unhonoured(context: Context, backend: str) -> list[str]:
    """Tell the reviewer which git settings the command went without. Returns the same for the agent."""
    remarks = git.unhonoured(context.view, sees_system=backend in _ON_THIS_HOST)
    for_reviewer = {topic: remark.fact + remark.remedy for topic, remark in remarks.items()}
    context.notes = replace(context.notes, remarks=context.notes.remarks | for_reviewer)
    return [remark.fact for remark in remarks.values() if remark.fact]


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
        proxy = session.equipment.proxy(policy.network.allow, record, HostQuestions(context, script.text))
    is_scratch = partial(session.is_scratch, view)
    seen = git.prepare(view)
    script = git.refreshing(script, view)
    spans = context.masker.spans
    job = Job(script, seen, policy, *folders, timeout, is_scratch, secrets, proxy, context.cancel, spans)
    return dataclasses.replace(job, reached=partial(reached, session, context.call))
