"""A person chooses a side of a conflict."""

from agentguard.base import markers
from agentguard.base.display import some, visible_line
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.decide.products import built_from
from agentguard.core.decide.refresh import catch_up
from agentguard.core.decide.settle import settling
from agentguard.core.decide.submission import staying_submitted
from agentguard.core.decide.transaction import Report, check_unmoved, occupied
from agentguard.core.files import Change, Draft, Entry, Staged, View
from agentguard.core.plan.clashes import has_markers
from agentguard.core.plan.conflicts import against_disk, find_conflicts
from agentguard.core.plan.drop import dropping
from agentguard.core.plan.notes import Clash
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import Update, Version
from agentguard.core.session import Session
from agentguard.errors import Conflict, Invalid

SIDES = ("mine", "plan")


def resolve(session: Session, path: str, keep: str, digest: str | None) -> Report:
    if keep not in SIDES:
        raise Invalid("invalid_arguments", "there are two sides to keep, mine and plan", "name one of them.")
    check_unmoved(occupied(session), digest)
    with staying_submitted(session.plan):
        return _resolve(session, path, keep)


def _resolve(session: Session, path: str, keep: str) -> Report:
    plan, by, path = session.plan, session.approver_name, path.removeprefix("./")
    was_in_conflict = path in find_conflicts(session.workspace, plan.version())
    catch_up(session, by)
    version, name = plan.version(), visible_line(path[:200])
    conflicts = sorted(it for it in find_conflicts(session.workspace, version) if not git.role(it, False))
    if path not in conflicts and was_in_conflict and not git.role(path, False):
        return Report(f"Both sides' changes to {name} were merged; none clashed.", {"paths": [path]})
    if path not in conflicts:
        hint = f"these are: {some(conflicts, 20)}." if conflicts else "`agentguard status` shows the plan."
        raise Invalid("not_found", f"{name} is not a file in conflict", hint)
    update = _keeping(session, version, path, is_mine=keep == "mine")
    session.record("conflict_resolved", by=by, digest=version.digest, path=path, keep=keep)
    if keep == "mine":
        products = built_from(session.view(), [version.staged[path]] if path in version.staged else [])
        products -= version.notes.clashes.keys()
        update = Update({**dict.fromkeys(products), **update.changes}, update.notes)
        with plan.taking_back([path]):
            after = plan.change(Operation(kind="reject", by=by, about=path, is_reversible=True), update)
        session.limit_rejections()
    else:
        after = plan.change(Operation(kind="resolve", by=by, about=path), update)
    whose = "their own" if keep == "mine" else "your"
    plan.inbox.tell(f"the person resolved the conflict in {name}, and kept {whose} side; read it again")
    lines = [f"Kept your side of {name}." if keep == "mine" else f"Kept the plan's side of {name}."]
    if left := sorted(find_conflicts(session.workspace, after)):
        lines.append(f"Still in conflict: {some(left)}.")
    return Report("\n".join(lines + [f"Digest {after.digest}"] * (not after.empty)), {"paths": [path]})


def _keeping(session: Session, version: Version, path: str, *, is_mine: bool) -> Update:
    view, clash = View(session.workspace, version.staged), version.notes.clashes.get(path)
    if clash and clash.kind == "lines" and has_markers(view, path, clash):
        return _keeping_lines(session, version, path, clash, is_mine=is_mine)
    if is_mine and (clash is None or clash.kind == "file"):
        former = clash.former if clash else ""
        drop = dropping(session.workspace, version, lambda it: is_within(it.path, path) or it.path == former)
        return drop.update
    if clash is None:
        return _overriding(view, path)
    if has_markers(view, path, clash):  # the person has since deleted or replaced the file
        return _keeping_lines(session, version, path, clash, is_mine=False)
    resolution = git.Resolution(
        path=path, width=clash.width, base=clash.base, former=clash.former, file=None, rejected=is_mine
    )
    change = view.change(path)
    if is_mine or change is None or against_disk(session.workspace, change, version.staged):
        return settling(session, version, resolution, change)
    first = _overriding(view, path)  # what the person has there has changed its kind since the clash
    then = settling(session, version.updated(first), resolution, first.changes[path])
    return Update({**first.changes, **then.changes}, then.notes)


def _keeping_lines(session: Session, version: Version, path: str, clash: Clash, *, is_mine: bool) -> Update:
    blobs, change = session.workspace.blobs, version.staged[path]
    assert change.new
    sides = markers.sides_of(blobs.read(change.new.hash), clash.width)
    if sides is None:
        message = f"some markers in {visible_line(path)} are gone, so its two sides cannot be told apart"
        hint = "have the agent edit the rest away, `agentguard rewind`, or `agentguard reject --only PATH`."
        raise Conflict("changed_on_disk", message, hint)
    mine, plans = (Entry("file", change.new.mode, blobs.put(side), len(side)) for side in sides)
    resolution = git.Resolution(
        path=path,
        width=clash.width,
        base=clash.base,
        former=clash.former,
        file=mine if is_mine else None,
        rejected=is_mine,
        cut=git.Cut(change.old, plans, mine) if is_mine else None,
    )
    chosen = Change(path, change.old, mine if is_mine else plans, change.mtime_ns, built=change.built)
    return settling(session, version, resolution, chosen)


def _overriding(view: View, path: str) -> Update:
    """Where one side has a folder: what the person has there goes, and the review shows that."""
    change = view.staged[path]
    others = Staged({other: it for other, it in view.staged.items() if other != path})
    draft = Draft(view.workspace, others)
    if change.new:
        draft.put(path, change.new)
    else:
        draft.remove(path)
    return Update({path: None, **draft.edits})
