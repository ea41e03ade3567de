"""Take changes out of a plan, whoever asks: a person who rejects, the agent that discards, or a refresh."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentguard.core import git
from agentguard.core.files import Change
from agentguard.core.plan.garbage import LARGE
from agentguard.core.plan.history import Changeset, Stack, new_bytes
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.store import Version
from agentguard.core.session import Session

GIT_TOPIC = "git"  # of the remark that stands until there is git data again
GIT_WENT = "the plan's git data (commits, stashes, the index) was dropped"
_MOST_REJECTED = 512 << 20  # bytes, for one plan
_REMARK = f"{GIT_WENT}, so these changes are not committed. Have the agent commit again"


def rejected(session: Session) -> Stack:
    return Stack(f"{session.plan.folder}/rejected")


def keep(
    session: Session,
    version: Version,
    changes: list[Change],
    *,
    actions: bool = False,
    left: Sequence[Change] = (),
) -> None:
    """For `restore`."""
    notes = replace(version.notes, notices={}, told=None, actions=version.notes.actions if actions else {})
    stack, changeset = (
        rejected(session),
        Changeset(session.plan.name, version.digest, changes, notes.stored(), list(left)),
    )
    session.garbage |= stack.write(stack.next_name(), changeset, session.policy.undo.keep)
    if new_bytes(changes) >= LARGE:
        stack.trim(_MOST_REJECTED)
        session.garbage = True


def has_git_data(changes: list[Change]) -> bool:
    return any(map(git.role_of, changes))


def drop(session: Session, changes: list[Change], left: Sequence[Change] = ()) -> Version:
    """A part, but for what is `left` of its files. What the agent said of the plan no longer describes it."""
    remarks = Notes(remarks={GIT_TOPIC: _REMARK} if has_git_data(changes) else {})
    summary = Notes(summary=session.plan.version().notes.summary)
    updates = dict.fromkeys(change.path for change in changes) | {change.path: change for change in left}
    version = session.plan.update(updates, remarks, summary)
    session.garbage |= version.empty
    return version
