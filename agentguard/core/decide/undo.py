"""Take back the workspace's last apply, or its last undo."""

import os
from contextlib import closing, nullcontext, suppress
from typing import NamedTuple

from agentguard.base.display import some, visible_line
from agentguard.core import git
from agentguard.core.apply.apply import Purpose, exclusive, write
from agentguard.core.decide.transaction import Report
from agentguard.core.files import Change, View, Workspace
from agentguard.core.plan.conflicts import check, conflict_error, held_error, held_open, inverse
from agentguard.core.plan.idle import between_calls
from agentguard.core.plan.operations import REDOABLE, UNDOABLE, Kind, Operation
from agentguard.core.plan.parts import extent
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import listed
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed

_PAST = "`agentguard audit show` has the past."


class Undoable(NamedTuple):
    operation: Operation
    made: list[Change]


def undoable(session: Session, redo: bool) -> Undoable | None:
    history = session.plan.history
    for operation in history.reversible(REDOABLE if redo else UNDOABLE):
        return Undoable(operation, history.detail(operation).made)
    return None


def undo(session: Session, redo: bool, digest: str | None) -> Report:
    kind: Kind = "redo" if redo else "undo"
    with exclusive(session):
        if (found := undoable(session, redo)) is None:
            raise Failed("nothing_to_undo", f"there is nothing to {kind}", _PAST)
        last, by = found.operation, session.approver_name
        if digest not in (None, last.before):
            message = f"the next {kind} is of another plan, {last.before[:12]}; nothing was changed"
            raise Conflict("stale_digest", message, _PAST)
        hint = f"{kind} never overwrites newer work. Put that back as it was, and try again."
        if held := held_open(session.workspace, map(Change.reversed, found.made)):
            raise held_error(held)
        moves = git.taken_back(last.moves)
        if moves:
            back = _of_branch(session.workspace, moves, found.made, hint)
        else:
            back = inverse(session.workspace, found.made)
        changes = check(session.workspace, back, hint, exactly=True)
        session.record("undo_requested", sync=True, plan=last.plan, by=by, digest=last.before, redo=redo)
        paths = [change.path for change in listed(changes)]
        what = f"the branch {visible_line(last.about)}" if last.about else f"the changes to {some(paths)}"
        if not redo:
            _forget_builds(session, last.plan)
        purpose = Purpose(
            operation=Operation(
                kind=kind, by=by, plan=last.plan, before=last.before, about=last.about, moves=moves
            ),
            policy=session.policy_hash,
            keep=session.policy.undo.keep,
            notice=f"the person {'redid' if redo else 'undid'} {what}",
            reverses=last.id,
        )
        write(session, changes, purpose)
    again = "`agentguard undo` takes that back" if redo else "`agentguard undo --redo` brings that back"
    return Report(
        f"{'Redid' if redo else 'Undid'} {what if last.about else extent(changes)}. {again}.",
        {"paths": paths},
    )


def _of_branch(workspace: Workspace, moves: git.Moves, made: list[Change], hint: str) -> list[Change]:
    """By the refs' values, since a push, a commit or `git gc` changes the files that hold them."""
    names = {name for own in moves.values() for name in own}
    if in_use := sorted(name for name in git.heads(workspace) if f"refs/heads/{name}" in names):
        message = f"that would change the branch {some(in_use)}, which is checked out; nothing was changed"
        raise Conflict("changed_on_disk", message, "switch to another first.")
    if paths := git.moved(View(workspace), moves):
        raise conflict_error(paths, hint)
    settings = [change.reversed() for change in made if git.role_of(change) == "config"]
    return [*git.moving_refs(workspace, moves), *settings]


def _forget_builds(session: Session, name: str) -> None:
    """What the commands of the plan `name` left, before its apply is undone."""
    session.plan.caches.distrust_downloads()
    with closing(PlanStore(session.state, name)) as plan:
        plan.caches.drop_all_but_downloads()
        with suppress(BlockingIOError), nullcontext() if name == session.plan.name else between_calls(plan):
            if not os.path.exists(plan.wrap_folder):  # which has its scratch mounted
                plan.clear_scratch()
