"""What a person's yes sets off: the plan is applied, and its actions run."""

from collections.abc import Callable, Sequence
from functools import partial

from agentguard.base.display import some, visible_line
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.apply.apply import apply
from agentguard.core.decide.branch import approve_as_branch
from agentguard.core.decide.decision import Approval
from agentguard.core.decide.transaction import Report, occupied
from agentguard.core.plan.idle import release_others
from agentguard.core.plan.notes import Action, Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.parts import extent, part_to_apply
from agentguard.core.plan.selection import nothing_selected, selection
from agentguard.core.plan.version import Update, files_among, listed
from agentguard.core.policy.always import Saved
from agentguard.core.session import Session
from agentguard.errors import Conflict, Invalid

RunAction = Callable[[Session, Action], Report]  # an action takes the path of any call, which lies above
_Runs = list[tuple[Session, Action]]  # each with the session of the policy that allowed it


def prepare(session: Session, approval: Approval, run_action: RunAction, tell: bool) -> Callable[[], Report]:
    """What is left out is found now, as it was shown: another verdict may change what git ignores."""
    left = _folded_in(session, approval.leave_out) if approval.leave_out else set()
    return partial(_approve, session, approval, left, run_action, tell)


def _approve(
    session: Session, approval: Approval, left: set[str], run_action: RunAction, tell: bool
) -> Report:
    """The caller holds `writing()`, so the actions run on what was reviewed. `tell` is for the agent."""
    if approval.branch is not None:
        return approve_as_branch(session, approval.branch)
    report, runs = _release_actions(session) if approval.actions else _apply(session, approval, left, tell)
    session.change_always(Saved(list(approval.always)))
    lines, endings = [report.text], []
    for runner, action in runs:
        ran = run_action(runner, action)
        lines.append(ran.text)
        endings.append({"command": action.command, **ran.data})
        if tell:
            session.plan.inbox.tell(ran.text)
    return Report("\n".join(filter(None, lines)), report.data | {"actions": endings})


def _apply(session: Session, approval: Approval, left_out: set[str], tell: bool) -> tuple[Report, _Runs]:
    version = occupied(session)
    changes, actions = list(version.staged.values()), version.notes.actions
    if select := selection(approval.only, version.staged):
        changes = part_to_apply(
            version.staged, lambda change: not git.role_of(change) and select(change.path)
        )
        actions = {}
        if not changes:
            raise nothing_selected()
    if left_out:
        taken = {change.path for change in changes} - left_out
        changes = part_to_apply(version.staged, lambda change: change.path in taken)
    if not (changes or actions):
        return Report("Nothing was applied.", {"paths": []}), []
    runs = _prepare(session, actions)
    paths = [change.path for change in listed(changes)]
    what = f"your changes to {some(paths)}" if select else "your plan"
    staying = left_out & version.staged.keys()  # a rejection or an edit may have taken a product out
    left = some([it for it in approval.leave_out if any(is_within(path, it) for path in staying)])
    what += f", but for {left}, which stays in it" if left and not select else ""
    notice = f"the person approved and applied {what}" if tell else ""
    apply(session, changes, session.approver_name, actions, notice)
    if not select:
        release_others(session.state, session.plan.name)
    text = f"Applied {extent(changes)}. `agentguard undo` takes that back." if paths else ""
    text += f"\nStill in the plan: {left}. `agentguard reject` drops that." if left else ""
    return Report(text.lstrip(), {"paths": paths}), runs


def _folded_in(session: Session, folders: Sequence[str]) -> set[str]:
    """With git's data of a repository that is inside one."""
    from agentguard.core.review.folds import folds

    view = session.view()
    found = folds(view, files_among(view.staged.values()))
    of_git = (change.path for change in view.staged.values() if git.role_of(change))
    left = {path for path in of_git if any(is_within(path, folder) for folder in folders)}
    return left | {change.path for fold in found if fold.folder in folders for change in fold.changes}


def _release_actions(session: Session) -> tuple[Report, _Runs]:
    """Take them out of the plan, for good, before any runs."""
    plan, version = session.plan, session.plan.version()
    if not (actions := version.notes.actions):
        raise Invalid("invalid_arguments", "no action waits in the plan", "leave out --actions to apply it.")
    runs = _prepare(session, actions)
    session.record("actions_approved", sync=True, by=session.approver_name, digest=version.digest)
    keys = tuple(Notes(actions=actions).stored())
    operation = Operation(kind="actions", by=session.approver_name, spent=keys)
    plan.change(operation, Update(notes=dict.fromkeys(keys)))
    plan.inbox.tell("the person let your actions run. Nothing was applied: go on, and submit when done")
    return Report("Nothing was applied.", {"paths": []}), runs


def _prepare(session: Session, actions: dict[str, Action]) -> _Runs:
    runs = [(_runner(session, action), action) for action in actions.values()]
    if any(action.script.network or action.script.unsandboxed for action in actions.values()):
        session.plan.clear_scratch()  # scratch can hold code, and no review showed it
    return runs


def _runner(session: Session, action: Action) -> Session:
    """An action runs under the policy that allowed it, which need not be the approver's."""
    runner = session if action.policy == session.policy_hash else session.under(action.policy_name)
    if runner.policy_hash != action.policy:
        command = visible_line(action.command)
        message = f"the policy changed after `{command}` was proposed; nothing was applied"
        hint = "have the agent send the command again, or apply the files alone: `approve --only :/`."
        raise Conflict("policy_changed", message, hint)
    return runner
