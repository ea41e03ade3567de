"""One named plan: its changes, its waiting actions, and notes for the agent and the reviewer.

All of it is one ledger, whose keys start with what they hold:

    file:PATH    a change              notice:ID    something to tell the agent, once
    action:ID    a waiting command     taint:WHY    untrusted input that the agent took in
    policy:NAME  its protections when a change was last staged under it
    head, summary, told                the branch, the agent's words, the conflicts already reported
"""

import bisect
import hashlib
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from agentguard.core.files.entries import Change, Entry, is_dir, parent
from agentguard.core.files.view import Staged
from agentguard.core.storage import Ledger, encode_line, locked, remove_tree
from agentguard.errors import Invalid
from agentguard.results import PlanAction

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_ABOUT_CHANGES = ("policy:", "head", "told")


def change_from(fields: list[Any]) -> Change:
    """The inverse of JSON's view of a `Change`, which is a list."""
    path, old, new, *rest = fields
    return Change(path, old and Entry(*old), new and Entry(*new), *rest)


def _hash(change: Change) -> bytes:
    return hashlib.sha256(encode_line(change[:3])).digest()


def _is_plain_folder(change: Change) -> bool:
    entry = change.old or change.new
    return (
        None in (change.old, change.new) and is_dir(entry) and not (change.new and change.new.mode & 0o5002)
    )


def listed(changes: Iterable[Change]) -> list[Change]:
    """What people are shown: a folder that comes or goes with the files in it needs no line of its own."""
    changes = sorted(changes)
    occupied = {parent(change.path) for change in changes}
    return [change for change in changes if not (change.path in occupied and _is_plain_folder(change))]


def weight(changes: Iterable[Change | None]) -> Counter[str]:
    """What changes count for against the policy's caps."""
    deleted = written = 0
    for _, old, new, *_ in filter(None, changes):
        if old != new:
            deleted += old is not None and old.type != "dir" and (new is None or new.type == "dir")
            written += new.size if new else 0
    return Counter(max_files_deleted=deleted, max_bytes_written=written)


