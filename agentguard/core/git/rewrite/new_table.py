"""Write one reftable, to go on top of a stack. It has a block of refs and a block of logs, and no index."""

import os
import re
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from agentguard.core.git.formats import reftable
from agentguard.core.git.formats.index import write_offset
from agentguard.core.git.layout import stands_for

_ENTRY = re.compile(r"(.*?) ?<(.*?)> ([0-9]+) ([-+][0-9]{4})\t?(.*)", re.DOTALL)
_NEWEST = (1 << 64) - 1  # a log's key counts down from this


class Logged(NamedTuple):
    """An entry of a reflog. `rest` is as in a reflog's file: who, when, a tab and a message."""

    old: str
    new: str
    rest: str


def new_table(
    stack: Sequence[bytes],
    algorithm: str,
    refs: Mapping[str, str | None],
    logs: Mapping[str, Sequence[Logged]],
    is_dropped: Callable[[str, str], bool],
) -> tuple[str, bytes]:
    """Its name and content. `is_dropped` judges the stack's log entries, by a ref's name and value."""
    first = max((int.from_bytes(table[16:24]) for table in stack), default=0) + 1
    last = first + max(map(len, logs.values()), default=0)
    version, hash_id = (1, b"") if algorithm == "sha1" else (2, b"s256")
    header = b"REFT" + struct.pack(">B3xQQ", version, first, last) + hash_id
    records = {os.fsencode(name): _ref(value, last - first) for name, value in refs.items()}
    body = _block(records, len(header))
    data = header + b"r" + (len(header) + 4 + len(body)).to_bytes(3) + body
    records = {}
    for key, line in reftable.as_one(stack, algorithm).logs.items():
        if line is not None and is_dropped(os.fsdecode(key[:-9]), line.partition(" ")[2].partition(" ")[0]):
            records[key] = 0, b""
    for name, entries in logs.items():
        for number, entry in enumerate(entries, first):
            records[os.fsencode(name) + b"\0" + (_NEWEST - number).to_bytes(8)] = 1, _log(entry)
    logs_start = len(data) if records else 0
    if records:
        body = _block(records, 0)
        data += b"g" + (4 + len(body)).to_bytes(3) + zlib.compress(body)
    footer = header + struct.pack(">5Q", 0, 0, 0, logs_start, 0)
    data += footer + zlib.crc32(footer).to_bytes(4)
    return f"0x{first:012x}-0x{last:012x}-{zlib.crc32(data):08x}.ref", data


def _block(records: Mapping[bytes, tuple[int, bytes]], start: int) -> bytes:
    """Each record has its form and its value. The one restart point is the first of them."""
    rows = [
        b"\0" + write_offset(len(key) << 3 | form) + key + value
        for key, (form, value) in sorted(records.items())
    ]
    return b"".join(rows) + (start + 4).to_bytes(3) + (1).to_bytes(2)


def _ref(value: str | None, age: int) -> tuple[int, bytes]:
    if value is None:
        return 0, write_offset(age)
    if other := stands_for(value):
        return 3, write_offset(age) + _string(other)
    return 1, write_offset(age) + bytes.fromhex(value)


def _log(entry: Logged) -> bytes:
    found = _ENTRY.fullmatch(entry.rest)
    assert found
    name, email, seconds, zone, message = found.groups()
    when = write_offset(int(seconds)) + int(zone).to_bytes(2, signed=True)
    return (
        bytes.fromhex(entry.old + entry.new) + _string(name) + _string(email) + when + _string(f"{message}\n")
    )


def _string(text: str) -> bytes:
    data = os.fsencode(text)
    return write_offset(len(data)) + data
