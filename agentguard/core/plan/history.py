"""A workspace's one history. `steps`, `rewind`, `restore`, `undo`, the evidence and `gc` all read it.

history.jsonl       the operations of every plan, in order
history/ID.json     each one's detail

An operation is recorded before the plan changes, so whatever leaves a plan can be found again.
"""

import contextlib
import os
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.base.storage import Ledger, load, save
from agentguard.core.files import Change
from agentguard.core.plan.operations import WRITES, Detail, Kind, Operation
from agentguard.core.plan.past import Past
from agentguard.core.plan.version import Update, Version
from agentguard.errors import Failed

LARGE = 1_000_000  # bytes. Once this much may have lost its use, it is worth a look
MOST_REJECTED = 512 << 20  # bytes, for one plan


class History:
    """Whoever records an operation holds its plan's `writing()`, or the right to change the workspace."""

    def __init__(self, state: str) -> None:
        self.folder = f"{state}/history"
        self._operations: dict[str, Operation] = {}
        self._ledger = Ledger(f"{state}/history.jsonl", self._observe)

    def _observe(self, updates: dict[str, Any], reset: bool) -> None:
        if reset:
            self._operations = {}
        for id, operation in msgspec.convert(updates, dict[str, Operation | None]).items():
            if operation:
                self._operations[id] = operation
            else:
                self._operations.pop(id, None)

    @property
    def compactions(self) -> int:
        return self._ledger.compactions

    def operations(self, plan: str | None = None) -> list[Operation]:
        """Oldest first."""
        with self._ledger.lock:
            self._ledger.load()
            return [it for it in self._operations.values() if plan is None or it.plan == plan]

    def find(self, id: str) -> Operation | None:
        with self._ledger.lock:
            self._ledger.load()
            return self._operations.get(id)

    def past(self, plan: str) -> Past:
        return Past(self.operations(plan))

    def reversible(self, kinds: Collection[Kind], plan: str | None = None) -> list[Operation]:
        """Newest first."""
        return [it for it in reversed(self.operations(plan)) if it.is_reversible and it.kind in kinds]

    def base(self) -> str:
        """Names the workspace as far as we have written it: the id of the last operation that did."""
        return next((operation.id for operation in self.reversible(WRITES)), "")

    def detail(self, operation: Operation) -> Detail:
        return load(self.detail_file(operation), Detail)

    def detail_file(self, operation: Operation) -> str:
        return f"{self.folder}/{operation.id}.json"

    def version_after(self, step: Operation, past: Past, now: Version) -> Version:
        """Found by taking back each later operation."""
        changes, notes = dict[str, Change | None](), now.stored_notes
        for operation in reversed(past.since(step)):
            detail = self.detail(operation)
            changes |= detail.earlier
            notes = detail.notes
        version = now.updated(Update(changes, {**dict.fromkeys(now.stored_notes), **notes}))
        if version.digest != step.after:  # as when a power cut kept the history's end, and not the plan's
            message = f"the history no longer leads back to step {step.step}; nothing was changed"
            raise Failed("not_found", message, "choose a later step, or 0.")
        return version

    def record(self, operation: Operation, detail: Detail | None = None, *, sync: bool = False) -> None:
        """Add it, or replace the one with its id. What that outdates of its plan's past goes."""
        if detail is not None:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            save(self.detail_file(operation), detail, sync=sync)
        operations = {it.id: it for it in self.operations(operation.plan)} | {operation.id: operation}
        kept, going = _released(Past(operations.values()).outdated())
        self._write([operation, *kept], going, sync=sync)

    def add_all(self, entries: list[tuple[Operation, Detail | None]]) -> None:
        """In one update, and as they are."""
        os.makedirs(self.folder, 0o700, exist_ok=True)
        for operation, detail in entries:
            if detail is not None:
                save(self.detail_file(operation), detail, sync=True)
        self._write([operation for operation, _ in entries], [], sync=True)

    def retire(self, operation: Operation) -> None:
        """It has been reversed, or is too old to be."""
        self.record(replace(operation, is_reversible=False), sync=True)

    def conclude_restore(self, restore: Operation) -> None:
        """Retire its rejection. If nothing has happened since that ended the plan, the past goes on."""
        if (rejection := self.find(restore.restores)) and rejection.is_reversible:
            goes_on = self.past(rejection.plan).ending == rejection
            self.retire(replace(rejection, ends=False) if goes_on else rejection)

    def limit(self, kinds: Collection[Kind], keep: int, plan: str | None = None) -> bool:
        """Keep the last few reversible, and after a large one, only so many bytes. Says whether any went."""
        operations = self.reversible(kinds, plan)
        size, has_retired = 0, False
        for age, operation in enumerate(operations):
            size += operation.size
            if age >= keep or (age and size > MOST_REJECTED and operations[0].size >= LARGE):
                self.retire(operation)
                has_retired = True
        return has_retired

    def release(self, operations: list[Operation]) -> None:
        """From their plan's past. What can be reversed is kept for that alone."""
        self._write(*_released(operations), sync=False)

    def forget(self, operations: Iterable[Operation]) -> None:
        self._write([], list(operations), sync=False)

    def remove_strays(self) -> None:
        """Details whose operation a crash kept from being recorded. Nobody may be recording one."""
        known = {f"{operation.id}.json" for operation in self.operations()}
        with contextlib.suppress(FileNotFoundError):
            for name in set(os.listdir(self.folder)) - known:
                os.unlink(f"{self.folder}/{name}")

    def _write(self, coming: list[Operation], going: list[Operation], *, sync: bool) -> None:
        updates = {it.id: msgspec.to_builtins(it) for it in coming} | {it.id: None for it in going}
        self._ledger.update(updates, sync=sync)
        for operation in going:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.detail_file(operation))

    def close(self) -> None:
        self._ledger.close()


def _released(operations: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """Those to store anew, and those to forget. Of a step that dropped commits, that rejection is left."""
    steps = [it for it in operations if it.is_reversible and it.kind == "step"]
    going = [it for it in operations if not it.is_reversible]
    return [replace(it, kind="reject", step=0) for it in steps], going
