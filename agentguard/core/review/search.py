"""Find a text in a plan's files, whatever its case: in every line that they hold, and every one they lose."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from agentguard.base import text
from agentguard.base.display import visible
from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.review.content import LARGEST_HELD, Content, pieces
from agentguard.core.review.diff import compared

_BEFORE, _AFTER = 40, 120  # characters around a match


class Match(NamedTuple):
    path: str
    mark: Literal["+", "-", " "]
    line: int  # of the old side if it is removed, else of the new
    excerpt: tuple[str, str, str]  # before the match, the match, and after it. Escaped


def search(changes: Iterable[Change], blobs: Blobs, wanted: str) -> Iterator[Match]:
    """One for each line. A file's come in the order of its new lines, and then of its removed ones."""
    wanted = folded(wanted)
    for change in changes if wanted else ():
        if not any(_may_hold(entry, blobs, wanted) for entry in (change.new, change.old)):
            continue
        old, new, edits = compared(change, blobs)
        added = [at for edit in edits for at in (edit.new_start.line, edit.new_end.line)]
        removed = [at for edit in edits for at in (edit.start.line, edit.end.line)]
        for index, found in _in_lines(new, wanted):
            yield Match(change.path, "+" if bisect_right(added, index) % 2 else " ", index + 1, found)
        for index, found in _in_lines(old, wanted):
            if bisect_right(removed, index) % 2:
                yield Match(change.path, "-", index + 1, found)


def folded(line: str) -> str:
    """In lower case, and just as long: one letter alone would become two."""
    return line.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def excerpt(line: str, at: int, size: int) -> tuple[str, str, str]:
    before, after = line[max(0, at - _BEFORE) : at], line[at + size : at + size + _AFTER]
    before = "…" + before if at > _BEFORE else before.lstrip()
    after += "…" * (at + size + _AFTER < len(line))
    return visible(before), visible(line[at : at + size]), visible(after)


def _may_hold(entry: Entry | None, blobs: Blobs, wanted: str) -> bool:
    """Most files do not, and are never compared."""
    if entry is None or entry.type != "file":
        return False
    if entry.size > LARGEST_HELD:
        return True
    data = blobs.part(entry.hash, entry.size, 0)
    return b"\0" in data or wanted in folded(text.UTF8.decode(data))  # it may be UTF-16


def _in_lines(lines: Content, wanted: str) -> Iterator[tuple[int, tuple[str, str, str]]]:
    index, last, carried = 0, -1, ""
    for piece in pieces(lines):
        part = carried + text.UTF8.decode(piece)
        lower, done = folded(part), 0
        while (at := lower.find(wanted, done)) >= 0:
            start, end = part.rfind("\n", 0, at) + 1, part.find("\n", at)
            index += part.count("\n", done, at)
            done = len(part) if end < 0 else end
            if index != last:
                yield index, excerpt(part[start:done].removesuffix("\r"), at - start, len(wanted))
            last = index
        index += part.count("\n", done)
        carried = part[-len(wanted) :].rpartition("\n")[2]  # a very long line comes in several pieces
