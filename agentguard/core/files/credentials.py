"""Whether a file that `policy/credentials.py` suspects by its name is hidden.

It is not if the agent could have what it holds anyway: because git has it, or because the agent wrote it.
"""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec import Struct

from agentguard.base.storage import load_if_sound, locked, save
from agentguard.core.files.entries import Node
from agentguard.core.files.root import Root
from agentguard.core.log.blanks import credential_spans, without_credentials
from agentguard.core.log.mask import values_in
from agentguard.core.log.tokens import is_private_der
from agentguard.core.policy.credentials import Kind

# Timestamps are coarse. What changed this recently could change again and keep its stamp.
SETTLED_NS = 2_000_000_000
_MOST_BYTES = 4 << 20
_MOST_WRITTEN = 2000
_SENTENCE = re.compile(r"[A-Z][^\s0-9]* [^0-9]*")  # as a translation has for "password"
_PRIVATE_KEY = re.compile(
    r'PRIVATE KEY(?: BLOCK)?-|PuTTY-User-Key-File|AGE-SECRET-KEY-1|"d"\s*:\s*"[\w-]{40}'
)


class Tracking(Protocol):
    """What git's indexes on disk say. Paths are absolute."""

    def stamp(self, folder: str) -> object:
        """Differs once an index that could list this folder's files does."""

    def has(self, path: str, content: bytes) -> bool:
        """Whether one lists this very content, under any name."""

    def version_of(self, path: str) -> bytes | None:
        """What one lists under this name."""


class _Written(Struct):
    """The suspects' contents that came from the agent."""

    hashes: list[str] = []


class _Finding(NamedTuple):
    stamp: object
    is_hidden: bool


class Credentials:
    def __init__(self, root: Root, state: str, tracking: Tracking | None) -> None:
        self._root, self._tracking = root, tracking
        self._written = f"{state}/written.json"
        self._verdicts: dict[str, _Finding] = {}

    def stamp(self, path: str = "") -> object:
        return self._tracking and self._tracking.stamp(f"{self._root.path}/{path}".rpartition("/")[0])

    def hides(self, path: str, kind: Kind) -> bool:
        try:
            node = self._root.stat(path)
            if node is None or node.type != "file":
                return False
            stamp, known = (node, self.stamp(path)), self._verdicts.get(path)
            if known and known.stamp == stamp:
                return known.is_hidden
            is_settled = time.time_ns() - node.ctime_ns > SETTLED_NS
            is_hidden = self._judge(path, kind, node)
        except OSError:
            return True  # it could hold anything
        if is_settled:
            self._verdicts[path] = _Finding(stamp, is_hidden)
        return is_hidden

    def _read(self, path: str) -> bytes:
        with self._root.file(path) as file:
            return file.read(_MOST_BYTES)

    def _judge(self, path: str, kind: Kind, node: Node) -> bool:
        content, absolute = self._read(path), f"{self._root.path}/{path}"
        is_whole = node.size <= _MOST_BYTES
        if is_whole and hashlib.sha256(content).hexdigest() in self.written():
            return False
        if not holds(kind, content):
            return False
        if kind == "registry" or not is_whole or self._tracking is None:
            return True
        if self._tracking.has(absolute, content):
            return False
        earlier = self._tracking.version_of(absolute)
        return earlier is None or gained_a_secret(earlier, content)

    def stand_in(self, path: str, kind: Kind) -> bytes | None:
        """What commands get in place of a hidden file of settings, so that its other lines still work."""
        content = b""
        with suppress(OSError):
            content = self._read(path) if kind in ("settings", "registry") else b""
        if not content or len(content) == _MOST_BYTES or b"\0" in content:
            return None
        rest = without_credentials(content.decode(errors="surrogateescape"))
        return None if rest is None else rest.encode(errors="surrogateescape")

    def written(self) -> list[str]:
        """The SHA-256 of each suspect's content that came from the agent."""
        return (load_if_sound(self._written, _Written) or _Written()).hashes

    def note_written(self, hashes: list[str]) -> None:
        """So that a fixture which the agent made does not vanish from its view once it is approved."""
        with locked(f"{self._written}.lock"):
            kept = [each for each in self.written() if each not in hashes]
            save(self._written, _Written([*kept, *hashes][-_MOST_WRITTEN:]))


def holds(kind: Kind, content: bytes) -> bool:
    """Whether it is what a suspect of that kind is hidden for."""
    return bool(content.strip()) and _HOLDS[kind](content[:_MOST_BYTES])


def _text(content: bytes) -> str:
    """Only ASCII is looked for, and without its NULs UTF-16 is that too."""
    return content.replace(b"\0", b"").decode("latin-1")


def _has_private_key(content: bytes) -> bool:
    return is_private_der(content) or _PRIVATE_KEY.search(_text(content)) is not None


def _has_credential(content: bytes) -> bool:
    return bool(credential_spans(_text(content)))


def _secrets_in(content: bytes) -> set[str]:
    text = _text(content)
    values = values_in(content) | {text[start:end] for start, end in credential_spans(text)}
    return {value for value in values if not _SENTENCE.fullmatch(value)}


def gained_a_secret(earlier: bytes, content: bytes) -> bool:
    """Where either is not text, as under git-crypt, that cannot be told."""
    return b"\0" in earlier + content or not _secrets_in(content) <= _secrets_in(earlier)


_HOLDS: dict[Kind, Callable[[bytes], bool]] = {
    "secret": lambda content: True,
    "key": _has_private_key,
    "settings": _has_credential,
    "registry": _has_credential,
}
