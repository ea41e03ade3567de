"""Turn what a command left behind into a draft. What the policy does not allow is left out, and named."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.core import git
from agentguard.core.backend import Effect, Span
from agentguard.core.call import unstaged
from agentguard.core.call.context import Context
from agentguard.core.call.products import Products
from agentguard.core.call.stage import write_denied
from agentguard.core.files import FOLDER_BITS, Change, Draft, Entry, View, is_dir, parents, path_fault
from agentguard.core.plan import tsc
from agentguard.core.session import Session
from agentguard.errors import GuardError


class Outset(NamedTuple):
    """What is needed to tell, afterwards, whether a person changed a file while the command ran."""

    ctime_ns: int  # every later change gets this ctime or a greater one
    indexes: dict[str, BinaryIO]  # git replaces an index by rename, so these keep the content at the start
    listed: Callable[[str], bool] = lambda path: False  # whether a path was on disk
    configs: Mapping[str, bytes] = {}  # git's configuration on disk, unless the plan has its own


@contextmanager
def starting(session: Session) -> Iterator[Outset]:
    workspace = session.workspace
    with ExitStack() as files:
        ctime_ns, staged = session.plan.clock(), session.plan.version().staged
        configs = {path: text for path, text in git.config_now(workspace).items() if path not in staged}
        outset = Outset(ctime_ns=ctime_ns, indexes={}, configs=configs)
        if path := git.index_path(workspace):
            with suppress(OSError):
                outset.indexes[path] = files.enter_context(workspace.file(path))
        yield outset


def _usable(view: View, path: str, entry: Entry) -> Entry:
    """A command adds no setuid bit, and nothing that its owner could not read."""
    node = view.stat(path)
    if node and (node.type, node.mode) == entry[:2]:
        return entry
    kept, needed = (FOLDER_BITS, 0o500) if is_dir(entry) else (0o777, 0o400)
    return entry._replace(mode=entry.mode & kept | needed)


def _expand(view: View, effects: Mapping[str, Effect], refused: dict[str, str]) -> dict[str, Entry | None]:
    wanted: dict[str, Entry | None] = {}
    for path, (entry, _) in effects.items():
        if fault := path_fault(path):
            refused[path[:200]] = f"the path {fault}"
            continue
        node = view.stat(path)
        if is_dir(node) and not is_dir(entry):
            wanted.update((inner, None) for inner, kind in view.walk(path) if kind != "other")
        if entry or node:
            wanted[path] = entry and _usable(view, path, entry)
    return wanted


def take_effects(
    context: Context,
    effects: Mapping[str, Effect],
    outset: Outset,
    builds: Sequence[Span],
    *,
    is_long: bool = False,
    was_killed: bool = False,
) -> dict[str, str]:
    """Returns the paths that were left out, wholly or in part, each with the reason."""
    draft = context.view
    view = View(draft.workspace, draft.staged)
    refused: dict[str, str] = {}
    circumstances = git.Circumstances(
        mtimes={path: effect.mtime_ns for path, effect in effects.items()},
        is_protected=context.session.protections.covers,
        configs=outset.configs,
        is_long=is_long,
    )
    # A setting is put into the file as it is now, so only a save from here on could be lost.
    merged_at = {path: node.ctime_ns for path in outset.configs if (node := draft.workspace.stat(path))}
    wanted, by_git, by_hand = git.judge(view, _expand(view, effects, refused), circumstances)
    refused.update((path, why) for path, why in by_git.items() if path not in wanted)
    changes = [Change(path, view.entry(path, keep=False), new) for path, new in sorted(wanted.items())]
    unchanged = {it.path: effects[it.path] for it in changes if it.old == it.new and it.path in effects}
    changes = [change for change in changes if change.old != change.new]
    changes = _without_scratch(context, view, effects, changes)
    for change in changes:
        if error := _refusal(context, change):
            refused[change.path] = _reason(error)
    _keep_what_was_moved(view, changes, refused)
    _leave_out_stand_ins(draft, changes, refused)
    _leave_out_stubs(context, changes, refused)
    git_paths = [change.path for change in changes if git.role_of(change)]
    if not refused.keys().isdisjoint(git_paths):
        for path in git_paths:
            refused.setdefault(path, "git's data is kept whole or not at all")
    _put(draft, changes, effects, refused)
    _take_added_scratch(context, view, refused)
    _drop_emptied_folders(draft, refused)
    _mark_stale(draft, outset, merged_at)
    products = Products(view, builds)
    products.mark(draft, was_killed=was_killed)
    dated = (it._replace(mtime_ns=effects[it.path].mtime_ns) for it in changes if it.path in effects)
    context.session.plan.mtimes.note_touched(products.touched(unchanged) + products.edited_sources(dated))
    _keep_own_files(context, view, effects)
    refused = by_git | refused
    context.notes = replace(context.notes, remarks=context.notes.remarks | by_hand)
    context.hints.update(dict.fromkeys(f"the review tells the person: {it}" for it in by_hand.values()))
    _name_left_behind(context, wanted, refused)
    _name_lost_git_data(context, refused)
    context.left_out = refused
    return refused


def _without_scratch(
    context: Context, view: View, effects: Mapping[str, Effect], changes: list[Change]
) -> list[Change]:
    """A backend also reports the scratch that looks like a removed file. Only what is one stays."""
    is_scratch = partial(context.session.is_scratch, view)
    reported = {it.path: it.new for it in changes if it.path in effects and is_scratch(it.path, it.is_folder)}
    if not reported:
        return changes
    others = [change for change in changes if change.path not in reported]
    moved = unstaged.moves(view, others, {path: entry for path, entry in reported.items() if entry})
    return [change for change in changes if change.path in moved or change.path not in reported]


def _keep_what_was_moved(view: View, changes: list[Change], refused: dict[str, str]) -> None:
    targets = {it.path: it.new for it in changes if it.path in refused and it.new and not git.role_of(it)}
    if targets:
        others = [change for change in changes if change.path not in refused]
        for target, source in unstaged.moves(view, others, targets).items():
            refused[source] = f"it was moved to {visible_line(target)}, which cannot land, so it stays"


def _keep_own_files(context: Context, view: View, effects: Mapping[str, Effect]) -> None:
    plan, own = context.session.plan, unstaged.own_files(context, view, effects)
    gone = {path for path, effect in effects.items() if not is_dir(effect.entry)}
    plan.own_files.keep(view, own, gone, plan.history.base())
    if hidden := [it.path for it in own if not (it.is_folder or it.path.endswith(tsc.RECORD))]:
        context.hints[
            f"later commands find your own {some(hidden)}, for as long as scratch lasts. It never lands."
        ] = None


def _refusal(context: Context, change: Change) -> GuardError | None:
    if context.policy.approvals.write == "deny":
        return write_denied(context.policy)
    if change.old is None and change.path not in context.view.staged:
        # The command saw nothing here, but the disk may hold something hidden, of another type.
        on_disk = context.session.workspace.stat(change.path)
        change = change._replace(old=on_disk and Entry(on_disk.type, on_disk.mode))
    staged = context.view.staged.get(change.path)
    if staged and git.is_setup(staged):  # of a repository that is not on disk yet
        change = staged
    return context.session.protections.refusal(change)


def _leave_out_stand_ins(draft: Draft, changes: list[Change], refused: dict[str, str]) -> None:
    """When its folder is moved or copied, a stand-in goes along, and would land as if it were the file."""
    new_files = [
        change for change in changes if change.old is None and change.new and change.new.type == "file"
    ]
    stand_ins = draft.workspace.stand_ins() if new_files else {}
    known = {(os.path.basename(path), hashlib.sha256(it).hexdigest()) for path, it in stand_ins.items()}
    for path, _, new, *_ in new_files if known else ():
        if new and (os.path.basename(path), new.hash) in known:
            refused[path] = "it is a hidden file's copy, without the credentials"


def _leave_out_stubs(context: Context, changes: list[Change], refused: dict[str, str]) -> None:
    """Git writes one where it switches to another version of a hidden file."""
    paths = git.stubs_among(context.view, {change.path: change.new for change in changes})
    refused |= dict.fromkeys(paths, "it holds a stub, in place of content that the policy hides")
    remarks = {
        f"left:{path}": f"git would have changed {path}, which is hidden and stays as it is."
        " After approval, `git restore` gives it the version that git then has"
        for path in paths
        if context.view.workspace.is_hidden(path)
    }
    context.notes = replace(context.notes, remarks=context.notes.remarks | remarks)


def _put(draft: Draft, changes: list[Change], effects: Mapping[str, Effect], refused: dict[str, str]) -> None:
    """A folder must stay while something in it does, and nothing can lie in a folder that was not made."""
    staying = {folder for path in refused if draft.stat(path) for folder in parents(path)}
    unmade = {path for path in refused if not is_dir(draft.stat(path))}
    for change in sorted(changes, key=lambda change: change.new is not None):  # removals first
        path = change.path
        if path in refused or not unmade.isdisjoint(parents(path)):
            continue
        if path in staying and not is_dir(change.new):
            refused[path] = "it holds something that may not be removed"
            continue
        try:
            if change.new is None:
                draft.remove(path)
            else:
                draft.put(path, change.new, effects[path].mtime_ns if path in effects else 0)
        except GuardError as error:
            refused[path] = _reason(error)
            unmade.add(path)


def _reason(error: GuardError) -> str:
    reasons = {"hidden_path": "hidden by the policy", "protected_path": "protected"}
    return reasons.get(error.code, error.message)


def _drop_emptied_folders(draft: Draft, refused: Mapping[str, str]) -> None:
    """Folders that were made only to hold what was refused."""
    for folder in sorted({folder for path in refused for folder in parents(path)}, reverse=True):
        edit = draft.edits.get(folder)
        is_new = edit and edit.old is None and folder not in draft.staged and not git.is_setup(edit)
        if is_new and not draft.names(folder):
            del draft.edits[folder]


def _name_left_behind(context: Context, wanted: Mapping[str, Entry | None], refused: dict[str, str]) -> None:
    """The command saw no hidden file in a folder that it moved or removed, and the folder stays for them."""
    gone = {path for path, new in wanted.items() if new is None}
    hidden = context.session.workspace.hidden() if gone else ()
    remarks = {}
    for path in sorted(path for path in hidden if not gone.isdisjoint(parents(path))):
        refused[path] = "hidden by the policy, so it and its folder stay where they are"
        remarks[f"left:{path}"] = (
            f"a command moved or removed the folder of {path}, which is hidden and stays"
        )
    context.notes = replace(context.notes, remarks=context.notes.remarks | remarks)


def _name_lost_git_data(context: Context, refused: Mapping[str, str]) -> None:
    """No diff shows the reviewer that a remote, a hook or a commit which the agent made is missing."""
    by_reason: dict[str, list[str]] = {}
    for path in sorted(refused):
        if git.role(path, False):
            by_reason.setdefault(refused[path], []).append(path)
    remarks = {
        f"left:{paths[0]}": f"left out of the plan ({why}): {some(paths, 3)}"
        for why, paths in by_reason.items()
    }
    context.notes = replace(context.notes, remarks=context.notes.remarks | remarks)


def _take_added_scratch(context: Context, before: View, refused: dict[str, str]) -> None:
    """A backend tells scratch from effects by what was tracked when the command started."""
    draft = context.view
    for path, (oid, entry) in git.newly_tracked(
        draft, partial(context.session.is_scratch, before, is_dir=False)
    ).items():
        change = Change(path, before.entry(path, keep=False), entry)
        if change.old == entry or git.withheld_in(before, oid.encode()):
            continue
        try:
            if error := _refusal(context, change):
                raise error
            draft.put(path, entry)
        except GuardError as error:
            refused[path] = _reason(error)


def _mark_stale(draft: Draft, outset: Outset, merged_at: Mapping[str, int]) -> None:
    """The command may have worked from a file that was saved over, or deleted, after it started."""
    for path, edit in draft.edits.items():
        is_added = path not in draft.staged and edit.old is None and not edit.is_folder
        if is_added and outset.listed(path) and not git.role_of(edit):
            draft.edits[path] = edit._replace(stale=True)
        if path in draft.staged or not edit.old or is_dir(edit.old) or edit.old_ctime_ns < outset.ctime_ns:
            continue
        earlier = outset.indexes.get(path)
        only_refreshed = earlier and git.same_index(
            draft.workspace, path, earlier.read(), draft.blobs.read(edit.old.hash)
        )
        if not only_refreshed and merged_at.get(path) != edit.old_ctime_ns:
            draft.edits[path] = edit._replace(stale=True)
