"""The modification times that a plan's view shows, so that no build passes for up to date when it is not.

Build tools rely on one rule: a source is newer than every product that was made from another version of it.
A view joins two histories, the workspace's and the plan's, and can go back in its own. So a source gets a
later time here when:

- the workspace was written to, since the person's builds never saw the plan;
- it leaves the plan, or an earlier version of it returns;
- a command edited it, and the plan did not take that edit;
- the person saved it while a command ran, which may have built the earlier version after that.

A product must not overtake a source that has changed since it was made. `Change.built` marks those.

mtimes.jsonl is a ledger with a key `file:PATH` for each `_Time`, and `marks`. A file that has a later time
of its own keeps that.

As outside, a build misses a file that a command replaces by an older one, as with `mv` or `cp -p`.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from agentguard.base import file_clock
from agentguard.base.storage import Ledger
from agentguard.core import git
from agentguard.core.files import Change, Ignored, Node, Staged, View
from agentguard.core.files.drift import Moment
from agentguard.core.files.recent import is_passed_over, written_since

_FILE, _MARKS = "file:", "marks"


class _Time(NamedTuple):
    ns: int
    is_source: bool


class Marks(NamedTuple):
    looked: int = 0  # what the workspace was given before then is accounted for
    ended: int = 0  # the last command
    written: int = 0  # the workspace's newest file
    saved: int = 0  # its newest that may be a source


class Timing(NamedTuple):
    retimed: dict[str, Node]  # the files, staged or not, that the view shows with a later time than their own
    sources: set[str]  # among those
    marks: Marks


def is_timed(change: Change) -> bool:
    return change.new is not None and change.new.type == "file" and not git.role_of(change)


def in_order(mtimes: Mapping[str, int], after: int) -> dict[str, int]:
    """New times, the first of them just later than `after`."""
    ranks = {mtime: rank for rank, mtime in enumerate(sorted(set(mtimes.values())), 1)}
    return {path: after + ranks[mtime] for path, mtime in mtimes.items()}


class Mtimes:
    """Only the holder of the plan's lock may note or keep anything."""

    def __init__(self, plan_folder: str) -> None:
        self._ledger = Ledger(f"{plan_folder}/mtimes.jsonl")
        self._moment: Moment | None = None  # of the last look that was kept

    def __len__(self) -> int:
        return len(self._ledger.load())

    def note_change(
        self, before: Staged, changes: Mapping[str, Change | None], *, is_step: bool, applied: Collection[str]
    ) -> None:
        """Just before the plan takes these changes. Only a step's were written just now."""
        now = time.time_ns()
        times: dict[str, _Time | None] = {}
        for path, later in changes.items():
            earlier = before.get(path)
            change = later or earlier
            if change is None or git.role_of(change):
                continue
            is_leaving = later is None or later.old == later.new
            seen = change.old if is_leaving else change.new
            if seen == (earlier.new if earlier else change.old):
                continue
            if seen is None or seen.type != "file" or path in applied:
                times[path] = None
            elif later and is_step:
                times[path] = _Time(later.mtime_ns, not later.built) if is_leaving else None
            else:
                times[path] = None if change.built else _Time(now, is_source=True)
        self._keep(times)

    def note_touched(self, changes: Collection[Change]) -> None:
        """A command wrote these files. They keep the later time for as long as their content stays."""
        self._keep({change.path: _Time(change.mtime_ns, not change.built) for change in changes})

    def note_end(self, marks: Marks) -> None:
        """Of a command, given the marks of its start."""
        self._ledger.update({_MARKS: marks._replace(ended=time.time_ns())})

    def timing(self, view: View, *, look: bool, keep: bool) -> Timing:
        """Without `look`, the workspace is not read, and its `marks` assume that it was saved to just now."""
        stored = dict(self._ledger.load())
        marks = Marks(*stored.pop(_MARKS, ()))
        times = {key.removeprefix(_FILE): _Time(*row) for key, row in stored.items()}
        updates: dict[str, _Time | None] = {}
        now = file_clock.earliest()
        written, moment = written_since(view.workspace, marks.looked, self._moment) if look else ({}, None)
        if written:
            marks, later = _account_for(written, view, times, marks)
            times |= later
            updates |= later
        marks = marks._replace(looked=now, ended=0) if look else Marks(looked=now, written=now, saved=now)
        retimed = dict(_retimed(view, times))
        if keep:
            self._keep(updates | dict.fromkeys(times.keys() - retimed.keys()), marks if written else None)
            self._moment = moment or self._moment
        return Timing(retimed, {path for path in retimed if times[path].is_source}, marks)

    def _keep(self, times: Mapping[str, _Time | None], marks: Marks | None = None) -> None:
        stored = self._ledger.load()
        rows: dict[str, Any] = {
            _FILE + path: it for path, it in times.items() if it or _FILE + path in stored
        }
        self._ledger.update(rows | ({_MARKS: marks} if marks else {}))

    def forget_products(self) -> None:
        rows = self._ledger.load().items()
        self._ledger.update({key: None for key, row in rows if key != _MARKS and not _Time(*row).is_source})

    def clear(self) -> None:
        self._ledger.update(dict.fromkeys(self._ledger.load()))

    def close(self) -> None:
        self._ledger.close()


def _retimed(view: View, times: Mapping[str, _Time]) -> Iterator[tuple[str, Node]]:
    for path, later in times.items():
        try:
            node = view.stat(path)
        except PermissionError:
            continue
        if node and node.type == "file" and node.mtime_ns < later.ns:
            yield path, node._replace(mtime_ns=later.ns)


def _account_for(
    written: Mapping[str, int], view: View, times: Mapping[str, _Time], marks: Marks
) -> tuple[Marks, dict[str, _Time]]:
    """The times that follow from these writes to the workspace."""
    is_ignored = Ignored(view)
    # Where both sides have built a file, the plan's is either the older one or a merge.
    saved = {path: ns for path, ns in written.items() if path in view.staged or not is_ignored(path)}
    missed = {path: ns for path, ns in saved.items() if ns <= marks.ended and path not in view.staged}
    later = {path: _Time(ns, is_source=True) for path, ns in in_order(missed, marks.ended).items()}
    unstaged = [it.ns for path, it in {**times, **later}.items() if it.is_source and path not in view.staged]
    last_saved = max(marks.saved, *saved.values(), *unstaged, 0)
    last_written = max(marks.written, last_saved, *written.values())
    unseen = {}
    for path, change in view.staged.items():
        ns = max(change.mtime_ns, times[path].ns if path in times else 0)
        # What git ignores can be a source too, as generated code is. So it goes along while that is safe.
        can_follow = not change.built or (ns > last_saved and not is_passed_over(path))
        if ns <= last_written and can_follow and is_timed(change):
            unseen[path] = ns
    for path, ns in in_order(unseen, last_written).items():
        later[path] = _Time(ns, is_source=not view.staged[path].built)
    return marks._replace(written=last_written, saved=last_saved), later
