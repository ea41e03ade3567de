"""A person edits lines of the plan's file. The commits that hold them are amended, and the agent is told."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from agentguard.base import markers
from agentguard.base.display import some, visible_line
from agentguard.base.merge import merge3
from agentguard.core import git
from agentguard.core.decide.hunks import Cut, quote, start_of
from agentguard.core.decide.products import built_from
from agentguard.core.decide.settle import settle_edited
from agentguard.core.decide.submission import staying_submitted
from agentguard.core.decide.transaction import Report, occupied
from agentguard.core.files import Change, Entry, View
from agentguard.core.plan.drop import about_rewriting
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.parts import part_to_drop
from agentguard.core.plan.version import Update, Version, noting_moves
from agentguard.core.review.editing import Correction, with_corrections
from agentguard.core.session import Session
from agentguard.errors import Conflict

_LONGEST_DIFF = 100_000  # characters, for the log and the agent


def prepare(session: Session, corrections: Sequence[Correction]) -> Callable[[], Report]:
    """Raises if one is unsound. Nothing is done until what this returns is called."""
    view, by_path = View(session.workspace, occupied(session).staged), dict[str, list[Correction]]()
    for correction in corrections:
        by_path.setdefault(correction.path.removeprefix("./"), []).append(correction)
    files = {path: with_corrections(view, path, some_of) for path, some_of in sorted(by_path.items())}
    return partial(_correct_all, session, files)


def _correct_all(session: Session, files: dict[str, tuple[bytes, bytes]]) -> Report:
    paths = [path for path, (shown, corrected) in files.items() if shown != corrected]
    with staying_submitted(session.plan):
        lines = [line for path in paths for line in _correct(session, path, *files[path])]
    after = session.plan.version()
    lines += [f"Digest {after.digest}"] * (not after.empty)
    head = f"Edited {some(paths)} in the plan." if paths else "The edit changed nothing."
    return Report("\n".join([head, *lines]), {"paths": paths, "digest": after.digest})


def _correct(session: Session, path: str, shown: bytes, corrected: bytes) -> list[str]:
    """Returns what followed from it. A rejection in the same decision may have taken other hunks out."""
    from agentguard.core.review.diff import diff_parts

    plan, version, view = session.plan, session.plan.version(), session.view()
    change, name = view.change(path), visible_line(path)
    whole = view.blobs.read(change.new.hash) if change and change.new else None
    data = None if whole is None else merge3(shown, whole, corrected)
    if not (change and change.new) or whole is None or data is None:
        message = f"the edit of {name} is among lines that were rejected, and was not made"
        raise Conflict("stale_digest", message, "review the plan again.")
    entry = Entry("file", change.new.mode, view.blobs.put(data), len(data))
    edited = change._replace(new=entry, mtime_ns=time.time_ns(), installed=False, built="", typed=True)
    products = built_from(view, [change._replace(built="")], [edited]) - {path, *version.notes.clashes}
    gone = {it.path: None for it in part_to_drop(view, lambda it: it.path in products, ())}
    update, about_git = _amending(view, version, path, whole, data)
    made = Change(path, change.new, entry)
    diff = "" if session.workspace.is_hidden(path) else start_of(diff_parts(made, view.blobs), _LONGEST_DIFF)
    by = session.approver_name
    session.record(
        "plan_corrected", by=by, digest=version.digest, path=path, changes=[made.for_log()], diff=diff
    )
    with plan.taking_back([path]):
        step = Operation(kind="step", by="review", about=f"{by} edited {name}")
        plan.change(step, Update({**update.changes, **gone, path: edited}, update.notes))
    edit = quote(session, Cut(edited, [], diff[diff.find("\n@@") + 1 :]))
    plan.inbox.tell(f"the person edited {name} in your plan. Keep their edit, and read it again:\n{edit}")
    settle_edited(session, by)
    lines = [f"{about_git}."] * bool(about_git)
    if products:
        lines.append(
            f"What was built in the plan went, since it may hold the earlier lines: {some(sorted(products))}."
        )
    for line in lines:
        plan.inbox.tell(f"after the person's edit: {line}")
    return lines


def _amending(view: View, version: Version, path: str, whole: bytes, data: bytes) -> tuple[Update, str]:
    """Where markers are edited, the commits wait until the conflict is settled."""
    clash = version.notes.clashes.get(path)
    marks = {markers.number_in(it, clash.width) for it in (whole, data)} if clash and clash.width else ()
    if not version.git_data or len(marks) > 1:
        return Update(), ""
    rewritten = git.amend(view, version.notes.moves, path, whole, data)
    return Update(rewritten.changes, noting_moves(version, rewritten.moves)), about_rewriting(
        rewritten, "amended"
    )
