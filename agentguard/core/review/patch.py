"""A plan as a patch for `git apply`.

Git's format has no place for an empty folder, or for any part of a mode but the owner's execute bit.
"""

import base64
import hashlib
import os
import re
import string
import zlib
from collections.abc import Iterable

from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.hunks import unified

_TYPES = ("file", "link")
_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')
# Such content goes as a binary patch, so that the whole is UTF-8 and safe to print.
_NOT_PLAIN = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\udc80-\udcff]")
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def patch(changes: Iterable[Change], blobs: Blobs) -> bytes:
    parts = []
    for change in sorted(changes, key=lambda change: change.path):
        old = change.old if change.old and change.old.type in _TYPES else None
        new = change.new if change.new and change.new.type in _TYPES else None
        if old and new and old.type != new.type:  # which git writes as a deletion and an addition
            parts.append(_section(change.path, old, None, blobs))
            old = None
        parts.append(_section(change.path, old, new, blobs))
    return b"".join(parts)


def _section(path: str, old: Entry | None, new: Entry | None, blobs: Blobs) -> bytes:
    a, b = _quoted("a/" + path), _quoted("b/" + path)
    if old and new:
        out = b"" if _mode(old) == _mode(new) else b"old mode %s\nnew mode %s\n" % (_mode(old), _mode(new))
    elif entry := old or new:
        out = b"%s file mode %s\n" % (b"new" if new else b"deleted", _mode(entry))
    else:
        return b""
    if not (old and new and old.hash == new.hash):
        before = blobs.read(old.hash) if old else b""
        after = blobs.read(new.hash) if new else b""
        same_mode = b" " + _mode(old) if old and not out else b""
        out += b"index %s..%s%s\n" % (_object_id(old, before), _object_id(new, after), same_mode)
        if any(_NOT_PLAIN.search(data.decode("utf-8", "surrogateescape")) for data in (before, after)):
            out += b"GIT binary patch\n" + _literal(after) + _literal(before)
        elif before != after:
            out += b"--- %s\n+++ %s\n" % (a if old else b"/dev/null", b if new else b"/dev/null")
            out += unified(before, after)
    return b"diff --git %s %s\n%s" % (a, b, out) if out else b""


def _mode(entry: Entry) -> bytes:
    if entry.type == "link":
        return b"120000"
    return b"100755" if entry.mode & 0o100 else b"100644"


def _object_id(entry: Entry | None, data: bytes) -> bytes:
    if entry is None:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest().encode()


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _literal(data: bytes) -> bytes:
    packed = zlib.compress(data)
    rows = (packed[start : start + len(_LENGTHS)] for start in range(0, len(packed), len(_LENGTHS)))
    lines = (b"%c%s\n" % (_LENGTHS[len(row) - 1], base64.b85encode(row, pad=True)) for row in rows)
    return b"literal %d\n%s\n" % (len(data), b"".join(lines))
