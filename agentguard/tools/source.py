"""A file opened for its text. A large one is never held whole."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from agentguard.base import text

WHOLE_BYTES = 4 << 20
_CHUNK = 1 << 18


class TextSource(NamedTuple):
    """`encoding` is None for a binary. `hash` and `lines` are None for a file over `WHOLE_BYTES`."""

    encoding: text.Encoding | None
    hash: str | None
    lines: int | None
    separator: str
    chunks: Iterable[str]


def source_of(file: BinaryIO, size: int, given: text.Encoding | None = None) -> TextSource:
    if size <= WHOLE_BYTES:
        data = file.read()
        hash = hashlib.sha256(data).hexdigest()
        decoded = text.decode(data, given)
        if decoded is None:
            return TextSource(None, hash, None, "\n", ())
        content, encoding = decoded
        separator = text.separator(content)
        return TextSource(encoding, hash, text.count_lines(content), separator, (content,))
    head = file.read(_CHUNK)
    found = text.detect(head, given)
    if found is None:
        return TextSource(None, None, None, "\n", ())
    rest = iter(lambda: file.read(_CHUNK), b"")
    return TextSource(found, None, None, "\n", found.decode_chunks(head, rest))


def lines_of(source: TextSource, skip: int, most: int, width: int) -> Iterator[str]:
    """Up to `most` lines after the first `skip`, with their endings, each cut to `width` characters."""
    separator, line = source.separator, ""
    for chunk in source.chunks:
        if skip and (ends := chunk.count(separator)) < skip:
            skip -= ends
            continue
        *whole, rest = chunk.split(separator, skip + most)[skip:]
        for part in whole:
            yield (line + part)[:width] + separator
            line = ""
        skip, most, line = 0, most - len(whole), (line + rest[:width])[:width]
        if not most:
            return
    if line:
        yield line
