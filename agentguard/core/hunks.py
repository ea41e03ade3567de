"""The line diff that the review, patches and merges share."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

_CONTEXT = 3
_LONG, _NEAR, _RUN = 10_000, 100, 12  # lines
# Pairs of lines. The shortest diff needs a bit of memory for each; past that, a near-shortest one will do.
_EXACT_WORK = 10**8
_MOST_WORK = 4 * 10**9


class Hunk(NamedTuple):
    """`old[start:end]` becomes `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def split(data: bytes) -> list[bytes]:
    """Lines with their endings. Only LF ends one, as in git."""
    return io.BytesIO(data).readlines()


def hunks(old: list[bytes], new: list[bytes]) -> list[Hunk]:
    found = []
    for start, end, new_start, new_end in _stretches(old, new):
        stay = _common(old[start:end], new[new_start:new_end], start, new_start)
        for i, j in chain(stay, [(end, new_end)]):
            if i != start or j != new_start:
                found.append(Hunk(start, i, new_start, j))
            start, new_start = i + 1, j + 1
    return _slide(found, old, new)


def _stretches(old: list[bytes], new: list[bytes]) -> Iterator[Hunk]:
    """Parts that hold all differences. A long file is cut wherever its sides soon run together again."""
    i = j = 0
    while len(old) > _LONG:
        for step in (256, 16, 1):
            while i + step <= len(old) and old[i : i + step] == new[j : j + step]:
                i, j = i + step, j + step
        meeting = _meeting(old, new, i, j)
        if meeting is None:
            break
        yield Hunk(i, meeting[0], j, meeting[1])
        i, j = meeting
    yield Hunk(i, len(old), j, len(new))


def _meeting(old: list[bytes], new: list[bytes], i: int, j: int) -> tuple[int, int] | None:
    """The next run of lines that both have, and that is too varied to be there by chance."""
    near = new[j : j + _NEAR]
    for at, line in enumerate(old[i : i + _NEAR], i):
        if line in near:
            run, other = old[at : at + _RUN], j + near.index(line)
            if run == new[other : other + _RUN] and len(set(run)) > _RUN // 2:
                return at, other
    return None


def _common(old: list[bytes], new: list[bytes], start: int, new_start: int) -> Iterator[tuple[int, int]]:
    """The positions of the lines that stay, counted from the two starts."""
    # A line that only one side has cannot stay. Leaving those out makes most edits and rewrites trivial.
    changed = set(old).symmetric_difference(new)
    at_old = [i for i, line in enumerate(old, start) if line not in changed]
    at_new = [j for j, line in enumerate(new, new_start) if line not in changed]
    for i, j, size in _blocks([old[i - start] for i in at_old], [new[j - new_start] for j in at_new]):
        yield from zip(at_old[i : i + size], at_new[j : j + size], strict=True)


def _blocks(old: list[bytes], new: list[bytes]) -> list[tuple[int, int, int]]:
    if old == new:
        return [(0, 0, len(old))]
    from rapidfuzz.distance import Indel, Levenshtein

    # Given lines, rapidfuzz would compare their hashes, and a collision would hide a change.
    numbers = {line: number for number, line in enumerate(dict.fromkeys(old))}
    a, b = [numbers[line] for line in old], [numbers[line] for line in new]
    most = _MOST_WORK // max(len(a), len(b))
    if len(a) * len(b) <= _EXACT_WORK:
        steps = Indel.opcodes(a, b)
    elif (distance := Levenshtein.distance(a, b, score_cutoff=most, score_hint=64)) <= most:
        steps = Levenshtein.opcodes(a, b, score_hint=distance)
    else:
        return []  # a huge file, shuffled: show it as rewritten
    return [(s.src_start, s.dest_start, s.src_end - s.src_start) for s in steps if s.tag == "equal"]


def _slide(found: list[Hunk], old: list[bytes], new: list[bytes]) -> list[Hunk]:
    """Move each insertion or deletion as far down as equal lines let it, joining any hunk that it meets.

    One change then always has one place, which a merge needs to see that both sides made it.
    """
    slid: list[Hunk] = []
    for index, (start, end, new_start, new_end) in enumerate(found):
        if slid and slid[-1].end == start:
            start, _, new_start, _ = slid.pop()
        limit = found[index + 1].start if index + 1 < len(found) else len(old)
        lines, first, past = (new, new_start, new_end) if start == end else (old, start, end)
        can_slide = start == end or new_start == new_end
        by = 0
        while can_slide and end + by < limit and lines[first + by] == lines[past + by]:
            by += 1
        slid.append(Hunk(start + by, end + by, new_start + by, new_end + by))
    return slid


def _shared_length(old: bytes, new: bytes, most: int, *, at_end: bool) -> int:
    length, step = 0, 1 << 16
    while step:
        span = slice(-length - step, -length or None) if at_end else slice(length, length + step)
        if length + step <= most and old[span] == new[span]:
            length += step
        else:
            step //= 2
    return length


def middles(old: bytes, new: bytes) -> tuple[int, list[bytes], list[bytes]]:
    """How many equal lines were skipped, and each side's lines from there to just past the last change."""
    head = _shared_length(old, new, min(len(old), len(new)), at_end=False)
    tail = _shared_length(old, new, min(len(old), len(new)) - head, at_end=True)
    end = len(old) - tail
    for _ in range(_CONTEXT + 1):
        head = old.rfind(b"\n", 0, max(head, 0))
        end = old.find(b"\n", end) + 1 or len(old)
    head += 1
    return old.count(b"\n", 0, head), split(old[head:end]), split(new[head : end + len(new) - len(old)])


def unified(old: bytes, new: bytes) -> bytes:
    """The `@@` sections of a unified diff."""
    skipped, a, b = middles(old, new)
    # The last equal lines are set aside, so that no change slides into them and loses its context.
    kept = 0
    while kept < min(_CONTEXT, len(a), len(b)) and a[-1 - kept] == b[-1 - kept]:
        kept += 1
    groups: list[list[Hunk]] = []
    for hunk in hunks(a[: len(a) - kept], b[: len(b) - kept]):
        if groups and hunk.start - groups[-1][-1].end <= 2 * _CONTEXT:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    out: list[bytes] = []
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(_CONTEXT, first.start), min(_CONTEXT, len(a) - last.end)
        old_span = _span(skipped + first.start - before, skipped + last.end + after)
        new_span = _span(skipped + first.new_start - before, skipped + last.new_end + after)
        out.append(b"@@ -%s +%s @@\n" % (old_span, new_span))
        at = first.start - before
        for hunk in group:
            out.append(_marked(b" ", a[at : hunk.start]))
            out.append(_marked(b"-", a[hunk.start : hunk.end]))
            out.append(_marked(b"+", b[hunk.new_start : hunk.new_end]))
            at = hunk.end
        out.append(_marked(b" ", a[at : at + after]))
    return b"".join(out)


def taking_back(old: list[bytes], new: list[bytes], parts: list[Hunk]) -> bytes:
    """`new`, with the old lines in each of these parts, which are in order."""
    lines: list[bytes] = []
    at = 0
    for part in parts:
        lines += new[at : part.new_start] + old[part.start : part.end]
        at = part.new_end
    return b"".join(lines + new[at:])


def sections(diff: bytes) -> list[Hunk]:
    """The lines, context included, that each section of a unified diff covers."""

    def span(first: bytes, size: bytes) -> tuple[int, int]:
        length = int(size or 1)
        start = int(first) - 1 if length else int(first)
        return start, start + length

    heads = re.findall(rb"(?m)^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", diff)
    return [Hunk(*span(*head[:2]), *span(*head[2:])) for head in heads]


def _span(start: int, end: int) -> bytes:
    size = end - start
    first = start + 1 if size else start
    return b"%d" % first if size == 1 else b"%d,%d" % (first, size)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    note = b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return mark + mark.join(lines) + note
