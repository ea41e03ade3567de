"""Which stored content is still needed, and freeing the rest."""

import fcntl
import glob
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from typing import NamedTuple

from agentguard.base.storage import Ledger, encode_line, load, locked
from agentguard.core import git
from agentguard.core.plan.history import Changeset
from agentguard.core.plan.steps import Steps
from agentguard.core.plan.store import stored_plans
from agentguard.errors import GuardError

LARGE = 1_000_000  # bytes. Once this much may have lost its use, it is worth a look
MOST_FOR_STEPS = 256 << 20  # of content that only earlier steps name, in all of a workspace's plans
_HASH = re.compile(rb'"([0-9a-f]{64})"')
_LARGE_ENTRY = re.compile(rb'",[0-9]{7,}\]')


class Uses(NamedTuple):
    """Hashes, each under the first that names it."""

    plans: set[str]
    records: set[str]  # for undo, redo and restore
    steps: set[str]


def using_blobs(state: str) -> AbstractContextManager[None]:
    """Held from storing content until a plan or a changeset names it, and while a no may bring it back."""
    return locked(f"{state}/blobs.lock", fcntl.LOCK_SH)


def alone_with_blobs(state: str) -> AbstractContextManager[None]:
    """Raises `BlockingIOError` while any plan is being written."""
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
    names = set(os.listdir(folder)) - found.plans - found.records
    statuses = {name: os.lstat(f"{folder}/{name}") for name in names}
    sizes = {name: status.st_blocks * 512 for name, status in statuses.items()}
    going, room = names - found.steps, MOST_FOR_STEPS
    spare = names & found.steps
    if sum(sizes[name] for name in spare) > room:
        spare -= _in_last_steps(state)
    # The edits of a long task are worth more than its builds: small files get room first, then the newest.
    for name in sorted(spare, key=lambda it: (sizes[it] >= LARGE, -statuses[it].st_mtime_ns)):
        if sizes[name] > room:
            going.add(name)
        else:
            room -= sizes[name]
    for name in going:
        os.unlink(f"{folder}/{name}")
    return sum(sizes[name] for name in going)


def _in_last_steps(state: str) -> set[str]:
    """So that a rewind can always be taken back."""
    found = set()
    for name in stored_plans(state):
        with closing(Steps(f"{state}/plans/{name}")) as steps:
            for last in steps.entries()[-1:]:
                found |= _hashes(encode_line(steps.plan_at(last.step)[0]))
    return found


def uses(state: str) -> Uses:
    def files(*patterns: str) -> Iterator[str]:
        return (path for it in patterns for path in glob.glob(f"{glob.escape(state)}/{it}"))

    plans = set[str]().union(*map(_named_in, files("journal/*")))
    for path in files("plans/*/plan.jsonl"):
        with closing(Ledger(path)) as ledger:
            plans |= _hashes(encode_line(ledger.load()))
    records = set[str]().union(
        *map(_needed_to_undo, files("undo/*.json", "redo/*.json")),
        *map(_named_in, files("plans/*/rejected/*.json")),
    )
    steps = set[str]().union(*map(_named_in, files("plans/*/steps/*.json")))
    return Uses(plans, records - plans, steps - records - plans)


def _read(path: str) -> bytes:
    with suppress(FileNotFoundError), open(path, "rb") as file:  # a recovery takes no lock on the blobs
        return file.read()
    return b""


def _hashes(data: bytes) -> set[str]:
    return set(map(bytes.decode, _HASH.findall(data)))


def _named_in(path: str) -> set[str]:
    return _hashes(_read(path))


def _needed_to_undo(path: str) -> set[str]:
    """Not a large file that the apply wrote. Undo goes ahead only if the workspace still has that."""
    data = _read(path)
    if not _LARGE_ENTRY.search(data):
        return _hashes(data)
    changes = load(path, Changeset).changes
    written = (it.new for it in changes if it.new and (it.new.size < LARGE or git.role_of(it)))
    return {entry.hash for entry in (*written, *(it.old for it in changes)) if entry}
