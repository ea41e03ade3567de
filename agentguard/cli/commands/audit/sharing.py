"""`audit report` and `export`: the log for someone else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

from agentguard.base.display import count, visible_line
from agentguard.base.storage import is_within
from agentguard.cli.commands.audit.reading import events_in, log_folder, progress_bar, verified
from agentguard.cli.options import Options
from agentguard.core.log import read
from agentguard.core.log.sequel import Sequel
from agentguard.errors import Invalid
from agentguard.reports import otlp, timeline
from agentguard.reports.html import page
from agentguard.reports.timeline import Filter


@contextmanager
def _output(options: Options, path: str) -> Iterator[BinaryIO]:
    if path != "-" and is_within(os.path.realpath(path), os.path.realpath(options.state())):
        raise Invalid("invalid_arguments", f"{path} is in the state folder", "name a file somewhere else.")
    with click.open_file(path, "wb") as file:
        yield file  # type: ignore[misc]


@click.command()
@click.option("-o", "output", metavar="FILE.html", required=True, help="Where to write the page.")
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.pass_obj
def report(options: Options, output: str, since: str | None) -> None:
    """Write the log as one offline page.

    It has totals, refusals, plans with their diffs, and a timeline.

    $ agentguard audit report -o audit.html
    """
    folder = log_folder(options)
    wanted = Filter(since=since and timeline.parse_time(since))
    verdict = verified(folder)
    with _output(options, output) as file:
        entries = filter(wanted.matches, timeline.entries(events_in(folder)))
        file.writelines(page(entries, verdict, options.workspace))
    click.echo(f"wrote {visible_line(output)} ({verdict})", err=output == "-")


@click.command()
@click.option("-o", "output", metavar="FILE", default="-", help="Default: standard output.")
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.option(
    "--after", metavar="SEQ", type=click.IntRange(min=0), help="Resume after this event; 0 to start."
)
@click.pass_obj
def export(options: Options, output: str, since: str | None, after: int | None) -> None:
    """Print the log as OpenTelemetry logs.

    The form is OTLP JSON, one export request a line. With --after, each later event comes once and in order,
    and standard error gives the SEQ to resume with.

    $ agentguard audit export --since 1d -o audit.otlp.jsonl
    $ agentguard audit export --after 1200
    """
    folder = log_folder(options)
    start = timeline.parse_time(since) if since else ""
    resource = {"host.name": os.uname().nodename, "agentguard.workspace": options.workspace}
    if after is not None:
        if since:
            raise click.UsageError("--since could leave a gap, so it does not go with --after.")
        sequel = Sequel(folder, after)
        with _output(options, output) as file:
            file.writelines(otlp.requests(sequel, resource))
            file.flush()
        sequel.check_whole()
        click.echo(
            f"exported {count(sequel.last - after, 'event')}; resume with --after {sequel.last}", err=True
        )
        return
    with _output(options, output) as file, progress_bar("exporting", read.size(folder), output == "-") as bar:
        events = (event for event in read.stored_events(folder, bar) if event["ts"] >= start)
        file.writelines(otlp.requests(events, resource))
