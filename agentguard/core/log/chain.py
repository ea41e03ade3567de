"""The bytes of a log: its lines, its files, and the rule that chains them.

A line is `{"v":1,"seq":N,...,"prev":"<64 hex>","hash":"<64 hex>"}`, and `hash` is the SHA-256 of the
line's bytes before `,"hash":`. The rule is over bytes, so a verifier needs no canonical JSON.
"""

import json
import os
import re
from typing import Any, NamedTuple

import msgspec

VERSION = 1
CURRENT = "audit.jsonl"
BOM = b"\xef\xbb\xbf"
# Ends a line that a crash left unfinished. Such a line is closed, never removed.
TORN = b"#torn\n"

START = re.compile(rb'\{"v":(?P<v>[0-9]{1,9}),"seq":(?P<seq>[0-9]{1,18}),')
END = re.compile(rb',"prev":"[0-9a-f]{64}","hash":"(?P<hash>[0-9a-f]{64})"\}')
END_LENGTH = len(b',"prev":"","hash":""}') + 128
_ROTATED = re.compile(r"audit-[0-9]{12}\.jsonl")

Event = dict[str, Any]


class Head(NamedTuple):
    """The last event of a chain. Kept elsewhere, it is a checkpoint."""

    seq: int = 0
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"


def encode(value: object) -> bytes:
    """ASCII only, so that a line is safe to print and a name of any bytes survives."""
    try:
        data = msgspec.json.encode(value)
        if data.isascii():
            return data
    except UnicodeEncodeError:
        pass
    return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def decode(data: bytes) -> Any:
    """Raises ValueError for anything that is not JSON."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return json.loads(data)  # msgspec refuses the lone surrogates of a name that is not UTF-8
    except RecursionError:
        raise ValueError("nested too deeply") from None


def rotated_name(last_seq: int) -> str:
    return f"audit-{last_seq:012}.jsonl"


def rotated_files(folder: str) -> list[str]:
    """Oldest first."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in sorted(names) if _ROTATED.fullmatch(name)]


def unknown_version(version: object) -> str:
    return f"it has format {version!r}, and this agentguard knows format {VERSION}"
