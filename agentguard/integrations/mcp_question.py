"""What the MCP server asks the person. A client may show only the first two lines, so those say the most."""

import json
from typing import Any

import mcp_types as types
from msgspec.structs import replace

from agentguard.base.display import always_means, count, some, visible, visible_line
from agentguard.core.review.diff import line_counts
from agentguard.core.review.snapshot import Review
from agentguard.core.review.summary import cautions, extent, flags
from agentguard.guard import Guard
from agentguard.results import Answer, ApprovalRequest
from agentguard.tools.formats import sendable

MAX_PROMPT_CHARACTERS = 12_000


def question(request: ApprovalRequest, guard: Guard, command: str) -> types.ElicitRequestFormParams | None:
    message = _about_plan(request, guard.review(), command) if request.diff else _about_call(request)
    if message is None:
        return None
    return types.ElicitRequestFormParams(message=sendable(message), requested_schema=_form(request))


def _about_plan(request: ApprovalRequest, review: Review, command: str) -> str | None:
    """None if the plan has moved on, since a yes would be stale."""
    if review.digest != request.digest:
        return None
    counts = [line_counts(change, review.view.blobs) for change in review.unfolded()]
    added, removed = sum(pair[0] for pair in counts), sum(pair[1] for pair in counts)
    size = extent(review) + (f" (+{added:,} -{removed:,})" if added or removed else "")
    labels = [label.partition(" (")[0] for label in flags(review)]
    if others := cautions(replace(review, actions=[])):
        labels.append(count(len(others), "caution"))
    if review.actions:  # last, since the agent wrote it
        labels.append(f"cannot be undone: {some([action.command for action in review.actions])}")
    flagged = f"Look closely ({len(labels)}): {'; '.join(labels)}" if labels else "Nothing is flagged."
    choice = "" if review.name == "default" else f" --plan {review.name}"
    head = [
        f"Apply {size}? {flagged}",
        f"Read all of it first: agentguard{choice} diff (digest {request.digest[:12]})",
        f"From any folder: {visible_line(command)} diff",
    ]
    body = visible(request.diff)
    if len(body) > MAX_PROMPT_CHARACTERS:
        shown = f"{MAX_PROMPT_CHARACTERS:,} of {len(body):,} characters"
        head.append(f"Too long for this prompt: only {shown} are shown, but a yes covers all of it.")
        body = body[:MAX_PROMPT_CHARACTERS] + "\n[cut here]"
    return "\n".join([*head, "", body])


def _about_call(request: ApprovalRequest) -> str | None:
    """None for a call that does not fit: unlike a plan, it can be read nowhere else."""
    arguments = visible_line(json.dumps(request.arguments, ensure_ascii=False))
    message = (
        f"May the agent {visible_line(request.summary)}?\n"
        f"{request.tool}, with {count(len(arguments), 'character')}: {arguments}\n"
        f"(digest {request.digest[:12]})"
    )
    return message if len(message) <= MAX_PROMPT_CHARACTERS else None


def _form(request: ApprovalRequest) -> dict[str, Any]:
    # A field that must be set, because some clients accept an empty form without showing it.
    fields = {"approve": {"type": "boolean", "title": "Approve", "default": False}}
    if request.always:
        meaning = sendable(f"With a yes: {always_means(request.always)}")
        fields["always"] = {"type": "boolean", "title": "Always", "description": meaning, "default": False}
    return {"type": "object", "properties": fields, "required": ["approve"]}


def verdict(response: object) -> Answer:
    """None when the person dismissed the question, or the client sent something that is no answer."""
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return None
    approve = response.action == "accept" and (response.content or {}).get("approve")
    if approve is True and (response.content or {}).get("always") is True:
        return "always"
    return approve if isinstance(approve, bool) else None
