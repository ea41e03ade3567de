"""What a plan's downloads rest on: the unapproved changes that a command with the network ran on, or made."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from agentguard.base.storage import remove_tree, write_atomic
from agentguard.core import git
from agentguard.core.files import Change


class _Version(NamedTuple):
    path: str
    code: str  # the hash of content that could have steered the command, if there is any


def _version(change: Change) -> _Version:
    """What such a command made itself is trusted as far as its caches are."""
    is_code = not (change.installed or git.role_of(change))
    return _Version(change.path, change.new.hash if is_code and change.new else "")


class Basis:
    def __init__(self, path: str) -> None:
        self._path = path

    def add(self, changes: Iterable[Change]) -> None:
        held = self._read()
        if new := set(map(_version, changes)) - held:
            self._write(held | new)

    def note_applied(self, changes: Iterable[Change]) -> None:
        if not (held := self._read()):
            return
        for change in changes:
            held.discard(_Version(change.path, ""))
            if change.new:
                held.discard(_Version(change.path, change.new.hash))
        self._write(held)

    def clear(self) -> None:
        remove_tree(self._path)

    def is_empty(self) -> bool:
        return not os.path.exists(self._path)

    def has_code(self) -> bool:
        return any(version.code for version in self._read())

    def stands_without(self, leaving: Collection[str], staged: Collection[str]) -> bool:
        """Code that has left its path may be among what is `leaving`, under another name."""
        return not any(path in leaving or (code and path not in staged) for path, code in self._read())

    def _read(self) -> set[_Version]:
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            fields = os.fsdecode(file.read()).split("\0")
            return set(map(_Version, fields[0::2], fields[1::2]))
        return set()

    def _write(self, versions: set[_Version]) -> None:
        if versions:
            write_atomic(self._path, os.fsencode("".join(f"{path}\0{code}\0" for path, code in versions)))
        else:
            self.clear()
