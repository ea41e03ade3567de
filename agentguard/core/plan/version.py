"""A version: all that a plan holds at one moment, as a value. Its digest names it."""

import bisect
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any, NamedTuple

from agentguard.base.storage import encode_line
from agentguard.core import git
from agentguard.core.files import Change, Staged, is_dir, parent
from agentguard.core.plan.notes import COVERED_SUMMARY, NO_NOTES, Notes
from agentguard.results import Plan, PlanAction, PlanChange

_FEW = 100  # hashes, which are put in place one by one. Each moves all that follow it


class Update(NamedTuple):
    """From one version to the next. None takes a path or a note out."""

    changes: Mapping[str, Change | None] = {}
    notes: Mapping[str, Any] = {}  # in their stored form


def noting(add: Notes = NO_NOTES, drop: Notes = NO_NOTES) -> dict[str, Any]:
    """For `Update.notes`."""
    return dict.fromkeys(drop.stored()) | add.stored()


def noting_moves(version: "Version", moves: git.Moves) -> dict[str, Any]:
    """For `Update.notes`: these in place of the version's."""
    return noting(Notes(moves=moves), drop=Notes(moves=version.notes.moves))


def _is_plain_folder(change: Change) -> bool:
    """One that comes or goes, and is not made setuid, sticky or writable by all."""
    if change.new is None:
        return is_dir(change.old)
    return change.old is None and is_dir(change.new) and not change.new.mode & 0o5002


def listed(changes: Iterable[Change]) -> list[Change]:
    """What people are shown: a folder that comes or goes with the files in it needs no line of its own."""
    changes = sorted(changes)
    occupied = {parent(change.path) for change in changes}
    return [change for change in changes if not (change.path in occupied and _is_plain_folder(change))]


def files_among(changes: Iterable[Change]) -> list[Change]:
    """Those that are listed, without git's data."""
    return listed(change for change in changes if not git.role_of(change))


def weight(changes: Iterable[Change | None]) -> Counter[str]:
    """What changes count for against the policy's caps."""
    deleted = written = 0
    for change in changes:
        if change is None or change.old == change.new:
            continue
        if change.old and not is_dir(change.old) and (change.new is None or is_dir(change.new)):
            deleted += 1
        if change.new:
            written += change.new.size
    return Counter(max_files_deleted=deleted, max_bytes_written=written)


def new_bytes(changes: Iterable[Change]) -> int:
    return sum(change.new.size for change in changes if change.new)


def _hash(change: Change) -> bytes:
    return hashlib.sha256(encode_line([change.path, change.old, change.new])).digest()


@dataclass
class _Tally:
    """Sums over a version's changes, from which the next version's follow without hashing them all again."""

    hashes: list[bytes] = field(default_factory=list)  # sorted
    files: int = 0  # the sum of the hashes, git's data apart
    weight: Counter[str] = field(default_factory=Counter)
    occupants: Counter[str] = field(default_factory=Counter)  # by folder
    plain_folders: set[str] = field(default_factory=set)

    def copy(self) -> "_Tally":
        return _Tally(
            hashes=self.hashes.copy(),
            files=self.files,
            weight=self.weight.copy(),
            occupants=self.occupants.copy(),
            plain_folders=self.plain_folders.copy(),
        )

    def remove(self, changes: list[Change]) -> None:
        self.weight.subtract(weight(changes))
        hashes = list(map(_hash, changes))
        if len(hashes) > _FEW:
            self.hashes = list(filterfalse(set(hashes).__contains__, self.hashes))
        else:
            for hash in hashes:
                del self.hashes[bisect.bisect_left(self.hashes, hash)]
        for change, hash in zip(changes, hashes, strict=True):
            folder = parent(change.path)
            if not git.role_of(change):
                self.files -= int.from_bytes(hash)
            self.occupants[folder] -= 1
            if not self.occupants[folder]:
                del self.occupants[folder]
            self.plain_folders.discard(change.path)

    def add(self, changes: list[Change]) -> None:
        self.weight.update(weight(changes))
        hashes = list(map(_hash, changes))
        if len(hashes) > _FEW:
            self.hashes = sorted(self.hashes + hashes)
        else:
            for hash in hashes:
                bisect.insort(self.hashes, hash)
        for change, hash in zip(changes, hashes, strict=True):
            if not git.role_of(change):
                self.files += int.from_bytes(hash)
        self.occupants.update(parent(change.path) for change in changes)
        self.plain_folders.update(change.path for change in changes if _is_plain_folder(change))


