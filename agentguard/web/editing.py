"""What the page needs before the person edits a file, or settles its conflict."""

from typing import Annotated, Any

from msgspec import Meta

from agentguard.base.display import visible
from agentguard.core.review.clashes import clashing
from agentguard.core.review.editing import editable
from agentguard.errors import Failed
from agentguard.web.desk import Desk
from agentguard.web.parts import PlanQuery, change_at

Number = Annotated[int, Meta(ge=1)]


class PassageQuery(PlanQuery, frozen=True, kw_only=True):
    path: str
    first: Number = 1
    last: Number = 1


def source(desk: Desk, wanted: PassageQuery) -> dict[str, str]:
    review = desk.review(wanted.plan, wanted.digest)
    lines = editable(review.view, wanted.path, wanted.first, wanted.last)
    if "\r" in lines:
        message = "these lines hold a carriage return, of which a browser would make a line break"
        raise Failed("invalid_arguments", message, "leave a comment, and the agent changes them.")
    return {"text": lines.removesuffix("\n")}


def sides(desk: Desk, wanted: PassageQuery) -> list[dict[str, Any]]:
    """`both` is not escaped: an edit starts from it."""
    review = desk.review(wanted.plan, wanted.digest)
    return [
        {
            "first": it.first,
            "last": it.last,
            "mine": list(map(visible, it.mine)),
            "plan": list(map(visible, it.plan)),
            "both": "\n".join(it.mine + it.plan),
        }
        for it in clashing(change_at(review, wanted.path), review.view.blobs)
    ]
