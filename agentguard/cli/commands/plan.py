"""`agentguard plan FILE`: rehearse a file of steps, all of them or none."""

import json
from itertools import chain
from typing import Any

import click

from agentguard.base.display import visible, visible_line
from agentguard.cli.inputs import read_input
from agentguard.cli.options import Options
from agentguard.cli.plan_file import PlannedCall, parse_steps
from agentguard.cli.terminal.output import progress, say, show, status_of, tell_notices
from agentguard.core.review.summary import render
from agentguard.results import Result

_SUBJECTS = ("command", "pattern", "path", "source", "destination")
_PATHS = ("path", "source", "destination", "cwd")
_WHERE = {"run_command": "cwd", "list_files": "path", "search_files": "path"}  # which may be left out


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.pass_obj
def plan(options: Options, file: str) -> None:
    """Dry-run a file of steps into the plan, and show the diff.

    FILE (or `-`) holds JSON Lines, a JSON array, or TOML [[steps]]. Each step has `tool` and `arguments`.
    Nothing is applied. If a step is refused or fails, the plan is left as it was. A command's step goes on
    after another status than 0 if it has `check = false`.

    $ echo '{"tool": "delete_file", "arguments": {"path": "a"}}' > steps.jsonl
    $ agentguard plan steps.jsonl
    """
    name = "standard input" if file == "-" else file
    steps = parse_steps(read_input(file), name)
    guard = options.guard()
    with guard.atomic():
        for step in steps:
            with progress(f"step {step.number} of {len(steps)}"):
                result = guard.call(step.tool, _from_here(step, options))
            tell_notices(result)
            click.echo(f"step {step.number}: {_subject(step)}: {_verdict(result)}")
            if failure := _failure(step, result):
                say(f"{visible_line(name)}, step {step.number} (line {step.line}): {failure}", err=True)
                say("Nothing was written. The plan is as it was before.", err=True)
                raise click.exceptions.Exit(status_of(result) or 1)
            if result.data.get("exit_code"):
                say(_printed(result))
    click.get_current_context().with_resource(guard.reading())
    with progress("preparing the diff"):
        review = guard.review()
        parts = render(review)
        head = next(parts)
    click.echo()
    show(chain([head], parts), page=False)
    if not review.empty:
        click.echo(f"\nNothing is applied yet. To apply it: agentguard approve --digest {review.digest[:12]}")


def _from_here(step: PlannedCall, options: Options) -> Any:
    """The step's arguments, with its paths taken from the folder where the person stands."""
    if options.below == "." or not isinstance(step.arguments, dict):
        return step.arguments
    default = {_WHERE[step.tool]: "."} if step.tool in _WHERE else {}
    arguments = default | step.arguments
    paths = (key for key in _PATHS if isinstance(arguments.get(key), str))
    return arguments | {key: options.path(arguments[key]) for key in paths}


def _failure(step: PlannedCall, result: Result) -> str:
    if result.error or result.data.get("stopped"):
        return visible(result.output)
    if step.check and (code := result.data.get("exit_code")):
        hint = "hint: to go on after this command, give its step `check = false`."
        return f"the command exited with {code}\n{_printed(result)}{hint}"
    return ""


def _printed(result: Result) -> str:
    printed = visible(result.data["stdout"] + result.data["stderr"])
    return "".join(f"  | {line}\n" for line in printed.splitlines())


def _subject(step: PlannedCall) -> str:
    given = step.arguments if isinstance(step.arguments, dict) else {}
    values = [given[key] for key in _SUBJECTS if key in given]
    words = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
    text = visible_line(" ".join([step.tool, *words]))
    return text if len(text) <= 120 else f"{text[:117]}..."


def _verdict(result: Result) -> str:
    if limit := result.data.get("stopped"):
        return f"stopped by {limit}"
    code = result.data.get("exit_code")
    return f"{result.status}, exit status {code}" if code else result.status
