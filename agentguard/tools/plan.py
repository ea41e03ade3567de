"""The tools that act on the plan itself."""

from itertools import takewhile
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from agentguard.base.display import count, some, take, visible_line
from agentguard.base.storage import is_within
from agentguard.core.call.context import Context, Reply
from agentguard.core.call.discard import actions_named, discard
from agentguard.core.files import Area, Change, is_dir
from agentguard.core.plan.drop import Drop, dropping, has_git_data
from agentguard.core.plan.notes import COVERED_SUMMARY, Notes
from agentguard.core.plan.parts import extent
from agentguard.core.plan.version import Update, noting
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.errors import Failed, Invalid
from agentguard.tools.pages import Room
from agentguard.tools.paths import as_on_disk
from agentguard.tools.tool import tool

_MOST_SHOWN = 100_000  # characters of diff for the model; a person is always shown all
_MOST_READ = 10 * _MOST_SHOWN  # masking shortens it


@tool(category="plan", permission=ToolPermission.READ_LOCAL)
def show_plan(context: Context, offset: Annotated[int, Meta(ge=1), "First line, from 1."] = 1) -> Reply:
    """Show the diff of everything that you have proposed and that has not been applied."""
    from agentguard.core.review.snapshot import review_of
    from agentguard.core.review.summary import render

    shown = review_of(context.session.workspace, context.session.plan, for_agent=True)
    if shown.empty:
        return Reply("The plan is empty.")
    # A change can date from a policy under which its path was not hidden.
    hidden = context.session.workspace.is_hidden
    changes = [
        change for change in shown.changes if not hidden(change.path, is_dir(change.old or change.new))
    ]
    text = take(render(msgspec.structs.replace(shown, changes=changes)), _MOST_READ)
    diff = context.masker.mask(text)
    if len(text) > _MOST_READ:  # it may end in a part of a secret, which no mask knows
        diff = diff[:-_MOST_SHOWN]
    lines, room = diff.removesuffix("\n").split("\n"), Room(context, _MOST_SHOWN)
    if offset > len(lines):
        message = f"the diff ends before line {offset}: it has {count(len(lines), 'line')}"
        raise Invalid("invalid_arguments", message, "use a smaller offset.")
    rows = (_clipped(line, room.longest_line) + "\n" for line in lines[offset - 1 :])
    page = list(takewhile(room.takes, rows))
    after = offset + len(page)
    cut = f" The diff is cut after a page: there is more from offset {after}." if after <= len(lines) else ""
    if len(text) > _MOST_READ and not cut:
        cut = " The diff is cut, and too long to show further; read_file gives each file as it would be."
    return Reply(f"This plan has not been applied.{cut}", "".join(page))


def _clipped(line: str, longest: int) -> str:
    return line if len(line) <= longest else f"{line[:longest]} [line clipped]"


@tool(category="plan", permission=ToolPermission.WRITE_LOCAL, side_effect=SideEffectLevel.REVERSIBLE)
def discard_changes(
    context: Context, path: Annotated[str, "A file or folder; a waiting command; or `.` for everything."]
) -> Reply:
    """Drop the plan's changes at a path, so that the person's version shows again, or withdraw an action."""
    view = context.view
    actions = actions_named(context, path)
    said = f"Withdrew {count(len(actions), 'action')}. " if actions else ""
    if actions and (path != "." or not view.staged):
        discard(context, Drop(Update(), [], [], ""), actions)
        return Reply(said.strip(), data={"paths": []})
    real = path if path in view.staged else view.resolve(as_on_disk(view, path), follow=False)
    if not any(is_within(staged, real) for staged in view.staged):
        real = view.resolve(path)

    def select(change: Change) -> bool:
        outside = Area.of(change.path) is Area.GIT and is_within(real, ".git")
        return not real or outside or is_within(change.path, real)

    drop = dropping(view.workspace, context.session.plan.version(), select)
    if not drop.paths:
        raise Failed("not_found", f"the plan changes nothing at {visible_line(path)}", "show_plan lists it.")
    discard(context, drop, actions)
    in_git = f" In git, {drop.about_git}." if drop.about_git else ""
    if has_git_data(drop.changes):
        in_git = f" Since {drop.about_git}, commit again what you still want."
    what = extent(drop.changes) if drop.changes else some(drop.paths)
    return Reply(f"{said}Discarded {what}.{in_git}", data={"paths": drop.paths})


@tool(category="plan", permission=ToolPermission.WRITE_LOCAL, side_effect=SideEffectLevel.REVERSIBLE)
def submit_plan(context: Context, summary: Annotated[str, "What changes, and why."]) -> Reply:
    """Ask the person to approve the plan. Nothing changes in the workspace until they do."""
    if not summary.strip():
        raise Invalid("invalid_arguments", "the summary is empty", "say what changes, and why.")
    version = context.session.plan.version()
    if version.empty:
        return Reply("The plan is empty, so there is nothing to submit.")
    notes = Notes(summary=summary, summary_format=COVERED_SUMMARY)
    digest = version.updated(Update(notes=noting(notes))).digest
    context.session.record("plan_submitted", call=context.call, summary=summary, digest=digest)
    context.notes = replace(notes, submitted=digest)
    clashes = sorted(version.notes.clashes)
    return Reply(
        "Submitted for review."
        + f" It cannot be approved while {some(clashes)} is in conflict." * bool(clashes)
    )
