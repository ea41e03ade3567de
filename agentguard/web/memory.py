"""What the person has typed and marked, kept with the plan: it outlasts the tab, the port and the server."""

from functools import cache
from typing import Any

from msgspec import Struct

from agentguard.base.storage import Ledger
from agentguard.web.desk import Desk

_PLANS_KEPT = 5  # of one name, since a rejected one can be restored


class Notes(Struct, frozen=True, forbid_unknown_fields=True):
    plan: str
    beginning: str  # which of the plans of that name they are about
    changes: dict[str, Any] = {}  # None removes a key


def remember(desk: Desk, notes: Notes) -> dict[str, Any]:
    ledger = _ledger(desk.guard(notes.plan).plan_folder)
    with ledger.lock:
        stored = ledger.load()
        kept = sorted({key.partition(" ")[0] for key in stored})[-_PLANS_KEPT:]
        outdated = [key for key in stored if key.partition(" ")[0] not in kept]
        changes = {f"{notes.beginning} {key}": value for key, value in notes.changes.items()}
        ledger.update(dict.fromkeys(outdated) | changes)
    return {}


def recall(desk: Desk, notes: Notes) -> dict[str, Any]:
    ledger = _ledger(desk.guard(notes.plan).plan_folder)
    with ledger.lock:
        parts = [(*key.split(" ", 1), value) for key, value in ledger.load().items()]
    return {key: value for beginning, key, value in parts if beginning == notes.beginning}


@cache  # it stays open, or each key that is typed would have it read anew
def _ledger(plan_folder: str) -> Ledger:
    return Ledger(f"{plan_folder}/page.jsonl")
