"""Bring a person's changes into a plan."""

import time

from agentguard.core import git
from agentguard.core.files import UMASK, Change, Entry, Staged, Workspace, is_dir, parents
from agentguard.core.plan.conflicts import against_disk, strays
from agentguard.core.plan.merge import merge3

_MAX_MERGE_BYTES = 256 << 20


def refreshed(workspace: Workspace, staged: Staged) -> dict[str, Change]:
    """The changes to replace. A true overlap is not among them: it stays as it is, a conflict."""
    changes = dict(staged)
    for path in sorted(staged, reverse=True):  # contents before their folder
        change = changes[path]
        if workspace.is_hidden(path, change.is_folder):  # the plan must never come to hold its content
            continue
        try:
            if change.stale or git.role_of(change) or against_disk(workspace, change, changes):
                continue
        except PermissionError:
            continue
        now = workspace.entry(path, keep=True)
        folder_was_to_go = is_dir(now) and is_dir(change.old) and change.new is None
        if now is None and change.old is None:
            changes.update(_missing_folders(workspace, path, changes))
        elif folder_was_to_go and not strays(workspace, path, changes):
            changes[path] = change._replace(old=now)
        elif folder_was_to_go or now == change.new:  # the person has put something in it, or did the same
            del changes[path]
        elif merged := _merge(workspace, change.old, change.new, now):
            changes[path] = Change(path, now, merged, time.time_ns())
    dropped = {path: Change(path, None, None) for path in staged if path not in changes}
    return dropped | {path: change for path, change in changes.items() if change != staged.get(path)}


def _missing_folders(workspace: Workspace, path: str, changes: dict[str, Change]) -> dict[str, Change]:
    """The person removed the folder that a new file goes in."""
    missing = {}
    for folder in parents(path):
        node = workspace.stat(folder)
        if folder in changes or is_dir(node):
            break
        if node:
            return {}
        missing[folder] = Change(folder, None, Entry("dir", 0o777 & ~UMASK), time.time_ns())
    return missing


def _merge(
    workspace: Workspace, base: Entry | None, ours: Entry | None, theirs: Entry | None
) -> Entry | None:
    if not (base and ours and theirs and base.type == ours.type == theirs.type == "file"):
        return None
    if base.mode not in (ours.mode, theirs.mode) and ours.mode != theirs.mode:
        return None
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if ours.hash == base.hash:
        return theirs._replace(mode=mode)
    if theirs.hash in (base.hash, ours.hash):
        return ours._replace(mode=mode)
    if max(base.size, ours.size, theirs.size) > _MAX_MERGE_BYTES:
        return None
    merged = merge3(*(workspace.blobs.read(entry.hash) for entry in (base, ours, theirs)))
    return None if merged is None else Entry("file", mode, workspace.blobs.put(merged), len(merged))
