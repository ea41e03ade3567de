"""The core's escaped diffs as numbered lines, in one column or two."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

_HEAD = re.compile(r"@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@")


class Line(NamedTuple):
    """A kind of the diff's own is its mark. A `gap` hides `size` lines, from these numbers on.

    For a `hunk`, those are the new side's lines from the first that it adds to the last.
    """

    kind: str  # " ", "+", "-", "\\", "hunk", "gap", "title", "note", "old picture" or "new picture"
    text: str = ""
    old: int = 0  # 0: it has no number on that side
    new: int = 0
    hunk: int = 0
    size: int = 0


def of_hunks(hunks: Iterable[str], total: int | None = None) -> list[Line]:
    """With the number of the new side's lines, what lies around the hunks is there as gaps."""
    lines: list[Line] = []
    old = new = 1

    def gap_to(end: int) -> None:
        if total is not None and end > new:
            lines.append(Line("gap", "", old, new, size=end - new))

    for number, hunk in enumerate(hunks, 1):
        head, *body = hunk.removesuffix("\n").split("\n")
        found = _HEAD.match(head)
        if found:
            # An empty span is named by the line before it.
            starts = int(found[1]) + (found[2] == "0"), int(found[3]) + (found[4] == "0")
            gap_to(starts[1])
            old, new = starts
        start = len(lines)
        lines.append(Line("hunk", head, hunk=number))
        for text in body:
            mark = text[:1]
            in_old, in_new = bool(found) and mark in " -", bool(found) and mark in " +"
            lines.append(Line(mark, text[1:], old * in_old, new * in_new, number))
            old, new = old + in_old, new + in_new
        if added := [line.new for line in lines[start:] if line.kind == "+" and line.new]:
            lines[start] = lines[start]._replace(new=added[0], size=added[-1] - added[0] + 1)
    gap_to((total or 0) + 1)
    return lines


def of_text(diffs: str) -> list[Line]:
    """Of diffs as the terminal shows them. Whatever is no part of a hunk stays, as a note."""
    lines: list[Line] = []
    for part in re.split(r"(?m)^(?=[^-+ \\])", diffs):
        if part.startswith("@@"):
            lines += of_hunks([part])
            continue
        head = re.sub(r"(?m)^--- .*\n\+\+\+ .*\n\Z", "", part).splitlines()
        lines += [Line("title" if text.startswith("diff ") else "note", text) for text in head]
    return lines


def side_by_side(lines: list[Line]) -> list[tuple[int | None, int | None]]:
    """Indexes, left and right. A line that is not a change is on both."""
    rows: list[tuple[int | None, int | None]] = []
    removed: list[int] = []
    added: list[int] = []
    for at, line in enumerate([*lines, Line("note")]):
        if line.kind == "\\" and (added or removed):
            (added or removed).append(at)
        elif line.kind in ("-", "+"):
            (removed if line.kind == "-" else added).append(at)
        else:
            rows += [*zip_longest(removed, added), (at, at)]
            removed, added = [], []
    return rows[:-1]
