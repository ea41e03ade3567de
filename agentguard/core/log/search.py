"""Find the events whose line holds a text. No other line is parsed, so a long log costs little."""

import mmap
from collections.abc import Iterator

from agentguard.core.log import chain, read
from agentguard.core.log.chain import Event


def backwards(folder: str, text: str, before: int | None = None) -> Iterator[Event]:
    """Newest first, from the end or from the event before `before`."""
    needle = text.encode()
    for path, data in reversed(list(_mapped(folder))):
        end = data.rfind(b"\n") + 1 if before is None else _offset(data, before)
        while (at := data.rfind(needle, 0, end)) >= 0:
            end = data.rfind(b"\n", 0, at) + 1
            yield from read.parse([data[end : data.find(b"\n", at) + 1]], path)


def forwards(folder: str, text: str = "{", after: int = 0) -> Iterator[Event]:
    """Oldest first, from the event after `after`."""
    needle = text.encode()
    for path, data in _mapped(folder):
        start, end = _offset(data, after + 1), data.rfind(b"\n") + 1
        while (at := data.find(needle, start, end)) >= 0:
            start = data.find(b"\n", at) + 1
            yield from read.parse([data[data.rfind(b"\n", 0, at) + 1 : start]], path)


def _mapped(folder: str) -> Iterator[tuple[str, mmap.mmap]]:
    for file in read.files(folder):
        try:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError:  # it is empty
            continue
        yield file.name, data


def _offset(data: mmap.mmap, seq: int) -> int:
    """Where the lines of the events before `seq` end."""
    low, high = 0, data.rfind(b"\n") + 1
    while low < high:
        start = data.rfind(b"\n", 0, (low + high) // 2) + 1
        end = data.find(b"\n", start) + 1
        found = chain.START.search(data, start, high)  # past a torn line, that of the next event
        if found and int(found["seq"]) < seq:
            low = end
        else:
            high = start
    return low
