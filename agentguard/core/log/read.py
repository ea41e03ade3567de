"""Stream a log's events. Reading takes no lock and checks no chain: that is `verify`."""

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from agentguard.core.log import chain, evidence
from agentguard.core.log.chain import Event
from agentguard.errors import Invalid

# Far above any line that is written. It keeps memory flat on a file that is no log.
LONGEST_LINE = 1024 * 1024

Progress = Callable[[int], object]


def files(folder: str) -> Iterator[BinaryIO]:
    """The log's files, oldest first, each once even if a writer rotates them meanwhile."""
    last = ""
    while True:
        try:
            current = open(os.path.join(folder, chain.CURRENT), "rb")  # noqa: SIM115
        except FileNotFoundError:
            current = None
        # Listed after opening: if nothing is new, `current` is the file that follows `last`.
        newer = [path for path in chain.rotated_files(folder) if path > last]
        if current:
            with current:
                if not newer:
                    yield current
        if not newer:
            return
        for last in newer:
            with open(last, "rb") as file:
                yield file


def size(folder: str) -> int:
    paths = [*chain.rotated_files(folder), os.path.join(folder, chain.CURRENT)]
    return sum(os.path.getsize(path) for path in paths if os.path.exists(path))


def batches(file: BinaryIO, progress: Progress | None = None) -> Iterator[list[bytes]]:
    """The file's lines with their ends, many at a time."""
    while block := file.read(LONGEST_LINE):
        if not block.endswith(b"\n"):
            block += file.readline(LONGEST_LINE)
        yield io.BytesIO(block).readlines()
        if progress:
            progress(len(block))
        if not block.endswith(b"\n") and len(block) < 2 * LONGEST_LINE:
            return  # the end of a line that is being written must not pass for a line of its own


def parse(lines: list[bytes], path: str) -> Iterator[Event]:
    """Damaged lines are passed over."""
    for line in lines:
        try:
            event = chain.decode(line.removeprefix(chain.BOM))
        except ValueError:
            continue
        if not line.endswith(b"\n") or not isinstance(event, dict) or "v" not in event:
            continue
        if event["v"] != chain.VERSION:
            message = f"{path} cannot be read: {chain.unknown_version(event['v'])}"
            raise Invalid("unknown_format", message, "upgrade agentguard.")
        if type(event.get("seq")) is int and type(event.get("ts")) is type(event.get("event")) is str:
            yield event


def with_evidence(folder: str, event: Event, without: tuple[str, ...] = ()) -> Event:
    """Put back the fields that were moved out. One whose evidence is missing or altered stays out."""
    moved = event.get("evidence")
    if isinstance(moved, dict):
        for field, name in moved.items():
            if field not in without and field not in event:
                with suppress(OSError, ValueError):
                    event[field] = evidence.load(folder, name)
    return event


def stored_events(folder: str, progress: Progress | None = None) -> Iterator[Event]:
    """Every event as its line holds it. Damaged lines are passed over."""
    for file in files(folder):
        for lines in batches(file, progress):
            yield from parse(lines, file.name)


def events(folder: str | os.PathLike[str]) -> Iterator[Event]:
    """Every event, whole."""
    folder = os.fspath(folder)
    return (with_evidence(folder, event) for event in stored_events(folder))


def follow(folder: str, idle: Callable[[], object]) -> Iterator[Event]:
    """`stored_events` without end. `idle` is called before each wait."""
    read_to: dict[int, int] = {}  # by inode, which rotation keeps
    while True:
        for file in files(folder):
            found = os.fstat(file.fileno())
            if read_to.setdefault(found.st_ino, 0) > found.st_size:
                read_to[found.st_ino] = 0
            file.seek(read_to[found.st_ino])
            for lines in batches(file):
                unfinished = b"" if lines[-1].endswith(b"\n") else lines[-1]
                read_to[found.st_ino] = file.tell() - len(unfinished)
                yield from parse(lines, file.name)
        idle()
        time.sleep(0.2)
