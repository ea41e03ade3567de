"""The line diff that the review, patches and merges share."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple, Protocol

CONTEXT = 3
_LONG, _NEAR, _RUN = 10_000, 100, 12  # lines
# Pairs of lines. The shortest diff needs a bit of memory for each; past that, a near-shortest one will do.
_EXACT_WORK = 10**8
_MOST_WORK = 4 * 10**9
_FIRST_COMPARED, _MOST_COMPARED = 1 << 11, 1 << 16  # bytes at a time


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


def kept(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """For each line that stays: its index in `new`, by that in `old`."""
    places: dict[int, int] = {}
    at = new_at = 0
    for hunk in [*hunks(old, new), Hunk(len(old), 0, len(new), 0)]:
        places.update(zip(range(at, hunk.start), range(new_at, hunk.new_start), strict=True))
        at, new_at = hunk.end, hunk.new_end
    return places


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


class Sliced(Protocol):
    """Bytes, wherever they lie."""

    def __getitem__(self, span: slice, /) -> bytes: ...


def shared_length(
    old: Sliced, new: Sliced, most: int, *, starts: tuple[int, int] = (0, 0), at_end: bool = False
) -> int:
    """How many bytes are equal from `starts` on, or before the ends. Both sides have `most` there."""
    length = 0
    while length < most:
        step = min(max(length, _FIRST_COMPARED), _MOST_COMPARED, most - length)
        if at_end:
            ours, theirs = (side[-length - step : -length or None] for side in (old, new))
        else:
            ours = old[starts[0] + length : starts[0] + length + step]
            theirs = new[starts[1] + length : starts[1] + length + step]
        length += step
        if ours != theirs:  # the highest bit that differs is in the first byte that does
            order: Literal["little", "big"] = "little" if at_end else "big"
            differences = int.from_bytes(ours, order) ^ int.from_bytes(theirs, order)
            return length - (differences.bit_length() + 7) // 8
    return length
