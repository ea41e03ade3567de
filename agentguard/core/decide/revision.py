"""The person's side of revising a plan: comment on it, send it back, or rewind it. No tool reaches it."""

import io
import re
from typing import Any, BinaryIO

from msgspec.structs import replace

from agentguard.base.display import count, some, visible, visible_line
from agentguard.core import git
from agentguard.core.call.context import Reply
from agentguard.core.decide.approve import check_digest, check_unmoved
from agentguard.core.decide.transaction import occupied, operation
from agentguard.core.files import Change, Staged, View
from agentguard.core.plan.conflicts import against_disk
from agentguard.core.plan.notes import NO_NOTES, Notes
from agentguard.core.plan.steps import Entry
from agentguard.core.session import Session
from agentguard.errors import Failed, Invalid

MAX_COMMENT = 20_000  # characters
_LONGEST_QUOTE = 200


@operation
def comment(session: Session, place: str, text: str, digest: str | None, on_old: bool) -> Reply:
    """`place` is PATH or PATH:LINE. With `on_old`, the number is that of the diff's old side."""
    _check_text(text, "the comment")
    if digest is not None:
        check_digest(session.plan.version(), digest, "sent")
    view = session.view()
    numbered = None if view.change(place) else re.fullmatch(r"(?s)(.+):([0-9]{1,9})", place)
    path = numbered[1] if numbered else place
    path = view.resolve(path if path.startswith("/") else f"./{path}", follow=False)
    change = view.change(path)
    if not (change or view.stat(path)):
        raise Failed(
            "not_found", f"there is no {visible_line(path)}", "`agentguard status --all` lists the plan."
        )
    where = visible_line(path)
    facts: dict[str, Any] = {}
    if numbered:
        facts["line"] = int(numbered[2])
        on_old = on_old or bool(change and change.new is None)
        with _open(view, path, on_old) as file:
            line = _line(file, path, facts["line"])
        where += f":{facts['line']}{', before your change' if on_old else ''}{_quote(session, path, line)}"
    return _send_comment(session, path, where, text, **facts)


@operation
def comment_on_earlier(session: Session, path: str, line: str, text: str, digest: str) -> Reply:
    """Written about a version that the plan no longer holds. `line` is as it was shown, or empty."""
    _check_text(text, "the comment")
    check_digest(session.plan.version(), digest, "sent")
    is_quoted = line and not session.workspace.is_hidden(path)
    quoted = _quote(session, path, visible(line)) if is_quoted else ""
    return _send_comment(session, path, f"{visible_line(path)}, as it was earlier{quoted}", text)


def _quote(session: Session, path: str, line: str) -> str:
    if session.untrusted and session.untrusted.matches(path):
        name = visible_line(path)
        session.plan.taint(f"the agent was shown a line of {name}, which the policy marks untrusted")
    return f" (`{session.masker().mask(line)[:_LONGEST_QUOTE]}`)"


def _send_comment(session: Session, path: str, where: str, text: str, **facts: Any) -> Reply:
    session.record("plan_commented", by=session.approver_name, path=path, text=text, **facts)
    session.plan.tell(f"the person commented on {where}: {text}")
    return Reply("The agent gets the comment with its next result.")


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_COMMENT:
        hint = f"write 1 to {MAX_COMMENT:,} characters."
        raise Invalid("invalid_arguments", f"{what} is empty or too long", hint)


def _open(view: View, path: str, on_old: bool) -> BinaryIO:
    if on_old:
        change = view.change(path)
        if change and change.old and change.old.type == "file" and not view.workspace.is_hidden(path):
            return open(view.blobs.path(change.old.hash), "rb")  # the person may have saved since
        view = View(view.workspace)
    return view.open(path) if (node := view.stat(path)) and node.type == "file" else io.BytesIO()


