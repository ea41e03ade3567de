"""One side of a diff: what of a file's bytes can be shown as lines, and what must be said about the rest."""

import codecs
import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.display import count
from agentguard.base.storage import write_all
from agentguard.core.review.content import PIECE, Content, OnDisk, Replay, blocks, pieces

_PLAIN = bytes(range(32, 127)) + b"\t\n\r"
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_SHORTEST = 8  # characters of a line inside a binary
_FIRST_LINE = re.compile(rb"[\x80-\xff]{0,3}([\t -~]{%d,})" % _SHORTEST)
_LATER_LINE = re.compile(rb"\n([\t -~]{%d,})" % _SHORTEST)
_ASCII = re.compile(rb"[\t -~]*")
_MOST_SAMPLES = 64  # pieces, spread evenly, that say how much of a file is text


class Embedded(NamedTuple):
    """A line of ASCII inside a binary or UTF-16 file. A shell runs it whatever surrounds it."""

    start: int
    end: int
    hash: bytes


class Side(NamedTuple):
    lines: Content = b""
    encoding: str = "8-bit"
    binary: str = ""  # its description
    raw: Content = b""  # in which `embedded` lie
    embedded: Iterable[Embedded] = ()
    wide: text.Encoding | None = None  # what turns `lines` back into the file

    def line_ends(self) -> str | None:
        """None if it has no line feed."""
        feeds = pairs = 0
        for piece in pieces(self.lines):
            feeds += piece.count(b"\n") if b"\r" in piece else b"\n" in piece
            pairs += piece.count(b"\r\n") if b"\r" in piece else 0
        if not pairs:
            return "LF" if feeds else None
        return "CRLF" if pairs == feeds else "mixed"


def side_of(data: Content, hash: str = "", spare_folder: str | None = None) -> Side:
    """A file is binary only if it holds a NUL and is largely not text: a few odd bytes hide nothing."""
    if not any(b"\0" in block for block in blocks(data)):
        return Side(data)
    encoding = text.detect(data[:1024])
    wide = encoding if encoding and encoding.wide else None
    if _odd_share(data, bool(wide)) <= (0.1 if wide else 0.3):
        return Side(data)
    embedded = Replay(partial(_embedded, data))
    if wide and (lines := _as_utf8(data, wide, spare_folder)) is not None:
        return Side(lines, wide.name.upper() + (" with BOM" if wide.bom else ""), "", data, embedded, wide)
    description = f"{count(len(data), 'byte')}, SHA-256 {hash or hashlib.sha256(data[:]).hexdigest()}"
    return Side(binary=description, raw=data, embedded=embedded)


def _odd_share(data: Content, wide: bool) -> float:
    """Of control characters, and bytes that are not UTF-8. Beside UTF-16, whatever is not ASCII."""
    odd = seen = 0
    for start in range(0, len(data), max(PIECE, -(-len(data) // _MOST_SAMPLES))):
        sample = data[start : start + PIECE]
        seen += len(sample)
        if wide:
            odd += len(sample.translate(None, _PLAIN))
        else:
            odd += len(sample) - len(sample.decode("utf-8", "ignore").encode().translate(None, _CONTROLS))
    return odd / seen


def _as_utf8(data: Content, encoding: text.Encoding, spare_folder: str | None) -> Content | None:
    """None if it is no such text. A large one goes to a file with no name."""

    def converted() -> Iterator[bytes]:
        for part in codecs.iterdecode(blocks(data, len(encoding.bom)), encoding.codec, encoding.errors):
            if "\0" in part:
                raise UnicodeError
            yield part.encode("utf-8", "surrogatepass")

    try:
        return b"".join(converted()) if isinstance(data, bytes) else _spooled(converted(), spare_folder)
    except UnicodeError:
        return None


def _spooled(parts: Iterable[bytes], folder: str | None) -> OnDisk:
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as file:
        for part in parts:
            write_all(file.fileno(), part)
        fd = os.dup(file.fileno())
    content = OnDisk(partial(os.pread, fd), os.fstat(fd).st_size)
    weakref.finalize(content, os.close, fd)
    return content


def _embedded(data: Content) -> Iterator[Embedded]:
    if first := _FIRST_LINE.match(data[: 2 * _SHORTEST]):
        yield _embedded_at(data, first.start(1))
    for at in range(0, len(data), PIECE):
        block = data[at : at + PIECE + _SHORTEST]
        for line in _LATER_LINE.finditer(block):
            if line.end() < len(block):
                yield Embedded(at + line.start(1), at + line.end(), hashlib.sha256(line[1]).digest())
            else:
                yield _embedded_at(data, at + line.start(1))


def _embedded_at(data: Content, start: int) -> Embedded:
    """For a line that may go on for many blocks."""
    end, digest = start, hashlib.sha256()
    for block in blocks(data, start):
        part = next(_ASCII.finditer(block))[0]
        digest.update(part)
        end += len(part)
        if len(part) < len(block):
            break
    return Embedded(start, end, digest.digest())
