"""For each path that a lasting run does not simply get from the workspace: what its state comes from.

That is what it was last shown, what the plan last took from it, or what it first wrote over. A difference
from it is the run's own change, and it is the base of any merge. It is stored, since a client's changes
outlive its guard.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from agentguard.base.storage import Ledger
from agentguard.core import git
from agentguard.core.files import Entry, Workspace

_MOST_UNUSED_BYTES = 64 << 20


class Basis:
    def __init__(self, folder: str, workspace: Workspace) -> None:
        self._workspace, self._kept = workspace, f"{folder}/kept"
        self._ledger = Ledger(f"{folder}/basis.jsonl")
        rows = msgspec.convert(self._ledger.load(), dict[str, tuple[Entry | None]])
        self.entries = {path: entry for path, (entry,) in rows.items()}
        self._uses: Counter[str] = Counter()
        self.kept_bytes = self._unused_bytes = 0
        os.makedirs(self._kept, 0o700, exist_ok=True)
        self.keep(self.entries.values())

    def update(self, entries: Mapping[str, Entry | None]) -> None:
        self.keep(entries.values())
        self._ledger.update({path: [entry] for path, entry in entries.items()})
        self.release([self.entries.get(path) for path in entries])
        self.entries |= entries

    def is_at(self, path: str, entry: Entry | None) -> bool:
        return path in self.entries and self.are_alike(path, self.entries[path], entry)

    def are_alike(self, path: str, one: Entry | None, other: Entry | None) -> bool:
        """Any look rewrites git's index, which is no change. Both versions of one must be stored."""
        if one == other or not (one and other and one.type == other.type == "file"):
            return one == other
        read = self._workspace.blobs.read
        is_index = git.role(path, False) == "index"
        return is_index and git.same_index(self._workspace, path, read(one.hash), read(other.hash))

    def keep(self, entries: Iterable[Entry | None]) -> None:
        """Their content stays stored until as many releases."""
        for _, _, hash, size in (entry for entry in entries if entry and entry.hash):
            self._uses[hash] += 1
            if self._uses[hash] == 1:
                self.kept_bytes += size
                with suppress(FileExistsError, FileNotFoundError):
                    os.link(self._workspace.blobs.path(hash), f"{self._kept}/{hash}")

    def release(self, entries: Iterable[Entry | None]) -> None:
        for _, _, hash, size in (entry for entry in entries if entry and entry.hash in self._uses):
            self._uses[hash] -= 1
            if not self._uses[hash]:
                del self._uses[hash]
                self.kept_bytes -= size
                self._unused_bytes += size
                with suppress(FileNotFoundError):
                    os.unlink(f"{self._kept}/{hash}")

    def has_left_much(self) -> bool:
        """Of stored content that it no longer keeps, since this was last true."""
        if is_much := self._unused_bytes > _MOST_UNUSED_BYTES:
            self._unused_bytes = 0
        return is_much

    def close(self) -> None:
        self._ledger.close()
