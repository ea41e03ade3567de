"""Take back the last apply, or the last undo: the workspace's, or one plan's."""

from contextlib import closing, nullcontext, suppress
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.core import git
from agentguard.core.apply.apply import Purpose, exclusive, write
from agentguard.core.apply.dates import Dating
from agentguard.core.decide.transaction import Report
from agentguard.core.files import Change, Ignored, Staged, View, Workspace, is_dir, parents
from agentguard.core.plan.conflicts import check, conflict_error, held_error, held_open, inverse
from agentguard.core.plan.drop import has_git_data
from agentguard.core.plan.idle import between_calls
from agentguard.core.plan.operations import REDOABLE, UNDOABLE, Kind, Operation
from agentguard.core.plan.parts import extent
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import files_among, listed
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed

_PAST = "`agentguard audit show` has the past."
_NEWER_WORK = "{} never overwrites newer work. Put that back as it was, and try again."
_MOST_NAMED = 20


class Undoable(NamedTuple):
    operation: Operation
    made: list[Change]


def undo(
    session: Session,
    redo: bool,
    digest: str | None,
    plan: str | None,
    even_if_pushed: bool,
    id: str | None = None,
) -> Report:
    """With `id`, that operation, though the plan has later ones."""
    kind: Kind = "redo" if redo else "undo"
    history, by = session.plan.history, session.approver_name
    with exclusive(session):
        operations = history.reversible(REDOABLE if redo else UNDOABLE)
        named = (it for it in operations if plan in (None, it.plan) and id in (None, it.id))
        if (last := next(named, None)) is None:
            whose = "" if plan is None else f" for the plan {visible_line(str(plan))}"
            raise Failed("nothing_to_undo", f"there is nothing to {kind}{whose}", _PAST)
        if digest not in (None, last.before):
            message = f"the next {kind} is of another plan, {last.before[:12]}; nothing was changed"
            raise Conflict("stale_digest", message, _PAST)
        made = history.detail(last).made
        last = _with_moves(session.workspace, last, made, kind)
        found = Undoable(last, made)
        for later in takewhile(lambda it: it.id != last.id, operations):
            _check_independent(session.workspace, found, Undoable(later, history.detail(later).made))
        changes = _way_back(session.workspace, found, kind)
        if not (redo or even_if_pushed) and (refusal := _refusal_if_pushed(session, last)):
            return Report("", {"plan": last.plan, "digest": last.before}, refusal)
        session.record("undo_requested", sync=True, plan=last.plan, by=by, digest=last.before, redo=redo)
        paths = [change.path for change in listed(changes)]
        what = _named(last, changes)
        if not redo:
            _forget_builds(session, last.plan)
        operation = Operation(
            kind=kind,
            by=by,
            plan=last.plan,
            before=last.before,
            about=last.about,
            moves=git.taken_back(last.moves),
            first_commits=last.first_commits,
        )
        purpose = Purpose(
            operation=operation,
            policy=session.policy_hash,
            keep=session.policy.undo.keep,
            notice=f"the person {'redid' if redo else 'undid'} {what}",
            reverses=last.id,
        )
        write(session, Dating(changes), purpose)
    again = "`agentguard undo` takes that back" if redo else "`agentguard undo --redo` brings that back"
    text = f"{'Redid' if redo else 'Undid'} {what}." + f" {again}." * bool(changes)
    return Report(text, {"paths": paths, "plan": last.plan})


def _named(operation: Operation, changes: list[Change]) -> str:
    what = f"the branch {visible_line(operation.about)}" if operation.about else extent(changes)
    files = some([change.path for change in files_among(changes)], _MOST_NAMED)
    return f"{what} of the plan {operation.plan}{f': {files}' if files else ''}"


def _with_moves(workspace: Workspace, operation: Operation, made: list[Change], kind: Kind) -> Operation:
    """An earlier release noted none. The files tell them, as long as git's data is as it was left."""
    if operation.moves or not has_git_data(made):
        return operation
    back = inverse(workspace, _without_rebuilt(View(workspace), made))
    check(workspace, back, _NEWER_WORK.format(kind), exactly=True)
    moves, commits = git.landed_unnoted(workspace, made)
    return replace(operation, moves=moves, first_commits=commits)


