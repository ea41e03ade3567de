"""What a remote folder holds, as the far side tells it. Nothing that it says is taken on trust."""

import re
from collections.abc import Iterable, Iterator

from agentguard.core.files import FOLDER_BITS, Node, Type
from agentguard.sandbox.effects.capture import Listed, folder_signature

MAX_PATHS = 2_000_000
_PATH_MAX = 4096
_MAX_FIELD = 8192
_MAX_BYTES = 512 << 20
_TYPES: dict[bytes, Type] = {b"f": "file", b"d": "dir", b"l": "link"}
_NUMBER = rb"(-?[0-9]{1,20})"
_TIME = _NUMBER + rb"\.([0-9]{9})[0-9]?"
_FACTS = re.compile(rb"([a-zA-Z]) ([0-7]{1,4}) ([0-9]{1,20}) ([0-9]{1,20}) %b %b" % (_TIME, _TIME))
PRINT = r"-printf '%y %m %s %i %T@ %C@\0%p\0%l\0'"


def parse(output: Iterable[bytes], tops: Iterable[str]) -> dict[str, Listed]:
    """Raises ValueError unless every path is one of `tops` or a plain name in a folder listed before it."""
    found: dict[str, Listed] = {}
    fields, tops = _fields(output), set(tops)
    for facts, name, target in zip(fields, fields, fields, strict=True):
        match, path = _FACTS.fullmatch(facts), name.decode(errors="surrogateescape")
        if not match:
            raise ValueError(f"it printed {facts[:60]!r} where a list of files belongs")
        folder, _, last = path.rpartition("/")
        kind = _TYPES.get(match[1], "other")
        mode = int(match[2], 8) & (FOLDER_BITS if kind == "dir" else 0o777)
        within = folder in found and found[folder].node.type == "dir" and last not in ("", ".", "..")
        if path in found or not (kind == "dir" if path in tops else within):
            raise ValueError(f"it listed {path[:200]!r}, which has no place in the workspace")
        if kind == "link" and not 0 < len(target) < _PATH_MAX:
            raise ValueError(f"it listed {path[:200]!r} as a link that cannot exist")
        if len(found) == MAX_PATHS:
            raise ValueError(f"it listed over {MAX_PATHS:,} files")
        mtime, ctime = int(match[5] + match[6]), int(match[7] + match[8])
        signature = folder_signature(mode) if kind == "dir" else facts.decode()
        found[path] = Listed(Node(kind, mode, int(match[3]), mtime, ctime), signature, target)
    if not tops <= found.keys():
        raise ValueError("the workspace's folder is gone")
    return found


def _fields(output: Iterable[bytes]) -> Iterator[bytes]:
    rest, total = b"", 0
    for chunk in output:
        *whole, rest = (rest + chunk).split(b"\0")
        total += len(chunk)
        if total > _MAX_BYTES or max(map(len, (*whole, rest))) > _MAX_FIELD:
            raise ValueError("its list of files is too long")
        yield from whole
    if rest:
        raise ValueError("its list of files is cut short")
