"""A plan's steps, and which of them a file or a line comes from."""

from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

from msgspec import Meta

from agentguard.base.display import visible
from agentguard.core.files.entries import Entry
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.past import Past
from agentguard.core.review.content import content_of
from agentguard.core.review.diff import MOST_LINES, shown_lines
from agentguard.core.review.snapshot import Review
from agentguard.guard import Guard
from agentguard.web.desk import Desk
from agentguard.web.parts import PlanQuery, change_at, made_by

# A step's title is this and its subject. A prompt stands alone.
_VERBS = {
    "run_command": "Ran",
    "write_file": "Wrote",
    "edit_file": "Edited",
    "move_file": "Moved",
    "delete_file": "Deleted",
    "discard_changes": "Discarded",
    "wrap": "A turn of",
    "review": "Review:",
}


class LineQuery(PlanQuery, frozen=True, kw_only=True):
    path: str
    line: Annotated[int, Meta(ge=1)]
    on_old: bool = False


def listed(past: Past) -> list[dict[str, Any]]:
    in_force = set(past.in_force)
    return [
        {
            "step": step.step,
            "time": step.time,
            "verb": "" if step.prompt else _VERBS.get(step.by, "Changed"),
            "about": visible(step.title),
            "inForce": step in in_force,
        }
        for step in past.steps
    ]


def by_path(guard: Guard, past: Past) -> dict[str, list[int]]:
    """The steps in force that changed each path, since it last came into the plan."""
    found: dict[str, list[int]] = {}
    for step in past.in_force:
        made, held = made_by(guard, step), _held_before(guard, step)
        for change in made:
            found[change.path] = [*(found.get(change.path, ()) if change.path in held else ()), step.step]
    return found


@lru_cache(256)
def _held_before(guard: Guard, step: Operation) -> frozenset[str]:
    return frozenset(path for path, change in guard.detail(step).earlier.items() if change)


def why(desk: Desk, wanted: LineQuery) -> dict[str, int | None]:
    """The step that wrote the line, or that removed it."""
    guard, review = desk.guard(wanted.plan), desk.review(wanted.plan, wanted.digest)
    if not wanted.on_old:
        steps = guard.line_steps(wanted.path, review.digest)
        return {"step": steps[wanted.line - 1] if wanted.line <= len(steps) else None}
    past = guard.past()
    old = _lines(change_at(review, wanted.path).old, review)[wanted.line - 1 : wanted.line]
    numbers = by_path(guard, past).get(wanted.path, ()) if old else ()
    for step in (it for it in reversed(past.in_force) if it.step in numbers):
        (change,) = (it for it in made_by(guard, step) if it.path == wanted.path)
        is_kept = review.view.blobs.has_sides(change)
        if is_kept and _lines(change.old, review).count(old[0]) > _lines(change.new, review).count(old[0]):
            return {"step": step.step}
    return {"step": None}


def _lines(entry: Entry | None, review: Review) -> list[str]:
    is_file = entry and entry.type == "file"
    return (
        list(islice(shown_lines(content_of(entry, review.view.blobs)), MOST_LINES))
        if entry and is_file
        else []
    )
