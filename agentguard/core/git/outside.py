"""Which git folder outside a workspace joins its plans."""

import json
import os
import shlex

from agentguard.base.storage import is_within
from agentguard.core.files import OutsideGit, Workspace
from agentguard.core.git.formats import disk
from agentguard.core.git.formats.disk import Checkout, checkouts
from agentguard.core.git.indexes_on_disk import IndexesOnDisk
from agentguard.core.git.layout import outside_folder
from agentguard.core.git.objects import closed_stores
from agentguard.core.git.repository import is_partial
from agentguard.core.git.tracking import listing_on_disk
from agentguard.core.policy.model import Policy


def open_workspace(path: str, policy: Policy, state: str) -> Workspace:
    return Workspace(path, policy, state, outside_git, IndexesOnDisk)


def withheld(workspace: Workspace) -> list[str]:
    """Why git cannot work in commands, where that is so, and what to set."""
    nearest = next(checkouts(workspace.path), None)
    if nearest is None:
        return []
    if workspace.outside_git or is_within(nearest.folder, workspace.path):
        return _borrowing(workspace, nearest)
    return _not_named_in_return(workspace, nearest)


def unfetched(workspace: Workspace) -> list[str]:
    """Why git may stop for want of a file's content, in a partial clone."""
    nearest = next(checkouts(workspace.path), None)
    if nearest is None or not is_partial(workspace, disk.common_folder(nearest.folder)):
        return []
    return [
        "the git repository is a partial clone, and a command without the network cannot fetch what it lacks."
        " The person can fetch all of it with: git fetch --refetch --no-filter"
    ]


def _borrowing(workspace: Workspace, checkout: Checkout) -> list[str]:
    stores = closed_stores(workspace, disk.common_folder(checkout.folder))
    if not stores:
        return []
    return [
        "the git repository borrows objects from a folder that is closed to commands. An operator can open"
        f" all the history there with read = {json.dumps(stores, ensure_ascii=False)} under [sandbox]. Or"
        " `git repack -a -d` copies what the repository needs, and objects/info/alternates can then go."
    ]


def _not_named_in_return(workspace: Workspace, checkout: Checkout) -> list[str]:
    is_ours = checkout.tree == workspace.path or _tracks_workspace(checkout, workspace.path)
    if not is_ours or disk.work_tree(checkout.folder) == checkout.tree:
        return []
    is_linked = disk.common_folder(checkout.folder) != checkout.folder
    remedy = ["worktree", "repair"] if is_linked else ["config", "core.worktree", checkout.tree]
    return [
        f"the git folder {checkout.folder} is closed to commands, since it does not name this work tree in"
        " return, and a .git file could name any repository. If it is the right one, the person can run:"
        f" {shlex.join(['git', '-C', checkout.tree, *remedy])}"
    ]


def outside_git(workspace: Workspace) -> OutsideGit | None:
    """A repository above counts only if it tracks something in the workspace, and has the same owner.

    Otherwise a stray one, such as that of a home folder's dotfiles, would open its history to commands.
    """
    path = workspace.path
    nearest = next(checkouts(path), None)
    if nearest is None:
        return None
    tree, folder = nearest
    common = outside_folder(tree)
    if tree != path:
        if not _tracks_workspace(nearest, path) or os.stat(folder).st_uid != os.stat(path).st_uid:
            return None
        if folder == f"{tree}/.git":
            common = folder
    return OutsideGit(common, folder, tree) if common else None


def _tracks_workspace(checkout: Checkout, workspace: str) -> bool:
    listing = listing_on_disk(checkout)
    return bool(listing and listing.beneath(checkout.name_of(workspace)))
