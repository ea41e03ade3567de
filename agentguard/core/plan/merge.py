"""Three-way merge by lines."""

from codecs import BOM_UTF8
from itertools import pairwise
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.line_diff import hunks, split


class _Edit(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge3(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' changes to `base`. None where they overlap, or the file is binary."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    decoded = list(filter(None, map(text.decode, (base, ours, theirs))))
    # Narrow encodings are merged as bytes, so that a wrong guess at one cannot change them.
    wide = {encoding if encoding.wide else None for _, encoding in decoded}
    if len(decoded) < 3 or len(wide) > 1:
        return None
    encoding = wide.pop()
    if encoding is None:
        return _merge_narrow(base, ours, theirs)
    merged = _merge_any_ends(*(content.encode("utf-8", "surrogatepass") for content, _ in decoded))
    return None if merged is None else encoding.encode(merged.decode("utf-8", "surrogatepass"))


def _merge_narrow(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """A BOM belongs to the file, not to its first line."""
    merged = _merge_any_ends(*(data.removeprefix(BOM_UTF8) for data in (base, ours, theirs)))
    if merged is None:
        return None
    # One side's lines in a legacy encoding would leave the other side's UTF-8 unreadable.
    if not _is_utf8(merged) and any(_is_utf8(side) and not side.isascii() for side in (ours, theirs)):
        return None
    decides = ours if theirs.startswith(BOM_UTF8) == base.startswith(BOM_UTF8) else theirs
    return BOM_UTF8 + merged if decides.startswith(BOM_UTF8) else merged


def _is_utf8(data: bytes) -> bool:
    return data.decode("utf-8", "ignore").encode() == data


def _merge_any_ends(*versions: bytes) -> bytes | None:
    """An editor that converts every line end has made one change, not one on each line."""
    found = [text.line_end(data.decode("latin-1")) for data in versions]
    ends = [end.encode() for end in found if end]
    if len(ends) < 3:
        return _merge(*versions)
    merged = _merge(*(data.replace(end, b"\n") for data, end in zip(versions, ends, strict=True)))
    base, ours, theirs = ends
    end = ours if theirs == base else theirs
    return None if merged is None else merged.replace(b"\n", end)


def _merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    lines = split(base)
    edits = sorted(_edits(lines, split(ours)) | _edits(lines, split(theirs)))
    if any(_collide(first, second) for first, second in pairwise(edits)):
        return None
    merged: list[bytes] = []
    at = 0
    for edit in edits:
        merged += [*lines[at : edit.start], *edit.lines]
        at = edit.end
    merged += lines[at:]
    # One side ended the file without a newline, and the other wrote on after it.
    return b"".join(merged) if all(line.endswith(b"\n") for line in merged[:-1]) else None


def _edits(base: list[bytes], side: list[bytes]) -> set[_Edit]:
    return {_Edit(h.start, h.end, tuple(side[h.new_start : h.new_end])) for h in hunks(base, side)}


def _collide(first: _Edit, second: _Edit) -> bool:
    if first.end != second.start:
        return first.end > second.start
    # Neighbours merge, unless both insert at one place, or both bring a line that would then be there twice.
    return first.start == second.end or not set(first.lines).isdisjoint(second.lines)
