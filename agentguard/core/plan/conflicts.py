"""Where the workspace no longer holds what a change was made against."""

import os
import stat
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from agentguard.base.display import some, visible_line
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Change, Staged, View, Workspace, is_dir, join, parent
from agentguard.core.files.writers import writers_of
from agentguard.core.plan.version import Version
from agentguard.errors import Conflict

BRANCH = ".git/HEAD"  # how a switch of branch is named among the conflicts


def strays(workspace: Workspace, folder: str, changes: Mapping[str, Change]) -> bool:
    """Whether the folder holds something that `changes` does not remove."""
    return any(join(folder, name) not in changes for name in workspace.names(folder))


def against_disk(
    workspace: Workspace, change: Change, changes: Mapping[str, Change], *, exactly: bool = False
) -> Change | None:
    """The change as it can be made now, or None for a conflict. Keeps the content that it would displace.

    Unless `exactly`, a change to a reflog, or to other entries of the index, goes on top of the person's.
    """
    path, old, role = change.path, change.old, git.role_of(change)
    is_lost = old is not None and old.hash != "" and not workspace.blobs.has(old.hash, old.size)
    now = workspace.entry(path, keep=is_lost or role == "index")
    if now is None and parent(path) not in changes and not is_dir(workspace.stat(parent(path))):
        return None
    if now == old and not change.stale:
        return None if is_dir(now) and not is_dir(change.new) and strays(workspace, path, changes) else change
    both_made_it = old is None and now and change.new and now.type == change.new.type
    if both_made_it and (is_dir(now) or role == "object"):  # an object's name is its content's hash
        return change._replace(old=now, new=now)
    if role == "index" and not change.stale and old and now and now.type == old.type == "file":
        versions = workspace.blobs.read(old.hash), workspace.blobs.read(now.hash)
        if git.same_index(workspace, path, *versions):
            return change._replace(old=now)
    if role == "config" and now:
        return git.config_on_top_of(workspace, change)
    return git.on_top_of(workspace, change) if role and not exactly else None


def check(
    workspace: Workspace, changes: Iterable[Change], hint: str, *, exactly: bool = False
) -> list[Change]:
    """Every old hash, compared. Returns what is left to do."""
    by_path = {change.path: change for change in changes}
    found = {path: against_disk(workspace, it, by_path, exactly=exactly) for path, it in by_path.items()}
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


def held_open(workspace: Workspace, changes: Iterable[Change]) -> dict[str, str]:
    """The files that these replace or delete and a process could still write to, each with that process."""
    return writers_of(workspace, sorted(it.path for it in changes if it.old and it.old.type == "file"))


def by_writer(held: Mapping[str, str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path, writer in held.items():
        found.setdefault(visible_line(writer), []).append(path)
    return found


def who_holds(held: Mapping[str, str]) -> str:
    return "; ".join(
        f"{writer} has {some(paths)} open for writing" for writer, paths in by_writer(held).items()
    )


def held_error(held: Mapping[str, str], otherwise: str = "") -> Conflict:
    message = f"{who_holds(held)}, and what it writes next would be lost; nothing was written"
    return Conflict("file_in_use", message, f"stop that process, and try again.{otherwise}")


def conflict_error(paths: list[str], hint: str) -> Conflict:
    return Conflict("changed_on_disk", f"{some(paths)} changed in the workspace; nothing was written", hint)


def switched(workspace: Workspace, version: Version) -> bool:
    return bool(version.staged) and (version.notes.branch or "") != (git.head(workspace) or "")


class Lag(NamedTuple):
    """The paths at which the workspace has moved on without a plan."""

    conflicts: set[str]
    compatible: set[str]  # git's files, to which the plan's change can still be made


def lag_of(workspace: Workspace, version: Version, paths: Iterable[str], *, refs: bool = True) -> Lag:
    """At these paths, and unless `refs` is off, at the refs that the plan moves."""
    lag = Lag({BRANCH} if switched(workspace, version) else set(), set())
    for change in filter(None, map(version.staged.get, paths)):
        try:
            now = against_disk(workspace, change, version.staged)
        except OSError:
            now = None
        if now is None:
            lag.conflicts.add(change.path)
        elif now.new != change.new and git.role_of(change) not in (None, "object") and not now.is_folder:
            lag.compatible.add(change.path)
    if refs and version.notes.moves:
        lag.conflicts.update(git.moved(View(workspace), version.notes.moves))
    return lag


def find_conflicts(workspace: Workspace, version: Version) -> set[str]:
    """Those that a refresh may merge, and those that it could not."""
    return lag_of(workspace, version, version.staged).conflicts | version.notes.clashes.keys()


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
