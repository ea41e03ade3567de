"""Where the workspace no longer holds what a change was made against."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping

from agentguard.base.display import some
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import ABSENT, Change, Staged, View, Workspace, is_dir, join, parent
from agentguard.core.plan.version import Version
from agentguard.errors import Conflict

BRANCH = ".git/HEAD"  # how a switch of branch is named among the conflicts


def strays(workspace: Workspace, folder: str, changes: Mapping[str, Change]) -> bool:
    """Whether the folder holds something that `changes` does not remove."""
    return any(join(folder, name) not in changes for name in workspace.names(folder))


def against_disk(workspace: Workspace, change: Change, changes: Mapping[str, Change]) -> Change | None:
    """The change as it can be made now, or None for a conflict. Keeps the content that it would displace."""
    path = change.path
    old = change.old
    is_lost = old is not None and old.hash != "" and not workspace.blobs.has(old.hash, old.size)
    now = workspace.entry(path, keep=is_lost or git.role_of(change) == "index")
    if change.stale:
        return None
    if now == change.old:
        if is_dir(now) and not is_dir(change.new) and strays(workspace, path, changes):
            return None
        if now is None and parent(path) not in changes and not is_dir(workspace.stat(parent(path))):
            return None
        return change
    if now is None:
        return None
    role = git.role_of(change)
    both_made_it = change.old is None and change.new and now.type == change.new.type
    if both_made_it and (is_dir(now) or role == "object"):  # an object's name is its content's hash
        return change._replace(old=now, new=now)
    if role == "index" and change.old and now.type == change.old.type == "file":
        same = git.same_index(workspace.blobs.read(change.old.hash), workspace.blobs.read(now.hash))
        return change._replace(old=now) if same else None
    return None


def check(workspace: Workspace, changes: Iterable[Change], hint: str) -> list[Change]:
    """Every old hash, compared. Returns what is left to do."""
    by_path = {change.path: change for change in changes}
    found = {path: against_disk(workspace, change, by_path) for path, change in by_path.items()}
    if paths := sorted(path for path, change in found.items() if change is None):
        raise conflict_error(paths, hint)
    if paths := git.pruned(View(workspace, Staged(by_path))):
        raise Conflict(
            "changed_on_disk",
            f"{some(paths)} would name objects that git has since pruned; nothing was written",
            "make the change again with git. `agentguard reject --only .git` drops a plan's git data.",
        )
    return [change for change in found.values() if change and change.old != change.new]


def unwritable(workspace: Workspace, changes: list[Change]) -> dict[str, bool]:
    """The folders of these changes that we may not write to now, and whether an apply could open each."""
    found = {}
    for folder in {parent(change.path) for change in changes}:
        if not os.access(os.path.join(workspace.path, folder), os.W_OK) and is_dir(workspace.stat(folder)):
            root, inner = workspace.split(folder)
            status = root.lstat(inner)
            found[folder] = status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWUSR
    return found


def conflict_error(paths: list[str], hint: str) -> Conflict:
    return Conflict("changed_on_disk", f"{some(paths)} changed in the workspace; nothing was written", hint)


def switched(workspace: Workspace, version: Version) -> bool:
    return bool(version.staged) and (version.notes.branch or "") != (git.head(workspace) or "")


def _in_doubt(workspace: Workspace, staged: Staged) -> Iterator[Change]:
    """All but the files that keep their ctime, and the additions whose names are still free.

    While the name of a new folder is free, so is each beneath it, and none of those is looked at.
    """
    yield from (change for change in staged.values() if change.stale)
    folders = [folder for folder in staged.by_folder if not _adds_folder(staged.get(folder))]
    for folder in folders:  # it grows
        for change in _touched_in(workspace, folder, staged):
            yield change
            if _adds_folder(change) and change.path in staged.by_folder:
                folders.append(change.path)


def _adds_folder(change: Change | None) -> bool:
    return change is not None and change.old is None and is_dir(change.new)


def _touched_in(workspace: Workspace, folder: str, staged: Staged) -> list[Change]:
    within = [staged[join(folder, name)] for name in staged.by_folder[folder]]
    try:
        fd = workspace.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        is_to_come = error.errno in ABSENT and folder in staged
        return [change for change in within if change.old or not is_to_come]
    try:
        return [change for change in within if not _looks_untouched(fd, change)]
    finally:
        os.close(fd)


def _looks_untouched(folder: int, change: Change) -> bool:
    try:
        status = os.lstat(change.path.rpartition("/")[2], dir_fd=folder)
    except OSError as error:
        return change.old is None and isinstance(error, FileNotFoundError)
    return change.old is not None and not is_dir(change.old) and status.st_ctime_ns == change.old_ctime_ns


def likely_conflicts(workspace: Workspace, version: Version) -> set[str]:
    """Takes a file whose ctime has not moved to be unchanged: enough for a notice, not for apply."""
    return find_conflicts(
        workspace, version, {change.path for change in _in_doubt(workspace, version.staged)}
    )


def find_conflicts(workspace: Workspace, version: Version, paths: Iterable[str]) -> set[str]:
    found = set()
    for change in filter(None, map(version.staged.get, paths)):
        try:
            if against_disk(workspace, change, version.staged) is None:
                found.add(change.path)
        except OSError:
            found.add(change.path)
    return found | {BRANCH} if switched(workspace, version) else found


def inverse(workspace: Workspace, changes: list[Change]) -> list[Change]:
    """Git's objects stay, since later commits may share them. So does a folder that has other files now.

    A repository that the changes created goes whole, so anything that it has gained since is a conflict.
    """
    folders = git.founded(changes)
    whole = {it.path for it in changes if any(is_within(it.path, folder) for folder in folders)}
    undone = [it for it in changes if it.old or it.path in whole or git.role_of(it) != "object"]
    found = {it.path: it.reversed() for it in undone}
    for path in sorted(found.keys() - whole, reverse=True):
        goes = found[path].new is None and is_dir(found[path].old) and is_dir(workspace.stat(path))
        if goes and strays(workspace, path, found):
            del found[path]
    return list(found.values())
