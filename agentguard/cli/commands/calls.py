"""One shell command for each tool, and `call` for any. These are all that the wrappers reach."""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from typing import Any

import click

from agentguard.base.text import decode_document
from agentguard.cli.caller import caller
from agentguard.cli.inputs import parse_json, read_input
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal, finish, progress, say, status_of
from agentguard.errors import GuardError
from agentguard.results import Result, error_result

_PATH = click.Path(readable=False)  # for completion only: the guard judges paths
_NEXT = "`agentguard approve` shows the plan and asks whether to apply it; `agentguard reject` drops it."
_encoding = click.option("--encoding", metavar="NAME", help="Of a file that is not UTF-8, such as cp1252.")


def _may_ask() -> bool:
    options: Options = click.get_current_context().obj
    return options.prompts and at_terminal()


def _call(tool: str, arguments: Any, ask: bool) -> Result:
    options: Options = click.get_current_context().obj
    if options.caller:
        return options.caller.call(tool, arguments)
    approver = None
    if ask:
        from agentguard.cli.terminal.prompts import own_approver

        approver = own_approver
    with progress("working"):
        guard = options.guard(approver=approver)
        guard.refuse_jobs()
        return guard.call(tool, arguments)


def _use(tool: str, **arguments: Any) -> Result:
    """Options that were not given are left to the tool's own defaults."""
    given = {name: value for name, value in arguments.items() if value is not None and value is not False}
    result = _call(tool, given, ask := _may_ask())
    if ask and result.status == "pending" and tool != "submit_plan":  # its output speaks to a model
        click.get_current_context().call_on_close(lambda: say(_NEXT, err=True))
    return result


@click.command("list")
@click.argument("path", type=_PATH, required=False)
@click.option("--glob", metavar="PATTERN", help="Only names that match.")
@click.option("--depth", type=int, metavar="N", help="How many levels of folders to enter.")
def list_files(**arguments: Any) -> None:
    """List files as the plan would leave them.

    $ agentguard list src --glob '*.py'
    """
    finish(_use("list_files", **arguments))


@click.command()
@click.argument("path", type=_PATH)
@click.option("--offset", type=int, metavar="N", help="The first line, from 1.")
@click.option("--limit", type=int, metavar="N", help="How many lines.")
@_encoding
def read(**arguments: Any) -> None:
    """Read a file as the plan would leave it.

    $ agentguard read calc.py --offset 20 --limit 40
    """
    finish(_use("read_file", **arguments))


@click.command()
@click.argument("pattern")
@click.argument("path", type=_PATH, required=False)
@click.option("--glob", metavar="PATTERN", help="Only files that match.")
@click.option("--context", type=int, metavar="N", help="Also show N lines before and after each match.")
@click.option("-l", "--files-only", is_flag=True, help="Only name the files that hold a match.")
def search(**arguments: Any) -> None:
    """Search the content of files for a regular expression.

    $ agentguard search 'def \\w+' src --glob '*.py'
    """
    finish(_use("search_files", **arguments))


@click.command()
@click.argument("path", type=_PATH)
@_encoding
def write(path: str, encoding: str | None) -> None:
    """Stage a file whose content is standard input.

    $ echo 'Hello' | agentguard write notes.md
    """
    content = read_input("-").decode(errors="surrogateescape")
    finish(_use("write_file", path=path, content=content, encoding=encoding))


@click.command()
@click.argument("path", type=_PATH)
@click.argument("texts", metavar="OLD NEW", nargs=-1)
@click.option("--old", metavar="TEXT", help="OLD, for text that starts with a dash.")
@click.option("--new", metavar="TEXT", help="NEW, likewise.")
@click.option(
    "--edit", "pairs", nargs=2, multiple=True, metavar="OLD NEW", help="One of several: all or none."
)
@click.option("--replace-all", is_flag=True, help="Replace every match; otherwise there must be just one.")
@_encoding
def edit(
    path: str,
    texts: tuple[str, ...],
    old: str | None,
    new: str | None,
    pairs: tuple[tuple[str, str], ...],
    **more: Any,
) -> None:
    """Stage the replacement of exact text in a file.

    $ agentguard edit calc.py 'a - b' 'a + b'
    $ agentguard edit calc.py --edit 'a - b' 'a + b' --edit 'def sub' 'def add'
    """
    if len(texts) != (0 if pairs else [old, new].count(None)):
        raise click.UsageError("Give the old text and the new text, once each. Quote text that has spaces.")
    rest = iter(texts)
    old, new = (next(rest, None) if text is None else text for text in (old, new))
    edits = [{"old": before, "new": after} for before, after in pairs]
    finish(_use("edit_file", path=path, old=old, new=new, edits=edits or None, **more))


