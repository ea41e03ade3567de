"""Stacks of changes: what undo takes back, what redo makes again, and rejected plans."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentguard.base.storage import load, save
from agentguard.core.files import Change

_NUMBERED = re.compile(r"\d{9}\.json")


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

    def trim(self, most_bytes: int) -> None:
        """Remove the oldest, so that the new content of the others comes to no more. The latest stays."""
        for age, name in enumerate(reversed(self._names())):
            if most_bytes >= 0:
                most_bytes -= new_bytes(self.read(name).changes)
            if most_bytes < 0 and age:
                self.remove(name)


def new_bytes(changes: Iterable[Change]) -> int:
    return sum(change.new.size for change in changes if change.new)
