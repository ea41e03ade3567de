"""What a mirror took from the view, kept from one command to the next.

A file counts as untouched by its inode and ctime, which a command cannot set. A folder's files are
compared as one.
"""

import hashlib
import json
import marshal
import os
import stat
from typing import NamedTuple

from msgspec import Struct

from agentguard.base.storage import write_atomic
from agentguard.core.files import Entry, join, parent
from agentguard.core.log.chain import encode
from agentguard.sandbox.effects.capture import folder_signature
from agentguard.sandbox.effects.tree import Statuses

VERSION = 3


class Copied(NamedTuple):
    """A path that `sync` took from the view. Each text differs once the file it describes has changed."""

    source: str
    copy: str
    settled: bool = True  # false: the source was so new that it could change again and keep its timestamps

    def is_current(self, now: os.stat_result) -> bool:
        return self.settled and self.copy == signature(now)


class _Bundle(NamedTuple):
    """The records of a folder's files, which need no reading while both stamps hold."""

    source: str
    copy: str
    records: str  # as JSON


class Index(Struct):
    records: dict[str, Copied] = {}  # those in no bundle
    bundles: dict[str, _Bundle] = {}

    def bundle(self, folder: str, source: str, present: Statuses) -> None:
        """Only when the copy holds just what was taken: what counts as scratch can change."""
        files = {join(folder, name): it for name, it in present.items() if not stat.S_ISDIR(it.st_mode)}
        taken = [
            self.records.get(join(folder, name)) for name, it in present.items() if stat.S_ISDIR(it.st_mode)
        ]
        if any(record and record.source != "dir" for record in taken):  # a folder stands for a scratch file
            return
        if all(path in self.records and self.records[path].is_current(now) for path, now in files.items()):
            records = json.dumps({path: self.records.pop(path) for path in files})
            self.bundles[folder] = _Bundle(source, stamp(present), records)

    def save(self, path: str) -> None:
        """With the log's encoder, which is several times as quick: this is megabytes, after every edit."""
        write_atomic(path, encode({"v": VERSION, "records": self.records, "bundles": self.bundles}))

    def copy(self) -> "Index":
        return Index(dict(self.records), dict(self.bundles))

    def take_over(self, old: "Index", tops: list[str]) -> set[str]:
        """All that `old` has in and beneath these folders. Returns the folders that this covers."""
        folders = set(tops)
        for path in sorted(old.records) if tops else ():  # a folder sorts before what it holds
            if parent(path) in folders:
                record = self.records[path] = old.records[path]
                if record.source == "dir":
                    folders.add(path)
        self.bundles |= {folder: old.bundles[folder] for folder in folders & old.bundles.keys()}
        return folders

    def unbundle(self, folder: str) -> None:
        if bundle := self.bundles.pop(folder, None):
            self.records |= {path: Copied(*fields) for path, fields in json.loads(bundle.records).items()}


def staged_source(entry: Entry, mtime_ns: int) -> str:
    return " ".join(map(str, (*entry, mtime_ns)))


def signature(now: os.stat_result) -> str:
    if stat.S_ISDIR(now.st_mode):
        return folder_signature(now.st_mode)
    return f"{now.st_mode} {now.st_ino} {now.st_size} {now.st_mtime_ns} {now.st_ctime_ns}"


def stamp(listed: Statuses) -> str:
    """Differs once anything in a folder has changed, other than its subfolders."""
    facts = [
        (name, it.st_mode, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns)
        for name, it in listed.items()
        if not stat.S_ISDIR(it.st_mode)
    ]
    return digest(marshal.dumps(facts, 2))  # later versions depend on which objects are shared


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
