"""All that the page watches: the plans that wait, what runs in them, hosts, and what can be taken back."""

import os
from functools import lru_cache
from typing import Any

from msgspec import Struct, to_builtins

from agentguard.base.display import map_leaves, visible, visible_line
from agentguard.core.review.summary import extent
from agentguard.guard import Guard
from agentguard.results import Plan
from agentguard.web import history
from agentguard.web.desk import Desk, stamp

_LONGEST_SUMMARY = 300


class Known(Struct, frozen=True):
    stamp: str = ""


def opening(desk: Desk, known: Known) -> dict[str, Any]:
    """What the page needs to ask for its first plan. It looks at no file."""
    return {"workspace": _workspace(desk), "names": desk.main.plans()}


def _workspace(desk: Desk) -> dict[str, str]:
    return {"name": visible_line(os.path.basename(desk.workspace)), "id": stamp(desk.state)}


def inbox(desk: Desk, known: Known) -> dict[str, Any]:
    plans = [_row(guard, plan) for guard in desk.guards() if (plan := guard.glance())]
    plans.sort(key=lambda row: (row["submitted"], row["time"]), reverse=True)
    found = {
        "workspace": _workspace(desk),
        "plans": plans,
        "running": _running(desk),
        "hosts": [map_leaves(to_builtins(it), visible_line) for it in desk.main.refused_hosts()],
        "questions": desk.hosts.waiting(),
        "history": history.reversible(desk),
    }
    return found | {"stamp": stamp(found)}


def _running(desk: Desk) -> list[dict[str, Any]]:
    jobs = desk.main.jobs()
    desk.apps.keep_only({job.plan for job in jobs})
    return [
        {
            "plan": job.plan,
            "command": visible_line(job.command),
            "isClient": job.wrapped,
            "ports": [{"port": port, "isOpen": port in desk.apps.ports(job.plan)} for port in job.ports],
        }
        for job in jobs
    ]


def _row(guard: Guard, plan: Plan) -> dict[str, Any]:
    """The end of a client's turn is news, though it changes only the steps."""
    past = guard.past()
    last = past.steps[-1:]
    version = stamp((plan, guard.last_words(), past.beginning, [it.id for it in (*last, *past.commands)]))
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
        "summary": visible(review.summary.strip())[:_LONGEST_SUMMARY],
        "conflicts": len(review.conflicts),
    }
