"""What a mirror took from the view, kept from one command to the next.

A file counts as untouched by its inode and ctime, which a command cannot set. Every file is looked at each
time, since a watch misses writes through a memory map or a link elsewhere, but a folder's files are compared
as one.
"""

import hashlib
import json
import marshal
import os
import stat
from typing import NamedTuple

from msgspec import Struct

from agentguard.core.files import join
from agentguard.sandbox.capture import folder_signature
from agentguard.sandbox.tree import Statuses

VERSION = 2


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
        if all(path in self.records and self.records[path].is_current(now) for path, now in files.items()):
            records = json.dumps({path: self.records.pop(path) for path in files})
            self.bundles[folder] = _Bundle(source, stamp(present), records)

    def unbundle(self, folder: str) -> None:
        if bundle := self.bundles.pop(folder, None):
            self.records |= {path: Copied(*fields) for path, fields in json.loads(bundle.records).items()}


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
