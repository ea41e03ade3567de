"""One file's change as a person reviews it. Nothing is redacted, and nothing in it is invisible.

It comes in parts, so a file of any size takes little memory. Only a caller that must hold it whole cuts it.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.display import count, is_plain, some, visible, visible_line
from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.review import unified
from agentguard.core.review.content import (
    Content,
    blocks,
    content_of,
    count_lines,
    line_end,
    nth_line_start,
    pieces,
)
from agentguard.core.review.sides import Embedded, Side, side_of
from agentguard.errors import Invalid

# What a caller holds of one file's diff, at most.
MOST_CHARACTERS, MOST_LINES = 8_000_000, 200_000
CUT = "too long to show whole here; `agentguard diff` shows all of it"
_MOST_COMPARED = 50_000  # lines inside a binary. Later ones are shown even if they have not changed
_LONGEST_KEPT = 100_000  # characters of a diff
_NOUNS = {"file": "file", "dir": "folder", "link": "link", "other": "special file"}


class _Hunk(str):
    """A hunk's `@@` line."""


class _Comparison:
    def __init__(self, old: Side | None, new: Side | None) -> None:
        self.has_old, self.has_new = old is not None, new is not None
        self.old, self.new = old or Side(), new or Side()
        self.edits = unified.edits(self.old.lines, self.new.lines)

    @cached_property
    def counts(self) -> tuple[int, int]:
        added = removed = 0
        for edit in self.edits:
            added += edit.new_end.line - edit.new_start.line
            removed += edit.end.line - edit.start.line
        return added, removed

    @cached_property
    def _line_ends(self) -> list[str]:
        return list(filter(None, (self.old.line_ends(), self.new.line_ends())))

    def body(self) -> Iterator[str]:
        """Not escaped."""
        return self._body() if self._short_body is None else iter(self._short_body)

    @cached_property
    def _short_body(self) -> list[str] | None:
        """Kept, since the outline, the log and the review each go through it. None for a long one."""
        parts, room = [], _LONGEST_KEPT
        for part in self._body():
            if (room := room - len(part)) < 0:
                return None
            parts.append(part)
        return parts

    def _body(self) -> Iterator[str]:
        all_crlf = set(self._line_ends) == {"CRLF"}  # said once in a note, not on every line
        for part in chain(unified.sections(self.old.lines, self.new.lines, self.edits), self._embedded()):
            if isinstance(part, unified.SectionHead):
                yield _Hunk(part.decode())
            else:
                yield text.UTF8.decode(part.replace(b"\r\n", b"\n") if all_crlf else part)

    def _embedded(self) -> Iterator[bytes]:
        head = [unified.SectionHead(b"@@ lines of ASCII among the raw bytes @@\n")]
        for mark, side, other in ((b"-", self.old, self.new), (b"+", self.new, self.old)):
            for line in _only_in(side, other):
                yield from chain(head, [mark], blocks(side.raw, line.start, line.end), [b"\n"])
                head = []

    @cached_property
    def outline(self) -> tuple[list[str], int]:
        """The notes, and the number of hunks."""
        sides = (("old", self.old), ("new", self.new))
        notes = [f"{word} content: binary, {side.binary}" for word, side in sides if side.binary]
        encodings = [side.encoding for _, side in sides if len(side.lines) or side.wide]
        notes += _note("encoding", encodings, "8-bit")
        notes += _note("line ends", self._line_ends, "LF")
        hunks, escaped = 0, set[str]()
        for part in self.body():
            hunks += isinstance(part, _Hunk)
            if not is_plain(part):
                odd = [char for char in set(part) - escaped if visible(char) != char]
                shown = visible(part) if odd else part  # which keeps those that are part of an emoji
                escaped.update(char for char in odd if shown.count(char) < part.count(char))
        if escaped:  # else a real CR, which ends a comment, could pass for the two characters `\r`
            notes.append(f"escaped below: {some(sorted(escaped), 12)}")
        return notes, hunks


def _only_in(side: Side, other: Side) -> Iterator[Embedded]:
    if len(side.raw):
        known = {line.hash for line in islice(other.embedded, _MOST_COMPARED)}
        for line in side.embedded:
            if line.hash not in known:
                yield line
                known.update([line.hash] * (len(known) < 2 * _MOST_COMPARED))


