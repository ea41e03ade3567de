"""A command: judge it, then run it confined on the plan's view, or leave it waiting as an action."""

import dataclasses
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.backend import Outcome, no_input
from agentguard.core.call import jobs
from agentguard.core.call.context import Context, Question, Reply
from agentguard.core.call.effects import starting, take_effects
from agentguard.core.call.hidden_hints import hidden_hints
from agentguard.core.call.permit import Command, Permit, permit_for, weigh
from agentguard.core.call.preparing import (
    announce,
    judge_for,
    start_folder,
    ties_for,
    timeout_for,
    with_variables,
)
from agentguard.core.plan.notes import Action, Notes, new_id
from agentguard.core.policy import always
from agentguard.core.policy.script import Script
from agentguard.core.run.judge import Judge
from agentguard.core.run.run import Run, ending_facts
from agentguard.core.session import Session
from agentguard.errors import Denied, GuardError
from agentguard.results import Result

MAX_ACTIONS = 100
_ON_THIS_HOST = ("namespaces", "landlock", "none")  # the backends whose commands read this host's /etc


class Finished(NamedTuple):
    outcome: Outcome
    backend: str
    timeout_seconds: float
    left_out: dict[str, str]  # paths, each with the reason
    refusal: GuardError | None = None  # of a program that its shell was about to start


def propose(
    context: Context, command: Command, cwd: str, seconds: float | None
) -> Finished | Question | Reply:
    session = context.session
    if action := context.approved:  # the digest covered this very script
        return _run(context, action.script, action.timeout_seconds, judge_for(context, action.script, True))
    timeout = timeout_for(
        context.policy, seconds, context.policy.limits.timeout_seconds, "max_timeout_seconds"
    )
    folder = start_folder(context.view, cwd)
    permit = permit_for(session, command, folder, context.view)
    script = permit.script
    context.facts["rules"] = list(script.rules)
    stopped_for = next((question for question in context.answers if question.met), None)
    met = stopped_for.met if stopped_for else ()
    if not (permit.asks or met):
        judge = judge_for(context, script, False)
        ran = _run(context, with_variables(context, script), timeout, judge)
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
            return _run(context, with_variables(context, script), timeout, judge_for(context, script, True))
    return _queue(context, permit, folder, timeout, was_stopped=bool(met))


def check(session: Session, command: object, cwd: object) -> Result:
    """What `propose` would decide."""
    arguments, _ = session.tools.find("run_command", session.policy).prepare({"command": command, "cwd": cwd})
    view = session.view()
    folder = start_folder(view, arguments.get("cwd", "."))
    permit = permit_for(session, arguments["command"], folder, view)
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


def _queue(context: Context, permit: Permit, cwd: str, timeout: float, *, was_stopped: bool) -> Reply:
    session, script = context.session, with_variables(context, permit.script, waits=True)
    if context.shell and context.shell.streams.has_input():
        raise no_input(f"it would have to wait for approval, without that: {permit.why}")
    waiting = session.plan.version().notes.actions
    same = [key for key, it in waiting.items() if (it.command, it.cwd) == (script.text, cwd)]
    if not same and len(waiting) >= MAX_ACTIONS:
        raise Denied("limit_exceeded", f"a plan holds at most {MAX_ACTIONS} actions", "call submit_plan.")
    action = Action(script.text, cwd, permit.why, script, timeout, session.policy_hash, session.policy_name)
    # The id is in the digest, so an approval that was used cannot run the same command a second time.
    context.notes = Notes(actions={same[0] if same else new_id(): action})
    so_far = "was stopped, and its file changes were dropped" if was_stopped else "has not run"
    return Reply(f"The command {so_far}. It waits as an action, to run once after approval: {permit.why}.")


def _run(context: Context, script: Script, timeout: float, judge: Judge | None) -> Finished:
    session = context.session
    backend = session.backend(confined=not script.unsandboxed)
    announce(context, script, backend.name)
    with starting(session) as outset:
        run = Run(session, script, timeout)
        outset = outset._replace(listed=run.listing.holds)
        ties = dataclasses.replace(ties_for(context, script, judge), interrupted=context.interrupts.append)
        outcome = run.to_end(ties)
        _note_ending(context.facts, outcome)
        left_out = {}
        if outcome.effects:
            builds = run.builds(outcome)
            left_out = take_effects(context, outcome.effects, outset, builds, was_killed=outcome.was_killed)
            if run.holds_branches and any(git.role_of(it) == "ref" for it in context.view.edits.values()):
                moves = git.moves_from(run.layers, context.view, run.version.notes.moves)
                context.notes = replace(context.notes, moves=moves)
    context.installs = script.network and not script.unsandboxed
    if context.installs:
        made = (edit._replace(installed=True) for edit in context.view.edits.values() if edit.old != edit.new)
        session.plan.caches.basis.add(made)
        session.plan.caches.share_downloads()
    only_read = script.read_only or (judge and judge.only_read and not outcome.effects)
    is_evidence = not only_read or run.has_failed_once(outcome)
    untaken = sorted(path for path in left_out if not git.role(path, False))
    context.evidence = (run, outcome, untaken) if is_evidence and outcome.stopped != "refused" else None
    hints = (
        hidden_hints(context.view, run, outcome)
        + _note_unhonoured(context, backend.name)
        + jobs.out_of_reach(session)
    )
    if context.policy.network.host_ports and backend.name not in ("namespaces", "none"):
        hints.append(f"the {backend.name} backend does not carry network.host_ports; namespaces does.")
    outcome = dataclasses.replace(outcome, hints=(*outcome.hints, *context.hints, *hints))
    if judge:
        context.facts["rules"] = list(dict.fromkeys([*script.rules, *judge.rules]))
    return Finished(outcome, backend.name, timeout, left_out, judge.refusal if judge else None)


def _note_ending(facts: dict[str, Any], outcome: Outcome) -> None:
    """A first try, which was stopped to ask the person, may have left its own facts."""
    earlier, started = facts.get("processes", []), facts.get("processes_started", 0)
    for fact in ("stopped", "pipelines"):
        facts.pop(fact, None)
    facts |= ending_facts(outcome)
    if earlier:
        facts |= {"processes": earlier + facts["processes"], "processes_started": started + outcome.started}


def _note_unhonoured(context: Context, backend: str) -> list[str]:
    """Tell the reviewer which git settings the command went without. Returns the same for the agent."""
    remarks = git.unhonoured(context.view, sees_system=backend in _ON_THIS_HOST)
    for_reviewer = {topic: remark.fact + remark.remedy for topic, remark in remarks.items()}
    context.notes = replace(context.notes, remarks=context.notes.remarks | for_reviewer)
    return [remark.fact for remark in remarks.values() if remark.fact]
