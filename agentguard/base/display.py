"""Make an agent's text safe to show: nothing in it can move the cursor, reorder a line or hide."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_PLAIN = bytes(range(32, 127)) + b"\t\n"
_UNUSUAL = re.compile(r"[^\t\n -~]")
# Letters, marks and symbols by category, yet they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI = (
    "[\u00a9\u00ae\u203c\u2049\u2122\u2194-\u21aa\u231a-\u23fa\u25aa-\u27bf\u2b05-\u2b55"
    "\U0001f170-\U0001faff]"
)
# One selector or joiner inside an emoji changes how that is drawn, and so does not hide.
_OF_EMOJI = (
    f"(?<={_EMOJI})\ufe0f|(?<=[0-9#*])\ufe0f\u20e3|(?:(?<={_EMOJI})|(?<={_EMOJI}\ufe0f))\u200d{_EMOJI}"
)


def _escape(match: re.Match[str]) -> str:
    char = match[0]
    if char in "\ufe0f\u200d" and re.compile(_OF_EMOJI).match(match.string, match.start()):
        return char
    if unicodedata.category(char)[0] not in "CZ" and not _BLANK.match(char):
        return char
    if "\udc80" <= char <= "\udcff":  # a byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def is_plain(text: str) -> bool:
    """Whether it is all printable ASCII, tabs and line feeds. This is quicker than a search."""
    return text.isascii() and not text.encode().translate(None, _PLAIN)


def visible(text: str) -> str:
    """Escape control, bidirectional and invisible characters. Tabs and line feeds stay."""
    return text if is_plain(text) else _UNUSUAL.sub(_escape, text)


def visible_line(text: str) -> str:
    """The same for a name or anything else that must stay on one line."""
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    """Of bytes."""
    for unit in ("kB", "MB"):
        if (amount := amount / 1024) < 1000:
            return f"{amount:.0f} {unit}" if unit == "kB" else f"{amount:.1f} {unit}"
    return f"{amount / 1024:,.1f} GB"


def always_means(rules: Sequence[str]) -> str:
    starts = " or ".join(f"`{visible_line(rule)}`" for rule in rules)
    return f"do not ask again, in this workspace, about a command that starts with {starts}"


def some(names: list[str], most: int = 5) -> str:
    """`a, b and 7 more`."""
    shown = ", ".join(visible_line(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def take(parts: Iterator[str], most: int) -> str:
    """The next parts, until they pass `most` characters or end."""
    taken = []
    for part in parts:
        taken.append(part)
        if (most := most - len(part)) < 0:
            break
    return "".join(taken)


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of JSON data, with `change` applied to each key and each plain value."""
    if isinstance(value, dict):
        return {change(key): map_leaves(item, change) for key, item in value.items()}
    return [map_leaves(item, change) for item in value] if isinstance(value, list | tuple) else change(value)


def stage_statuses(pipelines: Sequence[Sequence[int]]) -> str:
    """`a pipeline's stages gave 127 | 0`."""
    whose = "a pipeline's" if len(pipelines) == 1 else "pipelines'"
    return f"{whose} stages gave " + " and ".join(" | ".join(map(str, stages)) for stages in pipelines)
