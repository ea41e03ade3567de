"""`run`: the person's own dry run, which stands in a command line as `env` or `time` does."""

import os
import re
from typing import Any

import click

from agentguard.base.display import some
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal, progress, say, status_of
from agentguard.cli.terminal.streams import own_streams
from agentguard.core.call.context import FromShell
from agentguard.results import Plan

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _variables(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str | None]:
    variables: dict[str, str | None] = {}
    for text in given:
        name, has_value, value = text.partition("=")
        if not _NAME.fullmatch(name):
            raise click.BadParameter(f"{name!r} is not a variable's name. Write NAME, or NAME=VALUE.")
        if not has_value and name not in os.environ:
            raise click.BadParameter(f"{name} is not set. Export it, or write {name}=VALUE.")
        variables[name] = value if has_value else None
    return variables


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--cwd", type=click.Path(readable=False), default=".", metavar="FOLDER", help="Run it there, not here."
)
@click.option(
    "--env",
    "variables",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_variables,
    help="Give it a variable: yours, or one with that value. Repeatable.",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop it after this long.")
@click.option("--background", is_flag=True, help="As a job. Only ag-run can, while `serve` runs.")
@click.argument("argv", nargs=-1, required=True)
@click.pass_obj
def run(
    options: Options,
    cwd: str,
    variables: dict[str, str | None],
    timeout: float | None,
    background: bool,
    argv: tuple[str, ...],
) -> None:
    """Dry-run a command: what it changes joins the plan.

    It gets your input, its output is yours, and a summary follows on standard error. A single argument is a
    command string, which may hold pipes and `&&`. Once it has started, the exit status is its own, or 124 on
    a timeout.

    $ agentguard run -- ruff format .
    $ agentguard run -- sqlite3 app.db < migration.sql
    $ agentguard run --env NODE_ENV=test 'npm test | tail'
    """
    arguments: dict[str, Any] = {"command": argv[0] if len(argv) == 1 else list(argv)}
    if (folder := options.path(cwd)) != ".":
        arguments["cwd"] = folder
    if timeout is not None:
        arguments["timeout_seconds"] = timeout
    if background:
        arguments["background"] = True
    approver = None
    if at_terminal():
        from agentguard.cli.terminal.prompts import own_approver

        approver = own_approver
    guard, faults = options.guard(approver=approver), list[OSError]()
    guard.refuse_jobs()
    with own_streams(guard, faults) as streams, progress(""):
        result = guard.run(arguments, FromShell(streams, variables))
    say(result.output, err=True)
    if result.plan and not result.error:
        say(_about(result.plan, options), err=True)
    if faults:
        raise faults[0]
    code = 124 if result.data.get("timed_out") else result.data.get("exit_code")
    # A command that succeeded, but whose effects were refused, must not look like a success.
    raise click.exceptions.Exit(code or status_of(result))


def _about(plan: Plan, options: Options) -> str:
    conflicts = f"In conflict with your own changes: {some(plan.conflicts)}.\n" if plan.conflicts else ""
    named = f" --plan {plan.name}" if options.plan_was_named else ""
    return f"{conflicts}Nothing of the plan is applied yet. `agentguard{named} approve` shows it and asks."
