"""Stacks of changes: what undo takes back, what redo makes again, and rejected plans."""

import contextlib
import fcntl
import glob
import os
import re
from contextlib import AbstractContextManager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentguard.core.files import Change
from agentguard.core.storage import (
    Ledger,
    encode_line,
    load,
    locked,
    save,
)
from agentguard.errors import GuardError

_NUMBERED = re.compile(r"\d{9}\.json")
_HASH = re.compile(rb'"([0-9a-f]{64})"')
_HOLDERS = ("undo/*.json", "redo/*.json", "journal/*", "plans/*/rejected/*.json", "plans/*/steps/*.json")


class Changeset(Struct, frozen=True):
    plan: str
    digest: str
    changes: list[Change]
    notes: dict[str, Any]  # of a rejected plan, as they are stored
    left: list[Change] = []  # what stayed in the plan of files whose hunks were rejected


class Stack:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _names(self) -> list[str]:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return sorted(filter(_NUMBERED.fullmatch, os.listdir(self._folder)))

    def top(self) -> str | None:
        return next(reversed(self._names()), None)

    def next_name(self) -> str:
        last = (self.top() or "0").removesuffix(".json")
        return f"{int(last) + 1:09d}.json"

    def read(self, name: str) -> Changeset:
        return load(f"{self._folder}/{name}", Changeset)

    def write(self, name: str, changeset: Changeset, keep: int) -> bool:
        """Returns whether it is time to look for content that nothing names any more."""
        rows = [change.stored() for change in changeset.changes]
        save(f"{self._folder}/{name}", replace(changeset, changes=rows), sync=True)
        oldest = self._names()[:-keep]
        for old in oldest:
            self.remove(old)
        return bool(oldest) or name.endswith("0.json")

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{name}")


def using_blobs(state: str) -> AbstractContextManager[None]:
    """Held from storing content until a plan or a changeset names it."""
    return locked(f"{state}/blobs.lock", fcntl.LOCK_SH)


def collect_garbage(state: str) -> None:
    """Does nothing while any plan is being written; a later call catches up."""
    with (
        contextlib.suppress(OSError, GuardError),
        locked(f"{state}/blobs.lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
    ):
        named: set[bytes] = set()
        for pattern in _HOLDERS:
            for path in glob.glob(f"{glob.escape(state)}/{pattern}"):
                with open(path, "rb") as file:
                    named.update(_HASH.findall(file.read()))
        for path in glob.glob(f"{glob.escape(state)}/plans/*/plan.jsonl"):
            named.update(_HASH.findall(encode_line(Ledger(path).load())))
        for name in os.listdir(f"{state}/blobs"):
            if name.encode() not in named:
                os.unlink(f"{state}/blobs/{name}")
