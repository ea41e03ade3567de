"""Colour, the pager, progress, and results as a shell user sees them."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from agentguard.base.display import take, visible
from agentguard.cli.caller import caller
from agentguard.core.review.words import changed_words
from agentguard.errors import exit_status
from agentguard.results import Result

# By how a line starts. Content always follows one of "+", "-" and " " in a hunk, so it picks no style.
_IN_HUNK = {"+": "32", "-": "31", " ": "", "\\": "2"}
_ELSEWHERE = {"@@": "36", "  ! ": "1;33", "  $ ": "1;35", "  > ": "2", " ": "", "": "1"}
_CLEAR_LINE = "\r\x1b[K"
_WAITING = "waiting for a command that is running in this plan"
_AT_ONCE = 1 << 18  # characters

screen = threading.Lock()  # held while the person is asked something
_counting = threading.Event()  # the progress line is on the screen


def at_terminal() -> bool:
    """Whether a person both sees what is printed and can answer."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def use_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def coloured(text: str, in_hunk: bool = False) -> str:
    lines: list[str] = []
    hunk: list[str] | None = [] if in_hunk else None
    for line in text.split("\n"):
        if hunk is not None and line[:1] in _IN_HUNK:
            hunk.append(line)
            continue
        lines += _coloured_hunk(hunk or [])
        lines.append(
            _styled(line, next(style for start, style in _ELSEWHERE.items() if line.startswith(start)))
        )
        hunk = [] if line.startswith("@@") else None
    return "\n".join([*lines, *_coloured_hunk(hunk or [])])


def _coloured_hunk(lines: list[str]) -> Iterator[str]:
    """The words that changed are in reverse video."""
    words = changed_words(lines)
    for index, line in enumerate(lines):
        for start, end in reversed(words.get(index, ())):
            line = f"{line[:start]}\x1b[7m{line[start:end]}\x1b[27m{line[end:]}"
        yield _styled(line, _IN_HUNK[line[0]])


def _styled(line: str, style: str) -> str:
    return f"\x1b[{style}m{line}\x1b[0m" if style and line else line


def show(text: str | Iterator[str], page: bool = True) -> bool:
    """Print a review or a diff that is already escaped. True if it was long enough for the pager."""
    parts = iter([text]) if isinstance(text, str) else text
    start = take(parts, _AT_ONCE)
    paged = page and at_terminal() and not _fits_screen(start.removesuffix("\n"))
    batches = _batches(start, parts, use_colour())
    if paged:
        click.echo_via_pager(batches)
        return True
    for batch in batches:
        click.echo(batch, nl=False)
    click.echo()
    return False


def _batches(batch: str, rest: Iterator[str], in_colour: bool) -> Iterator[str]:
    """Without the last line feed. The rest of a line that is longer than a batch gets no colour."""
    earlier = ""
    while batch:
        following = take(rest, _AT_ONCE)
        batch = batch if following else batch.removesuffix("\n")
        if not in_colour:
            yield batch
        elif earlier and not earlier.endswith("\n"):
            line, end, lines = batch.partition("\n")
            yield line + end + coloured(lines, in_hunk=True)
        else:
            yield coloured(batch, in_hunk=bool(earlier))
        earlier, batch = batch, following


def _fits_screen(text: str) -> bool:
    """Counts wrapped rows: one very long line can scroll everything before it away."""
    columns, rows = os.get_terminal_size(sys.stderr.fileno())
    columns, rows = columns or 80, rows or 24
    lines = text.expandtabs().split("\n", rows)
    widths = (len(line) if line.isascii() else 2 * len(line) for line in lines)
    return sum(width // columns + 1 for width in widths) < rows - 1


def say_parts(parts: Iterator[str]) -> None:
    """`say`, for a text that ends with a line feed and may be too long to hold."""
    while batch := take(parts, _AT_ONCE):
        click.echo(visible(batch) if sys.stdout.isatty() else _exact(batch), nl=False)


def say(text: str, err: bool = False) -> None:
    """Text that an agent or a command had a hand in: escaped for a terminal, exact for a pipe."""
    if not text:
        return
    text, far = text.removesuffix("\n") + "\n", caller()
    is_terminal = far.is_terminal(err) if far else (sys.stderr if err else sys.stdout).isatty()
    data = visible(text) if is_terminal else _exact(text)
    if far:
        far.write(data, err)
    else:
        click.echo(data, err=err, nl=False)


def _exact(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can spell
        return text.encode(errors="backslashreplace")


def tell_notices(result: Result) -> None:
    for notice in result.notices:
        say(f"notice: {notice}", err=True)


def status_of(result: Result) -> int:
    return exit_status(result.status, result.error.code if result.error else None)


def finish(result: Result, status: int | None = None) -> NoReturn:
    tell_notices(result)
    say(result.output, err=result.error is not None)
    raise click.exceptions.Exit(status_of(result) if status is None else status)


@contextmanager
def progress(label: str) -> Iterator[None]:
    """At a terminal, a line that counts the seconds once the work has taken more than one.

    With no `label`, only while a guard waits, or does work of its own.
    """
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    done, context = threading.Event(), click.get_current_context(silent=True)
    guards = context.obj.guards if context and context.obj else []

    def tick() -> None:
        start = time.monotonic()
        while not done.wait(1):
            with screen:
                if not done.is_set():
                    seconds = time.monotonic() - start
                    busy = next(filter(None, (guard.activity for guard in guards)), label)
                    doing = _WAITING if any(guard.is_waiting for guard in guards) else busy
                    if doing:
                        click.echo(f"{_CLEAR_LINE}{doing}... {seconds:.0f} s", err=True, nl=False)
                        _counting.set()
                    else:
                        clear_progress()
        clear_progress()

    ticker = threading.Thread(target=tick, daemon=True)
    with suppress(RuntimeError):  # with no thread to spare, the work goes on unseen
        ticker.start()
    try:
        yield
    finally:
        done.set()
        if ticker.is_alive():
            ticker.join()


def clear_progress() -> None:
    if _counting.is_set():
        _counting.clear()
        click.echo(_CLEAR_LINE, err=True, nl=False)


@contextmanager
def without_progress() -> Iterator[None]:
    """For a question that comes in the middle of long work."""
    with screen:
        clear_progress()
        yield
