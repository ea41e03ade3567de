"""`audit show`, `path` and `drift`: what happened, and whether the files still match it."""

import os
import sys
from collections.abc import Iterable, Iterator

import click

from agentguard.base.display import count, visible_line
from agentguard.cli.commands.audit.reading import (
    BULKY,
    COLOURS,
    events_in,
    json_lines,
    log_folder,
    print_lines,
    progress_bar,
    rows,
)
from agentguard.cli.options import Options
from agentguard.core.log import chain, read
from agentguard.core.log.chain import Event
from agentguard.core.state import Stored, stored_workspaces
from agentguard.errors import Invalid
from agentguard.reports import describe, timeline
from agentguard.reports.timeline import Filter


@click.command("path")
@click.pass_obj
def path_command(options: Options) -> None:
    """Print the path of the log's current file.

    $ agentguard audit path
    """
    click.echo(os.fsencode(os.path.join(log_folder(options), chain.CURRENT)))


@click.command()
@click.argument("seq", type=click.IntRange(min=1), required=False)
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.option("--until", metavar="TIME", help="The same, for the end.")
@click.option("--plan", metavar="NAME", help="Only this plan.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Only this tool or event; repeatable.")
@click.option(
    "--status",
    "statuses",
    type=click.Choice(["ok", *COLOURS]),
    multiple=True,
    help="Only this status; repeatable.",
)
@click.option("--path", metavar="PATH", help="Only what read, changed or named this file or folder.")
@click.option(
    "--all", "everywhere", is_flag=True, help="Every workspace in the state folder, removed ones too."
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing as the log grows.")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@click.pass_obj
def show(
    options: Options,
    seq: int | None,
    since: str | None,
    until: str | None,
    plan: str | None,
    tools: tuple[str, ...],
    statuses: tuple[str, ...],
    path: str | None,
    everywhere: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Print the timeline, or with SEQ one call whole.

    That is its arguments, rule, backend, output and diff.

    $ agentguard audit show --since 2h --status denied
    $ agentguard audit show 42
    """
    times = (None if time is None else timeline.parse_time(time) for time in (since, until))
    wanted = Filter(next(times), next(times), plan, tools, statuses, path and options.path(path))
    if seq is not None and (follow or wanted != Filter()):
        raise click.UsageError("SEQ names one call, so it takes no filter and no --follow.")
    if follow and everywhere:
        raise click.UsageError("--follow watches one workspace, so it does not go with --all.")
    has_printed = False
    for stored in stored_workspaces() if everywhere else [Stored(options.workspace, options.state())]:
        if as_json:
            named = {"workspace": stored.workspace} if everywhere else {}
            lines = json_lines(event | named for event in _events(stored.log, seq, wanted, follow))
        else:
            lines = _call(stored.log, seq) if seq else _timeline(stored.log, wanted, follow)
        has_printed |= print_lines(_under_heading(stored, lines) if everywhere and not as_json else lines)
    if seq and not has_printed:
        raise Invalid("not_found", f"the log has no event {seq}", "`agentguard audit show` lists them.")
    if not (has_printed or as_json):
        click.echo("the log is empty" if wanted == Filter() else "nothing in the log matches", err=True)


def _under_heading(stored: Stored, lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        if not number:
            yield visible_line(f"== {stored.workspace}{'' if stored.is_there else ' (removed)'}")
        yield line


def _read(folder: str, without: tuple[str, ...], follow: bool) -> Iterator[Event]:
    if follow:
        return (read.with_evidence(folder, event, without) for event in read.follow(folder, sys.stdout.flush))
    return events_in(folder, without, printing=True)


def _timeline(folder: str, wanted: Filter, follow: bool) -> Iterator[str]:
    return rows(filter(wanted.matches, timeline.entries(_read(folder, BULKY, follow))))


def _events(folder: str, seq: int | None, wanted: Filter, follow: bool) -> Iterable[Event]:
    if seq:
        return _events_of_call(folder, seq)
    events = _read(folder, (), follow)
    if wanted == Filter():
        return events
    return (event for entry in filter(wanted.matches, timeline.entries(events)) for event in entry.events)


def _events_of_call(folder: str, seq: int) -> list[Event]:
    with progress_bar("reading", read.size(folder)) as progress:
        found = timeline.one_call(read.stored_events(folder, progress), seq)
    return [read.with_evidence(folder, event) for event in found]


def _call(folder: str, seq: int) -> Iterator[str]:
    for entry in timeline.entries(_events_of_call(folder, seq)):
        yield from rows([entry])
        yield from describe.details(entry)


@click.command()
@click.pass_obj
def drift(options: Options) -> None:
    """List the files that no longer match the log's last word on them. Exit 1 if there is any.

    $ agentguard audit drift
    """
    from agentguard.reports.drift import compare

    paths, drifted = compare(options.workspace, events_in(log_folder(options), (*BULKY, "arguments")))
    print_lines(map(visible_line, drifted))
    click.echo(f"{'drift' if drifted else 'ok'}: {len(drifted) or 'none'} of {count(paths, 'path')} changed")
    click.get_current_context().exit(1 if drifted else 0)