class FileDiff(NamedTuple):
    """All escaped. Hunks are numbered from 1, in this order; each starts with its `@@` line."""

    notes: list[str]
    hunks: list[str]
    is_cut: bool


def file_diff(change: Change, blobs: Blobs) -> FileDiff:
    comparison = _comparison(change, blobs)
    body = Start(map(_escaped, comparison.body()))
    hunks: list[list[str]] = []
    for part in body.parts:
        if isinstance(part, _Hunk):
            hunks.append([])
        hunks[-1].append(part)
    return FileDiff(_notes(change, blobs) + comparison.outline[0], list(map("".join, hunks)), body.is_cut)


class Start:
    """As much of a diff as may be held. It ends with a line feed."""

    def __init__(self, parts: Iterable[str]) -> None:
        self.parts: list[str] = []
        self.is_cut = False
        characters = lines = 0
        for part in parts:
            if characters >= MOST_CHARACTERS or lines >= MOST_LINES:
                self.is_cut = True
                self.parts += [] if self.parts[-1].endswith("\n") else ["\n"]
                return
            self.parts.append(part)
            characters, lines = characters + len(part), lines + part.count("\n")


def hunk_parts(change: Change, blobs: Blobs, numbers: set[int]) -> Iterator[str]:
    number = 0
    for part in _comparison(change, blobs).body():
        number += isinstance(part, _Hunk)
        if number in numbers:
            yield visible(part)


def diff_parts(change: Change, blobs: Blobs) -> Iterator[str]:
    return _render(visible_line(change.path), _notes(change, blobs), _comparison(change, blobs))


def diff_bytes(label: str, old: bytes | None, new: bytes | None) -> str:
    """The same for bare contents, whole. None is a file that does not exist."""
    if old == new:
        return ""
    notes = [f"{word} file" for word, absent in (("new", old), ("deleted", new)) if absent is None]
    comparison = _Comparison(None if old is None else side_of(old), None if new is None else side_of(new))
    return "".join(_render(visible_line(label), notes, comparison))


def without_hunks(change: Change, blobs: Blobs, numbers: set[int]) -> Entry | None:
    """What the path would hold with these of its diff's hunks taken back."""
    comparison = _comparison(change, blobs)
    every = range(1, comparison.outline[1] + 1)
    if unknown := [number for number in numbers if number not in every]:
        message = f"{visible_line(change.path)} has {count(len(every), 'hunk')}, and no hunk {min(unknown)}"
        raise Invalid(
            "invalid_arguments", message, "`agentguard diff` shows them; --only takes a whole file."
        )
    old, new = _file(change.old), _file(change.new)
    if len(numbers) == len(every):
        return old._replace(mode=new.mode) if old and new else change.old
    sides = comparison.old, comparison.new
    has_more_than_lines = any(side.binary or any(side.embedded) for side in sides)
    is_mixed = sides[0].encoding != sides[1].encoding or has_more_than_lines
    if not (old and new) or is_mixed:
        hint = "reject all of its hunks, or the file."
        raise Invalid("invalid_arguments", f"{visible_line(change.path)} cannot be taken in parts", hint)
    for entry in (old, new):  # what is made of them gets a hash of its own
        blobs.check(entry.hash)
    parts = _taking_back(comparison, numbers)
    if wide := comparison.new.wide:
        encoded = (part.decode("utf-8", "surrogatepass").encode(wide.codec, wide.errors) for part in parts)
        parts = chain([wide.bom], encoded)
    hash, size = blobs.put_stream(parts)
    return new._replace(hash=hash, size=size)


def _taking_back(comparison: _Comparison, numbers: set[int]) -> Iterator[bytes]:
    at = 0
    for number, (whole, _) in enumerate(unified.groups(comparison.edits), 1):
        if number in numbers:
            yield from pieces(comparison.new.lines, at, whole.new_start.byte)
            yield from pieces(comparison.old.lines, whole.start.byte, whole.end.byte)
            at = whole.new_end.byte
    yield from pieces(comparison.new.lines, at)


