"""The workspace's approvals and rejections, each with what would take it back."""

from collections import Counter
from functools import lru_cache
from typing import Any

from agentguard.base.display import some, visible_line
from agentguard.core.plan.operations import WRITES, Operation
from agentguard.core.plan.version import files_among
from agentguard.core.review import logged
from agentguard.guard import Guard
from agentguard.web.desk import Desk

Row = dict[str, Any]
# By an operation's kind: what happened, and what takes that back.
_WORDS = {
    "apply": ("Applied", "undo"),
    "redo": ("Applied again", "undo"),
    "undo": ("Undone", "redo"),
    "reject": ("Rejected", "restore"),
}
_DROPPED = ("Commits dropped", "restore")


def reversible(desk: Desk) -> list[Row]:
    """Newest first."""
    return [_row(desk.main, operation) for operation in desk.main.reversible()]


@lru_cache(1024)
def _row(guard: Guard, operation: Operation) -> Row:
    act, verb = _WORDS.get(operation.kind, _DROPPED)
    what = some([change.path for change in files_among(guard.detail(operation).made)])
    if operation.about and operation.kind in WRITES:
        what = f"the branch {visible_line(operation.about)}"
    elif operation.about and operation.kind == "reject":
        named = visible_line(operation.about)
        what = named if named == what else f"hunk {named}"
    elif operation.ends and operation.kind == "reject":
        what = f"the whole plan ({what})" if what else "the whole plan"
    row = {"id": operation.id, "plan": operation.plan, "digest": operation.before, "time": operation.time}
    return row | {"act": act, "verb": verb, "by": visible_line(operation.by), "what": what or "git data"}


def whole(desk: Desk, _: object) -> list[Row]:
    """With those that have been taken back or are too old for that, which only the log still has."""
    rows = reversible(desk)
    listed = Counter((row["plan"], row["digest"], row["act"]) for row in rows)
    for event in logged.decisions(desk.log):
        act = "Applied" if event["event"] == "plan_approved" else "Rejected"
        plan, digest, by = (visible_line(str(event.get(name, ""))) for name in ("plan", "digest", "by"))
        listed[plan, digest, act] -= 1
        if listed[plan, digest, act] < 0:
            what = some([str(path) for path in event.get("hunks") or event.get("paths") or ()])
            row = {"id": str(event["seq"]), "plan": plan, "digest": digest, "time": event["ts"]}
            rows.append(row | {"act": act, "verb": None, "by": by, "what": what})
    return sorted(rows, key=lambda row: row["time"], reverse=True)
