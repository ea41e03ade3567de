"""A plan as a patch for `git apply`.

Git's format has no place for an empty folder, or for any part of a mode but the owner's execute bit.
"""

import base64
import hashlib
import os
import re
import string
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from agentguard.base.display import is_plain
from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.review.content import Content, blocks, content_of, pieces
from agentguard.core.review.unified import edits, sections

_TYPES = ("file", "link")
_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')
# Such content goes as a binary patch, so that the whole is UTF-8 and safe to print.
_NOT_PLAIN = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\udc80-\udcff]")
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def patch(changes: Iterable[Change], blobs: Blobs) -> Iterator[bytes]:
    """In parts, each of them UTF-8."""
    for change in sorted(changes, key=lambda change: change.path):
        old = change.old if change.old and change.old.type in _TYPES else None
        new = change.new if change.new and change.new.type in _TYPES else None
        if old and new and old.type != new.type:  # which git writes as a deletion and an addition
            yield from _section(change.path, old, None, blobs)
            old = None
        yield from _section(change.path, old, new, blobs)


def _section(path: str, old: Entry | None, new: Entry | None, blobs: Blobs) -> Iterator[bytes]:
    if not (old or new):
        return
    a, b = _quoted("a/" + path), _quoted("b/" + path)
    modes = _mode_lines(old, new)
    is_same = old and new and old.hash == new.hash
    if modes or not is_same:
        yield b"diff --git %s %s\n%s" % (a, b, modes)
    if is_same:
        return
    same_mode = b" " + _mode(old) if old and not modes else b""
    yield b"index %s..%s%s\n" % (_object_id(old, blobs), _object_id(new, blobs), same_mode)
    before, after = (content_of(side, blobs) if side else b"" for side in (old, new))
    if _needs_binary_patch(before) or _needs_binary_patch(after):
        yield b"GIT binary patch\n"
        yield from chain(_literal(after), _literal(before))
    elif len(before) or len(after):
        yield b"--- %s\n+++ %s\n" % (a if old else b"/dev/null", b if new else b"/dev/null")
        yield from sections(before, after, edits(before, after))


def _needs_binary_patch(content: Content) -> bool:
    texts = (piece.decode("utf-8", "surrogateescape") for piece in pieces(content))
    return any(not is_plain(text) and _NOT_PLAIN.search(text) for text in texts)


def _mode_lines(old: Entry | None, new: Entry | None) -> bytes:
    if old is None:
        return b"new file mode %s\n" % _mode(new) if new else b""
    if new is None:
        return b"deleted file mode %s\n" % _mode(old)
    return b"" if _mode(old) == _mode(new) else b"old mode %s\nnew mode %s\n" % (_mode(old), _mode(new))


def _mode(entry: Entry) -> bytes:
    if entry.type == "link":
        return b"120000"
    return b"100755" if entry.mode & 0o100 else b"100644"


def _object_id(entry: Entry | None, blobs: Blobs) -> bytes:
    if entry is None:
        return b"0" * 40
    digest = hashlib.sha1(b"blob %d\0" % entry.size, usedforsecurity=False)
    for chunk in blobs.stream(entry.hash):
        digest.update(chunk)
    return digest.hexdigest().encode()


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _literal(data: Content) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packer, waiting = zlib.compressobj(), b""
    for block in blocks(data):
        waiting += packer.compress(block)
        whole = len(waiting) - len(waiting) % len(_LENGTHS)
        yield _rows(waiting[:whole])
        waiting = waiting[whole:]
    yield _rows(waiting + packer.flush()) + b"\n"


def _rows(packed: bytes) -> bytes:
    rows = (packed[start : start + len(_LENGTHS)] for start in range(0, len(packed), len(_LENGTHS)))
    return b"".join(b"%c%s\n" % (_LENGTHS[len(row) - 1], base64.b85encode(row, pad=True)) for row in rows)
