"""One named plan on disk: a ledger with a key `file:PATH` for each change, and the keys of its notes."""

import bisect
import hashlib
import os
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agentguard.base.storage import Ledger, encode_line, locked, remove_tree
from agentguard.core import git
from agentguard.core.files import Change, Staged, is_dir, parent
from agentguard.core.plan.caches import Caches
from agentguard.core.plan.jobs import CLEARED, is_held, job_folders
from agentguard.core.plan.notes import NO_NOTES, Notes, new_id
from agentguard.core.plan.steps import Steps
from agentguard.errors import Conflict, Invalid
from agentguard.results import PlanAction

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
Updates = Mapping[str, Change | None]


def _hash(change: Change) -> bytes:
    row = change[:3]
    is_plain = change.path.isascii() and change.path.isprintable()  # then the quicker encoder writes the same
    return hashlib.sha256(msgspec.json.encode(row) + b"\n" if is_plain else encode_line(row)).digest()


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


class Version(NamedTuple):
    """A plan at one moment."""

    staged: Staged
    notes: Notes
    digest: str
    total: int  # of the listed changes
    weight: Counter[str]
    files: str  # a revision that leaves out git's data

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


class _Tally:
    """Keeps the state current at a cost that depends on the update, not on the size of the plan."""

    def __init__(self) -> None:
        self.observe({}, reset=True)

    def _forget_changes(self) -> None:
        self._staged = Staged()
        self._weight: Counter[str] = Counter()
        self._hashes: list[bytes] = []  # sorted
        self._occupants: Counter[str] = Counter()  # by folder
        self._folders: set[str] = set()  # the plain ones
        self._files = 0  # the sum of the hashes, git's data apart

    def observe(self, updates: dict[str, Any], reset: bool) -> None:
        if reset:
            self._forget_changes()
            self._stored: dict[str, Any] = {}
            self._notes = NO_NOTES
        files = {key.removeprefix("file:"): it for key, it in updates.items() if key.startswith("file:")}
        if others := {key: it for key, it in updates.items() if not key.startswith("file:")}:
            self._stored = {key: it for key, it in (self._stored | others).items() if it is not None}
            self._notes = Notes.load(self._stored)
        if not any(files.values()) and files.keys() >= self._staged.keys():
            self._forget_changes()
        elif files:
            self._change(msgspec.convert(files, dict[str, Change | None]))
        # The actions as they are stored, so that no later release gives a waiting plan another digest.
        actions = [(key, self._stored[key]) for key in sorted(self._stored) if key.startswith("action:")]
        digest = hashlib.sha256(encode_line(["agentguard plan 1", self._staged.revision, actions]))
        total = len(self._staged) - len(self._folders & self._occupants.keys())
        self.version = Version(
            self._staged, self._notes, digest.hexdigest(), total, self._weight, f"{self._files:x}"
        )

    def _change(self, files: dict[str, Change | None]) -> None:
        staged = Staged(self._staged)
        self._weight = self._weight.copy()
        self._weight.subtract(weight(map(staged.get, files)))
        self._weight.update(weight(files.values()))
        for path in files.keys() & staged.keys():
            self._remove(staged.pop(path))
        coming = {path: change for path, change in files.items() if change}
        staged.update(coming)
        self._add(list(coming.values()))
        staged.revision = hashlib.sha256(b"".join(self._hashes)).hexdigest() if staged else ""
        self._staged = staged

    def _add(self, changes: list[Change]) -> None:
        hashes = list(map(_hash, changes))
        if len(hashes) > len(self._hashes):
            self._hashes = sorted(self._hashes + hashes)
        else:
            for own in hashes:
                bisect.insort(self._hashes, own)
        self._files += sum(
            int.from_bytes(own) for it, own in zip(changes, hashes, strict=True) if not git.role_of(it)
        )
        self._occupants.update(parent(change.path) for change in changes)
        self._folders.update(change.path for change in changes if _is_plain_folder(change))

    def _remove(self, change: Change) -> None:
        del self._hashes[bisect.bisect_left(self._hashes, own := _hash(change))]
        self._files -= 0 if git.role_of(change) else int.from_bytes(own)
        folder = parent(change.path)
        self._occupants[folder] -= 1
        if not self._occupants[folder]:
            del self._occupants[folder]
        self._folders.discard(change.path)


