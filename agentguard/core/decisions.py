"""The person's side: approve, reject, restore, refresh, export, undo. No tool reaches it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import msgspec

from agentguard.core.apply import exclusive, land, recover, transact
from agentguard.core.context import Context, Reply
from agentguard.core.display import count, some, visible_line
from agentguard.core.files.entries import Change, is_dir
from agentguard.core.files.workspace import real_path
from agentguard.core.git.layout import head
from agentguard.core.plan.conflicts import check, find_conflicts, strays
from agentguard.core.plan.history import Record, Stack
from agentguard.core.plan.parts import extent, git_role, part_to_apply, part_to_drop
from agentguard.core.plan.store import State, listed
from agentguard.core.policy.script import Script
from agentguard.core.record import after_error, as_guard_error, error_result, log_completion, plan_result
from agentguard.core.session import Session
from agentguard.core.stage import commit
from agentguard.core.storage import is_within, state_home
from agentguard.errors import Conflict, Failed, GuardError, Invalid
from agentguard.results import Plan, Result
from agentguard.tools.command import execute
from agentguard.tools.plan import review

__all__ = ["approve", "atomic", "export", "refresh", "reject", "restore", "review", "status", "undo"]

Select = Callable[[str], bool] | None
P = ParamSpec("P")
_SHORTEST_DIGEST = 12


def status(session: Session) -> Plan | None:
    state = session.plan.state()
    conflicts = find_conflicts(session.workspace, state, state.staged)
    return plan_result(session.plan.name, state, state.staged.values(), conflicts)


def _operation(act: Callable[Concatenate[Session, P], Reply]) -> Callable[Concatenate[Session, P], Result]:
    """Run with the plan locked, and make a result of whatever happens."""

    @wraps(act)
    def run(session: Session, /, *arguments: P.args, **keywords: P.kwargs) -> Result:
        try:
            session.load()
            session.masker()
            try:
                with session.writing():
                    recover(session)
                    reply = act(session, *arguments, **keywords)
                return Result("ok", reply.text, reply.data, status(session))
            except (GuardError, OSError) as caught:
                result = error_result(as_guard_error(caught))
                facts = {"status": result.status, "error": result.to_dict()["error"]}
                session.record("operation_refused", operation=act.__name__, by=session.approver_name, **facts)
                return msgspec.structs.replace(result, plan=status(session))
        except (GuardError, OSError) as caught:
            return error_result(as_guard_error(caught))

    return run


def _occupied(session: Session) -> State:
    state = session.plan.state()
    if state.empty:
        raise Failed(
            "empty_plan", f"the plan {session.plan.name} is empty", "`agentguard status` lists plans."
        )
    return state


def _nothing_selected() -> Invalid:
    hint = (
        "`agentguard status --all` lists the paths. Git's data and actions are approved only with the whole."
    )
    return Invalid("invalid_arguments", "no change in the plan matches", hint)


def check_digest(state: State, digest: object) -> None:
    if not isinstance(digest, str) or len(digest) < _SHORTEST_DIGEST:
        message = f"a digest needs at least {_SHORTEST_DIGEST} characters"
        raise Invalid("invalid_arguments", message, "`agentguard diff` shows the plan and its digest.")
    if state.empty or not state.digest.startswith(digest.lower()):
        message = f"the digest {visible_line(digest[:64])} is not that of the plan as it is now"
        raise Conflict(
            "stale_digest", f"{message}; nothing was applied", "review it again: `agentguard diff`."
        )


def carry_out(session: Session, digest: str, select: Select = None, *, tell: bool) -> Reply:
    """Apply the plan and run its actions. The caller holds `writing()`, so they run on what was reviewed."""
    state = session.plan.state()
    check_digest(state, digest)
    changes, actions = list(state.staged.values()), state.under("action:")
    if select:
        changes, actions = part_to_apply(state.staged, lambda it: not git_role(it) and select(it.path)), {}
        if not changes:
            raise _nothing_selected()
    runners = [(_runner(session, action), action) for action in actions.values()]
    if any(it["script"]["network"] or it["script"]["unsandboxed"] for it in actions.values()):
        session.plan.clear_scratch()  # scratch can hold code, and no review showed it
    paths = [change.path for change in listed(changes)]
    notice = f"the person approved and applied {f'your changes to {some(paths)}' if select else 'your plan'}"
    land(session, changes, session.approver_name, list(actions), notice if tell else "")
    lines = [f"Applied {extent(changes)}. `agentguard undo` takes that back."] if paths else []
    ran = []
    for runner, action in runners:
        report, data = _run_action(runner, action)
        lines.append(report)
        ran.append({"command": action["command"], **data})
        if tell:
            session.plan.tell(report)
    return Reply("\n".join(lines), data={"paths": paths, "actions": ran})


def _runner(session: Session, action: dict[str, Any]) -> Session:
    """An action runs under the policy that allowed it, which need not be the approver's."""
    runner = session if action["policy"] == session.policy_hash else session.under(action["policy_name"])
    if runner.policy_hash != action["policy"]:
        raise Conflict(
            "policy_changed",
            f"the policy changed after `{visible_line(action['command'])}` was proposed; nothing was applied",
            "have the agent send the command again, or apply the files alone: `approve --only '*'`.",
        )
    return runner


