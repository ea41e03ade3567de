"""The person's side of a plan in the making: wait, comment, go back through its steps, see its jobs."""

import json
import signal
from contextlib import suppress
from functools import partial

import click
import msgspec

from agentguard.base.display import count, visible_line
from agentguard.cli.completion import planned_paths
from agentguard.cli.options import Options
from agentguard.cli.publishing import listen, publish_option
from agentguard.cli.terminal.output import finish, progress, say, show
from agentguard.cli.which_plan import waiting
from agentguard.reports.describe import local_time
from agentguard.results import JobInfo

_TIMED_OUT = 124
_LONGEST_ABOUT = 70


@click.command()
@click.argument("place", metavar="PATH[:LINE]", shell_complete=planned_paths)
@click.argument("text")
@click.pass_obj
def comment(options: Options, place: str, text: str) -> None:
    """Tell the agent something about a file or a line.

    Lines are counted as the plan has the file.

    $ agentguard comment src/app.py:42 'Use the existing helper.'
    """
    finish(waiting(options, ask=True).comment(options.path(place), text))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a list of step, time, tool, digest and title.")
@click.pass_obj
def steps(options: Options, as_json: bool) -> None:
    """List the calls that changed the plan. A star marks where it stands.

    $ agentguard steps
    """
    guard = waiting(options)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(guard.steps())))
        return
    plan, lines = guard.status(), []
    for it in guard.past().steps:
        here = "*" if plan and plan.digest == it.after else " "
        about = visible_line(it.title[:_LONGEST_ABOUT]) + "..." * (len(it.title) > _LONGEST_ABOUT)
        lines.append(f" {here}{it.step:>4}  {local_time(it.time)}  {it.after[:12]}  {it.by:<15} {about}")
    show("\n".join(lines) or f"Plan {guard.plan_name} has no steps.")


@click.command()
@click.argument("step", type=int)
@click.pass_obj
def rewind(options: Options, step: int) -> None:
    """Make the plan what it was after a step, or empty for 0. Later steps stay reachable.

    $ agentguard rewind 3
    """
    guard = waiting(options, ask=True)
    with progress("rewinding"):
        result = guard.rewind(step)
    finish(result)


@click.command()
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0), help="Then exit with 124.")
@click.pass_obj
def wait(options: Options, timeout: float | None) -> None:
    """Wait until a plan is submitted.

    Any of the workspace's counts, unless one is named.

    $ agentguard wait && agentguard review
    """
    plan = options.guard().wait(timeout, any_plan=not options.plan_was_named)
    if plan is None:
        click.echo("No plan was submitted.", err=True)
        raise click.exceptions.Exit(_TIMED_OUT)
    click.echo(f"Plan {plan.name} is submitted: {count(plan.total, 'path')}, digest {plan.digest[:12]}.")


def job_lines(jobs: list[JobInfo]) -> list[str]:
    lines = []
    for it in jobs:
        command = f"wrap {it.command}" if it.wrapped else it.command
        ports = f"  (listens on {', '.join(map(str, it.ports))})" if it.ports else ""
        lines.append(visible_line(f"  {it.job}  {local_time(it.time)}  [{it.plan}] {command}{ports}"))
    return lines


@click.command()
@click.option("--stop", metavar="JOB", help="End this one. The agent is told.")
@publish_option
@click.option("--json", "as_json", is_flag=True, help="Print them as a list, with their plans and ports.")
@click.pass_obj
def jobs(options: Options, stop: str | None, publish: tuple[int, ...], as_json: bool) -> None:
    """List the jobs and wrapped clients, open a port, or stop a job.

    A published port leads to the same one in the plan, until Ctrl-C.

    $ agentguard jobs
    $ agentguard jobs --publish 5173
    $ agentguard jobs --stop 3f9a1c07b2e4
    """
    if publish and (as_json or stop is not None):
        raise click.UsageError("--publish takes neither --stop nor --json.")
    guard = options.guard()
    if publish:
        plan = guard.plan_to_publish(publish, options.plan if options.plan_was_named else None)
        listeners = listen(publish, f"the plan {plan}, until Ctrl-C")
        with suppress(KeyboardInterrupt), guard.publishing(plan, listeners, partial(say, err=True)):
            while True:
                signal.pause()
        return
    if stop is not None:
        finish(guard.stop_job(stop))
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(guard.jobs())))
    else:
        show("\n".join(job_lines(guard.jobs())) or "No job is running.")
