"""Take changes out of a plan, whoever asks: a person who rejects, the agent that discards, or a refresh."""

from collections.abc import Sequence

from agentguard.core import git
from agentguard.core.files import Change
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.version import Update, Version, noting

GIT_TOPIC = "git"  # of the remark that stands until there is git data again
GIT_WENT = "the plan's git data (commits, stashes, the index) was dropped"
_REMARK = f"{GIT_WENT}, so these changes are not committed. Have the agent commit again"


def has_git_data(changes: list[Change]) -> bool:
    return any(map(git.role_of, changes))


def dropping(version: Version, changes: list[Change], left: Sequence[Change] = ()) -> Update:
    """A part, but for what is `left` of its files. What the agent said of the plan no longer describes it."""
    remarks = Notes(remarks={GIT_TOPIC: _REMARK} if has_git_data(changes) else {})
    remaining = dict.fromkeys(change.path for change in changes) | {change.path: change for change in left}
    return Update(remaining, noting(remarks, drop=Notes(summary=version.notes.summary)))
