"""run_command, and what a model is told of a command that ran."""

from typing import Annotated

from agentguard.core.command import Ran, propose
from agentguard.core.context import Context, Question, Reply
from agentguard.core.display import some, visible_line
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.sandbox.output import as_shown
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
) -> Reply | Question:
    """Run a command in a sandbox, if allowed. It sees your plan, and the files it changes join the plan."""
    done = propose(context, command, cwd, timeout_seconds)
    return _reply(done, context) if isinstance(done, Ran) else done


def _reply(ran: Ran, context: Context) -> Reply:
    outcome, backend, timeout, refused, refusal = ran
    shown = as_shown(outcome, context.masker.spans)
    stdout, stderr = (stream.decode(errors="replace") for stream in (shown.stdout, shown.stderr))
    where = "NOT SANDBOXED" if backend == "none" else f"sandbox: {backend}"
    lines = [f"exit code {outcome.exit_code} ({where})"]
    if outcome.stopped == "timeout_seconds":
        lines.append(f"Timed out after {timeout:g} s; its file changes were dropped. Pass timeout_seconds.")
    elif outcome.stopped == "cancelled":
        lines.append("Cancelled; its file changes were dropped.")
    elif outcome.stopped == "refused":
        lines.append("Stopped before that program started; the command's file changes were dropped.")
    elif outcome.stopped:
        limit = f"{outcome.stopped} = {getattr(context.policy.limits, outcome.stopped):,}"
        lines.append(f"Stopped at the limit {limit} under [limits]; its file changes were dropped.")
    if shown.overwritten:
        lines.append("Text that the command overwrote or erased is left out, as on a terminal.")
    if shown.truncated:
        lines.append("The output is cut in the middle.")
    for why in dict.fromkeys(refused.values()):
        paths = sorted(path for path in refused if refused[path] == why)
        lines.append(f"Left out of the plan ({visible_line(why)}): {some(paths)}")
    hints = [*outcome.hints, *_about_readable(context, backend)]
    lines += [f"hint: {visible_line(hint)}" for hint in hints]
    labelled = stderr and (("\n" if stdout[-1:] not in ("", "\n") else "") + f"[stderr]\n{stderr}")
    data = {
        "exit_code": outcome.exit_code,
        "stdout": outcome.stdout.decode(errors="replace"),
        "stderr": outcome.stderr.decode(errors="replace"),
        "timed_out": outcome.stopped == "timeout_seconds",
        "stopped": outcome.stopped,
        "truncated": outcome.truncated,
        "backend": backend,
        "usage": dict(outcome.usage),
        "left_out": sorted(refused)[:1000],
    }
    if outcome.processes is not None:
        data |= {"processes": list(map(list, outcome.processes)), "processes_started": outcome.started}
    return Reply("\n".join(lines), stdout + labelled, data, refusal=refusal)


def _about_readable(context: Context, backend: str) -> list[str]:
    if not context.policy.paths.readable:
        return []
    from agentguard.sandbox.readable import shortfalls

    return shortfalls(context.view.workspace, backend)
