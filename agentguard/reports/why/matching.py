"""Where a line was in an earlier version of its file. Lines are known only by their marks."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from agentguard.base.line_diff import kept, shared_length
from agentguard.core.apply.authorship import MARK_BYTES

_MARK = re.compile(b"." * MARK_BYTES, re.DOTALL)
# Lines above and below. A repeated line needs both: it may have been added next to its like.
_BESIDE_UNIQUE = ((1, 0), (0, 1), (2, 0), (0, 2), (3, 0), (0, 3))
_BESIDE_REPEATED = ((1, 1), (2, 2), (4, 4))
_MARGIN = 8  # equal lines between a line and the nearest edit, which make a diff needless
_MOST_SEARCHED = 100  # lines; for more, one diff is quicker
_MOST_VAIN_DIFFS = 20


class Match(NamedTuple):
    at: int  # its index in the earlier version
    is_sure: bool  # else it may be another line with the same text
    has_moved: bool = False


@lru_cache(maxsize=16)
def split(marks: bytes) -> list[bytes]:
    return _MARK.findall(marks)


def has_word(line: bytes) -> bool:
    return any(map(str.isalnum, line.decode(errors="replace")))


class Matcher:
    """`bare` are the marks of lines with no letter or digit, which any two files may share.

    Among equal lines a diff has a choice. One that goes `upwards` makes the opposite one.
    """

    def __init__(self, bare: Collection[bytes], *, upwards: bool) -> None:
        self._bare, self._upwards = bare, upwards
        self._vain_diffs = 0
        self.had_choice = False

    def across_edits(self, old: bytes, new: bytes, wanted: Collection[int]) -> dict[int, Match]:
        """By index in `new`, where nobody saw what was done in between."""
        if old == new:
            return {index: Match(index, is_sure=True) for index in wanted}
        matches = _far_from_edits(old, new, wanted)
        found, rest = self._by_neighbours(old, new, [index for index in wanted if index not in matches])
        matches |= found
        # A blank line of the person's is in no earlier version, and a file can have thousands of those.
        if rest and self._vain_diffs < _MOST_VAIN_DIFFS:
            self.had_choice = True
            by_diff = self._by_diff(split(old), split(new), self._upwards)
            matches.update((index, by_diff[index]) for index in rest if index in by_diff)
            self._vain_diffs += matches.keys().isdisjoint(rest)
        return matches

    def across_approval(self, old: bytes, new: bytes, wanted: Collection[int]) -> dict[int, Match]:
        """By index in `new`, as the review showed it; but a block that was moved was not written anew."""
        shortest, shift = min(len(old), len(new)), (len(old) - len(new)) // MARK_BYTES
        head = shared_length(old, new, shortest) // MARK_BYTES
        matches = {index: Match(index, is_sure=True) for index in wanted if index < head}
        if len(matches) == len(wanted):
            return matches
        end = (
            len(new) - shared_length(old, new, shortest - head * MARK_BYTES, at_end=True) - 1
        ) // MARK_BYTES
        matches.update((index, Match(index + shift, is_sure=True)) for index in wanted if index > end)
        found, rest = self._by_neighbours(old, new, [index for index in wanted if index not in matches])
        if rest and end + shift >= head:  # else lines were only added
            by_diff = self._by_diff(split(old), split(new), upwards=False)
            staying = {at: match for at, match in by_diff.items() if match.is_sure or not match.has_moved}
            found.update((index, staying[index]) for index in rest if index in staying)
        return matches | found

    def _by_neighbours(
        self, old: bytes, new: bytes, wanted: Collection[int]
    ) -> tuple[dict[int, Match], list[int]]:
        """Those that each side has once among the same lines; and the others that `old` may have."""
        if len(wanted) > _MOST_SEARCHED:
            present, marks = set(split(old)), split(new)
            return {}, [index for index in wanted if marks[index] in present]
        matches, rest = {}, []
        for index in wanted:
            mark = _lines(new, index, index + 1)
            if not (places := _found(old, mark)):
                continue
            is_unique = mark not in self._bare and len(places) == len(_found(new, mark)) == 1
            for above, below in _BESIDE_UNIQUE if is_unique else _BESIDE_REPEATED:
                start = max(0, index - above)
                run = _lines(new, start, index + below + 1)
                is_telling = sum(line not in self._bare for line in _MARK.findall(run)) > 1
                if is_telling and len(places := _found(old, run)) == 1 and len(_found(new, run)) == 1:
                    matches[index] = Match(places[0] + index - start, is_sure=True)
                    break
            else:
                rest.append(index)
        return matches, rest

    def _by_diff(self, old: list[bytes], new: list[bytes], upwards: bool) -> dict[int, Match]:
        if upwards:
            pairs = kept(old[::-1], new[::-1]).items()
            staying = {len(new) - 1 - index: len(old) - 1 - at for at, index in pairs}
        else:
            staying = {index: at for at, index in kept(old, new).items()}
        anchors = self._anchors(old, new)
        matches: dict[int, Match] = {}
        for index, at in anchors.items():
            if index in staying and index not in matches:
                run = _run(index, at - index, lambda line, earlier: staying.get(line) == earlier)
                matches.update((line, Match(earlier, is_sure=True)) for line, earlier in run.items())
        free = set(range(len(old))).difference(match.at for match in matches.values())

        def moves_along(line: int, earlier: int) -> bool:
            return (
                0 <= line < len(new) and line not in matches and earlier in free and new[line] == old[earlier]
            )

        for index, at in anchors.items():
            if index not in matches and at in free:
                run = _run(index, at - index, moves_along)
                is_block = sum(new[line] not in self._bare for line in run) > 1
                matches.update(
                    (line, Match(earlier, is_block, has_moved=True)) for line, earlier in run.items()
                )
                free.difference_update(run.values())
        return {index: Match(at, is_sure=False) for index, at in staying.items() if at in free} | matches

    def _anchors(self, old: list[bytes], new: list[bytes]) -> dict[int, int]:
        """The lines that each side has once: by index in `new`, that in `old`."""
        shared = set(old).intersection(new).difference(self._bare)
        before, after = _places(old, shared), _places(new, shared)
        return {at[0]: before[mark][0] for mark, at in after.items() if len(at) == len(before[mark]) == 1}


def _far_from_edits(old: bytes, new: bytes, wanted: Collection[int]) -> dict[int, Match]:
    """Those that are well within the start that both share, or else within the end."""
    shortest, shift = min(len(old), len(new)), (len(old) - len(new)) // MARK_BYTES
    head = shared_length(old, new, shortest) // MARK_BYTES
    tail = (len(new) - shared_length(old, new, shortest, at_end=True)) // MARK_BYTES
    first, last = min(head, tail) - _MARGIN, max(head, tail) + _MARGIN
    far = (index for index in wanted if not first <= index <= last)
    return {index: Match(index if index < first else index + shift, is_sure=True) for index in far}


def _lines(marks: bytes, start: int, end: int) -> bytes:
    return marks[start * MARK_BYTES : end * MARK_BYTES]


def _found(marks: bytes, run: bytes) -> list[int]:
    """The first two indexes at which these lines start."""
    places: list[int] = []
    at = -1
    while len(places) < 2 and (at := marks.find(run, at + 1)) >= 0:
        if at % MARK_BYTES == 0:
            places.append(at // MARK_BYTES)
    return places


def _places(lines: list[bytes], marks: set[bytes]) -> dict[bytes, list[int]]:
    places = defaultdict(list)
    for index in [index for index, mark in enumerate(lines) if mark in marks]:
        places[lines[index]].append(index)
    return places


def _run(index: int, shift: int, belongs: Callable[[int, int], bool]) -> dict[int, int]:
    """The lines around this one that belong with it: by index, that in the earlier version."""
    first = last = index
    while belongs(first - 1, first - 1 + shift):
        first -= 1
    while belongs(last + 1, last + 1 + shift):
        last += 1
    return {line: line + shift for line in range(first, last + 1)}