def _line(file: BinaryIO, path: str, number: int) -> str:
    from agentguard.core.review.content import OnDisk
    from agentguard.core.review.diff import line_total, shown_lines

    def read(size: int, offset: int) -> bytes:
        file.seek(offset)
        return file.read(size).ljust(size)  # a person may be saving it

    content = OnDisk(read, file.seek(0, io.SEEK_END))
    for line in shown_lines(content, number) if number else ():
        return line
    message = f"{visible_line(path)} has {count(line_total(content), 'line')}, and no line {number}"
    raise Invalid("invalid_arguments", message, "leave out the number to comment on the whole file.")


@operation
def send_back(session: Session, message: str, digest: str) -> Reply:
    """The plan stays, and is no longer submitted."""
    if message:
        _check_text(message, "the message")
    check_digest(occupied(session), digest, "sent")
    session.record(
        "plan_sent_back", by=session.approver_name, digest=session.plan.version().digest, message=message
    )
    session.plan.update({}, Notes(submitted=""))
    why = f": {message}" if message else ""
    session.plan.tell(f"the person sent your plan back. It is kept: revise it, and submit it again{why}")
    return Reply("Sent back. The agent is told with its next result.")


@operation
def rewind(session: Session, step: int, digest: str | None) -> Reply:
    """Step 0 is the plan before any call."""
    plan, now = session.plan, session.plan.version()
    check_unmoved(now, digest)
    entries = plan.steps.entries()
    if not entries or type(step) is not int or step not in (0, *(entry.step for entry in entries)):
        kept = f"steps {entries[0].step} to {entries[-1].step}" if entries else "no step"
        message = f"the plan {plan.name} has {kept}, and no step {visible_line(str(step)[:20])}"
        raise Invalid("not_found", message, "`agentguard steps` lists them.")
    staged, notes = plan.steps.plan_at(step) if step else ({}, NO_NOTES)
    lost = _lost(session, staged, step)
    staged = {path: change for path, change in staged.items() if path not in lost}
    session.record("plan_rewound", by=session.approver_name, digest=now.digest, step=step)
    back_to = next((entry.step for entry in reversed(entries) if entry.digest == now.digest), 0)
    if not (back_to or now.empty):  # the person has changed it since, and that must stay reachable too
        entry = Entry(0, "", "review", now.digest, "", "the plan as you had changed it", True)
        back_to = plan.steps.add(entry, "", now.staged, now.notes, [], False)
    # A protection that held for a later step goes on holding.
    notes = replace(notes, protections=notes.protections | now.notes.protections)
    with plan.taking_back():  # also if the later steps left no file changed
        plan.put_back(now._replace(staged=Staged(staged), notes=notes))
    plan.tell(f"the person rewound the plan to step {step}, so {_since(entries, step)}. Call show_plan")
    lines = [f"The plan is as it was after step {step}. `agentguard rewind {back_to}` takes that back."]
    if lost:
        left_out = f"that version of {some(lost)} is no longer kept, so the plan does not change it"
        plan.tell(left_out)
        lines.append(f"But {left_out}.")
    returning = plan.steps.rejected_since(step) & staged.keys()
    if back := sorted(path for path in returning if staged[path] != now.staged.get(path)):
        lines.append(f"That is before you rejected changes to {some(back)}, so look at those again.")
    return Reply("\n".join(lines))


def _lost(session: Session, staged: dict[str, Change], step: int) -> list[str]:
    """The paths whose content had to give way, since only steps named it."""
    workspace = session.workspace
    lost = [change for change in staged.values() if not workspace.blobs.has_sides(change)]
    for change in lost:
        against_disk(workspace, change, staged)  # which keeps the old side again, if the workspace has it
    lost = [change for change in lost if not workspace.blobs.has_sides(change)]
    if any(map(git.role_of, lost)):
        message = f"git's data of step {step} is no longer kept; nothing was changed"
        raise Failed("not_found", message, "choose a later step, or 0.")
    return sorted(change.path for change in lost)


def _since(entries: list[Entry], step: int) -> str:
    for entry in entries:
        if entry.step == step:
            return f"it is as it was after your {entry.tool} ({visible_line(entry.about[:_LONGEST_QUOTE])})"
    return "it is empty"
