"""Which step wrote each line of a plan's file, found by following the lines back through its past."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from agentguard.base import text
from agentguard.base.line_diff import kept
from agentguard.core.files import Blobs, Change, Entry, Workspace
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Version
from agentguard.core.review.renames import renames
from agentguard.errors import GuardError

LARGEST = 8_000_000  # bytes


class _Write(NamedTuple):
    operation: Operation
    source: str  # the path that the file had before
    old: Entry | None
    new: Entry


class _Sought(NamedTuple):
    lines: list[bytes]
    wanted: dict[int, int]  # by index in `lines`: that in the plan's file


class Trace(NamedTuple):
    """Of a file's lines. One that is in neither was written by a step that is no longer kept."""

    steps: list[Operation | None]  # the last to write each, though it may have put back what was there
    stayed: dict[int, int]  # those that no step touched: by index, that in the workspace's file


def line_steps(workspace: Workspace, plan: PlanStore, path: str, digest: str) -> list[int | None]:
    """None for the person's own lines, and where the step is no longer kept. Empty for a large file."""
    version = plan.shown(digest)
    if path not in version.staged:
        return []
    blobs, change = workspace.blobs, version.staged[path]
    writers = Writers(blobs, plan, version)
    _, old = writers.origin(change)
    own = set(kept(lines_of(blobs, old), lines_of(blobs, change.new)).values())
    steps = writers.of_lines(change, old).steps
    return [step.step if step and at not in own else None for at, step in enumerate(steps)]


def lines_in(data: bytes) -> list[bytes]:
    """Without their ends: to convert those is not to write the lines. A binary file has none."""
    data = text.as_lines(data)[0]
    if not data or b"\0" in data:
        return []
    return data.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")


def lines_of(blobs: Blobs, entry: Entry | None) -> list[bytes]:
    if entry is None or entry.type != "file" or entry.size > LARGEST:
        return []
    return lines_in(blobs.read(entry.hash))


class Writers:
    """For any number of a version's files. The plan's past is read once."""

    def __init__(self, blobs: Blobs, plan: PlanStore, version: Version) -> None:
        self._blobs, self._version = blobs, version
        self._operations = [it for it in plan.past().operations if it.kind not in ("command", "submit")]
        self._made: list[dict[str, Change]] = []
        self._touching: defaultdict[str, list[int]] = defaultdict(list)  # by path: indexes of operations
        self._moves = cache(self._find_moves)
        for index, operation in enumerate(self._operations):
            detail = plan.history.detail(operation)
            self._made.append({change.path: change for change in detail.made})
            for path in detail.earlier if operation.kind == "apply" else self._made[index]:
                self._touching[path].append(index)

    def origin(self, change: Change) -> tuple[str, Entry | None]:
        """The workspace's file that this one was made from: itself, unless the plan has moved it."""
        if source := self._renames.get(change.path):
            return source.path, source.old
        writes = list(self._writes_back(change.path))
        if writes and (first := writes[-1]).source != change.path and first.old:
            staged = self._version.staged.get(first.source)
            return first.source, staged.old if staged else first.old
        return change.path, change.old

    def only_step(self, change: Change, old: Entry | None) -> Operation | None:
        """The step that made the file out of `old`, if one did it alone. That takes no diff."""
        last = next(self._writes_back(change.path), None)
        is_alone = last and last.operation.kind == "step" and (last.old, last.new) == (old, change.new)
        return last.operation if last and is_alone else None

    def first_with(self, path: str) -> Operation | None:
        """The step that brought this path into the plan."""
        first = next((self._operations[index] for index in self._touching.get(path, ())), None)
        return first if first and first.kind == "step" else None

    def of_lines(self, change: Change, old: Entry | None) -> Trace:
        """`old` is the file's `origin`."""
        lines = lines_of(self._blobs, change.new)
        trace = Trace(steps=[None] * len(lines), stayed={})
        sought = [_Sought(lines, {at: at for at in range(len(lines))})]
        with suppress(GuardError, OSError):  # an earlier content may have been freed
            for write in self._writes_back(change.path):
                sought = [group for group in self._through(write, sought, trace.steps) if group.wanted]
                if not sought:
                    break
            for group in sought:
                stayed = _carried(group, lines_of(self._blobs, old))
                trace.stayed.update((line, at) for at, line in stayed.items())
        return trace

    def _through(self, write: _Write, sought: list[_Sought], steps: list[Operation | None]) -> list[_Sought]:
        """Note in `steps` what it wrote, and return what is still sought before it."""
        new, old = lines_of(self._blobs, write.new), lines_of(self._blobs, write.old)
        present: dict[int, int] = {}
        for group in sought:
            present = _carried(group, new) | present
        earlier = _Sought(old, _carried(_Sought(new, present), old))
        added = _without(_Sought(new, present), earlier.wanted)
        absent = [_without(group, present) for group in sought]
        if write.operation.kind != "step":  # a restore or a merge only brings back what a step wrote
            return [earlier, added, *absent]
        for at in added.wanted.values():
            steps[at] = write.operation
        return [earlier, *absent]

    @cached_property
    def _renames(self) -> dict[str, Change]:
        return renames(list(self._version.staged.values()), self._blobs)

    def _find_moves(self, index: int) -> dict[str, Change]:
        """By a file's path, the removal in the same operation that its content came from."""
        changes = list(self._made[index].values())
        removed = {it.old.hash: it for it in changes if it.old and it.old.size and not it.new}
        if not removed:
            return {}
        moves = {it.path: removed[it.new.hash] for it in changes if it.new and it.new.hash in removed}
        with suppress(GuardError, OSError):
            return moves | renames(changes, self._blobs)
        return moves

    def _writes_back(self, path: str) -> Iterator[_Write]:
        """Newest first, across moves, and without those that a rewind or a restore has taken back."""
        end = len(self._operations)
        while earlier := [index for index in self._touching.get(path, ()) if index < end]:
            end = earlier.pop()
            operation = self._operations[end]
            if operation.kind == "apply":  # what came before is the workspace's by now
                return
            made = self._made[end][path]
            if made.new is None:
                continue
            if operation.kind != "step" and (same := self._last_with(earlier, made)) is not None:
                end = same + 1
                continue
            source = self._moves(end).get(path, made)
            path = source.path
            yield _Write(operation, source=path, old=source.old, new=made.new)

    def _last_with(self, indexes: list[int], made: Change) -> int | None:
        """The last of these operations after which the file held what `made` brings back."""
        for index in reversed(indexes):
            if (change := self._made[index].get(made.path)) and change.new == made.new:
                return index
        return None


def _carried(sought: _Sought, earlier: list[bytes]) -> dict[int, int]:
    if sought.lines == earlier:
        return sought.wanted
    return {
        old: sought.wanted[new] for old, new in kept(earlier, sought.lines).items() if new in sought.wanted
    }


def _without(sought: _Sought, found: dict[int, int]) -> _Sought:
    taken = set(found.values())
    return _Sought(sought.lines, {at: line for at, line in sought.wanted.items() if line not in taken})
