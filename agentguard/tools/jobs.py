"""check_job, and what a model is told of a command in the background."""

import time
from typing import Annotated

from agentguard.base.display import count, stage_statuses, visible_line
from agentguard.core.call.context import Context, Reply
from agentguard.core.call.jobs import find
from agentguard.core.policy import machine
from agentguard.core.run.job import RunningJob
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.errors import Invalid
from agentguard.tools.command import printed
from agentguard.tools.tool import tool

_TICK_SECONDS = 0.05


# Starting the job was what the policy judged, so looking at it needs no permission.
@tool(category="commands", permission=ToolPermission.PURE, side_effect=SideEffectLevel.REVERSIBLE)
def check_job(
    context: Context,
    job: Annotated[str, "From run_command."],
    wait_seconds: Annotated[float, "First wait this long for it to end."] = 0,
    stop: bool = False,
) -> Reply:
    """Get a background job's new output, wait for it, or stop it."""
    most = context.policy.limits.max_timeout_seconds
    if not 0 <= wait_seconds <= most:
        raise Invalid(
            "invalid_arguments", f"wait_seconds must be from 0 to {most:g}", "call it again to wait on."
        )
    found = find(context.session, job)
    deadline = time.monotonic() + wait_seconds
    while time.monotonic() < deadline and not (context.cancel and context.cancel.is_set()):
        if found.run.wait(min(_TICK_SECONDS, wait_seconds)):
            break
    if stop:
        found.close()
    is_running = not found.run.wait(0)  # before the output is taken, so that none is left behind
    output, outcome = found.output.take(is_last=not is_running), None if is_running else found.run.outcome
    notes, content = printed(output, context)
    lines = [f"The job {job} is running."] if is_running else _ending(found)
    if found.run.is_behind():
        lines.append(
            "The plan has changed since it started, and it has not seen that. Start it again if it must."
        )
    data = {
        "running": is_running,
        "exit_code": outcome.exit_code if outcome else None,
        "stdout": output.stdout.decode(errors="replace"),
        "stderr": output.stderr.decode(errors="replace"),
        "stopped": outcome.stopped if outcome else None,
        "truncated": output.truncated,
    }
    return Reply("\n".join(lines + notes), content, data)


def _ending(job: RunningJob) -> list[str]:
    outcome = job.run.outcome
    if outcome is None:
        return [f"The job {job.info.job} was lost: {job.run.failure}"]
    lines = [f"The job {job.info.job} has ended with exit code {outcome.exit_code}."]
    if outcome.pipelines:
        lines.append(f"{stage_statuses(outcome.pipelines).capitalize()}.")
    if outcome.stopped == "cancelled":
        lines.append("It was stopped on request.")
    elif outcome.stopped == "timeout_seconds":
        lines.append(f"It was stopped after its {job.run.timeout_seconds:g} s.")
    elif outcome.stopped == "refused" and job.judge:
        lines.append(str(job.judge.refusal or "It met a program that needs a yes: run it in the foreground."))
    elif outcome.stopped:
        limit = machine.setting(job.run.policy, f"limits.{outcome.stopped}")
        lines.append(f"Stopped at the limit {limit} under [limits].")
    elif why := job.lost_scratch or job.run.failure:
        lines.append(f"What it wrote to scratch was dropped: {why}.")
    if outcome.effects:
        lines.append(f"Its changes to {count(len(outcome.effects), 'path')} did not join the plan.")
    return lines + [f"hint: {visible_line(hint)}" for hint in outcome.hints]
