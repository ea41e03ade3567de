"""Replacing text in a file's text. Any line ending matches any other, and the file keeps its own."""

import re
from bisect import bisect_left

from agentguard.base import text
from agentguard.base.line_diff import hunks, split

Span = tuple[int, int]

MOST_MATCHES = 1_000_000


def find(content: str, old: str, *, overlapping: bool) -> list[Span]:
    plain, old = plain_ends(content), text.with_line_end(old, "\n")
    if text.separator(content) == "\r":
        old = old.replace("\r", "\n")
    spans = find_exactly(plain, old, overlapping=overlapping)
    if len(plain) == len(content) or not spans:
        return spans
    # Where, in the plain text, each line feed that lost its CR stands.
    lost = [match.start() - index for index, match in enumerate(re.finditer("\r\n", content))]
    return [(start + bisect_left(lost, start), end + bisect_left(lost, end)) for start, end in spans]


def plain_ends(content: str) -> str:
    if "\r" not in content:
        return content
    return content.replace("\r\n" if "\n" in content else "\r", "\n")


def find_exactly(content: str, old: str, *, overlapping: bool) -> list[Span]:
    """Stops once past `MOST_MATCHES`."""
    spans: list[Span] = []
    at = content.find(old)
    while at >= 0 and len(spans) <= MOST_MATCHES:
        spans.append((at, at + len(old)))
        # One overlapping match shows that `old` is ambiguous. Finding them all could take very long.
        at = content.find(old, at + (1 if overlapping and len(spans) == 1 else len(old)))
    return spans


def replace(content: str, spans: list[Span], new: str, *, exactly: bool = False) -> str:
    adapting = "\n" in new and not exactly
    shared_end = text.line_end(content) if adapting else None
    if shared_end:
        new = text.with_line_end(new, shared_end)
    mixed = adapting and shared_end is None and "\n" in content
    parts: list[str] = []
    done, feed = 0, -1
    for start, end in spans:
        if mixed and feed < start:
            feed = found if (found := content.find("\n", start)) >= 0 else len(content)
            at = feed if found >= 0 else content.rfind("\n")
            local_end = "\r\n" if content[at - 1 : at] == "\r" else "\n"
        parts += content[done:start], _keeping_ends(content[start:end], new, local_end) if mixed else new
        done = end
    return "".join(parts) + content[done:]


def _keeping_ends(old: str, new: str, local_end: str) -> str:
    """`new`, with each line ending as the line of `old` that it keeps, replaces or follows."""
    was, plain, lines = (
        split(version.encode("utf-8", "surrogatepass"))
        for version in (old, text.with_line_end(old, "\n"), text.with_line_end(new, "\n"))
    )
    ends = [b"\r\n" if line.endswith(b"\r\n") else b"\n" for line in was if line.endswith(b"\n")]
    ends = ends or [local_end.encode()]
    result, done = [], 0
    for hunk in hunks(plain, lines):
        result += was[done : hunk.start]
        for index, line in enumerate(lines[hunk.new_start : hunk.new_end], hunk.start):
            result.append(line.replace(b"\n", ends[max(0, min(index, hunk.end - 1, len(ends) - 1))]))
        done = hunk.end
    return b"".join(result + was[done:]).decode("utf-8", "surrogatepass")
