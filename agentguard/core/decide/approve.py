"""What a person's yes to a digest sets off: the plan is applied, and its actions run."""

from collections.abc import Callable

from agentguard.base.display import some, visible_line
from agentguard.core import git
from agentguard.core.apply.apply import apply
from agentguard.core.call.context import Reply
from agentguard.core.plan.idle import release_others
from agentguard.core.plan.notes import Action, Notes
from agentguard.core.plan.parts import extent, part_to_apply
from agentguard.core.plan.selection import Only, nothing_selected, selection
from agentguard.core.plan.store import Version, listed
from agentguard.core.session import Session
from agentguard.errors import Conflict, Invalid

_SHORTEST_DIGEST = 12


def carry_out(
    session: Session, digest: str, only: Only, run: Callable[[Session, Action], Reply], *, tell: bool
) -> Reply:
    """The caller holds `writing()`, so the actions run on what was reviewed. `tell` is for the agent."""
    version = session.plan.version()
    check_digest(version, digest)
    changes, actions = list(version.staged.values()), version.notes.actions
    if select := selection(only, version.staged):
        changes, actions = (
            part_to_apply(version.staged, lambda it: not git.role_of(it) and select(it.path)),
            {},
        )
        if not changes:
            raise nothing_selected()
    runners = _prepare(session, actions)
    paths = [change.path for change in listed(changes)]
    what = f"your changes to {some(paths)}" if select else "your plan"
    notice = f"the person approved and applied {what}" if tell else ""
    apply(session, changes, session.approver_name, actions, notice)
    if not select:
        release_others(session.state, session.plan.name)
    lines = [f"Applied {extent(changes)}. `agentguard undo` takes that back."] if paths else []
    return _run_each(session, runners, run, lines, paths, tell=tell)


def run_actions(session: Session, digest: str, run: Callable[[Session, Action], Reply]) -> Reply:
    """On the plan as it is. Nothing is applied."""
    version = session.plan.version()
    check_digest(version, digest, "run")
    if not (actions := version.notes.actions):
        raise Invalid("invalid_arguments", "no action waits in the plan", "leave out --actions to apply it.")
    runners = _prepare(session, actions)
    session.record("actions_approved", sync=True, by=session.approver_name, digest=version.digest)
    keys = list(Notes(actions=actions).stored())
    session.plan.steps.spend(keys)
    session.plan.write({}, dict.fromkeys(keys), sync=True)
    session.plan.tell("the person let your actions run. Nothing was applied: go on, and submit when done")
    return _run_each(session, runners, run, ["Nothing was applied."], [], tell=True)


def _prepare(session: Session, actions: dict[str, Action]) -> list[tuple[Session, Action]]:
    runners = [(_runner(session, action), action) for action in actions.values()]
    if any(it.script.network or it.script.unsandboxed for it in actions.values()):
        session.plan.clear_scratch()  # scratch can hold code, and no review showed it
    return runners


def _run_each(
    session: Session,
    runners: list[tuple[Session, Action]],
    run: Callable[[Session, Action], Reply],
    lines: list[str],
    paths: list[str],
    *,
    tell: bool,
) -> Reply:
    ran = []
    for runner, action in runners:
        report = run(runner, action)
        lines.append(report.text)
        ran.append({"command": action.command, **report.data})
        if tell:
            session.plan.tell(report.text)
    return Reply("\n".join(lines), data={"paths": paths, "actions": ran})


def check_digest(version: Version, digest: object, done: str = "applied") -> None:
    if not isinstance(digest, str) or len(digest) < _SHORTEST_DIGEST:
        message = f"a digest needs at least {_SHORTEST_DIGEST} characters"
        raise Invalid("invalid_arguments", message, "`agentguard diff` shows the plan and its digest.")
    if version.empty or not version.digest.startswith(digest.lower()):
        fault = f"the digest {visible_line(digest[:64])} is not that of the plan as it is now"
        raise Conflict("stale_digest", f"{fault}; nothing was {done}", "review it again: `agentguard diff`.")


def check_unmoved(version: Version, digest: str | None) -> None:
    """For a decision that needs no digest, and that can be about an empty plan."""
    if digest not in (None, version.digest):
        check_digest(version, digest, "changed")


def _runner(session: Session, action: Action) -> Session:
    """An action runs under the policy that allowed it, which need not be the approver's."""
    runner = session if action.policy == session.policy_hash else session.under(action.policy_name)
    if runner.policy_hash != action.policy:
        command = visible_line(action.command)
        message = f"the policy changed after `{command}` was proposed; nothing was applied"
        hint = "have the agent send the command again, or apply the files alone: `approve --only '*'`."
        raise Conflict("policy_changed", message, hint)
    return runner