@dataclass(frozen=True, eq=False)
class Version:
    """Each change names what it was made against, and `notes.branch` the branch.

    Commits are changes too, to git's files, and `notes.moves` says which refs those move.
    """

    staged: Staged = field(default_factory=Staged)
    notes: Notes = NO_NOTES
    # The digest is of the actions as they were stored, so that no later release gives a plan another.
    stored_notes: Mapping[str, Any] = field(default_factory=dict)
    _tally: _Tally = field(default_factory=_Tally)

    @cached_property
    def digest(self) -> str:
        actions = sorted(item for item in self.stored_notes.items() if item[0].startswith("action:"))
        covered: list[object] = ["agentguard plan 1", self.staged.revision, actions]
        if self.notes.summary is not None and self.notes.summary_format >= COVERED_SUMMARY:
            covered.append(self.notes.summary)  # it can become a commit's message
        return hashlib.sha256(encode_line(covered)).hexdigest()

    @cached_property
    def total(self) -> int:
        """Of the listed changes."""
        return len(self.staged) - len(self._tally.plain_folders & self._tally.occupants.keys())

    @property
    def weight(self) -> Counter[str]:
        return self._tally.weight

    @property
    def files(self) -> str:
        """A revision that leaves out git's data."""
        return f"{self._tally.files:x}"

    @cached_property
    def git_data(self) -> str:
        """A revision of that alone. Empty if there is none."""
        hashes = sorted(_hash(change) for change in self.staged.values() if git.role_of(change))
        return hashlib.sha256(b"".join(hashes)).hexdigest() if hashes else ""

    @property
    def submitted(self) -> bool:
        # The first release kept no digest.
        return self.notes.summary is not None and self.notes.submitted in (None, self.digest)

    @property
    def actions(self) -> list[PlanAction]:
        return [PlanAction(it.command, it.cwd, it.reason) for it in self.notes.actions.values()]

    @property
    def empty(self) -> bool:
        return not self.staged and not self.notes.actions

    def updated(self, update: Update) -> "Version":
        version = self._with_changes(update.changes) if update.changes else self
        if not update.notes:
            return version
        merged = {**self.stored_notes, **update.notes}
        stored = {key: value for key, value in merged.items() if value is not None}
        return replace(version, notes=Notes.load(stored), stored_notes=stored)

    def _with_changes(self, changes: Mapping[str, Change | None]) -> "Version":
        if self._is_emptied_by(changes):
            return replace(self, staged=Staged(), _tally=_Tally())
        staged, tally = Staged(self.staged), self._tally.copy()
        tally.remove([staged.pop(path) for path in changes.keys() & staged.keys()])
        coming = {path: change for path, change in changes.items() if change}
        tally.add(list(coming.values()))
        staged.update(coming)
        staged.revision = hashlib.sha256(b"".join(tally.hashes)).hexdigest()
        return replace(self, staged=staged, _tally=tally)

    def _is_emptied_by(self, changes: Mapping[str, Change | None]) -> bool:
        return not any(changes.values()) and changes.keys() >= self.staged.keys()

    def completed(self, update: Update) -> Update:
        """The update with all that follows from it.

        A change with equal sides takes its path out. Once no change is left, the notes about them go.
        """
        changes = {
            path: change if change and change.old != change.new else None
            for path, change in update.changes.items()
        }
        changes = {path: change for path, change in changes.items() if change or path in self.staged}
        if not self._is_emptied_by(changes):
            return Update(changes, update.notes)
        notes = self.updated(Update(notes=update.notes)).notes
        lapsed = Notes(
            protections=notes.protections,
            branch=notes.branch,
            moves=notes.moves,
            clashes=notes.clashes,
            was_marked=notes.was_marked,
            remarks=notes.remarks if changes else {},  # one made before the first change waits for it
            summary=None if notes.actions else notes.summary,
            submitted=None if notes.actions else notes.submitted,
        )
        return Update(changes, {**update.notes, **noting(drop=lapsed)})

    def update_to(self, other: "Version") -> Update:
        paths = self.staged.keys() | other.staged.keys()
        differing = (path for path in paths if self.staged.get(path) != other.staged.get(path))
        changes = {path: other.staged.get(path) for path in differing}
        return Update(changes, {**dict.fromkeys(self.stored_notes), **other.stored_notes})

    def seen_change(self, path: str, later: Change | None) -> Change:
        """What the agent sees happen to a path when the plan comes to hold `later` for it."""
        earlier = self.staged.get(path)
        return Change(
            path,
            old=earlier.new if earlier else later and later.old,
            new=later.new if later else earlier and earlier.old,
        )

    def for_result(self, name: str, changes: Iterable[Change], conflicts: Iterable[str]) -> Plan | None:
        if self.empty:
            return None
        shown = [PlanChange(it.path, it.kind) for it in listed(changes) if it.path in self.staged]
        return Plan(name, self.digest, self.total, shown, self.actions, sorted(conflicts), self.submitted)


EMPTY = Version()
