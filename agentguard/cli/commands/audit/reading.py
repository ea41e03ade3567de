"""What the commands of `audit` share: reading the log, and printing it."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from agentguard.cli.options import Options
from agentguard.cli.terminal.output import use_colour
from agentguard.core.log import chain, read
from agentguard.core.log.chain import Event
from agentguard.core.log.verify import Verdict, verify
from agentguard.reports import describe
from agentguard.reports.timeline import TimelineEntry

COLOURS = {"pending": "cyan", "denied": "red", "failed": "red"}
COLOURS |= dict.fromkeys(("invalid", "conflict", "unfinished"), "yellow")
BULKY = ("output", "diff")
_WORTH_A_BAR = 8 * 1024 * 1024


def log_folder(options: Options) -> str:
    return os.path.join(options.state(), "audit")


@contextmanager
def progress_bar(label: str, size: int, printing: bool = False) -> Iterator[read.Progress | None]:
    """Rows that scroll by on the terminal are their own progress, and a bar would break them up."""
    if size < _WORTH_A_BAR or not sys.stderr.isatty() or (printing and sys.stdout.isatty()):
        yield None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        yield bar.update


def events_in(folder: str, without: tuple[str, ...] = (), printing: bool = False) -> Iterator[Event]:
    with progress_bar("reading", read.size(folder), printing) as progress:
        for event in read.stored_events(folder, progress):
            yield read.with_evidence(folder, event, without)


def verified(path: str, checkpoint: chain.Head | None = None) -> Verdict:
    size = os.path.getsize(path) if os.path.isfile(path) else read.size(path)
    with progress_bar("verifying", size) as progress:
        return verify(path, checkpoint, progress)


def print_lines(lines: Iterable[str]) -> bool:
    """Without click.echo, which flushes each line. True if there was any."""
    line = None
    for line in lines:
        sys.stdout.write(line + "\n")
    return line is not None


def rows(entries: Iterable[TimelineEntry]) -> Iterator[str]:
    coloured = use_colour()
    for entry in entries:
        colour = COLOURS.get(entry.status) if coloured else None
        yield click.style(describe.row(entry), fg=colour) if colour else describe.row(entry)


def json_lines(events: Iterable[Event]) -> Iterator[str]:
    return (json.dumps(event, separators=(",", ":")) for event in events)
