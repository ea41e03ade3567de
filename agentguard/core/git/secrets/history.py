"""The verdict on one repository's objects, which is worked out when the kept one no longer holds."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from msgspec.structs import replace

from agentguard.base.storage import load_if_sound, locked, save
from agentguard.core.files import Change, Staged, View
from agentguard.core.git.layout import role_of
from agentguard.core.git.secrets.on_disk import OnDisk, digest
from agentguard.core.git.secrets.record import VERSION, Record, Verdict


class History:
    """The objects on disk."""

    def __init__(self, on_disk: OnDisk) -> None:
        self.on_disk, self.repository = on_disk, on_disk.repository
        self._file = on_disk.file

    @cached_property
    def verdict(self) -> Verdict:
        stamps = self.on_disk.store_stamps()
        basis = digest(stamps, self.on_disk.other_stamps())

        def judge(record: Record) -> Record:
            from agentguard.core.git.secrets.judging import Judging

            record.verdict = Judging(self.on_disk, record, View(self.on_disk.workspace)).of_disk(
                stamps, basis
            )
            return record

        return self._verdict_on(basis, judge)

    @cached_property
    def withheld(self) -> frozenset[str]:
        return frozenset(self.verdict.withheld)

    @cached_property
    def absent(self) -> frozenset[str]:
        return frozenset(self.verdict.absent)

    @cached_property
    def changes(self) -> list[Change]:
        return [Change(path, None, entry) for path, entry in self.verdict.files.items()]

    def is_stored(self) -> bool:
        """Whether the content of the disguise is still there, if it has been worked out."""
        return "verdict" not in vars(self) or self._holds(self.verdict, self.verdict.basis)

    def note_known(self, ids: Collection[str]) -> None:
        """The agent has written these blobs itself, so they are no secret from it."""
        with self._locked():
            record = self.record()
            record.known.update(ids)
            record.verdict.basis = ""
            self._save(record)
        for name in ("verdict", "withheld", "absent", "changes"):
            vars(self).pop(name, None)

    def note_held(self, staged: Staged) -> None:
        """The person may have added, and dropped again, a blob that the agent had already written."""
        store = self.on_disk.own_store
        held = {oid: staged.get(f"{store}/{oid[:2]}/{oid[2:]}") for oid in self.absent}
        if ids := [oid for oid, change in held.items() if change and change.new and not change.installed]:
            self.note_known(ids)

    def record(self) -> Record:
        return load_if_sound(f"{self._file}.json", Record, VERSION) or Record()

    def _verdict_on(self, basis: str, judge: Callable[[Record], Record]) -> Verdict:
        verdict = self.record().verdict
        if self._holds(verdict, basis):
            return verdict
        with self._locked():
            record = self.record()
            if not self._holds(record.verdict, basis):  # or another process has just seen to it
                record = judge(record)
                self._save(record)
            return record.verdict

    def _holds(self, verdict: Verdict, basis: str) -> bool:
        blobs = self.on_disk.workspace.blobs
        stored = (entry for entry in verdict.files.values() if entry and entry.hash)
        return verdict.basis == basis and all(blobs.has(entry.hash, entry.size) for entry in stored)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        workspace = self.on_disk.workspace
        os.makedirs(os.path.dirname(self._file), 0o700, exist_ok=True)
        try:
            workspace.activity = "waiting for a scan of git's history"
            with locked(f"{self._file}.lock"):
                yield
        finally:
            workspace.activity = ""

    def _save(self, record: Record) -> None:
        with suppress(OSError):  # only a cache
            save(f"{self._file}.json", record, VERSION)


class Fetched(History):
    """The objects of a plan in which a command with the network wrote git's data."""

    def __init__(self, of_disk: History, view: View) -> None:
        super().__init__(of_disk.on_disk)
        self._file = f"{of_disk.on_disk.file}-fetched"
        self._of_disk, self._staged = of_disk, view.staged

    @cached_property
    def verdict(self) -> Verdict:
        workspace = self.on_disk.workspace
        staged = {
            os.path.join(workspace.path, path): workspace.blobs.path(new.hash)
            for path, _, new, *_ in self._staged.values()
            if new and new.type == "file" and path.startswith(f"{self.on_disk.own_store}/")
        }
        refs = [(it.path, it.new) for it in self._staged.values() if it.installed and role_of(it) == "ref"]
        basis = digest(self._of_disk.verdict.basis, sorted(staged.items()), sorted(refs))

        def judge(earlier: Record) -> Record:
            from agentguard.core.git.secrets.judging import Judging

            record = replace(self._of_disk.record(), packs=earlier.packs)
            record.verdict = Judging(self.on_disk, record, View(workspace, self._staged), staged).of_plan(
                basis
            )
            return record

        return self._verdict_on(basis, judge)

    def note_known(self, ids: Collection[str]) -> None:
        self._of_disk.note_known(ids)
        super().note_known(ids)