def _way_back(workspace: Workspace, found: Undoable, kind: Kind) -> list[Change]:
    hint = _NEWER_WORK.format(kind)
    moves = git.taken_back(found.operation.moves)
    back = inverse(workspace, _without_rebuilt(View(workspace), found.made))
    if paths := git.moved(View(workspace), moves):
        raise conflict_error(paths, hint)
    if moves:
        back = git.moving_back(workspace, moves, back)
        after = View(workspace, Staged({change.path: change for change in back}))
        if stopped := git.interrupted(after, has_followed=False):
            message = f"that would move HEAD in the middle of your {stopped}; nothing was written"
            raise Conflict("changed_on_disk", message, "finish or abort that first.")
    if held := held_open(workspace, back):
        raise held_error(held)
    return check(workspace, back, hint)


def _without_rebuilt(disk: View, made: list[Change]) -> list[Change]:
    """The person's own builds stay. The sources that return are newer, so the next build replaces them."""
    is_ignored = Ignored(disk)
    products = (it for it in made if it.built == "surely" and is_ignored(it.path))
    untracked = (it for it in products if not git.tracks(disk, it.path, False))
    rebuilt = {it.path for it in untracked if disk.workspace.entry(it.path) != it.new}
    cleaned = {folder for path in rebuilt for folder in parents(path) if not disk.stat(folder)}
    return [change for change in made if change.path not in rebuilt and change.path not in cleaned]


def _check_independent(workspace: Workspace, found: Undoable, later: Undoable) -> None:
    first, second = found.operation, later.operation
    is_redo, moves = first.kind == "undo", git.taken_back(first.moves)
    if paths := _entangled(found.made, later.made) or _entangled(later.made, found.made):
        how = f"both concern {some(paths)}"
    elif refs := git.contested(moves, second.moves):
        how = f"both concern {some(refs)}"
    elif not is_redo and second.moves and git.built_on(workspace, first.first_commits, second.moves):
        how = "builds on its commits"
    elif not is_redo and (paths := _committed_by(workspace, second, found.made)):
        how = f"has committed {some(paths)}"
    else:
        return
    verb, command = ("undone", "undo --redo") if is_redo else ("applied", "undo")
    after = "again later" if first.plan == second.plan else f"after {first.plan}"
    message = f"the plan {second.plan} was {verb} {after}, and {how}; nothing was changed"
    raise Conflict("plan_overlaps", message, f"first run `agentguard --plan {second.plan} {command}`.")


def _committed_by(workspace: Workspace, later: Operation, made: list[Change]) -> list[str]:
    paths = git.committed(workspace, later.first_commits, later.moves) if later.first_commits else set()
    return sorted(paths.intersection(change.path for change in made))


def _entangled(one: list[Change], other: list[Change]) -> list[str]:
    """The paths of `other` that `one` changes too, or whose folder it makes or removes."""
    own = [change for change in one if not git.role_of(change)]
    paths = {change.path for change in own}
    folders = {change.path for change in own if is_dir(change.old) != is_dir(change.new)}
    folders.update(git.founded(one))
    return sorted(it.path for it in other if it.path in paths or not folders.isdisjoint(parents(it.path)))


def _refusal_if_pushed(session: Session, operation: Operation) -> Conflict | None:
    if not operation.first_commits:
        return None
    with closing(PlanStore(session.state, operation.plan)) as plan:  # which has what a push as an action left
        said = git.pushed(View(session.workspace, plan.version().staged), operation.first_commits)
    command = f"agentguard --plan {operation.plan} undo --even-if-pushed"
    hint = f"`git revert` takes it back for everyone; `{command}`, only here."
    message = f"the plan {operation.plan} has been pushed: {said}"
    return Conflict("already_pushed", message, hint) if said else None


def _forget_builds(session: Session, name: str) -> None:
    """What the commands of the plan `name` left, before its apply is undone."""
    session.plan.caches.distrust_downloads()
    with closing(PlanStore(session.state, name)) as plan:
        plan.caches.drop_all_but_downloads()
        with suppress(BlockingIOError), nullcontext() if name == session.plan.name else between_calls(plan):
            plan.clear_scratch()
