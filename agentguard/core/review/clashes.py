"""The two sides of each conflict that a file of the plan holds between markers."""

from typing import NamedTuple

from agentguard.base import markers, text
from agentguard.core.files import Blobs, Change

_LARGEST = 8_000_000  # bytes


class Clashing(NamedTuple):
    """`first` and `last` are the lines of the outer markers. The sides are as an editor shows them."""

    first: int
    last: int
    mine: list[str]
    plan: list[str]


def clashing(change: Change, blobs: Blobs) -> list[Clashing]:
    entry = change.new
    data = blobs.read(entry.hash) if entry and entry.type == "file" and entry.size <= _LARGEST else b""
    width, decoded = markers.width_in(data), text.decode(data)
    if not (width and decoded):
        return []
    lines = [line.removesuffix("\r") for line in text.readable(decoded[0]).split("\n")]
    found, opening, middle = [], None, None
    for index, line in enumerate(lines):
        marker = line.partition(" ")[0]
        if marker == "<" * width:
            opening, middle = index, None
        elif line == "=" * width:
            middle = index
        elif marker == ">" * width and opening is not None and middle is not None:
            mine, plan = lines[opening + 1 : middle], lines[middle + 1 : index]
            found.append(Clashing(first=opening + 1, last=index + 1, mine=mine, plan=plan))
            opening = None
    return found
