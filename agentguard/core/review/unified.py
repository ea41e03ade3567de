"""The line diff of two contents, and its `@@` sections. Large ones are compared a window at a time."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

from agentguard.base.line_diff import CONTEXT, Hunk, hunks, shared_length
from agentguard.core.review.content import (
    Content,
    Replay,
    blocks,
    count_lines,
    line_end,
    line_start,
    pieces,
)

_WINDOW_BYTES, _WINDOW_LINES = 2 << 20, 50_000
_IN_STEP = 12  # equal lines in a row, which show that two windows cover the same part


class LineStart(NamedTuple):
    """Where a line starts."""

    byte: int
    line: int


class LineEdit(NamedTuple):
    """The old lines from `start` to `end` become the new ones from `new_start` to `new_end`."""

    start: LineStart
    end: LineStart
    new_start: LineStart
    new_end: LineStart


class SectionHead(bytes):
    """The first line of a section."""


class _Window(NamedTuple):
    lines: list[bytes]
    offsets: list[int]  # of each line, and of the end
    first: int  # the first line's number

    def place(self, index: int) -> LineStart:
        return LineStart(self.offsets[index], self.first + index)


def edits(old: Content, new: Content) -> Iterable[LineEdit]:
    return Replay(partial(_edits, old, new))


def _edits(old: Content, new: Content) -> Iterator[LineEdit]:
    shortest = min(len(old), len(new))
    head = shared_length(old, new, shortest)
    end = line_end(old, len(old) - shared_length(old, new, shortest - head, at_end=True))
    new_end = end + len(new) - len(old)
    here = there = LineStart(0, 0)
    while True:
        skipped = _place(old, here, line_start(old, here.byte + head)) if head else here
        there = LineStart(there.byte + skipped.byte - here.byte, there.line + skipped.line - here.line)
        here = skipped
        if here.byte == end or there.byte == new_end:
            break
        a, b = _window(old, here, end), _window(new, there, new_end)
        found, used = hunks(a.lines, b.lines), (len(a.lines), len(b.lines))
        if (a.offsets[-1], b.offsets[-1]) != (end, new_end):
            found, used = _trusted(found, a, b, (end - here.byte) - (new_end - there.byte))
        for hunk in found:
            yield LineEdit(
                a.place(hunk.start), a.place(hunk.end), b.place(hunk.new_start), b.place(hunk.new_end)
            )
        here, there = a.place(used[0]), b.place(used[1])
        most = min(end - here.byte, new_end - there.byte)
        head = shared_length(old, new, most, starts=(here.byte, there.byte))
    if (here.byte, there.byte) != (end, new_end):
        yield LineEdit(here, _place(old, here, end), there, _place(new, there, new_end))


def _place(content: Content, known: LineStart, byte: int) -> LineStart:
    return LineStart(byte, known.line + count_lines(content, known.byte, byte))


def _window(content: Content, start: LineStart, end: int) -> _Window:
    data = content[start.byte : min(end, start.byte + _WINDOW_BYTES)]
    if start.byte + len(data) < end:
        data = data[: data.rfind(b"\n") + 1]
    if lines := list(islice(io.BytesIO(data), _WINDOW_LINES)):
        return _Window(lines, list(accumulate(map(len, lines), initial=start.byte)), start.line)
    # One line that is longer than a window. Its hash stands for it, behind a byte that starts no line.
    past, digest = line_end(content, start.byte), hashlib.sha256()
    for block in blocks(content, start.byte, past):
        digest.update(block)
    return _Window([b"\n" + digest.digest()], [start.byte, past], start.line)


def _trusted(found: list[Hunk], a: _Window, b: _Window, surplus: int) -> tuple[list[Hunk], tuple[int, int]]:
    """The hunks that do not come of where the windows were cut, and the lines of each that they use up.

    `surplus` is how many more bytes the old side has left.
    """
    until = len(a.lines), len(b.lines)
    for count in range(len(found), -1, -1):
        if until[0] - (found[count - 1].end if count else 0) >= _IN_STEP:
            return found[:count], until
        until = (found[count - 1].start, found[count - 1].new_start) if count else (0, 0)
    # They are nowhere in step. If one side has a whole window to spare, that is taken for its own.
    if surplus >= a.offsets[-1] - a.offsets[0]:
        return [Hunk(0, len(a.lines), 0, 0)], (len(a.lines), 0)
    if -surplus >= b.offsets[-1] - b.offsets[0]:
        return [Hunk(0, 0, 0, len(b.lines))], (0, len(b.lines))
    return found, (len(a.lines), len(b.lines))


def groups(found: Iterable[LineEdit]) -> Iterator[tuple[LineEdit, int]]:
    """For each section: one edit that spans all of its own, and their number."""
    first = last = None
    count = 0
    for edit in found:
        if first and last and edit.start.line - last.end.line > 2 * CONTEXT:
            yield LineEdit(first.start, last.end, first.new_start, last.new_end), count
            first, count = None, 0
        first, last, count = first or edit, edit, count + 1
    if first and last:
        yield LineEdit(first.start, last.end, first.new_start, last.new_end), count


def sections(old: Content, new: Content, found: Iterable[LineEdit]) -> Iterator[bytes]:
    """In parts, none of which ends inside a character or a CRLF."""
    rest = iter(found)
    for whole, count in groups(found):
        before, at = min(CONTEXT, whole.start.line), whole.start.byte
        for _ in range(before):
            at = line_start(old, at - 1)
        after, end = 0, whole.end.byte
        while after < CONTEXT and end < len(old):
            after, end = after + 1, line_end(old, end)
        old_span = _span(whole.start.line - before, whole.end.line + after)
        new_span = _span(whole.new_start.line - before, whole.new_end.line + after)
        yield SectionHead(b"@@ -%s +%s @@\n" % (old_span, new_span))
        for edit in islice(rest, count):
            yield from _marked(b" ", old, at, edit.start.byte)
            yield from _marked(b"-", old, edit.start.byte, edit.end.byte)
            yield from _marked(b"+", new, edit.new_start.byte, edit.new_end.byte)
            at = edit.end.byte
        yield from _marked(b" ", old, at, end)


def _span(start: int, end: int) -> bytes:
    size = end - start
    first = start + 1 if size else start
    return b"%d" % first if size == 1 else b"%d,%d" % (first, size)


def _marked(mark: bytes, content: Content, start: int, end: int) -> Iterator[bytes]:
    lead = mark
    for piece in pieces(content, start, end):
        yield lead + piece[:-1].replace(b"\n", b"\n" + mark) + piece[-1:]
        lead = mark if piece.endswith(b"\n") else b""
    if not lead:
        yield b"\n\\ No newline at end of file\n"
