"""Git's conflict markers: one text that holds two versions of a file.

Markers are seven characters wide, or wider in a file that has such lines of its own.
"""

import re
from itertools import count
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.line_diff import hunks, split

_OPENING = re.compile(rb"^(<{7,}) mine\b", re.MULTILINE)
_UNENDED = b" (no newline at the end)"  # in the label of a side, to whose last line one had to be added


class Sides(NamedTuple):
    mine: bytes
    plan: bytes


def mark(sides: Sides) -> tuple[bytes, int]:
    """The text, and the width of its markers. The two sides share their encoding."""
    (mine, _), (plan, restore) = map(text.as_lines, sides)
    width = next(width for width in count(7, 4) if not _marker(width).search(b"\n".join([mine, plan])))
    end = b"\r\n" if b"\r\n" in mine + plan else b"\n"
    old, new = split(mine), split(plan)
    parts, at = [], 0
    for hunk in hunks(old, new):
        first, first_label = _ended(b"".join(old[hunk.start : hunk.end]), end)
        second, second_label = _ended(b"".join(new[hunk.new_start : hunk.new_end]), end)
        parts += old[at : hunk.start]
        parts += [b"<" * width, b" mine", first_label, end, first, b"=" * width, end]
        parts += [second, b">" * width, b" plan", second_label, end]
        at = hunk.end
    return restore(b"".join(parts + old[at:])), width


def sides_of(data: bytes, width: int) -> Sides | None:
    """None if some of its markers have been edited away, and others of the same conflict have not."""
    lines, restore = text.as_lines(data)
    pieces = _marker(width).split(lines)
    if b"".join(marker[:1] for marker in pieces[1::2]) != b"<=>" * (len(pieces) // 6):
        return None
    mine, plan = [pieces[0]], [pieces[0]]
    for at in range(1, len(pieces), 6):
        opening, first, _, second, closing, after = pieces[at : at + 6]
        mine += [first if after else _unended(first, opening), after]
        plan += [second if after else _unended(second, closing), after]
    return Sides(restore(b"".join(mine)), restore(b"".join(plan)))


def is_marked(data: bytes, width: int) -> bool:
    return _marker(width).search(text.as_lines(data)[0]) is not None


def number_in(data: bytes, width: int) -> int:
    return len(_marker(width).findall(text.as_lines(data)[0]))


def width_in(data: bytes) -> int:
    """Of the first marker that `mark` could have written. 0 if there is none."""
    found = _OPENING.search(text.as_lines(data)[0])
    return len(found[1]) if found else 0


def unmarked(data: bytes, width: int, *, keeps_mine: bool) -> bytes:
    """One side; or, where the sides cannot be told apart, both."""
    lines, restore = text.as_lines(data)
    sides = sides_of(data, width)
    if sides is None:
        return restore(_marker(width).sub(b"", lines))
    return sides.mine if keeps_mine else sides.plan


def _marker(width: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?m)^((?:(?:<{%d}|>{%d})(?: .*)?|={%d})\r?(?:\n|\Z))" % (width, width, width))


def _ended(side: bytes, end: bytes) -> tuple[bytes, bytes]:
    """The side, so that a marker can follow it, and what its label says of that."""
    return (side, b"") if side[-1:] in (b"", b"\n") else (side + end, _UNENDED)


def _unended(side: bytes, marker: bytes) -> bytes:
    end = b"\r\n" if marker.endswith(b"\r\n") else b"\n"
    return side.removesuffix(end) if _UNENDED in marker else side
