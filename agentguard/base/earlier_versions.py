"""Carry a decision about a file's lines into an earlier version of it, such as one in a commit.

Two diffs can align a repeated line, such as a blank one, differently. So the versions are first cut into
stretches, at the lines that each has once and that none has moved, and are then compared stretch by stretch.
"""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

from agentguard.base.line_diff import hunks, kept, split
from agentguard.base.merge import Edit, edited, edits


def without_cut(base: bytes, version: bytes, whole: bytes, left: bytes) -> bytes:
    """`whole` was cut down to `left`. The version loses its edits there, and those lines anywhere."""
    unwanted = set(split(whole)).difference(split(left), split(base))
    return b"".join(_without_cut(unwanted, *each) for each in _stretches(base, version, whole, left))


def _without_cut(unwanted: set[bytes], base: bytes, version: bytes, whole: bytes, left: bytes) -> bytes:
    if version in (base, left):
        return version
    lines = split(base)
    if whole == left:
        return edited(lines, [it for it in edits(lines, version) if unwanted.isdisjoint(it.lines)])
    if version == whole and set(split(left)) <= {*split(whole), *lines}:  # else it has uncommitted lines
        return left
    return edited(lines, edits(lines, version) & edits(lines, left))


def with_resolution(base: bytes, version: bytes, earlier_base: bytes, resolved: bytes) -> bytes:
    """Where the version overwrites what `base` changed in `earlier_base`, it gets the lines of `resolved`."""
    stretches = _stretches(base, version, earlier_base, resolved)
    clashing = [own for mine, own, earlier, _ in stretches if mine not in (own, earlier)]
    displaced = {line for own in clashing for line in split(own)}.difference(split(base))
    parts = []
    for mine, own, earlier, wanted in stretches:
        has_moved_here = not displaced.isdisjoint(set(split(wanted)).difference(split(own)))
        parts.append(wanted if mine not in (own, earlier) or has_moved_here else own)
    return b"".join(parts)


def with_correction(base: bytes, version: bytes, whole: bytes, corrected: bytes) -> bytes:
    """`whole` was edited into `corrected`. Each of its lines that the version has becomes what that did."""
    lines, own, in_base = split(whole), split(version), split(base)
    successors = _successors(lines, split(corrected), set(kept(in_base, lines).values()))
    places, counts = kept(own, lines), Counter(lines) + Counter(in_base)
    moved = {line: at for at, line in enumerate(lines) if counts[line] == 1 and line.strip()}
    bare, own_bare = Counter(map(bytes.strip, lines + in_base)), Counter(map(bytes.strip, own))
    unique = {line for line, count in bare.items() if count == own_bare[line] == 1}
    respaced = {line.strip(): at for line, at in moved.items() if line.strip() in unique}
    parts = []
    for own_at, line in enumerate(own):
        at = places.get(own_at, moved.get(line, respaced.get(line.strip(), -1)))
        parts.append(_spaced_like(line, lines[at], successors[at]) if at in successors else line)
    return b"".join(parts)


def _spaced_like(line: bytes, later: bytes, successor: bytes) -> bytes:
    """The successor of `later`, with the indentation and the end that this had when it was `line`."""
    if line == later or not successor:
        return successor
    indent, later_indent = (it.removesuffix(it.lstrip()) for it in (line, later))
    indented = (indent + it.removeprefix(later_indent) if it.strip() else it for it in split(successor))
    return b"".join(indented).rstrip(b"\r\n") + line.removeprefix(line.rstrip(b"\r\n"))


def _successors(lines: list[bytes], corrected: list[bytes], in_base: set[int]) -> dict[int, bytes]:
    """By a line's index. Lines are paired in order, and one that is inserted goes with an added neighbour."""
    successors: dict[int, bytes] = {}
    for start, end, new_start, new_end in hunks(lines, corrected) if lines else ():
        new = corrected[new_start:new_end]
        if start < end:
            for number, at in enumerate(range(start, end), 1):
                successors[at] = b"".join(new[number - 1 : number if at + 1 < end else None])
        elif start == 0 or (start - 1 in in_base and start < len(lines) and start not in in_base):
            successors[start] = b"".join([*new, lines[start]])
        else:
            successors[start - 1] = b"".join([successors.get(start - 1, lines[start - 1]), *new])
    return successors


def _stretches(base: bytes, *others: bytes) -> list[tuple[bytes, ...]]:
    """Each as the base has it, and as each of the others does."""
    lines = split(base)
    versions = [lines, *map(split, others)]
    counts = [Counter(version) for version in versions]
    touched = {at for other in others for edit in edits(lines, other) for at in range(edit.start, edit.end)}
    fixed = {line for at, line in enumerate(lines) if at not in touched and line.strip()}
    fixed = {line for line in fixed if all(count[line] == 1 for count in counts)}
    columns = []
    for version in versions:
        cuts = [0, *(at for at, line in enumerate(version) if line in fixed), len(version)]
        columns.append([b"".join(version[start:end]) for start, end in pairwise(cuts)])
    return list(zip(*columns, strict=True))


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
