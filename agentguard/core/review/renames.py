"""Which deleted file and which new one are one file that moved. It changes only how they are shown."""

import os
from collections.abc import Callable
from functools import cache
from typing import TypeGuard

from agentguard.base import line_diff
from agentguard.core.files import Blobs, Change, Entry

_LEAST_SHARED = 0.5  # of the lines of both
_LARGEST = 1 << 20
_MOST_PAIRS = 2500  # past this, only files of the same name are compared
_MOST_RIVALS = 5


def _has_content(entry: Entry | None) -> TypeGuard[Entry]:
    return entry is not None and entry.type == "file" and entry.size > 0


def renames(changes: list[Change], blobs: Blobs) -> dict[str, Change]:
    """By a new file's path, the deletion that it came from."""
    gone = {change: change.old for change in changes if _has_content(change.old) and not change.new}
    come = {change: change.new for change in changes if _has_content(change.new) and not change.old}
    found: dict[str, Change] = {}

    @cache
    def lines(hash: str) -> frozenset[bytes]:
        return frozenset(line_diff.split(blobs.read(hash)))

    def likeness(old: Change, new: Change) -> float:
        if gone[old].hash == come[new].hash:
            return 1
        if max(gone[old].size, come[new].size) > _LARGEST:
            return 0
        a, b = lines(gone[old].hash), lines(come[new].hash)
        return 2 * len(a & b) / (len(a) + len(b))

    def pair_by(key: Callable[[str, str], object], most: int) -> None:
        groups: dict[object, list[Change]] = {}
        for old, entry in gone.items():
            groups.setdefault(key(os.path.basename(old.path), entry.hash), []).append(old)
        for new, entry in list(come.items()):
            rivals = groups.get(key(os.path.basename(new.path), entry.hash), [])
            scores = {old: likeness(old, new) for old in rivals[:most]}
            if scores and scores[best := max(scores, key=scores.__getitem__)] >= _LEAST_SHARED:
                found[new.path] = best
                rivals.remove(best)
                del gone[best], come[new]

    pair_by(lambda name, hash: (name, hash), 1)
    pair_by(lambda name, hash: hash, 1)
    pair_by(lambda name, hash: name, _MOST_RIVALS)
    if len(gone) * len(come) <= _MOST_PAIRS:
        pair_by(lambda name, hash: None, _MOST_PAIRS)
    return found
