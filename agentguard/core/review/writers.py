"""Which step wrote each line of a plan's file, found by following the lines back through its past."""

from collections.abc import Iterator
from contextlib import suppress

from agentguard.base import text
from agentguard.base.line_diff import kept, split
from agentguard.core.files import Blobs, Change, Entry, Workspace
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.store import PlanStore
from agentguard.errors import GuardError

_LARGEST = 8_000_000  # bytes
_Write = tuple[Operation, list[Change]]


def line_steps(workspace: Workspace, plan: PlanStore, path: str, digest: str) -> list[int | None]:
    """None for the person's own lines, and where the step is no longer kept. Empty for a large file."""
    change, blobs = plan.shown(digest).staged.get(path), workspace.blobs
    if change is None or change.new is None or change.new.size > _LARGEST:
        return []
    lines = _lines(blobs, change.new)
    steps: list[int | None] = [None] * len(lines)
    own = set(kept(_lines(blobs, change.old), lines).values())
    wanted = {at: at for at in range(len(lines)) if at not in own}  # by index in `lines`: that in `steps`
    with suppress(GuardError, OSError):  # an earlier content may have been freed
        for operation, made in _writes_back(plan, path):
            new, old = _lines(blobs, made.new), _lines(blobs, made.old)
            wanted = _carried(wanted, lines, new)
            earlier = _carried(wanted, new, old)
            for at in {*wanted.values()} - {*earlier.values()}:
                steps[at] = operation.step or None
            wanted, lines = earlier, old
            if not wanted:
                break
    return steps


def _carried(wanted: dict[int, int], lines: list[bytes], earlier: list[bytes]) -> dict[int, int]:
    if lines == earlier:
        return wanted
    return {old: wanted[new] for old, new in kept(earlier, lines).items() if new in wanted}


def _writes_back(plan: PlanStore, path: str) -> Iterator[tuple[Operation, Change]]:
    """Newest first, across moves, and without those that a rewind or a restore has taken back."""
    operations = [it for it in plan.past().operations if it.kind not in ("command", "submit", "apply")]
    pending: list[_Write] = [(it, plan.history.detail(it).made) for it in operations]
    while pending:
        operation, changes = pending.pop()
        if not (made := next((it for it in changes if it.path == path and it.new), None)):
            continue
        if operation.kind != "step" and (at := _last_with(pending, made)) is not None:
            del pending[at:]
            continue
        removed = (it for it in changes if it.old and made.new and it.old.hash == made.new.hash)
        source = None if made.old else next((it for it in removed if it.new is None), None)
        if source and any(it.path == source.path for _, earlier in pending for it in earlier):
            path = source.path
        else:
            yield operation, made


def _last_with(writes: list[_Write], made: Change) -> int | None:
    """How many of them had been made when the file last held what `made` brings back."""
    for at in range(len(writes), 0, -1):
        if any(it.path == made.path and it.new == made.new for it in writes[at - 1][1]):
            return at
    return None


def _lines(blobs: Blobs, entry: Entry | None) -> list[bytes]:
    """Without their ends: to convert those is not to write the lines."""
    if entry is None or entry.type != "file" or entry.size > _LARGEST:
        return []
    return [line.rstrip(b"\r\n") for line in split(text.as_lines(blobs.read(entry.hash))[0])]
