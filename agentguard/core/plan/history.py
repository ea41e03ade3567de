"""Stacks of records: what undo takes back, what redo makes again, and rejected plans."""

import contextlib
import fcntl
import glob
import json
import os
import re
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from agentguard.core.files.entries import Change
from agentguard.core.plan.store import change_from
from agentguard.core.storage import VERSION, Ledger, check_version, damaged, encode_line, locked, write_atomic
from agentguard.errors import GuardError

_NUMBERED = re.compile(r"\d{9}\.json")
_HASH = re.compile(rb'"([0-9a-f]{64})"')
_HOLDERS = ("undo/*.json", "redo/*.json", "journal/*", "plans/*/rejected/*.json")


class Record(NamedTuple):
    plan: str
    digest: str
    changes: list[Change]
    notes: dict[str, Any]  # of a rejected plan: its actions and the rest


class Stack:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _names(self) -> list[str]:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return sorted(filter(_NUMBERED.fullmatch, os.listdir(self._folder)))

    def top(self) -> str | None:
        return next(reversed(self._names()), None)

    def next_name(self) -> str:
        return f"{int((self.top() or '0').partition('.')[0]) + 1:09d}.json"

    def read(self, name: str) -> Record:
        path = f"{self._folder}/{name}"
        with open(path, "rb") as file:
            data = file.read()
        try:
            saved = json.loads(data)
            check_version(saved, path)
            return Record(
                saved["plan"], saved["digest"], [*map(change_from, saved["changes"])], saved["notes"]
            )
        except (ValueError, KeyError, TypeError):
            raise damaged(path) from None

    def write(self, name: str, record: Record, keep: int) -> bool:
        """Returns whether it is time to look for content that nothing names any more."""
        write_atomic(f"{self._folder}/{name}", encode_line({"v": VERSION, **record._asdict()}), sync=True)
        oldest = self._names()[:-keep]
        for old in oldest:
            self.remove(old)
        return bool(oldest) or name.endswith("0.json")

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{name}")


def using_blobs(state: str) -> AbstractContextManager[None]:
    """Held from storing content until a plan or a record names it."""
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
