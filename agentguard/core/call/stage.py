"""Judge a call's draft, and move it into the plan."""

import os
from collections import Counter

from msgspec.structs import replace

from agentguard.base.display import some, take, visible_line
from agentguard.core import git
from agentguard.core.call import record
from agentguard.core.call.context import Context
from agentguard.core.files import Change, Draft, Entry, Staged, View, is_dir, parents
from agentguard.core.log.mask import MASK
from agentguard.core.plan.clashes import brought_back
from agentguard.core.plan.drop import GIT_TOPIC, has_git_data
from agentguard.core.plan.history import LARGE
from agentguard.core.plan.notes import NO_NOTES, Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.protections import protected_error
from agentguard.core.plan.version import Update, Version, files_among, new_bytes, noting, noting_moves, weight
from agentguard.core.policy import machine
from agentguard.core.policy.model import Policy
from agentguard.errors import Denied

MAX_PLAN_PATHS = 500_000
_MOST_DIFFS_LOGGED = 200
_LONGEST_DIFF_LOGGED = 16_000_000  # characters, of all that one call changed
_LARGEST_SEARCHED = 16 << 20


def write_denied(policy: Policy) -> Denied:
    message = f"the policy allows no changes ({machine.setting(policy, 'approvals.write')})"
    hint = f"describe the change instead. {machine.who_can_change(policy, 'approvals.write')}"
    return Denied("write_denied", message, hint)


def changes_in(draft: Draft) -> list[Change]:
    """What the call did, against the plan's view before it and not against the disk."""
    made = []
    for path, edit in draft.edits.items():
        before = draft.staged[path].new if path in draft.staged else edit.old
        if before != edit.new:
            made.append(Change(path, before, edit.new))
    return made


def judge_edits(context: Context) -> None:
    """A file tool's draft stands or falls whole."""
    draft, session = context.view, context.session
    made, context.is_typed = changes_in(draft), True
    _keep_out_of_scratch(context, made)
    triggers = git.Triggers(draft)
    for change in sorted(made, key=lambda change: change.is_folder):
        if refusal := session.protections.refusal(change):
            raise refusal
        if git.role_of(change) or triggers.holds(change.path):
            hint = "use git through run_command, or ask the person."
            raise protected_error(change.path, "git reads or runs it", hint)
    # What the file held can now be read under another name, or in the plan's diff.
    for change in made if session.untrusted else ():
        if change.old and not is_dir(change.old) and session.untrusted.matches(change.path):
            context.taint(f"the agent moved or changed {visible_line(change.path)}, which is untrusted")
            break


def _keep_out_of_scratch(context: Context, made: list[Change]) -> None:
    """Scratch is not the agent's to write, but it does go when the folder that it lies in goes."""
    scratch = [it for it in made if context.session.is_scratch(context.view, it.path, it.is_folder)]
    removed = {it.path for it in made if it.new is None and is_dir(it.old)} - {it.path for it in scratch}
    swept = {it.path for it in scratch if it.new is None and not removed.isdisjoint(parents(it.path))}
    left_behind = {(os.path.basename(it.path), it.old) for it in scratch if it.path in swept}
    for change in scratch:
        if (os.path.basename(change.path), change.new) in left_behind:  # where a move would have put it
            del context.view.edits[change.path]
        elif change.path not in swept:
            message = f"{visible_line(change.path)} is scratch: commands write it, and it is never applied"
            hint = "use another path. An operator can change `scratch` under [paths]."
            raise Denied("scratch_path", message, hint)


def _check_caps(context: Context, made: list[Change]) -> None:
    draft = context.view
    before = context.session.plan.version().weight
    after = before.copy()
    after.subtract(weight(draft.staged.get(change.path) for change in made))
    after.update(weight(draft.edits[change.path] for change in made))
    for key, total in after.items():
        cap = getattr(context.policy.effects, key)
        if total > max(before[key], cap):
            way = machine.who_can_change(context.policy, f"effects.{key}")
            raise Denied(
                "limit_exceeded",
                f"the plan would come to {total:,} against {key} = {cap:,}; nothing of this call was kept",
                f"submit the plan so far, or do less. {way}",
            )
    if len(draft.staged) + sum(change.path not in draft.staged for change in made) > MAX_PLAN_PATHS:
        message = f"a plan holds at most {MAX_PLAN_PATHS:,} paths; nothing of this call was kept"
        hint = "submit the plan so far. An operator can list build output as `scratch` under [paths]."
        raise Denied("limit_exceeded", message, hint)


