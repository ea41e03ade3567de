"""`agentguard audit`: read, check and export the log. None of it needs a working policy."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

from agentguard.base.display import count, visible_line
from agentguard.base.storage import is_within
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import use_colour
from agentguard.core.log import chain, read
from agentguard.core.log.chain import Event
from agentguard.core.log.verify import Verdict, parse_head, verify
from agentguard.errors import Failed, Invalid
from agentguard.reports import describe, otlp, timeline
from agentguard.reports.html import page
from agentguard.reports.timeline import Filter, TimelineEntry

_COLOURS = {"pending": "cyan", "denied": "red", "failed": "red"}
_COLOURS |= dict.fromkeys(("invalid", "conflict", "unfinished"), "yellow")
_BULKY = ("output", "diff")
_WORTH_A_BAR = 8 * 1024 * 1024


def _folder(options: Options) -> str:
    return os.path.join(options.state(), "audit")


@contextmanager
def _progress(label: str, size: int, printing: bool = False) -> Iterator[read.Progress | None]:
    """Rows that scroll by on the terminal are their own progress, and a bar would break them up."""
    if size < _WORTH_A_BAR or not sys.stderr.isatty() or (printing and sys.stdout.isatty()):
        yield None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        yield bar.update


def _events(folder: str, without: tuple[str, ...] = (), printing: bool = False) -> Iterator[Event]:
    with _progress("reading", read.size(folder), printing) as progress:
        for event in read.stored_events(folder, progress):
            yield read.with_evidence(folder, event, without)


def _verify(path: str, checkpoint: chain.Head | None = None) -> Verdict:
    size = os.path.getsize(path) if os.path.isfile(path) else read.size(path)
    with _progress("verifying", size) as progress:
        return verify(path, checkpoint, progress)


def _in_workspace(options: Options, path: str) -> str:
    """As the log spells it. Links are resolved in its folders only: the file itself may be a link."""
    folder, name = os.path.split(os.path.normpath(os.path.join(options.workspace, path)))
    real = os.path.join(os.path.realpath(folder), name)
    relative = os.path.relpath(real, options.workspace)
    return os.path.normpath(path) if is_within(relative, "..") else relative


def _print(lines: Iterable[str]) -> bool:
    """Without click.echo, which flushes each line. True if there was any."""
    line = None
    for line in lines:
        sys.stdout.write(line + "\n")
    return line is not None


def _rows(entries: Iterable[TimelineEntry]) -> Iterator[str]:
    coloured = use_colour()
    for entry in entries:
        colour = _COLOURS.get(entry.status) if coloured else None
        yield click.style(describe.row(entry), fg=colour) if colour else describe.row(entry)


def _as_json(events: Iterable[Event]) -> Iterator[str]:
    return (json.dumps(event, separators=(",", ":")) for event in events)


@click.group()
def audit() -> None:
    """Read, check and export the log.

    It has all that was asked, refused, approved and applied.

    $ agentguard audit show --since 2h
    $ agentguard audit verify
    """


@audit.command("path")
@click.pass_obj
def path_command(options: Options) -> None:
    """Print the path of the log's current file.

    $ agentguard audit path
    """
    click.echo(os.fsencode(os.path.join(_folder(options), chain.CURRENT)))


@audit.command()
@click.argument("seq", type=click.IntRange(min=1), required=False)
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.option("--until", metavar="TIME", help="The same, for the end.")
@click.option("--plan", metavar="NAME", help="Only this plan.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Only this tool or event; repeatable.")
@click.option(
    "--status",
    "statuses",
    type=click.Choice(["ok", *_COLOURS]),
    multiple=True,
    help="Only this status; repeatable.",
)
@click.option("--path", metavar="PATH", help="Only what read, changed or named this file or folder.")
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
    follow: bool,
    as_json: bool,
) -> None:
    """Print the timeline, or with SEQ one call whole.

    That is its arguments, rule, backend, output and diff.

    $ agentguard audit show --since 2h --status denied
    $ agentguard audit show 42
    """
    folder = _folder(options)
    times = (None if time is None else timeline.parse_time(time) for time in (since, until))
    wanted = Filter(next(times), next(times), plan, tools, statuses, path and _in_workspace(options, path))
    if seq is not None:
        if follow or wanted != Filter():
            raise click.UsageError("SEQ names one call, so it takes no filter and no --follow.")
        _show_call(folder, seq, as_json)
        return
    without = () if as_json else _BULKY
    events = _events(folder, without, printing=True)
    if follow:
        stored = read.follow(folder, sys.stdout.flush)
        events = (read.with_evidence(folder, event, without) for event in stored)
    entries = filter(wanted.matches, timeline.entries(events))
    if as_json:
        _print(_as_json(events if wanted == Filter() else (e for entry in entries for e in entry.events)))
    elif not _print(_rows(entries)):
        click.echo("the log is empty" if wanted == Filter() else "nothing in the log matches", err=True)


def _show_call(folder: str, seq: int, as_json: bool) -> None:
    with _progress("reading", read.size(folder)) as progress:
        found = timeline.one_call(read.stored_events(folder, progress), seq)
    if not found:
        raise Invalid("not_found", f"the log has no event {seq}", "`agentguard audit show` lists them.")
    found = [read.with_evidence(folder, event) for event in found]
    if as_json:
        _print(_as_json(found))
        return
    for entry in timeline.entries(found):
        _print([*_rows([entry]), *describe.details(entry)])


@audit.command()
@click.argument("path")
@click.pass_obj
def why(options: Options, path: str) -> None:
    """Print every read and change of a file or folder.

    Each comes with the call, the approval and the hashes.

    $ agentguard audit why src/calc.py
    """
    top = _in_workspace(options, path)
    found = False
    for entry in filter(Filter(path=top).matches, timeline.entries(_events(_folder(options), _BULKY, True))):
        found = _print([*_rows([entry]), *(" " * 7 + line for line in describe.file_lines(entry, top))])
    if not found:
        click.echo(f"the log has nothing on {visible_line(top)}")


@audit.command()
@click.pass_obj
def drift(options: Options) -> None:
    """List the files that no longer match the log's last word on them. Exit 1 if there is any.

    $ agentguard audit drift
    """
    from agentguard.reports.drift import compare

    paths, drifted = compare(options.workspace, _events(_folder(options), (*_BULKY, "arguments")))
    _print(map(visible_line, drifted))
    click.echo(f"{'drift' if drifted else 'ok'}: {len(drifted) or 'none'} of {count(paths, 'path')} changed")
    click.get_current_context().exit(1 if drifted else 0)


@audit.command("verify")
@click.argument("file", type=click.Path(exists=True), required=False)
@click.option("--head", metavar="CHECKPOINT", help="What `audit head` printed earlier.")
@click.option(
    "--signers",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="Check the log's signature against these keys, listed as for ssh-keygen.",
)
@click.pass_obj
def verify_command(options: Options, file: str | None, head: str | None, signers: str | None) -> None:
    """Check the chain and its evidence. Exit 1, naming the first bad line, if it is broken.

    FILE is one file of a log, or a copy of a log's folder. Default: this workspace's whole log.

    $ agentguard audit verify --head "$(cat checkpoint.txt)"
    $ agentguard audit verify --signers ~/.ssh/allowed_signers
    """
    checkpoint = None if head is None else parse_head(head)
    if file and os.path.isdir(file) and not any(True for _ in read.files(file)):
        raise Invalid("not_found", f"{file} holds no log", "name a .jsonl file, or the folder that has them.")
    path = file or _folder(options)
    if signers:
        click.get_current_context().exit(0 if _verify_signed(options, path, checkpoint, signers) else 1)
    click.get_current_context().exit(0 if _tell(_verify(path, checkpoint)) else 1)


def _tell(verdict: Verdict) -> bool:
    """True if the chain holds."""
    _print([str(verdict), *(f"note: {visible_line(note)}" for note in verdict.notes)])
    return verdict.fault is None


def _verify_signed(options: Options, path: str, checkpoint: chain.Head | None, signers: str) -> bool:
    from agentguard.reports import signature

    signed = signature.stored(os.path.dirname(path) if os.path.isfile(path) else path)
    if signed is None:
        click.echo(f"not signed: there is no {signature.FILE} with the log; `agentguard audit sign` makes it")
        return False
    try:
        name = signature.signer(signed, signers, options.workspace)
    except signature.NotSigned as why:
        click.echo(f"bad signature: {why}")
        return False
    verdict = _verify(path, signed.checkpoint)
    absent = verdict.absent
    if checkpoint and verdict.fault is None:
        verdict = _verify(path, checkpoint)
    if not _tell(verdict):
        return False
    last = signed.checkpoint.seq
    if absent:
        what = f"{visible_line(name)} signed events 1 to {last}, and {absent} are not here"
        click.echo(f"incomplete: {what}. Verify a folder that holds the whole log")
        return False
    later = count(verdict.head.seq - last, "later event")
    click.echo(f"signed by {visible_line(name)} up to event {last}; {later} unsigned")
    return True


@audit.command()
@click.option(
    "--key",
    metavar="FILE",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A private SSH key, or the public half of one that ssh-agent holds.",
)
@click.pass_obj
def sign(options: Options, key: str) -> None:
    """Verify the log, and sign it up to its last event.

    The signature is kept with the log, in place of an earlier one.

    $ agentguard audit sign --key ~/.ssh/id_ed25519
    """
    from agentguard.reports import signature

    folder = _folder(options)
    earlier = signature.stored(folder)
    verdict = _verify(folder, earlier.checkpoint if earlier else None)
    if verdict.fault is not None:
        hint = "a signature would vouch for that."
        if earlier:
            hint += f" The checkpoint is the one in {folder}/{signature.FILE}; move that away to start anew."
        raise Failed("log_broken", f"the log is {verdict}", hint)
    if not verdict.events:
        raise Invalid("not_found", "the log is empty", "there is nothing to sign yet.")
    signature.sign(folder, verdict.head, key, options.workspace)
    click.echo(f"signed up to event {verdict.head.seq}")


@audit.command("head")
@click.pass_obj
def head_command(options: Options) -> None:
    """Verify the log and print a checkpoint. Keep it where the log's writer cannot change it.

    $ agentguard audit head > checkpoint.txt
    """
    verdict = _verify(_folder(options))
    if verdict.fault is not None:
        raise Failed("log_broken", f"the log is {verdict}", "a checkpoint of it would prove nothing.")
    click.echo(verdict.head)


@contextmanager
def _output(options: Options, path: str) -> Iterator[BinaryIO]:
    if path != "-" and is_within(os.path.realpath(path), os.path.realpath(options.state())):
        raise Invalid("invalid_arguments", f"{path} is in the state folder", "name a file somewhere else.")
    with click.open_file(path, "wb") as file:
        yield file  # type: ignore[misc]


@audit.command()
@click.option("-o", "output", metavar="FILE.html", required=True, help="Where to write the page.")
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.pass_obj
def report(options: Options, output: str, since: str | None) -> None:
    """Write the log as one offline page.

    It has totals, refusals, plans with their diffs, and a timeline.

    $ agentguard audit report -o audit.html
    """
    folder = _folder(options)
    wanted = Filter(since=since and timeline.parse_time(since))
    verdict = _verify(folder)
    with _output(options, output) as file:
        entries = filter(wanted.matches, timeline.entries(_events(folder)))
        file.writelines(page(entries, verdict, options.workspace))
    click.echo(f"wrote {visible_line(output)} ({verdict})", err=output == "-")


@audit.command()
@click.option("-o", "output", metavar="FILE", default="-", help="Default: standard output.")
@click.option("--since", metavar="TIME", help="An age (15m, 2h, 7d) or an ISO date or time.")
@click.pass_obj
def export(options: Options, output: str, since: str | None) -> None:
    """Print the log as OpenTelemetry logs.

    The form is OTLP JSON, one export request a line.

    $ agentguard audit export --since 1d -o audit.otlp.jsonl
    """
    folder = _folder(options)
    start = timeline.parse_time(since) if since else ""
    resource = {"host.name": os.uname().nodename, "agentguard.workspace": options.workspace}
    with _output(options, output) as file, _progress("exporting", read.size(folder), output == "-") as bar:
        events = (event for event in read.stored_events(folder, bar) if event["ts"] >= start)
        file.writelines(otlp.requests(events, resource))
