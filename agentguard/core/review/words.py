"""Which words of a changed line are the change."""

import re
from itertools import groupby, pairwise

Spans = list[tuple[int, int]]

_WORD = re.compile(r"\w+|\s+|.")
_LONGEST_LINE = 2000
_LEAST_SHARED = 0.4  # below this, two lines are different lines, and marks would be noise


def changed_words(lines: list[str]) -> dict[int, Spans]:
    """For a hunk's lines, each with its mark. By a line's index; offsets count the mark."""
    runs = [
        (mark, list(run))
        for mark, run in groupby(range(len(lines)), lambda at: lines[at][:1])
        if mark != "\\"
    ]
    found: dict[int, Spans] = {}
    for (mark, removed), (next_mark, added) in pairwise(runs):
        for old, new in zip(removed, added, strict=False) if mark + next_mark == "-+" else ():
            if spans := _compare(lines[old], lines[new]):
                found[old], found[new] = spans
    return found


def _compare(old: str, new: str) -> tuple[Spans, Spans] | None:
    from rapidfuzz.distance import Indel

    if max(len(old), len(new)) > _LONGEST_LINE:
        return None
    a, b = (list(_WORD.finditer(line, 1)) for line in (old, new))
    removed: Spans = []
    added: Spans = []
    for step in Indel.opcodes([word[0] for word in a], [word[0] for word in b]):
        if step.tag == "delete":
            removed.append((a[step.src_start].start(), a[step.src_end - 1].end()))
        elif step.tag == "insert":
            added.append((b[step.dest_start].start(), b[step.dest_end - 1].end()))
    changed = sum(end - start for start, end in removed + added)
    return (removed, added) if changed <= (1 - _LEAST_SHARED) * len(old.strip() + new.strip()) else None
