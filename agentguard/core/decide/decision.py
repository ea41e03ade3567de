"""A person's verdicts on one digest, as the terminal, the page and Python all hand them over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agentguard.core.plan.selection import Only
from agentguard.core.policy.always import Words
from agentguard.core.review.editing import Correction

Hunks = str | Iterable[str]  # each PATH:N


@dataclass(frozen=True)
class Comment:
    place: str  # PATH or PATH:LINE
    text: str
    on_old: bool = False  # the number is that of the diff's old side
    # For one about a version that the plan no longer holds: its line as it was shown, or "".
    earlier_line: str | None = None


@dataclass(frozen=True)
class CommitComment(Comment):
    """On a commit: on a line or a file of its diff or, with no place, on the whole."""

    commit: str = ""  # its id and subject
    line: int = 0


@dataclass(frozen=True)
class Rejection:
    """Of the whole plan, unless a part is named."""

    message: str = ""
    only: Only = ()
    hunks: Hunks = ()


@dataclass(frozen=True)
class Approval:
    """Of the whole plan, unless a part is named. After a rejection or a correction, of what that leaves."""

    only: Only = ()
    actions: bool = False  # run just those, on the plan as it is
    branch: str | None = None  # write it as commits on a new branch of this name, and touch no file
    leave_out: Sequence[str] = ()  # ignored folders, as the review folds them. They stay in the plan
    always: Sequence[Words] = ()  # commands that are not to be asked about again


@dataclass(frozen=True, kw_only=True)
class Decision:
    digest: str | None  # of what was shown. Only a comment, or a rejection of whole files, can do without
    comments: Sequence[Comment] = ()
    rejection: Rejection | None = None
    corrections: Sequence[Correction] = ()
    send_back: str | None = None  # a message; the plan stays, and is no longer submitted
    approval: Approval | None = None
