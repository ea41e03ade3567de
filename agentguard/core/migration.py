"""Bring a state folder that an earlier release wrote to today's formats. No other code knows the old ones.

undo/, redo/, plans/NAME/rejected/, steps.jsonl and steps/     become operations of the history
plans/NAME/plan.jsonl, format 1         gives its notices to the inbox, taints and ports to the exposure
journal/, format 1                      gets an operation for its purpose

It can be cut short and run again: ids come from content, and the old goes only once the new is there.
"""

import fcntl
import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentguard.base.storage import (
    Ledger,
    encode_line,
    load,
    locked,
    remove_tree,
    write_atomic,
    write_ledger,
)
from agentguard.core.files import Change
from agentguard.core.plan.garbage import using_blobs
from agentguard.core.plan.history import History
from agentguard.core.plan.operations import Detail, Kind, Operation, Ran
from agentguard.core.plan.store import FORMAT, read_update, stored_plans
from agentguard.core.plan.version import EMPTY, Update, Version, new_bytes
from agentguard.errors import Conflict, from_os_error

_FORMAT_1 = (b'{"v":1}', b'{"v":1,')
_STACKS: dict[str, Kind] = {"undo": "apply", "redo": "undo"}  # the operations that each held
_MOVED = {"notice": "inbox", "told": "inbox", "taint": "exposure", "port": "exposure"}  # notes, by name
_Entry = tuple[Operation, Detail | None]


class _Changeset(Struct, frozen=True):
    plan: str
    digest: str
    changes: list[Change]
    notes: dict[str, Any]
    left: list[Change] = []  # what stayed in the plan of files whose hunks were rejected


class _StepFile(Struct, frozen=True):
    staged: dict[str, Change | None]  # the whole plan, or what the step changed
    notes: dict[str, Any]
    made: list[Change]


def migrate(state: str) -> None:
    if not (_has_old_applies(state) or _old_plans(state)):
        return
    try:
        with locked(f"{state}/migration.lock"), using_blobs(state), closing(History(state)) as history:
            if _has_old_applies(state):
                with locked(f"{state}/apply.lock"):
                    _migrate_journal(state)
                    _migrate_stacks(state, history)
            for name in _old_plans(state):
                _migrate_idle_plan(f"{state}/plans/{name}", name, history)
    except OSError as error:
        raise from_os_error(error) from None