@click.command()
@click.argument("source", type=_PATH)
@click.argument("destination", type=_PATH)
def move(**arguments: Any) -> None:
    """Stage the move of a file or folder.

    $ agentguard move calc.py src/calc.py
    """
    finish(_use("move_file", **arguments))


@click.command()
@click.argument("path", type=_PATH)
@click.option("-r", "--recursive", is_flag=True, help="A folder, with all that it holds.")
def delete(**arguments: Any) -> None:
    """Stage the deletion of a file or folder.

    $ agentguard delete --recursive old_docs
    """
    finish(_use("delete_file", **arguments))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--cwd", type=_PATH, metavar="FOLDER", help="Where to run it, from the workspace's root.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop it after this long.")
@click.option("--background", is_flag=True, help="As a job, while `serve` runs.")
@click.argument("argv", nargs=-1, required=True)
def run(cwd: str | None, timeout: float | None, background: bool, argv: tuple[str, ...]) -> None:
    """Run an allowed command in the sandbox, on the plan.

    What it does to files joins the plan. A single argument is a command string, which may hold pipes and
    `&&`. Once the command has started, the exit status is its own, or 124 on a timeout.

    $ agentguard run -- pytest -q
    $ agentguard run 'git log --oneline | head -5'
    """
    command = argv[0] if len(argv) == 1 else list(argv)
    result = _use("run_command", command=command, cwd=cwd, timeout_seconds=timeout, background=background)
    code = 124 if result.data.get("timed_out") else result.data.get("exit_code")
    if code is not None and code < 0:  # ended by a signal
        code = 128 - code
    # A command that succeeded, but whose effects were refused, must not look like a success.
    finish(result, code or None)


@click.command("job")
@click.argument("job")
@click.option(
    "--wait", "wait_seconds", type=float, metavar="SECONDS", help="First wait this long for its end."
)
@click.option("--stop", is_flag=True, help="End it.")
def check_job(**arguments: Any) -> None:
    """Get a job's new output, wait for it, or stop it.

    Jobs belong to `serve`, so only ag-job finds them.

    $ agentguard job 3f9a1c07b2e4 --wait 30
    """
    finish(_use("check_job", **arguments))


@click.command("diff")
def show_plan() -> None:
    """Show the plan as the agent sees it, with known secrets masked.

    $ agentguard diff
    """
    finish(_use("show_plan"))


@click.command()
@click.argument("path", type=_PATH)
def discard(path: str) -> None:
    """Drop the plan's changes at a path.

    $ agentguard discard calc.py
    """
    finish(_use("discard_changes", path=path))


@click.command()
@click.argument("summary", required=False)
@click.option("-m", "--message", metavar="SUMMARY", help="The summary, as an option.")
def submit(summary: str | None, message: str | None) -> None:
    """Put the plan up for review, saying what changes and why.

    $ agentguard submit 'Fix add(), which subtracted'
    """
    if (summary is None) == (message is None):
        raise click.UsageError("Give one summary: what changes, and why.")
    finish(_use("submit_plan", summary=message if summary is None else summary))


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON | -]", default="{}")
def call(tool: str, arguments: str) -> None:
    """Call any tool, and print one result as JSON.

    The arguments are a JSON object; with `-` it is read from standard input.

    $ agentguard call read_file '{"path": "calc.py"}'
    """
    ask = _may_ask()
    try:
        if arguments == "-":
            arguments = decode_document(read_input("-"), "standard input", "invalid_arguments")
        # Questions, and whatever a custom tool prints, must stay out of the JSON.
        with nullcontext() if caller() else redirect_stdout(sys.stderr):
            result = _call(tool, parse_json(arguments, "the arguments"), ask)
    except (GuardError, OSError) as error:
        result = error_result(error)
    say(json.dumps(result.to_dict()))
    raise click.exceptions.Exit(status_of(result))
