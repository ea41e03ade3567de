"""The plans that wait, the hosts that were refused, and what can be undone."""

import os
from functools import lru_cache
from typing import Any

from msgspec import Struct, to_builtins

from agentguard.base.display import map_leaves, some, visible, visible_line
from agentguard.core.plan.version import files_among
from agentguard.core.review.summary import extent
from agentguard.guard import Guard
from agentguard.web.desk import Desk, stamp

_LONGEST_SUMMARY = 300
_MOST_UNDOABLE = 5


class Known(Struct, frozen=True):
    stamp: str = ""


def inbox(desk: Desk, known: Known) -> dict[str, Any]:
    plans = [_row(desk, guard, stamp(status)) for guard in desk.guards() if (status := guard.status())]
    plans.sort(key=lambda row: (row["submitted"], row["time"]), reverse=True)
    workspace = {"name": visible_line(os.path.basename(desk.workspace)), "id": stamp(desk.state)}
    hosts = [map_leaves(to_builtins(it), visible_line) for it in desk.main.refused_hosts()]
    return {"workspace": workspace, "plans": plans, "hosts": hosts, "stamp": stamp((plans, hosts))}


@lru_cache(64)
def _row(desk: Desk, guard: Guard, version: str) -> dict[str, Any]:
    review, steps = desk.review(guard.plan_name), guard.steps()
    return {
        "name": review.name,
        "digest": review.digest,
        "stamp": version,
        "submitted": review.submitted,
        "extent": extent(review),
        "summary": visible(review.summary.strip()[:_LONGEST_SUMMARY]),
        "conflicts": len(review.conflicts),
        "time": steps[-1].time if steps else "",
    }


def history(desk: Desk, known: Known) -> list[dict[str, Any]]:
    found = []
    for redo in (False, True):
        for last in desk.main.undoable(redo, _MOST_UNDOABLE):
            paths = some([change.path for change in files_among(last.made)]) or "git data"
            found.append(
                {"redo": redo, "plan": last.operation.plan, "digest": last.operation.before, "paths": paths}
            )
    return found