def _under(notes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """By key, and so by age for ids. The order in `notes` depends on when this process read the ledger."""
    return {key: notes[key] for key in sorted(key for key in notes if key.startswith(prefix))}


class State(NamedTuple):
    """A plan at one moment."""

    staged: Staged
    notes: dict[str, Any]
    digest: str
    total: int
    weight: Counter[str]

    def under(self, prefix: str) -> dict[str, Any]:
        return _under(self.notes, prefix)

    @property
    def actions(self) -> list[PlanAction]:
        return [PlanAction(it["command"], it["cwd"], it["reason"]) for it in self.under("action:").values()]

    @property
    def taints(self) -> list[str]:
        return [key.partition(":")[2] for key in self.under("taint:")]

    @property
    def empty(self) -> bool:
        return not self.staged and not self.under("action:")


class _Tally:
    """Keeps the state current at a cost that depends on the update, not on the size of the plan."""

    def __init__(self) -> None:
        self.state = State(Staged(), {}, "", 0, Counter())
        self._hashes: list[bytes] = []
        self._occupants: Counter[str] = Counter()
        self._folders: set[str] = set()

    def observe(self, updates: dict[str, Any], reset: bool) -> None:
        if reset:
            self._hashes, self._occupants, self._folders = [], Counter(), set()
            self.state = State(Staged(), {}, "", 0, Counter())
        staged, notes, _, total, load = self.state
        files = {key[5:]: value for key, value in updates.items() if key.startswith("file:")}
        others = {key: value for key, value in updates.items() if not key.startswith("file:")}
        notes = {key: value for key, value in (notes | others).items() if value is not None}
        if len(files) >= len(staged) > 0 and not any(files.values()) and files.keys() >= staged.keys():
            self._hashes, self._occupants, self._folders = [], Counter(), set()
            staged, total, load = Staged(), 0, Counter()
        elif files:
            changes, load = staged.copy(), load.copy()
            for path, fields in files.items():
                if before := changes.pop(path, None):
                    self._remove(before)
                if fields:
                    changes[path] = change_from(fields)
                    self._add(changes[path])
            load.subtract(weight(map(staged.get, files)))
            load.update(weight(map(changes.get, files)))
            revision = hashlib.sha256(b"".join(self._hashes)).hexdigest() if changes else ""
            staged = Staged(changes, revision)
            total = len(changes) - len(self._folders & self._occupants.keys())
        actions = list(_under(notes, "action:").items())
        digest = hashlib.sha256(encode_line(["agentguard plan 1", staged.revision, actions])).hexdigest()
        self.state = State(staged, notes, digest, total, load)

    def _add(self, change: Change) -> None:
        bisect.insort(self._hashes, _hash(change))
        self._occupants[parent(change.path)] += 1
        if _is_plain_folder(change):
            self._folders.add(change.path)

    def _remove(self, change: Change) -> None:
        del self._hashes[bisect.bisect_left(self._hashes, _hash(change))]
        folder = parent(change.path)
        self._occupants[folder] -= 1
        if not self._occupants[folder]:
            del self._occupants[folder]
        self._folders.discard(change.path)


class Plan:
    """Readers take a `state()` and need no lock. Writers, and commands while they run, hold `writing()`."""

    def __init__(self, state_folder: str, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise Invalid(
                "invalid_arguments",
                f"{name!r} cannot name a plan",
                "use up to 64 letters, digits, dots, dashes and underscores; start with a letter or digit.",
            )
        self.name = name
        self.folder = f"{state_folder}/plans/{name}"
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self._tally = _Tally()
        self._ledger = Ledger(f"{self.folder}/plan.jsonl", self._tally.observe)
        self.seen = Ledger(f"{self.folder}/seen.jsonl")
        self._writer = threading.local()

    def state(self) -> State:
        with self._ledger.lock:
            self._ledger.load()
            return self._tally.state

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
        if self.held:
            yield
            return
        with locked(f"{self.folder}/writing.lock"):
            self._writer.inside = True
            try:
                yield
            finally:
                self._writer.inside = False

    def update(
        self,
        changes: Mapping[str, Change | None],
        notes: Mapping[str, Any] | None = None,
        *,
        sync: bool = False,
    ) -> State:
        """None, or a change with equal sides, takes the path out of the plan."""
        state = self.state()
        files = {path: it if it and it.old != it.new else None for path, it in changes.items()}
        gone = {path for path, it in files.items() if it is None and path in state.staged}
        updates = {f"file:{path}": it for path, it in files.items() if it or path in gone}
        updates.update(notes or {})
        if len(gone) == len(state.staged) and not any(files.values()):
            after = state.notes | dict(notes or {})
            waiting = any(_under(after, "action:").values())
            spent = _ABOUT_CHANGES if waiting else (*_ABOUT_CHANGES, "summary")
            updates.update({key: None for key in after if key.startswith(spent)})
        self._ledger.update(updates, sync=sync)
        return self.state()

    def put_back(self, earlier: State) -> None:
        """Changes and actions return to `earlier`. What the agent has taken in or been told stays so."""
        now = self.state()
        paths = now.staged.keys() | earlier.staged.keys()
        keys = [key for key in now.notes | earlier.notes if not key.startswith(("notice:", "taint:"))]
        self.update(
            {path: it for path in paths if (it := earlier.staged.get(path)) != now.staged.get(path)},
            {key: earlier.notes.get(key) for key in keys},
        )

    def clear_scratch(self) -> None:
        remove_tree(f"{self.folder}/sandbox")

    def tell(self, notice: str) -> None:
        self._ledger.update({f"notice:{new_id()}": notice})

    def take_notices(self) -> list[str]:
        with locked(f"{self.folder}/notices.lock"):
            notices = self.state().under("notice:")
            self._ledger.update(dict.fromkeys(notices))
        return list(notices.values())

    def close(self) -> None:
        self._ledger.close()
        self.seen.close()


def new_id() -> str:
    return f"{time.time_ns():x}{os.urandom(4).hex()}"


def plan_names(state_folder: str) -> list[str]:
    """Of the plans that hold something."""
    names = sorted(filter(_NAME.fullmatch, os.listdir(f"{state_folder}/plans")))
    return [name for name in names if not Plan(state_folder, name).state().empty]