def _run_action(session: Session, action: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    context = Context(session, "run_command", session.masker())
    arguments = {"command": action["command"], "cwd": action["cwd"] or "."}
    session.record("tool_requested", call=context.call, tool=context.tool, arguments=arguments)
    reply, error, changed = Reply(), None, []
    try:
        reply = execute(context, msgspec.convert(action["script"], Script), action["timeout_seconds"])
        changed = commit(context)
    except (GuardError, OSError) as caught:
        error = as_guard_error(caught)
        reply = after_error(reply, error)
    log_completion(context, error.status if error else "pending" if changed else "ok", reply, error)
    rest = f"\nIts effects ({extent(changed)}) start the next plan." if changed else ""
    report = f"The action `{visible_line(action['command'])}`: {context.frame(reply)}{rest}"
    return report, context.masked(reply.data)


@_operation
def approve(session: Session, digest: str, select: Select = None) -> Reply:
    return carry_out(session, digest, select, tell=True)


@_operation
def reject(session: Session, message: str = "", select: Select = None) -> Reply:
    state = _occupied(session)
    changes = part_to_drop(state.staged, lambda it: select is None or select(_name(it)))
    if select and not changes:
        raise _nothing_selected()
    paths = [change.path for change in listed(changes)]
    notes = {key: it for key, it in state.notes.items() if not key.startswith(("notice:", "told"))}
    leaving = {} if select else notes
    session.record(
        "plan_rejected", by=session.approver_name, digest=state.digest, message=message, paths=paths
    )
    stack = Stack(f"{session.plan.folder}/rejected")
    kept = {key: it for key, it in notes.items() if not (select and key.startswith("action:"))}
    record = Record(session.plan.name, state.digest, changes, kept)
    session.garbage |= stack.write(stack.next_name(), record, session.policy.undo.keep)
    # What the agent has read, it has read: a rejection does not make it trustworthy again.
    gone = [key for key in leaving if not key.startswith("taint:")]
    session.plan.update(dict.fromkeys(change.path for change in changes), dict.fromkeys(gone))
    if not select:
        session.plan.clear_scratch()
    what = f"your changes to {some(paths)}" if select else "your plan"
    session.plan.tell(f"the person rejected {what}{f': {message}' if message else ''}")
    dropped = extent(changes) if select or not state.actions else "the plan"
    return Reply(f"Rejected {dropped}. `agentguard restore` brings that back.", data={"paths": paths})


def _name(change: Change) -> str:
    """For selecting, a git folder outside the workspace is `.git` like any other."""
    return ".git/" + os.path.basename(change.path) if change.path.startswith("/") else change.path


@_operation
def restore(session: Session) -> Reply:
    stack = Stack(f"{session.plan.folder}/rejected")
    if (name := stack.top()) is None:
        raise Failed(
            "nothing_to_restore", f"no rejected plan is kept for {session.plan.name}", "check --plan."
        )
    record, state = stack.read(name), session.plan.state()
    paths = {change.path for change in record.changes}
    replaced = [
        it.path for it in (*record.changes, *state.staged.values()) if is_dir(it.old) != is_dir(it.new)
    ]
    replaced = [it for it in replaced if is_dir(session.workspace.stat(it))]
    overlap = {
        it.path for it in record.changes if it.path in state.staged and it[:3] != state.staged[it.path][:3]
    }
    for folder in replaced:  # one side removes a folder in which the other has put something
        others = state.staged.values() if folder in paths else record.changes
        overlap |= {it.path for it in others if it.new and is_within(it.path, folder)}
    if any(map(git_role, record.changes)):
        overlap |= {it.path for it in state.staged.values() if git_role(it)}
    if overlap:
        message = f"the plan has since changed {some(sorted(overlap))} too; nothing was restored"
        raise Conflict("plan_overlaps", message, "approve the plan first, or have those changes discarded.")
    session.record("plan_restored", by=session.approver_name, digest=record.digest)
    notes = record.notes | state.under("policy:")
    session.plan.update({change.path: change for change in record.changes}, notes, sync=True)
    stack.remove(name)
    session.plan.tell("the person restored the changes that they had rejected")
    shown = [change.path for change in listed(record.changes)]
    restored = (
        "the plan" if any(key.startswith("action:") for key in record.notes) else extent(record.changes)
    )
    return Reply(f"Restored {restored}.", data={"paths": shown})


@_operation
def refresh(session: Session) -> Reply:
    from agentguard.core.plan.refresh import refreshed

    before = _occupied(session)
    updates = refreshed(session.workspace, before.staged)
    state = session.plan.update(updates, {"head": head(session.workspace) or ""} if before.staged else {})
    merged, left = sorted(updates), sorted(find_conflicts(session.workspace, state, state.staged))
    try:
        session.record(
            "plan_refreshed", by=session.approver_name, digest=state.digest, merged=merged, conflicts=left
        )
    except GuardError:
        session.plan.put_back(before)
        raise
    lines = [f"Merged your changes to {some(merged)}." if merged else "There was nothing to merge."]
    if merged:
        session.plan.tell(
            f"the person's changes to {some(merged)} were merged into your plan; read them again"
        )
    if left:
        lines.append(f"Still in conflict: {some(left)}. `agentguard reject --only PATH` keeps your version.")
    return Reply("\n".join(lines), data={"paths": merged})


@_operation
def export(session: Session, folder: str | os.PathLike[str]) -> Reply:
    from agentguard.core.files.export import export_view

    target = real_path(folder)
    if is_within(target, session.path) or is_within(target, state_home()):
        message = f"{visible_line(target)} is inside the workspace or the state folder"
        raise Invalid("invalid_arguments", message, "name a folder outside them.")
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise Invalid(
            "invalid_arguments", f"{visible_line(target)} is not empty", "name a new or empty folder."
        )
    session.record("plan_exported", by=session.approver_name, folder=target)
    files = export_view(session.view(), target)
    return Reply(f"Wrote {count(files, 'file')} to {visible_line(target)}.", data={"folder": target})


@_operation
def undo(session: Session, redo: bool = False) -> Reply:
    source, target = ("redo", "undo") if redo else ("undo", "redo")
    with exclusive(session):
        stack = Stack(f"{session.state}/{source}")
        if (name := stack.top()) is None:
            raise Failed(
                "nothing_to_undo", f"there is nothing to {source}", "`agentguard audit show` has the past."
            )
        record = stack.read(name)
        hint = f"{source} never overwrites newer work. Put that back as it was, and try again."
        changes = check(session.workspace, _reversed(session, record.changes), hint)
        facts = {"plan": record.plan, "by": session.approver_name, "digest": record.digest, "redo": redo}
        session.record("undo_requested", sync=True, **facts)
        paths = [change.path for change in listed(changes)]
        notice = f"the person {'redid' if redo else 'undid'} the changes to {some(paths)}"
        transact(session, changes, "plan_undone", facts, push=target, pop=[source, name], notice=notice)
    again = "`agentguard undo` takes that back" if redo else "`agentguard undo --redo` brings that back"
    return Reply(f"{'Redid' if redo else 'Undid'} {extent(changes)}. {again}.", data={"paths": paths})


def _reversed(session: Session, changes: list[Change]) -> list[Change]:
    """Git's objects stay, since later commits may share them. So does a folder that has other files now."""
    inverse = {
        it.path: Change(it.path, it.new, it.old) for it in changes if it.old or git_role(it) != "object"
    }
    for path in sorted(inverse, reverse=True):
        goes = (
            inverse[path].new is None and is_dir(inverse[path].old) and is_dir(session.workspace.stat(path))
        )
        if goes and strays(session.workspace, path, inverse):
            del inverse[path]
    return list(inverse.values())


@contextmanager
def atomic(session: Session) -> Iterator[None]:
    """Calls made inside only stage. If it is left by an exception, the plan is as it was before."""
    with session.writing():
        recover(session)
        before = session.plan.state()
        session.rehearsing = True
        try:
            yield
        except BaseException:
            if session.plan.state().digest != before.digest:
                session.plan.put_back(before)
                session.plan.clear_scratch()
            session.record("plan_reverted", digest=before.digest)
            raise
        finally:
            session.rehearsing = False
