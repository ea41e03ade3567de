"""Take changes out of a plan and its commits, for a person who rejects or an agent that discards."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentguard.base.display import count, some
from agentguard.core import git
from agentguard.core.files import Change, View, Workspace
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.parts import part_to_drop
from agentguard.core.plan.version import Update, Version, listed, noting, noting_moves

GIT_TOPIC = "git"  # of the remark that stands until there is git data again
GIT_WENT = "the plan's git data (commits, stashes, the index) was dropped"
_REMARK = f"{GIT_WENT}, so these changes are not committed. Have the agent commit again"


class Drop(NamedTuple):
    update: Update
    changes: list[Change]  # those that were chosen, and that go wholly or in part
    only_in_git: list[str]  # the chosen files that only a commit, a stash or the index held
    about_git: str  # what becomes of the git data; empty if it stays as it is

    @property
    def paths(self) -> list[str]:
        return sorted([*(change.path for change in listed(self.changes)), *self.only_in_git])


def has_git_data(changes: list[Change]) -> bool:
    return any(map(git.role_of, changes))


def dropping(
    workspace: Workspace, version: Version, select: Callable[[Change], bool], left: Sequence[Change] = ()
) -> Drop:
    """The selected changes, but for what is `left` of their files."""
    view, notes = View(workspace, version.staged), version.notes
    changes = part_to_drop(view, select, notes.clashes)
    remaining = dict.fromkeys(change.path for change in changes) | {change.path: change for change in left}

    def is_going(path: str) -> bool:
        return remaining[path] is None if path in remaining else select(Change(path, None, None))

    clashes = {path: clash for path, clash in notes.clashes.items() if is_going(path)}
    stored = noting(drop=Notes(clashes=clashes))
    if has_git_data(changes):
        in_commits = {path: clash for path, clash in notes.clashes.items() if clash.kind == "commits"}
        stored |= noting(
            Notes(remarks={GIT_TOPIC: _REMARK}), drop=Notes(moves=notes.moves, clashes=in_commits)
        )
        return Drop(Update(remaining, stored), changes, [], GIT_WENT)
    if not version.git_data:
        return Drop(Update(remaining, stored), changes, [], "")
    cuts = {it.path: git.Cut(it.old, version.staged[it.path].new, it.new) for it in left}
    rewritten, held = git.take_out(view, notes.moves, is_going, cuts)
    update = Update(rewritten.changes | remaining, stored | noting_moves(version, rewritten.moves))
    return Drop(update, changes, sorted(held - remaining.keys()), about_rewriting(rewritten, "rewritten"))


def about_rewriting(rewritten: "git.Rewritten", verb: str) -> str:
    """`2 commits were rewritten`, and which went."""
    parts = [f"{count(rewritten.commits, 'commit')} {_were(rewritten.commits)} {verb}"] * bool(
        rewritten.commits
    )
    if emptied := rewritten.emptied:
        parts.append(
            f"{count(len(emptied), 'commit')} {_were(len(emptied))} left empty and went: {some(emptied)}"
        )
    return "; ".join(parts)


def _were(number: int) -> str:
    return "was" if number == 1 else "were"
