"""Carry a decision about a file's lines into an earlier version of it, such as one in a commit.

A version is taken as a set of edits to a base, so a place is a range of the base's lines.
"""

from collections.abc import Collection

from agentguard.base.line_diff import split
from agentguard.base.merge import Edit, edited, edits


def without_cut(base: bytes, version: bytes, whole: bytes, left: bytes) -> bytes:
    """`whole` was cut down to `left`. The version loses its edits there, and those lines anywhere."""
    lines, in_whole, in_left = split(base), set(split(whole)), set(split(left))
    if version == whole != base and in_left <= in_whole.union(lines):
        return left
    places = edits(lines, whole) - edits(lines, left)
    unwanted = in_whole.difference(in_left, lines)
    kept = [it for it in edits(lines, version) if not _meets(it, places) and unwanted.isdisjoint(it.lines)]
    return edited(lines, kept)


def with_resolution(base: bytes, version: bytes, earlier_base: bytes, resolved: bytes) -> bytes:
    """Where the version overwrites what `base` changed in `earlier_base`, it gets the lines of `resolved`."""
    lines = split(base)
    own = edits(lines, version)
    places = {place for place in edits(lines, earlier_base) if _meets(place, own)}
    going = {edit for edit in own if _meets(edit, places)}
    displaced = {line for edit in going for line in edit.lines}.difference(lines)
    coming = {
        edit
        for edit in edits(lines, resolved)
        if _meets(edit, places | going) or not displaced.isdisjoint(edit.lines)
    }
    return edited(lines, coming | {edit for edit in own - going if not _meets(edit, coming)})


def shares_an_edit(base: bytes, one: bytes, other: bytes) -> bool:
    """Whether `other` has an edit of `one`'s, by itself or as a part of a larger one."""
    lines = split(base)
    known, others = set(lines), edits(lines, other)
    return any(
        edit in others or not known.issuperset(set(edit.lines) & _lines_at(edit, others))
        for edit in edits(lines, one)
    )


def _lines_at(place: Edit, others: Collection[Edit]) -> set[bytes]:
    return {line for other in others if _meets(place, [other]) for line in other.lines if line.strip()}


def _meets(edit: Edit, others: Collection[Edit]) -> bool:
    """An insertion also meets what it lies next to."""
    for other in others:
        shared = min(edit.end, other.end) - max(edit.start, other.start)
        if shared > 0 or (shared == 0 and (edit.start == edit.end or other.start == other.end)):
            return True
    return False
