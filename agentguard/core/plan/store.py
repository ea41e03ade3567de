"""One named plan on disk: its current version, and all that is kept beside that.

plan.jsonl is a ledger with a key `file:PATH` for each change, and the keys of the version's notes.
"""

import fcntl
import os
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.base.storage import Ledger, locked, remove_tree
from agentguard.core.files import Change, Staged
from agentguard.core.plan.caches import Caches
from agentguard.core.plan.exposure import Exposure
from agentguard.core.plan.history import History
from agentguard.core.plan.inbox import Inbox
from agentguard.core.plan.jobs import CLEARED, is_held, job_folders
from agentguard.core.plan.mtimes import Mtimes
from agentguard.core.plan.notes import NO_NOTES, Notes, new_id
from agentguard.core.plan.operations import RESTORABLE, Detail, Operation
from agentguard.core.plan.own_files import OwnFiles
from agentguard.core.plan.past import Past
from agentguard.core.plan.runs import Request, ask
from agentguard.core.plan.version import EMPTY, Update, Version, noting
from agentguard.errors import Invalid

FORMAT = 2
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FILE = "file:"
_MOST_TIMES_KEPT = 1000  # from one task to the next, for the sake of its scratch


def read_update(stored: dict[str, Any]) -> Update:
    """From the keys of plan.jsonl."""
    rows = {key.removeprefix(_FILE): row for key, row in stored.items() if key.startswith(_FILE)}
    notes = {key: value for key, value in stored.items() if not key.startswith(_FILE)}
    return Update(msgspec.convert(rows, dict[str, Change | None]), notes)


