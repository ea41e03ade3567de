"""What is known of one repository's history, kept between processes in the state folder.

git/NAME.json   the `Record`
git/NAME.seen   the raw ids that need no further look: the objects that were scanned, and all that they name
withheld.json   the blobs that were withheld. It is no cache: nothing that a plan lands may uncover them
"""

import glob
import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from agentguard.base.storage import load_if_sound, locked, save, write_all
from agentguard.core.files import Entry
from agentguard.core.git.secrets.ids import IdSet, is_among, split

VERSION = 1
_KEPT_SECONDS = 30 * 24 * 3600
_FEW = 500  # questions, for which searching the bytes is quicker than making a set


class Suspect(Struct):
    """A blob that holds what a hidden file does or did. Whether it is withheld also depends on the index."""

    names: list[str]  # in history; none if it is only the same as a hidden file on disk
    sha256: str
    is_on_disk: bool = False
    lfs: str = ""  # the SHA-256 of the content that it points to


class Verdict(Struct):
    basis: str = ""  # a digest of all that it rests on
    withheld: list[str] = []  # blobs that a stub stands in for
    absent: list[str] = []  # blobs that nothing names
    files: dict[str, Entry | None] = {}  # by a plan's path: what commands get there
    closed: list[str] = []  # the borrowed stores that `files` take the place of


class Record(Struct):
    stamps: dict[str, str] = {}  # of the stores' folders and packs, when they were scanned
    seen_size: int = 0
    seen_sum: int = 0
    unread: dict[str, list[str]] = {}  # blobs with suspect names, which the stores do not have yet
    suspects: dict[str, Suspect] = {}
    unnamed: dict[str, str] = {}  # blobs, each with its `lfs`
    templates: set[str] = set()
    removed: set[str] = set()
    incomplete: set[str] = set()
    known: set[str] = set()  # blobs whose content the agent has shown that it has
    gained: dict[str, bool] = {}  # by two blobs: whether the first has a secret that the second lacks
    packs: dict[str, tuple[Entry, Entry]] = {}  # a pack and its index, by a digest of what they were made of
    verdict: Verdict = field(default_factory=Verdict)


class Seen:
    """The record vouches for the file's start, so what a killed scan appended does not count."""

    def __init__(self, path: str, record: Record, width: int) -> None:
        self._path, self._record, self._width = path, record, width
        self._ids, self._asked = b"", 0
        with suppress(FileNotFoundError), open(path, "rb") as file:
            self._ids = file.read(record.seen_size)
        self.is_sound = (len(self._ids), zlib.crc32(self._ids)) == (record.seen_size, record.seen_sum)

    def __contains__(self, oid: object) -> bool:
        """As of when the file was read."""
        assert isinstance(oid, bytes)
        self._asked += 1
        return is_among(oid, self._ids) if self._asked <= _FEW else oid in self._set

    @cached_property
    def _set(self) -> IdSet:
        return IdSet(self._width, split(self._ids, self._width))

    def add(self, ids: Iterable[bytes]) -> None:
        added, record = bytearray(), self._record
        for oid in ids:
            added += oid
        fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.ftruncate(fd, record.seen_size)
            write_all(fd, bytes(added))
        finally:
            os.close(fd)
        record.seen_size, record.seen_sum = record.seen_size + len(added), zlib.crc32(added, record.seen_sum)


class _Ids(Struct):
    ids: set[str]


class WithheldBefore:
    """In any repository of the workspace, and under any policy. If the file is damaged, every blob counts."""

    def __init__(self, state: str) -> None:
        self._path = f"{state}/withheld.json"
        self._saved = load_if_sound(self._path, _Ids) if os.path.exists(self._path) else _Ids(set())

    def __contains__(self, oid: str) -> bool:
        return self._saved is None or oid in self._saved.ids

    def update(self, withheld: set[str], uncovered: set[str]) -> None:
        if self._saved and withheld <= self._saved.ids and uncovered.isdisjoint(self._saved.ids):
            return
        with locked(f"{self._path}.lock"):
            saved = load_if_sound(self._path, _Ids) or _Ids(set())
            save(self._path, _Ids((saved.ids - uncovered) | withheld), sync=True)


def free_scans(state: str) -> None:
    """The copies of packs go. A scan takes long to repeat, so it stays unless it has gone out of use."""
    for path in glob.glob(f"{glob.escape(state)}/git/*.json"):
        record, status = load_if_sound(path, Record, VERSION), os.stat(path)
        if record and record.stamps and time.time() - status.st_mtime < _KEPT_SECONDS:
            save(path, replace(record, packs={}, verdict=Verdict()), VERSION)
            os.utime(path, (status.st_atime, status.st_mtime))
        else:
            for file in glob.glob(f"{glob.escape(path.removesuffix('json'))}*"):
                os.unlink(file)


def disguising_content(state: str) -> set[str]:
    """The hashes of the stored content that these records name."""
    found = set()
    for path in glob.glob(f"{glob.escape(state)}/git/*.json"):
        if record := load_if_sound(path, Record, VERSION):
            found |= {entry.hash for entry in record.verdict.files.values() if entry and entry.hash}
    return found
