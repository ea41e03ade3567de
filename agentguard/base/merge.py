"""Three-way merge by lines."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.line_diff import hunks, split


class Edit(NamedTuple):
    """`lines` take the place of the base's from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def edits(base: list[bytes], side: bytes) -> set[Edit]:
    lines = split(side)
    return {Edit(it.start, it.end, tuple(lines[it.new_start : it.new_end])) for it in hunks(base, lines)}


def edited(base: list[bytes], changes: Iterable[Edit]) -> bytes:
    """No two of `changes` may overlap."""
    lines: list[bytes] = []
    at = 0
    for edit in sorted(changes):
        lines += [*base[at : edit.start], *edit.lines]
        at = edit.end
    return b"".join(lines + base[at:])


def merge3(base: bytes, ours: bytes, theirs: bytes, *, ours_win: bool = False) -> bytes | None:
    """Both sides' changes to `base`. None for a binary, and where they overlap, unless `ours_win` there."""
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
        return _merge_narrow(base, ours, theirs, ours_win)
    merged = _merge_any_ends([content.encode("utf-8", "surrogatepass") for content, _ in decoded], ours_win)
    return None if merged is None else encoding.encode(merged.decode("utf-8", "surrogatepass"))


def _merge_narrow(base: bytes, ours: bytes, theirs: bytes, ours_win: bool) -> bytes | None:
    """A BOM belongs to the file, not to its first line."""
    merged = _merge_any_ends([data.removeprefix(BOM_UTF8) for data in (base, ours, theirs)], ours_win)
    if merged is None:
        return None
    # One side's lines in a legacy encoding would leave the other side's UTF-8 unreadable.
    if not _is_utf8(merged) and any(_is_utf8(side) and not side.isascii() for side in (ours, theirs)):
        return None
    decides = ours if theirs.startswith(BOM_UTF8) == base.startswith(BOM_UTF8) else theirs
    return BOM_UTF8 + merged if decides.startswith(BOM_UTF8) else merged


def _is_utf8(data: bytes) -> bool:
    return data.decode("utf-8", "ignore").encode() == data


def _merge_any_ends(versions: list[bytes], ours_win: bool) -> bytes | None:
    """An editor that converts every line end has made one change, not one on each line."""
    found = [text.line_end(data.decode("latin-1")) for data in versions]
    ends = [end.encode() for end in found if end]
    if len(ends) < 3:
        return _merge(versions, ours_win)
    merged = _merge([data.replace(end, b"\n") for data, end in zip(versions, ends, strict=True)], ours_win)
    base, ours, theirs = ends
    end = ours if theirs == base else theirs
    return None if merged is None else merged.replace(b"\n", end)


def _merge(versions: list[bytes], ours_win: bool) -> bytes | None:
    base = split(versions[0])
    ours, theirs = edits(base, versions[1]), edits(base, versions[2])
    both = sorted(ours | theirs)
    kept: list[Edit] = []
    for edit in both:
        while kept and kept[-1] not in ours and _collide(kept[-1], edit):
            kept.pop()
        if not (kept and _collide(kept[-1], edit)):
            kept.append(edit)
    return edited(base, kept) if ours_win or kept == both else None


def _collide(first: Edit, second: Edit) -> bool:
    if first.lines and not first.lines[-1].endswith(b"\n"):  # it ends the file, and the other writes on
        return True
    if first.end != second.start:
        return first.end > second.start
    # Neighbours merge, unless both insert at one place, or both bring a line that would then be there twice.
    return first.start == second.end or not set(first.lines).isdisjoint(second.lines)
