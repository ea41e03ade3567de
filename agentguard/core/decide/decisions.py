"""The person's side: approve, reject, restore, refresh, export, undo. No tool reaches it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from agentguard.base.display import count, some, visible_line
from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within, real_path
from agentguard.core import git
from agentguard.core.apply.apply import exclusive, recover, transact
from agentguard.core.call.context import Reply
from agentguard.core.call.path import run_action
from agentguard.core.decide.approve import carry_out, check_digest, check_unmoved, run_actions
from agentguard.core.decide.hunks import Cut, Hunks, cut_hunks, quote
from agentguard.core.decide.transaction import occupied, operation
from agentguard.core.drop import GIT_TOPIC, GIT_WENT, drop, has_git_data, keep, rejected
from agentguard.core.files import Area, Change, Staged
from agentguard.core.plan.conflicts import check, find_conflicts, inverse
from agentguard.core.plan.history import Changeset, Stack
from agentguard.core.plan.idle import between_calls, release_others
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.parts import extent, overlap, part_to_drop
from agentguard.core.plan.selection import Only, Select, nothing_selected, selection
from agentguard.core.plan.store import PlanStore, Version, listed
from agentguard.core.session import Session
from agentguard.errors import Conflict, Failed, GuardError, Invalid

_RESTORABLE = "`agentguard restore` brings that back."


@operation
def approve(session: Session, digest: str, only: Only, actions: bool) -> Reply:
    if actions and only:
        raise Invalid(
            "invalid_arguments", "--actions applies no file, so it takes no --only", "leave one out."
        )
    if actions:
        return run_actions(session, digest, run_action)
    return carry_out(session, digest, only, run_action, tell=True)


@operation
def reject(session: Session, message: str, only: Only, hunks: Hunks, digest: str | None) -> Reply:
    if digest is not None or hunks:  # a hunk's number means something only in one plan
        check_digest(session.plan.version(), digest, "rejected")
    version = occupied(session)
    select, cuts = selection(only, version.staged), cut_hunks(session.view(), hunks)
    if select or cuts:
        return _reject_part(session, version, message, select or (lambda path: False), cuts)
    plan, changes = session.plan, sorted(version.staged.values())
    paths = _record_rejection(session, version, message, changes)
    keep(session, version, changes, actions=True)
    plan.caches.drop()
    with plan.taking_back():
        # What the agent has read, it has read: a rejection does not make it trustworthy again.
        after = plan.update(dict.fromkeys(version.staged), drop=version.notes.revocable())
    plan.steps.end("rejected")
    release_others(session.state, plan.name)
    plan.tell(f"the person rejected your plan{_because(message)}")
    dropped = "the plan" if version.notes.actions else extent(changes)
    return Reply(f"Rejected {dropped}. {_RESTORABLE}", data={"paths": paths, "digest": after.digest})


def _reject_part(session: Session, version: Version, message: str, select: Select, cuts: list[Cut]) -> Reply:
    cut_paths = {cut.left.path for cut in cuts}
    changes = part_to_drop(session.view(), lambda it: it.path in cut_paths or select(_name(it)))
    if not changes:
        raise nothing_selected()
    in_part = [cut for cut in cuts if cut.left.old != cut.left.new and not select(cut.left.path)]
    left = {cut.left.path: cut.left for cut in in_part}
    gone = [change for change in changes if change.path not in left]
    hunks = [name for cut in in_part for name in cut.names]
    paths = _record_rejection(session, version, message, changes, **({"hunks": hunks} if hunks else {}))
    keep(session, version, changes, left=list(left.values()))
    with session.plan.taking_back([change.path for change in changes]):
        after = drop(session, changes, list(left.values()))
    files = [change.path for change in listed(changes) if not git.role_of(change)]
    session.plan.steps.note_rejection(files)
    _tell_of_rejection(session, [path for path in files if path not in left], in_part, message)
    dropped = [count(len(hunks), "hunk")] if hunks else []
    dropped += [extent(gone)] if gone else []
    lines = [f"Rejected {' and '.join(dropped)}. {_RESTORABLE}"]
    if has_git_data(changes):
        session.plan.tell(f"{GIT_WENT}, since it held what was rejected. Commit again what is left.")
        lines.append("Nothing that is left is committed. The agent is told to commit again.")
    if cuts and not after.empty:
        lines.append(f"Digest {after.digest}")
    return Reply("\n".join(lines), data={"paths": paths, "digest": after.digest})


def _record_rejection(
    session: Session, version: Version, message: str, changes: list[Change], **facts: Any
) -> list[str]:
    paths, by = [change.path for change in listed(changes)], session.approver_name
    session.record("plan_rejected", by=by, digest=version.digest, message=message, paths=paths, **facts)
    return paths


def _tell_of_rejection(session: Session, files: list[str], cuts: list[Cut], message: str) -> None:
    if files or not cuts:
        session.plan.tell(f"the person rejected your changes to {some(files or ['.git'])}{_because(message)}")
    for cut in cuts:
        what = f"a part of your changes to {visible_line(cut.left.path)}{_because(message)}"
        session.plan.tell(
            f"the person rejected {what}\nThe rest stays; read it again. Taken back:\n{quote(session, cut)}"
        )


def _because(message: str) -> str:
    return f": {message}" if message else ""


def _name(change: Change) -> str:
    """For selecting, a git folder outside the workspace is `.git` like any other."""
    return f".git/{os.path.basename(change.path)}" if Area.of(change.path) is Area.GIT else change.path


@operation
def restore(session: Session, digest: str | None) -> Reply:
    check_unmoved(session.plan.version(), digest)
    plan, stack = session.plan, rejected(session)
    if (name := stack.top()) is None:
        raise Failed("nothing_to_restore", f"no rejected plan is kept for {plan.name}", "check --plan.")
    kept, version = stack.read(name), plan.version()
    since = Staged({path: it for path, it in version.staged.items() if it not in kept.left})
    if clashes := overlap(session.workspace, kept.changes, since):
        message = f"the plan has since changed {some(sorted(clashes))} too; nothing was restored"
        raise Conflict("plan_overlaps", message, "approve the plan first, or have those changes discarded.")
    session.record("plan_restored", by=session.approver_name, digest=kept.digest)
    notes = kept.notes | Notes(protections=version.notes.protections).stored()
    version = plan.write({change.path: change for change in kept.changes}, notes, sync=True)
    summary = version.notes.summary if version.digest != kept.digest else None  # it is of another plan
    remarks = {GIT_TOPIC: ""} if has_git_data(kept.changes) else {}
    plan.update({}, drop=Notes(summary=summary, remarks=remarks))
    stack.remove(name)
    plan.steps.resume()
    plan.tell("the person restored the changes that they had rejected")
    restored = "the plan" if Notes.load(kept.notes).actions else extent(kept.changes)
    return Reply(f"Restored {restored}.", data={"paths": [it.path for it in listed(kept.changes)]})


@operation
def refresh(session: Session, digest: str | None) -> Reply:
    from agentguard.core.plan.refresh import refreshed

    check_unmoved(session.plan.version(), digest)
    before = occupied(session)
    updates = refreshed(session.workspace, before.staged)
    version = session.plan.update(updates, Notes(branch=git.head(session.workspace) or ""))
    git_data = [change for change in version.staged.values() if git.role_of(change)]
    git_clashes = find_conflicts(session.workspace, version, (change.path for change in git_data))
    if git_clashes:  # only git could merge it, and the agent can make it again on top of the person's work
        version = drop(session, git_data)
    merged, left = sorted(updates), sorted(find_conflicts(session.workspace, version, version.staged))
    try:
        by = session.approver_name
        session.record("plan_refreshed", by=by, digest=version.digest, merged=merged, conflicts=left)
    except GuardError:
        session.plan.put_back(before)
        raise
    lines = [f"Merged your changes to {some(merged)}." if merged else "There was nothing to merge."]
    if merged:
        notice = f"the person's changes to {some(merged)} were merged into your plan; read them again"
        session.plan.tell(notice)
    if git_clashes:
        keep(session, before, git_data)
        session.plan.tell(f"the person used git meanwhile, so {GIT_WENT}. Commit again.")
        lines = lines if merged else []
        lines.append(f"Git's data cannot be merged, so {GIT_WENT}; the plan's files stay.")
        lines.append("The agent is told to commit again. `agentguard restore` brings that data back.")
    if left:
        lines.append(f"Still in conflict: {some(left)}. `agentguard reject --only PATH` keeps your version.")
    return Reply("\n".join(lines), data={"paths": merged})


@operation
def export(session: Session, folder: str | os.PathLike[str]) -> Reply:
    from agentguard.core.files.export import export_view

    target = real_path(folder)
    if is_within(target, session.path) or is_within(target, state_home()):
        message = f"{visible_line(target)} is inside the workspace or the state folder"
        raise Invalid("invalid_arguments", message, "name a folder outside them.")
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        hint = "name a new or empty folder."
        raise Invalid("invalid_arguments", f"{visible_line(target)} is not empty", hint)
    session.record("plan_exported", by=session.approver_name, folder=target)
    files = export_view(session.view(), target)
    return Reply(f"Wrote {count(files, 'file')} to {visible_line(target)}.", data={"folder": target})


@operation
def undo(session: Session, redo: bool, digest: str | None) -> Reply:
    source, target = ("redo", "undo") if redo else ("undo", "redo")
    with exclusive(session):
        stack = Stack(f"{session.state}/{source}")
        if (name := stack.top()) is None:
            hint = "`agentguard audit show` has the past."
            raise Failed("nothing_to_undo", f"there is nothing to {source}", hint)
        last = stack.read(name)
        if digest not in (None, last.digest):
            message = f"the next {source} is of another plan, {last.digest[:12]}; nothing was changed"
            raise Conflict("stale_digest", message, "`agentguard audit show` has the past.")
        hint = f"{source} never overwrites newer work. Put that back as it was, and try again."
        changes = check(session.workspace, inverse(session.workspace, last.changes), hint)
        facts = {"plan": last.plan, "by": session.approver_name, "digest": last.digest, "redo": redo}
        session.record("undo_requested", sync=True, **facts)
        paths = [change.path for change in listed(changes)]
        notice = f"the person {'redid' if redo else 'undid'} the changes to {some(paths)}"
        if not redo:
            _forget_builds(session, last.plan)
        transact(session, changes, "plan_undone", facts, target, pop=(source, name), notice=notice)
    again = "`agentguard undo` takes that back" if redo else "`agentguard undo --redo` brings that back"
    return Reply(f"{'Redid' if redo else 'Undid'} {extent(changes)}. {again}.", data={"paths": paths})


def _forget_builds(session: Session, name: str) -> None:
    """What the commands of the plan `name` left, before its apply is undone."""
    session.plan.caches.distrust_downloads()
    with closing(PlanStore(session.state, name)) as plan:
        plan.caches.drop_all_but_downloads()
        with suppress(BlockingIOError), nullcontext() if name == session.plan.name else between_calls(plan):
            if not os.path.exists(plan.wrap_folder):  # which has its scratch mounted
                plan.clear_scratch()


def undoable(session: Session, redo: bool) -> Changeset | None:
    stack = Stack(f"{session.state}/{'redo' if redo else 'undo'}")
    return stack.read(name) if (name := stack.top()) else None


@contextmanager
def atomic(session: Session) -> Iterator[None]:
    """Calls made inside only stage. If it is left by an exception, the plan is as it was before."""
    with session.writing():
        recover(session)
        before, past = session.plan.version(), session.plan.steps.mark()
        steps = session.plan.steps.entries()
        session.rehearsing = True
        try:
            yield
        except BaseException:
            # A step may have removed what an earlier one wrote and ran.
            if session.plan.version().digest != before.digest or session.plan.steps.entries() != steps:
                with session.plan.taking_back():
                    session.plan.put_back(before)
            session.plan.steps.put_back(past)
            session.record("plan_reverted", digest=before.digest)
            raise
        finally:
            session.rehearsing = False