def _check_masks(context: Context, made: list[Change]) -> None:
    """Counted over the whole call, so that a file which already holds the mask's text can be moved."""

    def masks(entry: Entry | None) -> int:
        if entry is None or entry.type != "file" or entry.size > _LARGEST_SEARCHED:
            return 0
        data = context.view.blobs.part(entry.hash, entry.size, 0)
        return data.count(MASK.encode()) + data.count(MASK.encode("utf-16-le")[:-1])

    files = [change for change in made if not git.role_of(change)]
    added = Counter({change.path: masks(change.new) for change in files})
    if added.total() and added.total() > sum(masks(change.old) for change in files):
        raise Denied(
            "masked_secret",
            f"{some(list(+added))} would get the text {MASK}, which stands in for a secret in what you read",
            "use edit_file on the other lines, so that the real value stays.",
        )


def stage(context: Context) -> list[Change]:
    """Returns this call's changes as the plan now holds them."""
    made = changes_in(context.view)
    if not made:
        if context.notes != NO_NOTES:
            context.facts["digest"] = _stage_notes(context, _outdated(context, made)).digest
        return []
    context.session.garbage |= new_bytes([*made, *map(Change.reversed, made)]) >= LARGE
    update, diff = update_for(context, made), _diff(context.view, made)
    version = context.session.plan.change(record.step(context, made), update)
    context.facts.update(digest=version.digest, changes=[change.for_log() for change in made], diff=diff)
    return [version.staged[change.path] for change in made if change.path in version.staged]


def _outdated(context: Context, made: list[Change]) -> Notes:
    before = context.session.plan.version().notes
    # A summary describes the plan as it was submitted.
    outdated = Notes(summary=before.summary if made or context.notes.actions else None)
    if has_git_data(made) and GIT_TOPIC in before.remarks:
        outdated = replace(outdated, remarks={GIT_TOPIC: ""})
    return outdated


def update_for(context: Context, made: list[Change]) -> Update:
    """What staging these changes of the call would do. Raises if the plan may not take them."""
    draft, plan, notes = context.view, context.session.plan, context.notes
    before = plan.version().notes
    _check_caps(context, made)
    if context.reads_masked:
        _check_masks(context, made)
    # By name: a person who edits a policy to lift a protection is not held to the earlier text.
    name, protected = context.session.policy_name or "", context.session.protections.paths
    if before.protections.get(name) != protected:
        notes = replace(notes, protections={name: protected})
    if not draft.staged:
        notes = replace(notes, branch=git.head(draft.workspace) or "")
    draft.workspace.hiding.note_written(
        {it.path: it.new.hash for it in made if it.new and it.new.type == "file"}
    )
    edits = _marked(context, made)
    stored, moves = noting(notes, _outdated(context, made)), before.moves
    if has_git_data(made) or before.was_marked:
        staged = Staged({path: it for path, it in (draft.staged | edits).items() if it.old != it.new})
        after = View(draft.workspace, staged)
        if has_git_data(made):
            moves = git.moves_in(after, moves | notes.moves)
            stored |= noting_moves(plan.version(), moves)
        if before.was_marked:
            stored |= noting(Notes(clashes=brought_back(after, replace(before, moves=moves), edits)))
    return Update(edits, stored)


def _stage_notes(context: Context, outdated: Notes) -> Version:
    """A call that changed no file is a step only if it left a new action."""
    plan, notes = context.session.plan, context.notes
    update = Update(notes=noting(notes, outdated))
    if plan.version().updated(update).digest != plan.version().digest:
        submission = Operation(kind="submit", by=context.tool, call=context.call)
        return plan.change(record.step(context, []) if notes.actions else submission, update)
    return plan.annotate(replace(notes, actions={}), outdated)


def _marked(context: Context, made: list[Change]) -> dict[str, Change]:
    """With what wrote each. Content that a call only moves, or gives another mode, is not that call's."""
    draft, stopped = context.view, "stopped" in context.facts
    touched = [draft.staged[it.path] for it in made if it.path in draft.staged]
    writers = {it.new.hash: it for it in sorted(touched, key=_has_to_be_read) if it.new and it.new.size}
    edits = {}
    for change in made:
        earlier = writers.get(change.new.hash) if change.new else None
        edits[change.path] = draft.edits[change.path]._replace(
            installed=context.installs and (earlier is None or earlier.installed),
            typed=earlier.typed if earlier else context.is_typed,
            stopped=stopped,
        )
    return edits


def _has_to_be_read(change: Change) -> tuple[bool, bool]:
    return change.typed, not change.installed


def _diff(draft: Draft, made: list[Change]) -> str:
    from agentguard.core.review.diff import diff_parts

    files = files_among(made)
    small = [it for it in files if all(side.size <= _LARGEST_SEARCHED for side in (it.old, it.new) if side)]
    diffs, room = [], _LONGEST_DIFF_LOGGED
    for change in small[:_MOST_DIFFS_LOGGED]:
        diff = take(diff_parts(change, draft.blobs), room)
        if (room := room - len(diff)) < 0:
            break
        diffs.append(diff)
    if len(diffs) < len(files):
        diffs.append(f"({len(files) - len(diffs):,} more files are logged by their hashes only)\n")
    return "".join(diffs)
