"""run_command, and what a model is told of a command that ran."""

from typing import Annotated

from agentguard.base.display import some, stage_statuses, visible_line
from agentguard.core import git
from agentguard.core.backend import DROPPING, Outcome
from agentguard.core.call.command import Finished, propose
from agentguard.core.call.context import Context, Question, Reply
from agentguard.core.call.jobs import start_job
from agentguard.core.policy import machine
from agentguard.core.run.job import RunningJob
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.sandbox.output.collect import NewOutput, as_shown
from agentguard.tools.tool import tool


@tool(category="commands", permission=ToolPermission.WRITE_LOCAL, side_effect=SideEffectLevel.REVERSIBLE)
def run_command(
    context: Context,
    command: Annotated[
        str | list[str],
        "Such as `pytest -q`. Quotes, globs, | && || ; > and <<'EOF' work; all of bash if the policy allows.",
    ],
    cwd: Annotated[str, "A folder in the workspace."] = ".",
    timeout_seconds: float | None = None,
    background: Annotated[bool, "For a server or a long build: returns a job for check_job."] = False,
) -> Reply | Question:
    """Run a command in a sandbox, if allowed. It sees your plan, and the files it changes join the plan."""
    if background:
        output = NewOutput(context.policy.limits.shown_bytes, context.masker.spans)
        job = start_job(context, command, cwd, timeout_seconds, output)
        return job if isinstance(job, Question) else _started(job)
    done = propose(context, command, cwd, timeout_seconds)
    return _reply(done, context) if isinstance(done, Finished) else done


def _started(job: RunningJob) -> Reply:
    edits = "It sees your edits at once" if job.follows else "It keeps the files as they are now"
    text = (
        f"Started the job {job.info.job}; check_job gives its output. {edits}."
        " The files that it writes do not join the plan."
    )
    where = (
        " It has a loopback of its own." if job.run.script.privileged else " Commands reach it on localhost."
    )
    return Reply(text + where, data={"job": job.info.job})


def printed(outcome: Outcome, context: Context) -> tuple[list[str], str]:
    """What there is to say of a command's output, and that output as a terminal would show it."""
    shown = as_shown(outcome, context.masker.spans)
    stdout, stderr = (stream.decode(errors="replace") for stream in (shown.stdout, shown.stderr))
    notes = []
    if shown.overwritten:
        notes.append("Text that the command overwrote or erased is left out, as on a terminal.")
    if shown.truncated:
        notes.append("The output is cut in the middle.")
    labelled = stderr and (("\n" if stdout[-1:] not in ("", "\n") else "") + f"[stderr]\n{stderr}")
    return notes, stdout + labelled


def _reply(ran: Finished, context: Context) -> Reply:
    outcome, backend, timeout, refused, refusal = ran
    notes, content = printed(outcome, context)
    where = "NOT SANDBOXED" if backend == "none" else f"sandbox: {backend}"
    lines = [f"exit code {outcome.exit_code} ({where})"]
    if outcome.pipelines:
        lines.append(f"{stage_statuses(outcome.pipelines).capitalize()}.")
    kept = "were dropped" if outcome.stopped in DROPPING else "so far are kept, and may be half done"
    if outcome.stopped == "timeout_seconds":
        option = "--timeout" if context.shell else "timeout_seconds"
        lines.append(f"Timed out after {timeout:g} s; its file changes {kept}. Pass {option}.")
    elif outcome.stopped == "cancelled":
        lines.append(f"Cancelled; its file changes {kept}.")
    elif outcome.stopped == "refused":
        lines.append(f"Stopped before that program started; the command's file changes {kept}.")
    elif outcome.stopped:
        limit = machine.setting(context.policy, f"limits.{outcome.stopped}")
        lines.append(f"Stopped at the limit {limit} under [limits]; its file changes {kept}.")
    lines += [] if context.shell else notes  # these are about the excerpt
    for why in dict.fromkeys(refused.values()):
        paths = sorted(path for path in refused if refused[path] == why)
        lines.append(f"Left out of the plan ({visible_line(why)}): {some(paths)}")
    hints = [*outcome.hints, *_about_readable(context, backend)]
    if b"git" in outcome.complaints.lower() or b"fatal: " in outcome.complaints:
        hints += git.withheld(context.view.workspace)
    if b"promisor remote" in outcome.complaints:
        hints += git.unfetched(context.view.workspace)
    lines += [f"hint: {visible_line(hint)}" for hint in hints]
    data = {
        "exit_code": outcome.exit_code,
        "stdout": outcome.stdout.decode(errors="replace"),
        "stderr": outcome.stderr.decode(errors="replace"),
        "timed_out": outcome.stopped == "timeout_seconds",
        "stopped": outcome.stopped,
        "pipelines": list(map(list, outcome.pipelines)),
        "truncated": outcome.truncated,
        "backend": backend,
        "usage": dict(outcome.usage),
        "left_out": sorted(refused)[:1000],
    }
    if outcome.processes is not None:
        data |= {"processes": list(map(list, outcome.processes)), "processes_started": outcome.started}
    return Reply("\n".join(lines), content, data, refusal=refusal)


def _about_readable(context: Context, backend: str) -> list[str]:
    if not context.policy.paths.readable:
        return []
    from agentguard.sandbox.hostenv.readable import shortfalls

    return shortfalls(context.view.workspace, backend)
