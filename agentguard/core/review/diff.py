"""One file's change as a person reviews it. Nothing is redacted or cut, and nothing in it is invisible."""

import hashlib
import mmap
import re
from typing import NamedTuple

from agentguard.core import hunks, text
from agentguard.core.display import count, some, visible, visible_line
from agentguard.core.files import Blobs, Change, Entry
from agentguard.errors import Invalid

_CHUNK = 8 << 20
_PLAIN = bytes(range(32, 127)) + b"\t\n\r"
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_FIRST_LINE = re.compile(rb"[\x80-\xff]{0,3}([\t -~]{8,})")
_LATER_LINE = re.compile(rb"\n([\t -~]{8,})")
_ADDED = re.compile(rb"\n\+(.*)")
_NOUNS = {"file": "file", "dir": "folder", "link": "link", "other": "special file"}
_ENDS = {"\n": "LF", "\r\n": "CRLF", "\r": "CR", None: "mixed"}


class _Side(NamedTuple):
    """A file's bytes, split into what can be shown as lines and what must be said about the rest."""

    lines: bytes = b""
    encoding: str = "8-bit"
    binary: str = ""  # its description
    # Lines of ASCII inside a binary or UTF-16 file. A shell runs them whatever surrounds them.
    embedded: tuple[bytes, ...] = ()
    wide: text.Encoding | None = None  # what turns `lines` back into the file


class _Comparison(NamedTuple):
    has_old: bool
    has_new: bool
    notes: list[str]
    sections: bytes
    embedded: bytes
    binary: bool  # the new side


# The log, the summary and the review each ask about a new change.
_recent: dict[tuple[Entry | None, Entry | None, Blobs], _Comparison] = {}


class FileDiff(NamedTuple):
    """All escaped. Hunks are numbered from 1, in this order; each starts with its `@@` line."""

    notes: list[str]
    hunks: list[str]


def file_diff(change: Change, blobs: Blobs) -> FileDiff:
    return _shown(_notes(change, blobs), _comparison(change, blobs))


def diff_change(change: Change, blobs: Blobs) -> str:
    return _render(visible_line(change.path), _notes(change, blobs), _comparison(change, blobs))


def without_hunks(change: Change, blobs: Blobs, numbers: set[int]) -> Entry | None:
    """What the path would hold with these of its diff's hunks taken back."""
    every = range(1, len(file_diff(change, blobs).hunks) + 1)
    if unknown := numbers.difference(every):
        message = f"{visible_line(change.path)} has {count(len(every), 'hunk')}, and no hunk {min(unknown)}"
        raise Invalid(
            "invalid_arguments", message, "`agentguard diff` shows them; --only takes a whole file."
        )
    old, new = _file(change.old), _file(change.new)
    if numbers == set(every):
        return old._replace(mode=new.mode) if old and new else change.old
    sides = [_load(entry, blobs) for entry in (old, new) if entry]
    if (
        len(sides) < 2
        or sides[0].encoding != sides[1].encoding
        or any(it.binary or it.embedded for it in sides)
    ):
        hint = "reject all of its hunks, or the file."
        raise Invalid("invalid_arguments", f"{visible_line(change.path)} cannot be taken in parts", hint)
    assert new
    parts = hunks.sections(_comparison(change, blobs).sections)
    chosen = [parts[number - 1] for number in sorted(numbers)]
    data = hunks.taking_back(hunks.split(sides[0].lines), hunks.split(sides[1].lines), chosen)
    if sides[1].wide:
        data = sides[1].wide.encode(data.decode("utf-8", "surrogatepass"))
    return new._replace(hash=blobs.put(data), size=len(data))


def shown_lines(data: bytes) -> list[str]:
    """A file's lines as its diff numbers them, escaped, and without their ends. None, if it is a binary."""
    content = text.UTF8.decode(_side(data).lines)
    if text.line_end(content) == "\r\n":
        content = content.replace("\r\n", "\n")
    return visible(content).removesuffix("\n").split("\n") if content else []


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


def diff_bytes(label: str, old: bytes | None, new: bytes | None) -> str:
    """The same for bare contents. None is a file that does not exist."""
    if old == new:
        return ""
    notes = [f"{word} file" for word, absent in (("new", old), ("deleted", new)) if absent is None]
    comparison = _compare(None if old is None else _side(old), None if new is None else _side(new))
    return _render(visible_line(label), notes, comparison)


def line_counts(change: Change, blobs: Blobs) -> tuple[int, int]:
    """Lines added and removed."""
    sections = _comparison(change, blobs).sections
    return sections.count(b"\n+"), sections.count(b"\n-")


def added_text(change: Change, blobs: Blobs) -> str:
    """The lines that the diff marks as added, not escaped."""
    comparison = _comparison(change, blobs)
    return text.UTF8.decode(b"\n".join(_ADDED.findall(comparison.sections + comparison.embedded)))


def adds_binary(change: Change, blobs: Blobs) -> bool:
    """Whether the diff describes the new content instead of showing it."""
    return _comparison(change, blobs).binary


