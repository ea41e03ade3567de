"""Start a command in the background; find and stop those that run."""

import time
from contextlib import suppress

from agentguard.base.display import count, visible_line
from agentguard.base.storage import remove_tree
from agentguard.core.backend import LiveBackend
from agentguard.core.call.context import Context, Question
from agentguard.core.call.permit import Command, permit_for
from agentguard.core.call.preparing import (
    announce,
    judge_for,
    start_folder,
    ties_for,
    timeout_for,
)
from agentguard.core.plan import jobs
from agentguard.core.policy import always, machine
from agentguard.core.run.job import Output, RunningJob, log_lost
from agentguard.core.run.publish import listed
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, GuardError, Invalid
from agentguard.results import Result, error_result

_PATIENCE_SECONDS = 10
_MOST_ENDED = 50  # whose last output a guard keeps


def start_job(
    context: Context, command: Command, cwd: str, seconds: float | None, output: Output
) -> RunningJob | Question:
    session, limits = context.session, context.policy.limits
    backend = _backend(session)
    life = timeout_for(context.policy, seconds, limits.job_seconds, "job_seconds")
    folder = start_folder(context.view, cwd)
    script, asks, why = permit_for(session, command, folder, context.view)
    context.facts["rules"] = list(script.rules)
    text = f"start {visible_line(script.text)} in {visible_line(folder or '.')}, in the background"
    if asks and not (context.answers or script.network or script.unsandboxed):
        return Question(f"{text} ({why})", always.offer(context.policy, script))
    agreed = any(context.answers.values())
    if script.unsandboxed or (asks and not agreed):
        message = f"{visible_line(script.text)} cannot be a job: {why or 'it runs outside the sandbox'}"
        raise Denied("approval_required", message, "send it without background, so that it can wait.")
    announce(context, script, backend.name)
    from agentguard.core.live.follower import for_job

    # What a person allowed the network or a secret must not be given other code afterwards.
    following = None if script.privileged or script.read_only else for_job(session)
    running = RunningJob(session, context.call, script, context.arguments.get("cwd", "."), life, output)
    ties, judge = ties_for(context, script, judge=None), judge_for(context, script, agreed)
    running.start(backend, ties, judge, following)
    _keep(session, running)
    context.facts["job"] = running.info.job
    return running


def _backend(session: Session) -> LiveBackend:
    """Raises where no job can start now."""
    instead = "run it in the foreground, with a larger timeout_seconds."
    if session.rehearsing or not session.keeps_jobs:
        lasting = "the MCP server, Python, or the ag-* wrappers while `agentguard serve` runs"
        hint = f"{instead} Jobs need a guard that lasts: {lasting}."
        raise Denied("jobs_unavailable", "a job would end with this one call's process", hint)
    name = session.policy.sandbox.backend
    backend = session.backend() if name in ("auto", "namespaces") else None
    if not isinstance(backend, LiveBackend):
        message = f"the {backend.name if backend else name} backend has no private loopback, and runs no jobs"
        raise Denied(
            "jobs_unavailable", message, f"{instead} `agentguard doctor` says how to get namespaces."
        )
    _clear_lost(session)
    if len(jobs.running(session.plan.folder)) >= (most := session.policy.limits.jobs):
        hint = f"stop one with check_job. {machine.who_can_change(session.policy, 'limits.jobs')}"
        raise Denied("limit_exceeded", f"a plan may have {count(most, 'job')} running", hint)
    return backend


def out_of_reach(session: Session) -> list[str]:
    """Hints for a command that could not join a job, since either would reach the other's host ports."""
    ports = set(session.policy.network.host_ports)
    return [
        f"it did not share the loopback of job {it.info.job}, which has other host_ports: start that again."
        for it in jobs.running(session.plan.folder)
        if it.host_ports != ports
    ]


def _keep(session: Session, job: RunningJob) -> None:
    ended = [name for name, it in session.jobs.items() if isinstance(it, RunningJob) and it.run.wait(0)]
    for name in ended[:-_MOST_ENDED]:
        del session.jobs[name]
    session.jobs[job.info.job] = job


def find(session: Session, name: str) -> RunningJob:
    if not isinstance(job := session.jobs.get(name), RunningJob):
        known = [it.info.job for it in jobs.running(session.plan.folder) if it.info.job in session.jobs]
        hint = f"running are {', '.join(known)}." if known else "a job ends with the guard that started it."
        raise Failed("not_found", f"there is no job {visible_line(name[:80])}", hint)
    return job


def stop(session: Session, name: str) -> Result:
    """The person's. It takes no lock, so it works while a command runs."""
    try:
        info = next((it for it in listed(session) if it.job == name), None)
        if info is None:
            hint = "`agentguard jobs` lists them."
            raise Failed("not_found", f"no job {visible_line(name[:80])} is running", hint)
        if info.wrapped:
            raise Invalid("invalid_arguments", f"{name} is a wrapped client", "exit it at its own terminal.")
        session.record("job_stop_requested", job=name, by=session.approver_name, plan=info.plan)
        folder = f"{session.state}/plans/{info.plan}/jobs/{name}"
        with suppress(FileNotFoundError):  # it has just ended
            open(f"{folder}/stop", "w").close()
    except (GuardError, OSError) as error:
        return error_result(error)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while jobs.is_held(folder) and time.monotonic() < deadline:
        time.sleep(0.02)
    return Result("ok", f"{'Asked to stop' if jobs.is_held(folder) else 'Stopped'} the job {name}.")


def _clear_lost(session: Session) -> None:
    """What killed guards left. The caller holds `writing()`, so no job is just starting."""
    folders = jobs.job_folders(session.plan.folder)
    held = set(filter(jobs.is_held, folders))
    for folder in set(folders) - held:
        if listing := jobs.listing_in(folder):
            log_lost(session, listing.info.job)
        if listing or not held:  # else it may be a /tmp that a job still writes to
            with suppress(OSError):
                remove_tree(folder)
