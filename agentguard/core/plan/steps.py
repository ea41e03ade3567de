"""A plan's past: each call that changed it, and each command that ran on it.

An index names the steps. Each has a file with what it changed or, now and then, with the whole plan.
Once the plan is applied or rejected its past is closed, and the next call starts a new one.
"""

import contextlib
import hashlib
import os
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agentguard.base.storage import Ledger, encode_line, load, remove_tree, save
from agentguard.core.files import Change, Staged
from agentguard.core.plan.notes import Notes

KEPT = 200  # at least; older steps go a run at a time
_RUN = 50  # the most steps from one whole plan to the next
_MOST_COMMANDS = 100


class Entry(Struct, frozen=True):
    step: int
    time: str
    tool: str
    digest: str
    call: str  # its id in the log
    about: str  # the command, or the paths
    is_whole: bool


class Ran(Struct, frozen=True):
    command: str
    cwd: str
    call: str
    exit_code: int
    stopped: str | None
    files: str  # the revision of the plan's files that it left
    edits: int = 0  # how many calls had changed them by then
    applies: int = 0  # and how often a part had left the plan for the workspace
    changed: str = ""  # the files that it changed itself; escaped


class _Content(Struct, frozen=True):
    staged: dict[str, Change | None]
    notes: dict[str, Any]
    made: list[Change]  # against the plan's view before the call


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Steps:
    """Whoever writes holds the plan's `writing()`."""

    def __init__(self, plan_folder: str) -> None:
        self._folder = f"{plan_folder}/steps"
        self._index = Ledger(f"{plan_folder}/steps.jsonl")

    def _stored(self, kind: str) -> dict[str, Any]:
        with self._index.lock:
            stored = self._index.load()
            return (
                {} if "closed" in stored else {key: it for key, it in stored.items() if key.startswith(kind)}
            )

    def entries(self) -> list[Entry]:
        return sorted(
            msgspec.convert(list(self._stored("step:").values()), list[Entry]), key=lambda it: it.step
        )

    def commands(self) -> list[Ran]:
        """Oldest first."""
        runs = sorted(self._stored("ran:").values(), key=lambda it: it["order"])
        return msgspec.convert(runs, list[Ran])

    def count(self, name: str) -> int:
        return int(self._stored("count:").get(f"count:{name}", 0))

    def counts(self) -> tuple[int, int]:
        """A `Ran`'s `edits` and `applies`, as they are now."""
        return self.count("edits"), self.count("applies")

    def made(self, step: int) -> list[Change]:
        return self._content(step).made

    def plan_at(self, step: int) -> tuple[dict[str, Change], Notes]:
        """Without the actions that have run since, so that no approval can run one twice."""
        earlier = [entry for entry in self.entries() if entry.step <= step]
        start = max(entry.step for entry in earlier if entry.is_whole)
        staged: dict[str, Change | None] = {}
        for number in range(start, step + 1):
            content = self._content(number)
            staged |= content.staged
        spent = self._stored("spent:")
        notes = {key: it for key, it in content.notes.items() if f"spent:{key}" not in spent}
        return {path: change for path, change in staged.items() if change}, Notes.load(notes)

    def add(
        self, entry: Entry, before: str, staged: Staged, notes: Notes, made: list[Change], edits: bool
    ) -> int:
        """`before` is the digest that the call found. The step's number, time and kind are filled in."""
        self._begin()
        entries = self.entries()
        number = entries[-1].step + 1 if entries else 1
        is_whole = not entries or entries[-1].digest != before or number % _RUN == 1
        part = staged if is_whole else {change.path: staged.get(change.path) for change in made}
        lasting = Notes(
            notes.actions, remarks=notes.remarks, protections=notes.protections, branch=notes.branch
        )
        os.makedirs(self._folder, 0o700, exist_ok=True)
        save(self._file(number), _Content(dict(part), lasting.stored(), made))
        entry = msgspec.structs.replace(entry, step=number, time=now(), is_whole=is_whole)
        oldest_kept = max(
            (it.step for it in entries if it.is_whole and it.step <= number + 1 - KEPT), default=0
        )
        old = [it.step for it in entries if it.step < oldest_kept]
        updates = {f"step:{number}": msgspec.to_builtins(entry), "count:edits": self.count("edits") + edits}
        self._index.update(updates | {f"step:{step}": None for step in old})
        for step in old:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._file(step))
        return number

    def add_command(self, ran: Ran) -> None:
        self._begin()
        key = "ran:" + hashlib.sha256(encode_line([ran.command, ran.cwd])).hexdigest()[:16]
        order, runs = self.count("commands") + 1, self._stored("ran:")
        oldest = sorted(runs.keys() - {key}, key=lambda key: runs[key]["order"])[: 1 - _MOST_COMMANDS]
        stored = msgspec.to_builtins(ran) | {"order": order}
        self._index.update({key: stored, "count:commands": order} | dict.fromkeys(oldest))

    def mark(self) -> dict[str, Any]:
        return self._stored("")

    def put_back(self, mark: dict[str, Any]) -> None:
        """Forget what was added since `mark`. Steps that have gone meanwhile stay gone."""
        now = self._stored("")
        self._index.update({key: mark.get(key) for key in now if now[key] != mark.get(key)})

    def spend(self, keys: list[str]) -> None:
        """The stored keys of actions that are about to run."""
        self._index.update({f"spent:{key}": True for key in keys}, sync=True)

    def note_apply(self) -> None:
        """The files under the plan have changed, which its own revision does not show."""
        if self._stored("ran:"):
            self._index.update({"count:applies": self.count("applies") + 1})

    def note_rejection(self, paths: list[str]) -> None:
        if entries := self.entries():
            key = f"rejected:{entries[-1].step}"
            self._index.update({key: [*self._stored(key).get(key, ()), *paths]})

    def rejected_since(self, step: int) -> set[str]:
        later = (it for key, it in self._stored("rejected:").items() if int(key.partition(":")[2]) >= step)
        return set().union(*later)

    def end(self, how: Literal["applied", "rejected"]) -> None:
        if self._index.load():
            self._index.update({"closed": how})
        if how == "applied":
            remove_tree(self._folder)

    @property
    def is_closed(self) -> bool:
        return "closed" in self._index.load()

    def forget(self) -> None:
        """Of a past that is closed. `resume` then finds none."""
        if self._index.load()["closed"] == "rejected":
            self._index.update({"closed": "forgotten"})
        remove_tree(self._folder)

    def resume(self) -> None:
        """Never the past of a plan that was applied: its actions have run, and their digests were used."""
        if self._index.load().get("closed") == "rejected":
            self._index.update({"closed": None})

    def _begin(self) -> None:
        if "closed" in (stored := self._index.load()):
            self._index.update(dict.fromkeys(stored))
            remove_tree(self._folder)

    def _file(self, step: int) -> str:
        return f"{self._folder}/{step}.json"

    def _content(self, step: int) -> _Content:
        return load(self._file(step), _Content)

    def close(self) -> None:
        self._index.close()