class PlanStore:
    """Readers take a `version()`. Writers, and commands while they run, hold `writing()`."""

    def __init__(self, state_folder: str, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            hint = "use up to 64 letters, digits, dots, dashes and underscores; start with a letter or digit."
            raise Invalid("invalid_arguments", f"{name!r} cannot name a plan", hint)
        self.name = name
        self.folder = f"{state_folder}/plans/{name}"
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self.lock = f"{self.folder}/writing.lock"
        self.wrap_folder = f"{self.folder}/wrap"  # a client's changes; its guard holds the lock on it
        self._version = EMPTY
        self._ledger = Ledger(f"{self.folder}/plan.jsonl", self._observe, FORMAT)
        self.history = History(state_folder)
        self.inbox = Inbox(self.folder)
        self.exposure = Exposure(self.folder)
        self.seen = Ledger(f"{self.folder}/seen.jsonl")
        self.caches = Caches(state_folder, self.folder)
        self.mtimes = Mtimes(self.folder)
        self.own_files = OwnFiles(f"{self.folder}/sandbox/own")
        self._writer = threading.local()
        self.is_waiting = False  # for its turn to write. Only a progress line relies on it

    def _observe(self, stored: dict[str, Any], reset: bool) -> None:
        self._version = (EMPTY if reset else self._version).updated(read_update(stored))

    def version(self) -> Version:
        with self._ledger.lock:
            self._ledger.load()
            return self._version

    def past(self) -> Past:
        """Without an operation that has not reached the plan, because its writer is at work or was killed."""
        if self.held:  # so it has been mended
            return self.history.past(self.name)
        while True:
            operations, digest = self.history.operations(self.name), self.version().digest
            if operations == self.history.operations(self.name):  # or the two are of different moments
                unreached = Past(operations).unreached(digest)
                return Past(operation for operation in operations if operation is not unreached)

    @property
    def compactions(self) -> int:
        """Rises after every few hundred updates: a fair time to look for superseded content."""
        return self._ledger.compactions + self.history.compactions

    @property
    def held(self) -> bool:
        """By this thread."""
        return getattr(self._writer, "inside", False)

    @contextmanager
    def writing(self, *, wait: bool = True, tell: bool = True) -> Iterator[None]:
        """Unless it may `wait`, it raises `BlockingIOError` while there is another writer.

        With `tell`, the running jobs and clients have been shown the outcome when it ends.
        """
        self.is_waiting |= wait
        before = None
        try:
            with locked(self.lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB):
                self.is_waiting = False
                self._writer.inside = True
                try:
                    self.mend()
                    before = self.version().staged, self.history.base()
                    yield
                finally:
                    self._writer.inside = False
        finally:
            if before and tell:
                self._tell_runs(*before)

    def _tell_runs(self, staged: Staged, base: str) -> None:
        """With the lock released, since their guards may need it."""
        plans = [self.folder] if self.version().staged is not staged else []
        if self.history.base() != base:  # the workspace is under them all
            state = os.path.dirname(os.path.dirname(self.folder))
            plans = [f"{state}/plans/{name}" for name in stored_plans(state)]
        for plan in plans:
            for folder in (f"{plan}/wrap", *job_folders(plan)):
                ask(folder, Request("follow"))

    def take_from_client(self, digest: str | None, *, rewrites: bool) -> None:
        """Before `writing`: what a running client has changed, or with `digest`, what was shown of that."""
        request = Request("take", digest, rewrites=rewrites)
        while (answer := ask(self.wrap_folder, request)) and answer.is_busy:
            with self.writing(tell=False):
                pass

    def shown(self, digest: str | None = None, *, is_glance: bool = False) -> Version:
        """For a review: with all that a running client has changed up to now.

        While a decision can still name `digest`, it is that version instead.
        """
        if digest and (version := self.version()).digest == digest:
            return version
        answer = None if self.held else ask(self.wrap_folder, Request("show", digest, is_glance=is_glance))
        version = self.version()
        is_current = answer and answer.base == version.digest
        return version.updated(Update(answer.changes, answer.notes)) if answer and is_current else version

    def has_shown(self, digest: str) -> bool:
        answer = ask(self.wrap_folder, Request("find", digest))
        return self.version().digest.startswith(digest) or bool(answer and answer.base)

    def has_client(self) -> bool:
        return is_held(self.wrap_folder)

    def mend(self) -> None:
        """Bring the history in step with the plan, if the last writer was killed. The caller has its lock."""
        digest = self.version().digest  # first, since an apply's recovery can come between
        past = self.history.past(self.name)
        if unreached := past.unreached(digest):
            self.history.forget([unreached])
        elif (last := past.last_change) and last.restores:
            self.history.conclude_restore(last)

    def change(self, operation: Operation, update: Update, made: list[Change] | None = None) -> Version:
        """The one way in which the plan gets another digest. `made` is given by an apply."""
        before = self.version()
        self._note_times(operation, before, update, made)
        update = before.completed(update)
        # What can be reversed, or must not be repeated, has to outlast a power cut.
        sync = operation.is_reversible or operation.ends or operation.kind in ("apply", "actions", "restore")
        if self.history.find(operation.id) is None:  # an apply that was interrupted may come twice
            placed = self._placed(operation, before, before.updated(update))
            self.history.record(placed, _detail(operation, before, update, made), sync=sync)
        return self._write(update, sync=sync)

    def _note_times(
        self, operation: Operation, before: Version, update: Update, made: list[Change] | None
    ) -> None:
        if operation.kind == "reject" and operation.ends:  # all that was built from it goes too
            self.mtimes.forget_products()
            return
        applied = {change.path for change in made or ()}
        self.mtimes.note_change(
            before.staged, update.changes, is_step=operation.kind == "step", applied=applied
        )
        if operation.ends and len(self.mtimes) > _MOST_TIMES_KEPT:
            self.clear_scratch()
            self.mtimes.clear()

    def _placed(self, operation: Operation, before: Version, after: Version) -> Operation:
        operation = replace(operation, plan=self.name, before=before.digest, after=after.digest)
        if operation.is_reversible and operation.kind in RESTORABLE:
            operation = replace(operation, git_left=after.git_data)
        if operation.kind != "step":
            return operation
        past = self.past()
        number = max((it.step for it in past.steps), default=0) + 1
        return replace(operation, step=number, edits=past.edits + (after.files != before.files))

    def annotate(self, add: Notes = NO_NOTES, drop: Notes = NO_NOTES) -> Version:
        """For notes that the digest does not cover."""
        assert not (add.actions or drop.actions)
        return self._write(self.version().completed(Update(notes=noting(add, drop))), sync=False)

    def _write(self, update: Update, *, sync: bool) -> Version:
        rows = {f"{_FILE}{path}": change for path, change in update.changes.items()}
        self._ledger.update({**rows, **update.notes}, sync=sync)
        return self.version()

    def go_back(self, operation: Operation, earlier: Version) -> Version:
        """Make the plan that version again."""
        update = self.version().update_to(earlier)
        with self.taking_back(update.changes) if update.changes else nullcontext():
            return self.change(operation, update)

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

    def clock(self) -> int:
        """A ctime: every later change to a file gets this one or a greater."""
        # A stamp that has been looked at is replaced by a fine-grained one, on kernels that have those.
        for _ in range(2):
            os.stat(self.folder)
            os.utime(self.folder)
        return os.stat(self.folder).st_ctime_ns

    def has_jobs(self) -> bool:
        return any(map(is_held, job_folders(self.folder)))

    def clear_scratch(self) -> None:
        for folder in filter(is_held, (self.wrap_folder, *job_folders(self.folder))):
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

    def close(self) -> None:
        for part in (
            self._ledger,
            self.history,
            self.inbox,
            self.exposure,
            self.seen,
            self.mtimes,
            self.own_files,
        ):
            part.close()


def _detail(operation: Operation, before: Version, update: Update, made: list[Change] | None) -> Detail:
    if made is None:
        made = [before.seen_change(path, later) for path, later in update.changes.items()]
    elif operation.ends:  # nothing leads back past a whole apply
        return Detail(made=made)
    earlier = {path: before.staged.get(path) for path in update.changes}
    return Detail(earlier=earlier, notes=dict(before.stored_notes), made=made)


def stored_plans(state_folder: str) -> list[str]:
    return sorted(filter(_NAME.fullmatch, os.listdir(f"{state_folder}/plans")))


def plan_names(state_folder: str) -> list[str]:
    """Of the plans that hold something."""
    stores = (PlanStore(state_folder, name) for name in stored_plans(state_folder))
    return [it.name for it in stores if not it.version().empty or os.path.exists(it.wrap_folder)]
