"""A person's words for the agent: comments on a file or a line, and sending the plan back."""

import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

from agentguard.base.display import count, visible, visible_line
from agentguard.core.decide.decision import Comment, CommitComment
from agentguard.core.decide.transaction import Report
from agentguard.core.files import View
from agentguard.core.plan.notes import Notes
from agentguard.core.session import Session
from agentguard.errors import Failed, Invalid

MAX_COMMENT = 20_000  # characters
_LONGEST_QUOTE = 200


class _Placed(NamedTuple):
    """A comment whose place has been found."""

    text: str
    path: str
    where: str  # in words, for the agent
    number: int | None = None
    line: str | None = None


def prepare(session: Session, comments: Sequence[Comment]) -> Callable[[], Report]:
    """Raises if one has no text, or no place. None is sent until what this returns is called."""
    return partial(_send, session, [_place(session, comment) for comment in comments])


def _place(session: Session, comment: Comment) -> _Placed:
    _check_text(comment.text, "the comment")
    if comment.earlier_line is not None:
        is_quoted = comment.earlier_line and not session.workspace.is_hidden(comment.place)
        where = f"{visible_line(comment.place)}, as it was earlier"
        if isinstance(comment, CommitComment):
            place = f"{comment.place}:{comment.line}" if comment.line else comment.place
            where = visible_line(f"{place} in " * bool(place) + f"the commit {comment.commit[:200]}")
        return _Placed(
            comment.text, comment.place, where, line=visible(comment.earlier_line) if is_quoted else None
        )
    view = session.view()
    numbered = None if view.change(comment.place) else re.fullmatch(r"(?s)(.+):([0-9]{1,9})", comment.place)
    path = numbered[1] if numbered else comment.place
    path = view.resolve(path if path.startswith("/") else f"./{path}", follow=False)
    change = view.change(path)
    if not (change or view.stat(path)):
        hint = "`agentguard status --all` lists the plan."
        raise Failed("not_found", f"there is no {visible_line(path)}", hint)
    if not numbered:
        return _Placed(comment.text, path, visible_line(path))
    number = int(numbered[2])
    on_old = comment.on_old or bool(change and change.new is None)
    with _open(view, path, on_old) as file:
        line = _line(file, path, number)
    where = f"{visible_line(path)}:{number}{', before your change' if on_old else ''}"
    return _Placed(comment.text, path, where, number=number, line=line)


def _send(session: Session, comments: list[_Placed]) -> Report:
    for comment in comments:
        quoted = "" if comment.line is None else _quote(session, comment.path, comment.line)
        facts = {"path": comment.path, "text": comment.text} | (
            {"line": comment.number} if comment.number else {}
        )
        session.record("plan_commented", sync=False, by=session.approver_name, **facts)
        session.plan.inbox.tell(f"the person commented on {comment.where}{quoted}: {comment.text}")
    sent = "the comment" if len(comments) == 1 else count(len(comments), "comment")
    return Report(f"The agent gets {sent} with its next result.", {"comments": len(comments)})


def _quote(session: Session, path: str, line: str) -> str:
    if session.untrusted and session.untrusted.matches(path):
        name = visible_line(path)
        session.plan.exposure.taint(f"the agent was shown a line of {name}, which the policy marks untrusted")
    return f" (`{session.masker().mask(line)[:_LONGEST_QUOTE]}`)"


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


def prepare_sending_back(session: Session, message: str) -> Callable[[], Report]:
    if message:
        _check_text(message, "the message")
    return partial(_send_back, session, message)


def _send_back(session: Session, message: str) -> Report:
    """The plan stays, and is no longer submitted."""
    plan = session.plan
    session.record("plan_sent_back", by=session.approver_name, digest=plan.version().digest, message=message)
    plan.annotate(Notes(submitted=""))
    why = f": {message}" if message else ""
    plan.inbox.tell(
        f"the person sent your plan back. It is kept: revise it, and submit it again{why}", wakes=True
    )
    return Report("Sent back. The agent is told with its next result.")
