"""`audit why`: who wrote a line or a commit, and what happened to a file."""

import os
import re
from collections.abc import Iterator

import click

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.cli.commands.audit.reading import (
    BULKY,
    events_in,
    json_lines,
    print_lines,
    rows,
)
from agentguard.cli.options import Options
from agentguard.core.state import Stored
from agentguard.errors import Invalid
from agentguard.reports import describe, timeline
from agentguard.reports.timeline import Filter

_PLACE = re.compile(r"(?P<path>.+):(?P<line>-?[0-9]{1,18})", re.DOTALL)


@click.command()
@click.argument("path", metavar="PATH:LINE | COMMIT | PATH")
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON; for a PATH, its events.")
@click.pass_obj
def why(options: Options, path: str, as_json: bool) -> None:
    """Say who wrote a line or a commit, or list what happened to a file.

    It names the call, the agent, the prompt, the tests that had passed, and who approved which digest.

    $ agentguard audit why src/calc.py:12
    $ agentguard audit why HEAD~2 --json
    $ agentguard audit why src/calc.py
    """
    from agentguard.reports.why import questions, words

    own, subject = Stored(options.workspace, options.state()), path
    path = options.path(subject)
    is_on_disk = bool(subject) and os.path.lexists(os.path.join(own.workspace, path))
    if not is_on_disk and (place := _PLACE.fullmatch(subject)):
        answer = questions.of_line(own, _file_behind(options, place["path"]), int(place["line"]))
        print_lines(json_lines([answer]) if as_json else words.of_line(answer, own.workspace))
    elif not is_on_disk and (commit := questions.of_commit(own, subject)):
        print_lines(json_lines([commit]) if as_json else words.of_commit(commit, own.workspace))
    elif subject and print_lines(_story(own.log, _inside(options, path), as_json)):
        return
    elif is_on_disk:
        click.echo(f"the log has nothing on {visible_line(path)}", err=as_json)
    else:
        message = f"`{visible_line(subject)}` is no commit, and no path on disk or in the log"
        hint = "give PATH:LINE, a path, or a commit's id, branch or tag, with any ~N or ^N."
        raise Invalid("not_found", message, hint)


def _inside(options: Options, path: str) -> str:
    if os.path.isabs(path) or is_within(path, ".."):
        message = f"{visible_line(path)} is outside the workspace {visible_line(options.workspace)}"
        raise Invalid("invalid_arguments", message, "run this in that file's project, or give -C.")
    return path


def _file_behind(options: Options, path: str) -> str:
    """A link's lines are those of the file that it leads to."""
    real = os.path.realpath(os.path.join(options.workspace, options.path(path)))
    return _inside(options, os.path.relpath(real, options.workspace))


def _story(folder: str, top: str, as_json: bool) -> Iterator[str]:
    """Every read and change of a file or folder."""
    events = events_in(folder, () if as_json else BULKY, printing=True)
    for entry in filter(Filter(path=top).matches, timeline.entries(events)):
        if as_json:
            yield from json_lines(entry.events)
        else:
            yield from rows([entry])
            yield from (" " * 7 + line for line in describe.file_lines(entry, top))