def shown_lines(data: Content, first: int = 1) -> Iterator[str]:
    """A file's lines as its diff numbers them, escaped, and without their ends. None, if it is a binary."""
    side = side_of(data)
    end = b"\r\n" if side.line_ends() == "CRLF" else b"\n"
    at = nth_line_start(side.lines, first)
    while at < len(side.lines):
        start, at = at, line_end(side.lines, at)
        yield visible(
            text.UTF8.decode(side.lines[start : min(at, start + MOST_CHARACTERS)].removesuffix(end))
        )


def line_total(data: Content) -> int:
    lines = side_of(data).lines
    return count_lines(lines, 0, len(lines))


def line_counts(change: Change, blobs: Blobs) -> tuple[int, int]:
    """Lines added and removed."""
    return _comparison(change, blobs).counts


def compared(change: Change, blobs: Blobs) -> tuple[Content, Content, Iterable[unified.LineEdit]]:
    """The lines of the old side and of the new, and where they differ."""
    comparison = _comparison(change, blobs)
    if change.kind == "mode" and (entry := _file(change.new)):
        comparison = _compare(entry, entry, blobs)
    return comparison.old.lines, comparison.new.lines, comparison.edits


def added_text(change: Change, blobs: Blobs, most: int) -> str:
    """The lines that the diff marks as added, not escaped, up to `most` bytes."""
    comparison, added = _comparison(change, blobs), bytearray()
    new = comparison.new
    spans = chain(
        ((new.lines, edit.new_start.byte, edit.new_end.byte) for edit in comparison.edits),
        ((new.raw, span.start, span.end) for span in _only_in(new, comparison.old)),
    )
    for content, start, end in spans:
        added += b"\n" if added and not added.endswith(b"\n") else b""
        added += content[start : min(end, start + most - len(added))]
        if len(added) >= most:
            break
    return added.removesuffix(b"\n").decode(errors="surrogateescape")


def adds_binary(change: Change, blobs: Blobs) -> bool:
    """Whether the diff describes the new content instead of showing it."""
    return bool(_comparison(change, blobs).new.binary)


def _comparison(change: Change, blobs: Blobs) -> _Comparison:
    if change.kind == "mode":
        return _Comparison(None, None)
    return _compare(_file(change.old), _file(change.new), blobs)


@lru_cache(4)  # the log, the summary and the review each ask about a new change
def _compare(old: Entry | None, new: Entry | None, blobs: Blobs) -> _Comparison:
    sides = (entry and side_of(content_of(entry, blobs), entry.hash, blobs.folder) for entry in (old, new))
    return _Comparison(*sides)


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.type == "file" else None


def _notes(change: Change, blobs: Blobs) -> list[str]:
    old, new = change.old, change.new
    notes = []
    if old and new and old.type == new.type:
        if old.mode != new.mode:
            notes += [f"old mode {old.mode:04o}", f"new mode {new.mode:04o}"]
    else:
        notes += [_describe(word, entry) for word, entry in (("deleted", old), ("new", new)) if entry]
    for word, entry in (("old", old), ("new", new)):
        if entry and entry.type == "link":
            notes.append(f"{word} link target: {visible_line(text.UTF8.decode(blobs.read(entry.hash)))}")
    return notes


def _describe(word: str, entry: Entry) -> str:
    return f"{word} {_NOUNS[entry.type]}" + ("" if entry.type == "link" else f" mode {entry.mode:04o}")


def _note(subject: str, values: list[str], usual: str) -> list[str]:
    return [] if set(values) <= {usual} else [f"{subject}: {' -> '.join(dict.fromkeys(values))}"]


def _escaped(part: str) -> str:
    return part if isinstance(part, _Hunk) else visible(part)


def _render(label: str, notes: list[str], comparison: _Comparison) -> Iterator[str]:
    more_notes, hunks = comparison.outline
    head = [f"diff a/{label} b/{label}", *notes, *more_notes]
    if hunks:
        head.append(f"--- a/{label}" if comparison.has_old else "--- /dev/null")
        head.append(f"+++ b/{label}" if comparison.has_new else "+++ /dev/null")
    yield "\n".join(head) + "\n"
    number = 0
    for part in comparison.body():
        if isinstance(part, _Hunk) and hunks > 1:
            number += 1
            yield part.replace("\n", f" hunk {number}\n")
        else:
            yield visible(part)
