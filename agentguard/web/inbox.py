"""The plans that wait, the hosts that were refused, and what can be undone."""

import os
from functools import lru_cache
from typing import Any

from msgspec import Struct, to_builtins

from agentguard.base.display import map_leaves, some, visible, visible_line
from agentguard.core.plan.version import files_among
from agentguard.core.review.summary import extent
from agentguard.guard import Guard
from agentguard.results import Plan
from agentguard.web.desk import Desk, stamp

_LONGEST_SUMMARY = 300
_MOST_UNDOABLE = 5


class Known(Struct, frozen=True):
    stamp: str = ""


def inbox(desk: Desk, known: Known) -> dict[str, Any]:
    plans = [_row(guard, plan) for guard in desk.guards() if (plan := guard.glance())]
    plans.sort(key=lambda row: (row["submitted"], row["time"]), reverse=True)
    workspace = {"name": visible_line(os.path.basename(desk.workspace)), "id": stamp(desk.state)}
    hosts = [map_leaves(to_builtins(it), visible_line) for it in desk.main.refused_hosts()]
    return {"workspace": workspace, "plans": plans, "hosts": hosts, "stamp": stamp((plans, hosts))}


def _row(guard: Guard, plan: Plan) -> dict[str, Any]:
    """The end of a client's turn is news, though it changes only the steps."""
    last = guard.past_steps()[-1:]
    version = stamp((plan, [step.id for step in last]))
    row = {"stamp": version, "time": last[0].time if last else "", "clientRunning": plan.client_running}
    return row | _summary(guard, plan.digest, version)


@lru_cache(64)
def _summary(guard: Guard, digest: str, version: str) -> dict[str, Any]:
    """Not through the desk, where it would crowd out the reviews that are on screen."""
    review = guard.review(digest=digest)
    return {
        "name": review.name,
        "digest": review.digest,
        "submitted": review.submitted,
        "extent": extent(review),
        "summary": visible(review.summary.strip()[:_LONGEST_SUMMARY]),
        "conflicts": len(review.conflicts),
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