def _comparison(change: Change, blobs: Blobs) -> _Comparison:
    old, new = _file(change.old), _file(change.new)
    if change.kind == "mode":
        old = new = None
    if found := _recent.get((old, new, blobs)):
        return found
    found = _compare(old and _load(old, blobs), new and _load(new, blobs))
    if len(found.sections) + len(found.embedded) <= 2 * _CHUNK:
        if len(_recent) >= 4:
            _recent.clear()
        _recent[old, new, blobs] = found
    return found


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.type == "file" else None


def _describe(word: str, entry: Entry) -> str:
    return f"{word} {_NOUNS[entry.type]}" + ("" if entry.type == "link" else f" mode {entry.mode:04o}")


def _load(entry: Entry, blobs: Blobs) -> _Side:
    if entry.size <= _CHUNK:
        return _side(blobs.read(entry.hash))
    with open(blobs.path(entry.hash), "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return _side(data)


def _side(data: bytes | mmap.mmap) -> _Side:
    """A file is binary only if it holds a NUL and is largely not text: a few odd bytes hide nothing."""
    if data.find(b"\0") < 0:
        return _Side(data[:])
    encoding = text.detect(data[:1024])
    wide = encoding is not None and encoding.wide
    if _odd_bytes(data, wide) <= len(data) * (0.1 if wide else 0.3):
        return _Side(data[:])
    first = _FIRST_LINE.match(data)
    lines = [first[1]] if first else []
    lines += _LATER_LINE.findall(data)
    embedded = tuple(dict.fromkeys(lines))
    if wide and (decoded := text.decode(data[:])):
        content, encoding = decoded
        name = encoding.name.upper() + (" with BOM" if encoding.bom else "")
        return _Side(content.encode("utf-8", "surrogatepass"), name, embedded=embedded, wide=encoding)
    description = f"{count(len(data), 'byte')}, SHA-256 {hashlib.sha256(data).hexdigest()}"
    return _Side(binary=description, embedded=embedded)


def _odd_bytes(data: bytes | mmap.mmap, wide: bool) -> int:
    """Control characters, and bytes that are not UTF-8. Beside UTF-16, whatever is not ASCII."""
    odd = 0
    for start in range(0, len(data), _CHUNK):
        chunk = data[start : start + _CHUNK]
        if wide:
            odd += len(chunk.translate(None, _PLAIN))
        else:
            odd += len(chunk) - len(chunk.decode("utf-8", "ignore").encode().translate(None, _CONTROLS))
    return odd


def _compare(old: _Side | None, new: _Side | None) -> _Comparison:
    present = [(word, side) for word, side in (("old", old), ("new", new)) if side]
    notes = [f"{word} content: binary, {side.binary}" for word, side in present if side.binary]
    texts = [side for _, side in present if side.lines or side.encoding != "8-bit"]
    notes += _note("encoding", [side.encoding for side in texts], "8-bit")
    before, after = old or _Side(), new or _Side()
    a, b = before.lines, after.lines
    if b"\r" in a or b"\r" in b:
        ends = [_ENDS[text.line_end(text.UTF8.decode(side.lines))] for side in texts if b"\n" in side.lines]
        notes += _note("line ends", ends, "LF")
        if set(ends) == {"CRLF"}:  # said once above, not on every line
            a, b = a.replace(b"\r\n", b"\n"), b.replace(b"\r\n", b"\n")
    embedded = _embedded(b"-", before, after) + _embedded(b"+", after, before)
    heading = b"@@ lines of ASCII among the raw bytes @@\n" if embedded else b""
    sections, binary = hunks.unified(a, b), bool(after.binary)
    return _Comparison(old is not None, new is not None, notes, sections, heading + embedded, binary)


def _shown(notes: list[str], comparison: _Comparison) -> FileDiff:
    notes = notes + comparison.notes
    body = text.UTF8.decode(comparison.sections + comparison.embedded)
    shown = visible(body)
    if shown != body:  # else a real CR, which ends a comment, could pass for the two characters `\r`
        notes.append(f"escaped below: {some(sorted(it for it in set(body) if visible(it) != it), 12)}")
    parts = f"\n{shown}".removesuffix("\n").split("\n@@")[1:]
    return FileDiff(notes, [f"@@{part}\n" for part in parts])


def _render(label: str, notes: list[str], comparison: _Comparison) -> str:
    notes, parts = _shown(notes, comparison)
    head = [f"diff a/{label} b/{label}", *notes]
    if parts:
        head.append(f"--- a/{label}" if comparison.has_old else "--- /dev/null")
        head.append(f"+++ b/{label}" if comparison.has_new else "+++ /dev/null")
    if len(parts) > 1:
        parts = [part.replace("\n", f" hunk {number}\n", 1) for number, part in enumerate(parts, 1)]
    return "\n".join(head) + "\n" + "".join(parts)


def _note(subject: str, values: list[str], usual: str) -> list[str]:
    return [] if set(values) <= {usual} else [f"{subject}: {' -> '.join(dict.fromkeys(values))}"]


def _embedded(mark: bytes, side: _Side, other: _Side) -> bytes:
    shared = set(other.embedded)
    return b"".join(mark + line + b"\n" for line in side.embedded if line not in shared)