def _is_format_1(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(len(_FORMAT_1[0])) in _FORMAT_1
    return False


def _old_journals(state: str) -> list[str]:
    phases = (f"{state}/journal/{phase}" for phase in ("preparing", "swapping", "done"))
    return list(filter(_is_format_1, phases))


def _has_old_applies(state: str) -> bool:
    return any(os.path.exists(f"{state}/{stack}") for stack in _STACKS) or bool(_old_journals(state))


def _old_plans(state: str) -> list[str]:
    def is_old(folder: str) -> bool:
        return _is_format_1(f"{folder}/plan.jsonl") or os.path.exists(f"{folder}/steps.jsonl")

    return [name for name in stored_plans(state) if is_old(f"{state}/plans/{name}")]


def _id(*content: object) -> str:
    return hashlib.sha256(encode_line(msgspec.to_builtins(content))).hexdigest()[:24]


def _changesets(folder: str) -> Iterator[tuple[str, _Changeset]]:
    """Oldest first, each with an id."""
    for path in sorted(glob.glob(f"{glob.escape(folder)}/[0-9]*.json")):
        yield _changeset(path)


def _changeset(path: str) -> tuple[str, _Changeset]:
    changeset = load(path, _Changeset)
    return _id(path.split("/")[-2:], changeset), changeset


def _migrate_journal(state: str) -> None:
    for path in _old_journals(state):
        journal = load(path, dict[str, Any])
        old, facts = journal["purpose"], journal["purpose"]["facts"]
        kind = "apply" if old["event"] == "plan_applied" else "redo" if facts["redo"] else "undo"
        notes, popped = old.get("notes", ()), f"{state}/{'/'.join(old.get('pop') or ())}"
        purpose = {
            "operation": {
                "id": _id(journal["id"]),
                "kind": kind,
                "by": facts["by"],
                "plan": facts["plan"],
                "before": facts["digest"],
            },
            "policy": facts["policy"],
            "keep": old["keep"],
            "notice": old.get("notice", ""),
            "reverses": _changeset(popped)[0] if os.path.isfile(popped) else "",
            "paths": old.get("paths", []),
            "actions": [key for key in notes if key.startswith("action:")],
            "ports": [key.removeprefix("port:") for key in notes if key.startswith("port:")],
        }
        remove_tree(f"{state}/{'/'.join(old['push'])}")  # finishing the journal records it
        write_atomic(path, encode_line(journal | {"v": FORMAT, "purpose": purpose}), sync=True)


def _migrate_stacks(state: str, history: History) -> None:
    for stack, kind in _STACKS.items():
        entries: list[_Entry] = []
        for id, old in _changesets(f"{state}/{stack}"):
            operation = Operation(
                id=id, kind=kind, by="", plan=old.plan, before=old.digest, is_reversible=True
            )
            entries.append((operation, Detail(made=old.changes)))
        history.add_all(entries)
        remove_tree(f"{state}/{stack}")


def _migrate_idle_plan(folder: str, name: str, history: History) -> None:
    try:
        with (
            locked(f"{folder}/writing.lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
            locked(f"{folder}/plan.jsonl.lock"),
        ):
            if _is_format_1(f"{folder}/plan.jsonl") or not os.path.exists(f"{folder}/plan.jsonl"):
                _migrate_plan(folder, name, history)
            for old in ("rejected", "steps", "steps.jsonl.lock", "steps.jsonl"):
                remove_tree(f"{folder}/{old}")
    except BlockingIOError:
        message = f"an earlier release of agentguard is working in the plan {name}"
        raise Conflict("plan_busy", message, "let its command or client end, and try again.") from None


def _migrate_plan(folder: str, name: str, history: History) -> None:
    stored, index = _read_ledger(f"{folder}/plan.jsonl"), _read_ledger(f"{folder}/steps.jsonl")
    now = EMPTY.updated(read_update(_own(stored)))
    rejections = [_rejection(id, old) for id, old in _changesets(f"{folder}/rejected")]
    entries = rejections
    if "closed" not in index:
        entries = [*rejections, *_past(folder, index, now, history.base())]
    elif index["closed"] == "rejected" and rejections:  # its past comes back with the last one
        _, detail = rejections[-1]
        assert detail is not None
        rejected = EMPTY.updated(Update(detail.earlier, detail.notes))
        entries = [*rejections[:-1], *_past(folder, index, rejected, history.base()), rejections[-1]]
    history.add_all([(replace(operation, plan=name), detail) for operation, detail in entries])
    for part in ("inbox", "exposure"):
        moved = {key: value for key, value in stored.items() if _MOVED.get(key.partition(":")[0]) == part}
        with closing(Ledger(f"{folder}/{part}.jsonl")) as ledger:
            ledger.update(moved, sync=True)
    write_ledger(f"{folder}/plan.jsonl", _own(stored), FORMAT)


def _read_ledger(path: str) -> dict[str, Any]:
    with closing(Ledger(path)) as ledger:
        return ledger.load()


def _own(stored: dict[str, Any]) -> dict[str, Any]:
    """The keys that belong to a version."""
    return {key: value for key, value in stored.items() if key.partition(":")[0] not in _MOVED}


def _rejection(id: str, old: _Changeset) -> _Entry:
    """A record of a part holds no actions, so each can count as that of a whole plan."""
    left = {change.path: change.new for change in old.left}
    made = [Change(it.path, it.new, left.get(it.path, it.old)) for it in old.changes]
    operation = Operation(
        id=id,
        kind="reject",
        by="",
        before=old.digest,
        ends=True,
        is_reversible=True,
        size=new_bytes(old.changes),
    )
    return operation, Detail({change.path: change for change in old.changes}, _own(old.notes), made)


def _past(folder: str, index: dict[str, Any], end: Version, base: str) -> list[_Entry]:
    """The steps and commands that led to the version `end`."""
    entries: list[_Entry] = []
    earlier = EMPTY
    for old, content, version in _steps(folder, index):
        step = Operation(
            id=_id(old),
            time=old["time"],
            kind="step",
            by=old["tool"],
            before=earlier.digest,
            after=version.digest,
            call=old["call"],
            about=old["about"],
            step=old["step"],
            edits=index.get("count:edits", 0),
        )
        entries.append((step, _leading_back(version, earlier, content.made)))
        if paths := index.get(f"rejected:{step.step}"):
            rejection = Operation(id=_id(old, paths), kind="reject", by="")
            entries.append(
                (rejection, _leading_back(version, version, [Change(it, None, None) for it in paths]))
            )
        earlier = version
    if entries:  # what the person did after the last step was not recorded, but for the actions that ran
        spent = tuple(key.removeprefix("spent:") for key in index if key.startswith("spent:"))
        rest = Operation(
            id=_id(step.id, end.digest),
            kind="actions",
            by="",
            before=earlier.digest,
            after=end.digest,
            spent=spent,
        )
        entries.append((rest, _leading_back(end, earlier, [])))
    return entries + [(operation, None) for operation in _commands(folder, index, base)]


def _leading_back(later: Version, earlier: Version, made: list[Change]) -> Detail:
    return Detail(dict(later.update_to(earlier).changes), dict(earlier.stored_notes), made)


def _steps(folder: str, index: dict[str, Any]) -> Iterator[tuple[dict[str, Any], _StepFile, Version]]:
    """Where a step's file has been moved away, those that rest on it are left out."""
    version: Version | None = None
    for old in sorted(
        (it for key, it in index.items() if key.startswith("step:")), key=lambda it: it["step"]
    ):
        version = EMPTY if old["is_whole"] else version
        path = f"{folder}/steps/{old['step']}.json"
        if version is None or not os.path.exists(path):
            version = None
            continue
        content = load(path, _StepFile)
        version = version.updated(Update(content.staged, dict.fromkeys(version.stored_notes) | content.notes))
        yield old, content, version


def _commands(folder: str, index: dict[str, Any], base: str) -> Iterator[Operation]:
    for old in sorted(
        (it for key, it in index.items() if key.startswith("ran:")), key=lambda it: it["order"]
    ):
        is_on_base = old.get("applies", 0) == index.get("count:applies", 0)
        ran = msgspec.convert(old | {"base": base if is_on_base else "an earlier one"}, Ran)
        yield Operation(
            id=_id(os.path.basename(folder), old),
            kind="command",
            by="run_command",
            call=old["call"],
            edits=old.get("edits", 0),
            ran=ran,
        )
