"""Bring the record of one repository's history up to date with the disk, and keep it."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from agentguard.base.storage import load_if_sound, locked, save
from agentguard.core.files import Change
from agentguard.core.git.secrets.on_disk import OnDisk, digest
from agentguard.core.git.secrets.record import VERSION, Record, Verdict


class History:
    def __init__(self, on_disk: OnDisk) -> None:
        self.on_disk, self.repository = on_disk, on_disk.repository

    @cached_property
    def verdict(self) -> Verdict:
        stamps = self.on_disk.store_stamps()
        basis = digest(stamps, self.on_disk.other_stamps())
        verdict = self._load().verdict
        if self._holds(verdict, basis):
            return verdict
        from agentguard.core.git.secrets.judging import judged

        with self._changing() as record:
            if not self._holds(record.verdict, basis):  # or another process has just seen to it
                record.verdict = judged(self.on_disk, record, stamps, basis)
            return record.verdict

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
        with self._changing() as record:
            record.known.update(ids)
            record.verdict.basis = ""
        for name in ("verdict", "withheld", "absent", "changes"):
            vars(self).pop(name, None)

    def _holds(self, verdict: Verdict, basis: str) -> bool:
        stored = (entry for entry in verdict.files.values() if entry and entry.hash)
        return verdict.basis == basis and all(
            self.on_disk.workspace.blobs.has(it.hash, it.size) for it in stored
        )

    def _load(self) -> Record:
        return load_if_sound(f"{self.on_disk.file}.json", Record, VERSION) or Record()

    @contextmanager
    def _changing(self) -> Iterator[Record]:
        os.makedirs(os.path.dirname(self.on_disk.file), 0o700, exist_ok=True)
        with locked(f"{self.on_disk.file}.lock"):
            record = self._load()
            yield record
            with suppress(OSError):  # only a cache
                save(f"{self.on_disk.file}.json", record, VERSION)
