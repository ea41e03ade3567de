"""Take the plan, some of its files or some hunks out, keep them for `restore`, and tell the agent."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from agentguard.base.display import count, some, visible_line
from agentguard.core.decide.decision import Rejection
from agentguard.core.decide.hunks import Cut, cut_hunks, quote
from agentguard.core.decide.products import built_from
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.submission import staying_submitted
from agentguard.core.decide.transaction import Report, occupied
from agentguard.core.files import Area, Change
from agentguard.core.plan.drop import GIT_WENT, Drop, dropping, has_git_data
from agentguard.core.plan.history import LARGE
from agentguard.core.plan.idle import release_others
from agentguard.core.plan.operations import LONGEST_COMMAND, Operation
from agentguard.core.plan.parts import extent
from agentguard.core.plan.selection import nothing_selected, selection
from agentguard.core.plan.version import EMPTY, Update, Version, files_among, listed, new_bytes
from agentguard.core.session import Session

_RESTORABLE = "`agentguard restore` brings that back."


def prepare(session: Session, rejection: Rejection) -> Callable[[], Report]:
    """Raises if it names nothing. Nothing is done until what this returns is called."""
    version = occupied(session)
    select, cuts = selection(rejection.only, version.staged), cut_hunks(session.view(), rejection.hunks)
    if not (select or cuts):
        return partial(_reject_whole, session, version, rejection.message)
    is_selected = select or (lambda path: False)
    cut_paths = {cut.left.path for cut in cuts}
    in_part = [cut for cut in cuts if cut.left.old != cut.left.new and not is_selected(cut.left.path)]

    def is_chosen(change: Change) -> bool:
        return change.path in cut_paths or is_selected(_name(change))

    chosen = [change for change in version.staged.values() if is_chosen(change)]
    left = [cut.left for cut in in_part]
    products = built_from(session.view(), chosen, left).difference(change.path for change in chosen)
    drop = dropping(session.workspace, version, lambda it: is_chosen(it) or it.path in products, left)
    if not drop.paths:
        raise nothing_selected()
    return partial(
        _reject_part, session, version, rejection.message, drop, in_part, products, says_digest=bool(cuts)
    )


def _name(change: Change) -> str:
    """For selecting, a git folder outside the workspace is `.git` like any other."""
    return f".git/{os.path.basename(change.path)}" if Area.of(change.path) is Area.GIT else change.path


def _reject_whole(session: Session, version: Version, message: str) -> Report:
    plan, changes = session.plan, sorted(version.staged.values())
    paths = [change.path for change in listed(changes)]
    _log(session, version, message, paths)
    plan.caches.drop()
    with plan.taking_back():
        after = _take_out(session, changes, version.update_to(EMPTY), ends=True)
    release_others(session.state, plan.name)
    plan.inbox.tell(f"the person rejected your plan{_because(message)}")
    dropped = "the plan" if version.notes.actions else extent(changes)
    return Report(f"Rejected {dropped}. {_RESTORABLE}", {"paths": paths, "digest": after.digest})


def _reject_part(
    session: Session,
    version: Version,
    message: str,
    drop: Drop,
    cuts: list[Cut],
    products: set[str],
    *,
    says_digest: bool,
) -> Report:
    """Of the files of `cuts`, something stays."""
    left = {cut.left.path for cut in cuts}
    gone = [change for change in drop.changes if change.path not in left and change.path not in products]
    hunks = [name for cut in cuts for name in cut.names]
    _log(session, version, message, drop.paths, **({"hunks": hunks} if hunks else {}))
    with staying_submitted(session.plan):
        with session.plan.taking_back([change.path for change in drop.changes]):
            _take_out(session, drop.changes, drop.update, ends=False, about=", ".join(hunks))
        settle_edited(session, session.approver_name)  # a hunk may have held the last markers of its file
    _tell(session, [*(change.path for change in files_among(gone)), *drop.only_in_git], cuts, message)
    dropped = [count(len(hunks), "hunk")] if hunks else []
    dropped += [extent(gone)] if gone else []
    dropped += [f"{some(drop.only_in_git)} in git's data"] if drop.only_in_git else []
    lines, after = [f"Rejected {' and '.join(dropped)}. {_RESTORABLE}"], session.plan.version()
    if products:
        went = f"was built in the plan went too, since it may hold that: {some(sorted(products))}"
        session.plan.inbox.tell(f"what {went}. Build again")
        lines.append(f"What {went}.")
    if has_git_data(gone):
        session.plan.inbox.tell(f"{GIT_WENT}. Commit again what is left.")
        lines.append("Nothing that is left is committed. The agent is told to commit again.")
    elif drop.about_git:
        session.plan.inbox.tell(f"what was rejected has left your commits too: {drop.about_git}")
        lines.append(f"{drop.about_git}.")
    if says_digest and not after.empty:
        lines.append(f"Digest {after.digest}")
    return Report("\n".join(lines), {"paths": drop.paths, "digest": after.digest})


def _take_out(
    session: Session, changes: list[Change], update: Update, *, ends: bool, about: str = ""
) -> Version:
    size, by = new_bytes(changes), session.approver_name
    operation = Operation(
        kind="reject", by=by, about=about[:LONGEST_COMMAND], ends=ends, is_reversible=True, size=size
    )
    after = session.plan.change(operation, update)
    session.limit_rejections()
    session.garbage |= size >= LARGE
    return after


def _log(session: Session, version: Version, message: str, paths: list[str], **facts: Any) -> None:
    by = session.approver_name
    session.record("plan_rejected", by=by, digest=version.digest, message=message, paths=paths, **facts)


def _tell(session: Session, files: list[str], cuts: list[Cut], message: str) -> None:
    inbox = session.plan.inbox
    if files or not cuts:
        inbox.tell(f"the person rejected your changes to {some(files or ['.git'])}{_because(message)}")
    for cut in cuts:
        what = f"a part of your changes to {visible_line(cut.left.path)}{_because(message)}"
        inbox.tell(
            f"the person rejected {what}\nThe rest stays; read it again. Taken back:\n{quote(session, cut)}"
        )


def _because(message: str) -> str:
    return f": {message}" if message else ""