class PlanStore:
    """Readers take a `version()` and need no lock. Writers, and commands while they run, hold `writing()`."""

    def __init__(self, state_folder: str, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            hint = "use up to 64 letters, digits, dots, dashes and underscores; start with a letter or digit."
            raise Invalid("invalid_arguments", f"{name!r} cannot name a plan", hint)
        self.name = name
        self.folder = f"{state_folder}/plans/{name}"
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self.wrap_folder = f"{self.folder}/wrap"  # a client's changes; its guard holds the lock on it
        self._tally = _Tally()
        self._ledger = Ledger(f"{self.folder}/plan.jsonl", self._tally.observe)
        self.seen = Ledger(f"{self.folder}/seen.jsonl")
        self.steps = Steps(self.folder)
        self.caches = Caches(state_folder, self.folder)
        self._writer = threading.local()
        self.is_waiting = False  # for its turn to write. Only a progress line relies on it

    def version(self) -> Version:
        with self._ledger.lock:
            self._ledger.load()
            return self._tally.version

    @property
    def compactions(self) -> int:
        """Rises after every few hundred updates: a fair time to look for superseded content."""
        return self._ledger.compactions

    @property
    def held(self) -> bool:
        """By this thread."""
        return getattr(self._writer, "inside", False)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.is_waiting = True
        with locked(f"{self.folder}/writing.lock"):
            self.is_waiting = False
            self._writer.inside = True
            try:
                yield
            finally:
                self._writer.inside = False

    def update(self, changes: Updates, add: Notes = NO_NOTES, drop: Notes = NO_NOTES) -> Version:
        """None, or a change with equal sides, takes the path out of the plan."""
        return self.write(changes, dict.fromkeys(drop.stored()) | add.stored())

    def write(self, changes: Updates, notes: dict[str, Any], *, sync: bool = False) -> Version:
        """`update`, for notes in their stored form, as a journal or a rejected plan has them."""
        version = self.version()
        coming = {path: it for path, it in changes.items() if it and it.old != it.new}
        going = [path for path in changes if path not in coming and path in version.staged]
        rows = dict.fromkeys(going) | {path: it.stored() for path, it in coming.items()}
        updates = {f"file:{path}": row for path, row in rows.items()} | notes
        if len(going) == len(version.staged) and not coming:  # no change is left, so what is about them goes
            after = Notes.load(version.notes.stored() | notes)
            summary = None if after.actions else after.summary
            remarks = after.remarks if going else {}  # one made before the first change waits for it
            spent = replace(after.revocable(), actions={}, summary=summary, remarks=remarks)
            spent = replace(spent, submitted=None) if after.actions else spent
            updates |= dict.fromkeys(spent.stored())
        self._ledger.update(updates, sync=sync)
        return self.version()

    def put_back(self, earlier: Version) -> None:
        """Changes and actions return to `earlier`. What the agent has taken in or been told stays so."""
        now = self.version()
        paths = now.staged.keys() | earlier.staged.keys()
        differing = [path for path in paths if earlier.staged.get(path) != now.staged.get(path)]
        with self.taking_back(differing) if differing else nullcontext():
            self.update(
                {path: earlier.staged.get(path) for path in differing},
                add=earlier.notes.revocable(),
                drop=now.notes.revocable(),
            )

    @contextmanager
    def taking_back(self, paths: Collection[str] = ()) -> Iterator[None]:
        """Around the update that takes back the changes to `paths`. What commands left goes with them.

        That goes first, so that a kill cannot spare it. To download again takes a person, so downloads stay
        if they rest on none of this.
        """
        if self.caches.basis.stands_without(set(paths), self.version().staged):
            self.caches.drop_all_but_downloads()
        else:
            self.caches.drop()
        self.clear_scratch()
        yield
        self.caches.drop_all_but_downloads()  # `try` takes no lock, and may have begun on the earlier view

    def refuse_if_wrapped(self) -> None:
        """The client would go on seeing, and could commit, what had left the plan."""
        if is_held(self.wrap_folder):
            message = f"a wrapped client is working on the plan {self.name}, which can only be read meanwhile"
            raise Conflict(
                "plan_busy", message, "exit the client first; it can resume its session afterwards."
            )

    def has_jobs(self) -> bool:
        return any(map(is_held, job_folders(self.folder)))

    def clear_scratch(self) -> None:
        for folder in filter(is_held, job_folders(self.folder)):
            with suppress(FileNotFoundError):  # it has just ended
                open(f"{folder}/{CLEARED}", "w").close()
        self._clear_tmp()
        remove_tree(f"{self.folder}/sandbox")

    def _clear_tmp(self) -> None:
        if self.has_jobs():  # what a job still writes to is not safe to walk
            with suppress(FileNotFoundError):
                os.rename(f"{self.folder}/sandbox/tmp", f"{self.folder}/jobs/tmp-{new_id()}")
        remove_tree(f"{self.folder}/sandbox/tmp")

    def sandbox_for(self, *, privileged: bool, read_only: bool = False) -> str:
        """For `Job.folder`. A command with the network or a secret finds nothing that another kind left."""
        folder = f"{self.folder}/sandbox"
        # Each of these files says that only such commands have written there.
        scratch_mark, tmp_mark = f"{folder}/scratch.privileged", f"{folder}/tmp.privileged"
        if privileged and not os.path.exists(scratch_mark):
            self.clear_scratch()
        elif privileged and not os.path.exists(tmp_mark):
            self._clear_tmp()
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        if privileged:
            for mark in (scratch_mark, tmp_mark):
                open(mark, "w").close()
        else:
            for mark in (tmp_mark,) if read_only else (scratch_mark, tmp_mark):
                remove_tree(mark)
        return folder

    def taint(self, why: str) -> None:
        """From here on, nothing in this plan applies or goes out without review. A few reasons are enough."""
        taints = self.version().notes.taints
        if why not in taints and len(taints) < 5:
            self.update({}, Notes(taints={why: True}))

    def note_port(self, port: int) -> None:
        if str(port) not in self.version().notes.ports:
            self._ledger.update(Notes(ports={str(port): True}).stored())

    def tell(self, notice: str) -> None:
        self._ledger.update(Notes(notices={new_id(): notice}).stored())

    def due_notices(self, page_bytes: int | None) -> dict[str, str]:
        """The oldest, and those after it that fit a third of the page. A client would cut the others."""
        due: dict[str, str] = {}
        size = 0
        for key, notice in self.version().notes.notices.items():
            size += len(notice.encode(errors="replace"))
            if due and page_bytes and size > page_bytes // 3:
                break
            due[key] = notice
        return due

    def take_notices(self, page_bytes: int | None = None) -> list[str]:
        with locked(f"{self.folder}/notices.lock"):
            notices = self.due_notices(page_bytes)
            self._ledger.update(dict.fromkeys(Notes(notices=notices).stored()))
        return list(notices.values())

    def close(self) -> None:
        self._ledger.close()
        self.seen.close()
        self.steps.close()


def stored_plans(state_folder: str) -> list[str]:
    return sorted(filter(_NAME.fullmatch, os.listdir(f"{state_folder}/plans")))


def plan_names(state_folder: str) -> list[str]:
    """Of the plans that hold something."""
    stores = (PlanStore(state_folder, name) for name in stored_plans(state_folder))
    return [it.name for it in stores if not it.version().empty or os.path.exists(it.wrap_folder)]
