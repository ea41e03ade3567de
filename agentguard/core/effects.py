"""Turn what a command left behind into a draft. What the policy does not allow is left out, and named."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from agentguard.core.context import Context
from agentguard.core.files.draft import Draft
from agentguard.core.files.entries import Change, Entry, is_dir, parents
from agentguard.core.files.view import View, path_fault
from agentguard.core.git.commands import judge
from agentguard.core.git.disk import git_folder
from agentguard.core.git.index import same_index
from agentguard.core.git.repository import plan_path
from agentguard.core.plan.parts import git_role
from agentguard.core.session import Session
from agentguard.core.stage import write_denied
from agentguard.errors import GuardError

if TYPE_CHECKING:
    from agentguard.sandbox.protocol import Effect


class Start(NamedTuple):
    """What is needed to tell, afterwards, whether a person changed a file while the command ran."""

    ctime_ns: int  # every later change gets this ctime or a greater one
    indexes: dict[str, BinaryIO]  # git replaces an index by rename, so these keep the content at the start


@contextmanager
def starting(session: Session) -> Iterator[Start]:
    workspace, folder = session.workspace, session.plan.folder
    # A stamp that has been looked at is replaced by a fine-grained one, on kernels that have those.
    for _ in range(2):
        os.stat(folder)
        os.utime(folder)
    with ExitStack() as files:
        start = Start(os.stat(folder).st_ctime_ns, {})
        if path := (git := git_folder(workspace.path)) and plan_path(workspace, f"{git}/index"):
            with suppress(OSError):
                root, inner = workspace.split(path)
                start.indexes[path] = files.enter_context(root.file(inner))
        yield start


def _usable(view: View, path: str, entry: Entry) -> Entry:
    """A command adds no setuid bit, and nothing that its owner could not read or clear away again."""
    node = view.stat(path)
    if node and (node.type, node.mode) == entry[:2]:
        return entry
    return entry._replace(mode=entry.mode & 0o3777 | 0o700 if is_dir(entry) else entry.mode & 0o777 | 0o400)


def _current(view: View, path: str) -> Entry | None:
    if change := view.change(path):
        return change.new
    return view.workspace.entry(path) if view.stat(path) else None


def _expand(view: View, effects: Mapping[str, "Effect"], refused: dict[str, str]) -> dict[str, Entry | None]:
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


def take_effects(context: Context, effects: Mapping[str, "Effect"], start: Start) -> dict[str, str]:
    """Returns the paths that were left out, each with the reason."""
    draft, session = context.view, context.session
    view = View(draft.workspace, draft.staged)
    refused: dict[str, str] = {}
    wanted, by_git = judge(view, _expand(view, effects, refused), session.protections.covers)
    refused.update(by_git)
    changes = [Change(path, _current(view, path), new) for path, new in sorted(wanted.items())]
    changes = [change for change in changes if change.old != change.new]
    for change in changes:
        on_disk = session.workspace.stat(change.path)
        covered = on_disk and not change.old and change.path not in draft.staged
        seen = change._replace(old=Entry(on_disk.type, on_disk.mode)) if on_disk and covered else change
        error = (
            write_denied() if context.policy.approvals.write == "deny" else session.protections.refusal(seen)
        )
        if error:
            refused[change.path] = _reason(error)
    if any(git_role(change) and change.path in refused for change in changes):
        refused.update(
            {it.path: "git's data is kept whole or not at all" for it in changes if git_role(it)} | refused
        )
    # A folder must stay while something in it does, and nothing can lie in a folder that was not made.
    staying = {folder for path in refused if view.stat(path) for folder in parents(path)}
    unmade = {path for path in refused if not is_dir(view.stat(path))}
    for change in sorted(changes, key=lambda change: change.new is not None):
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
    _drop_emptied_folders(draft, refused)
    _mark_stale(draft, start)
    return refused


def _reason(error: GuardError) -> str:
    reasons = {"hidden_path": "hidden by the policy", "protected_path": "protected"}
    return reasons.get(error.code, error.message)


def _drop_emptied_folders(draft: Draft, refused: Mapping[str, str]) -> None:
    """Folders that were made only to hold what was refused."""
    for folder in sorted({folder for path in refused for folder in parents(path)}, reverse=True):
        edit = draft.edits.get(folder)
        if edit and edit.old is None and folder not in draft.staged and not draft.names(folder):
            del draft.edits[folder]


def _mark_stale(draft: Draft, start: Start) -> None:
    """The command may have worked from an older version of a file that was saved after it started."""
    for path, edit in draft.edits.items():
        if path in draft.staged or not edit.old or is_dir(edit.old) or edit.old_ctime_ns < start.ctime_ns:
            continue
        earlier = start.indexes.get(path)
        if not (earlier and same_index(earlier.read(), draft.blobs.read(edit.old.hash))):
            draft.edits[path] = edit._replace(stale=True)
