"""Which stored content is still needed, by following references from the plans and the history.

Whoever reads or stores content holds `using_blobs`. It is freed only while nobody does, and not while it
has a second name, which is how a run or a sandbox keeps what it needs.
"""

import fcntl
import glob
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from typing import NamedTuple

from msgspec import Struct

from agentguard.base.storage import load, locked
from agentguard.core import git
from agentguard.core.files import SPARE, Change, Entry
from agentguard.core.plan.history import LARGE, History
from agentguard.core.plan.operations import WRITES, Operation
from agentguard.core.plan.store import FORMAT, PlanStore, stored_plans
from agentguard.errors import GuardError

MOST_FOR_STEPS = 256 << 20  # of content that only earlier steps name, in all of a workspace's plans


class Uses(NamedTuple):
    """Hashes, each under the first that names it."""

    plans: set[str]
    records: set[str]  # for undo, redo and restore
    steps: set[str]


class _Unfinished(Struct):
    """As much of an apply's journal as names content."""

    steps: list[tuple[Change, str]]


def using_blobs(state: str) -> AbstractContextManager[None]:
    """While it is held, all that a version named when it was taken stays, and so does what is stored."""
    return locked(f"{state}/blobs.lock", fcntl.LOCK_SH)


def alone_with_blobs(state: str) -> AbstractContextManager[None]:
    """Raises `BlockingIOError` while any plan is being read or written."""
    return locked(f"{state}/blobs.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)


def collect_if_alone(state: str) -> bool:
    """False if it was not. Damage stops it, and is left for `gc` to report."""
    try:
        with alone_with_blobs(state):
            collect(state)
    except (OSError, GuardError) as error:
        return not isinstance(error, BlockingIOError)
    return True


def collect(state: str) -> int:
    """The caller is `alone_with_blobs`. Returns the bytes freed."""
    found, folder = uses(state), f"{state}/blobs"
    names = {name for name in os.listdir(folder) if name.removesuffix(SPARE) not in found.plans}
    names -= found.records | git.disguising_content(state)
    statuses = {name: os.lstat(f"{folder}/{name}") for name in names}
    names = {name for name in names if statuses[name].st_nlink == 1}
    sizes = {name: status.st_blocks * 512 for name, status in statuses.items()}
    going, room = names - found.steps, MOST_FOR_STEPS
    for_steps = names & found.steps
    if sum(sizes[name] for name in for_steps) > room:
        for_steps -= _in_last_steps(state)
    # The edits of a long task are worth more than its builds: small files get room first, then the newest.
    for name in sorted(for_steps, key=lambda it: (sizes[it] >= LARGE, -statuses[it].st_mtime_ns)):
        if sizes[name] > room:
            going.add(name)
        else:
            room -= sizes[name]
    for name in going:
        os.unlink(f"{folder}/{name}")
    return sum(sizes[name] for name in going)


def uses(state: str) -> Uses:
    plans, records, steps = set[str](), set[str](), set[str]()
    in_pasts = set[str]()
    for name in stored_plans(state):
        with closing(PlanStore(state, name)) as plan:
            plans |= _sides(plan.version().staged.values())
            needed = plan.history.past(name).needed()
            in_pasts |= {operation.id for operation in needed}
            plans |= {it.ran.listing for it in needed if it.ran and it.ran.listing}
    for path in glob.glob(f"{glob.escape(state)}/journal/*"):
        if not path.endswith(".tmp"):
            with suppress(FileNotFoundError):  # `gc` also counts while an apply runs
                plans |= _sides(change for change, _ in load(path, _Unfinished, FORMAT).steps)
    with closing(History(state)) as history:
        for operation in history.operations():
            with suppress(FileNotFoundError):  # a command has no detail
                to_reverse, to_rewind = _named_by(history, operation)
                records |= to_reverse
                if operation.id in in_pasts:
                    steps |= to_rewind
    return Uses(plans, records - plans, steps - records - plans)


def _named_by(history: History, operation: Operation) -> tuple[set[str], set[str]]:
    """The content that it takes to reverse the operation, and to see or rewind the steps before it."""
    detail = history.detail(operation)
    earlier = _sides(detail.earlier.values())
    if operation.kind in WRITES:
        return _needed_to_undo(detail.made) if operation.is_reversible else set(), earlier
    shown = _sides(detail.made) if operation.kind == "step" else set()
    return earlier if operation.is_reversible else set(), earlier | shown


def _needed_to_undo(made: list[Change]) -> set[str]:
    """Not a large file that was written. Undo goes ahead only if the workspace still has that."""
    written = (it.new for it in made if it.new and (it.new.size < LARGE or git.role_of(it)))
    return _hashes([*written, *(change.old for change in made)])


def _in_last_steps(state: str) -> set[str]:
    """So that a rewind can always be taken back."""
    found = set[str]()
    for name in stored_plans(state):
        with closing(PlanStore(state, name)) as plan, suppress(GuardError):
            past = plan.past()
            for last in past.steps[-1:]:
                found |= _sides(plan.history.version_after(last, past, plan.version()).staged.values())
    return found


def _sides(changes: Iterable[Change | None]) -> set[str]:
    return _hashes(entry for change in changes if change for entry in (change.old, change.new))


def _hashes(entries: Iterable[Entry | None]) -> set[str]:
    return {entry.hash for entry in entries if entry and entry.hash}
