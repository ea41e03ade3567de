"""Which git folder outside a workspace joins its plans."""

import json
import os
import re
import shlex

from agentguard.base.storage import is_within
from agentguard.core.files import OutsideGit, Workspace
from agentguard.core.git import disk
from agentguard.core.git.disk import Checkout, checkouts
from agentguard.core.git.indexes_on_disk import IndexesOnDisk
from agentguard.core.git.layout import outside_folder
from agentguard.core.git.objects import closed_stores
from agentguard.core.git.repository import is_partial
from agentguard.core.git.tracking import listing_on_disk
from agentguard.core.log.mask import URL_PASSWORD, is_distinctive, is_secret_name
from agentguard.core.log.tokens import token_spans
from agentguard.core.policy.model import Policy

# Where a credential is often put, under a name that does not say so.
_SENT = re.compile(r"http\.(.*\.)?extraheader=.+|credential\.(.*\.)?helper=.*password=[^$].*", re.DOTALL)


def open_workspace(path: str, policy: Policy, state: str) -> Workspace:
    return Workspace(path, policy, state, outside_git, IndexesOnDisk)


def outside_git(workspace: Workspace) -> OutsideGit | None:
    found = _candidate(workspace.path)
    return None if found is None or _secret_in(workspace, found) else found


def withheld(workspace: Workspace) -> list[str]:
    """Why git cannot work in commands, where that is so, and what to set."""
    nearest = next(checkouts(workspace.path), None)
    if nearest is None:
        return []
    if workspace.outside_git or is_within(nearest.folder, workspace.path):
        return _borrowing(workspace, nearest)
    return _holding_a_secret(workspace) or _not_named_in_return(workspace, nearest)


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


def _holding_a_secret(workspace: Workspace) -> list[str]:
    found = _candidate(workspace.path)
    secret = found and _secret_in(workspace, found)
    if not (found and secret):
        return []
    top = os.path.relpath(found.tree, workspace.path)
    way = f'An operator can open all of it with readable = ["{top}"] under [paths].'
    return [f"the git repository above the workspace is closed to commands, since {secret}. {way}"]


def _candidate(workspace: str) -> OutsideGit | None:
    """A repository above counts only if it tracks something in the workspace, and has the same owner.

    Otherwise a stray one, such as that of a home folder's dotfiles, would open its history to commands.
    """
    nearest = next(checkouts(workspace), None)
    if nearest is None:
        return None
    tree, folder = nearest
    common = outside_folder(tree)
    if tree != workspace:
        if not _tracks_workspace(nearest, workspace) or os.stat(folder).st_uid != os.stat(workspace).st_uid:
            return None
        if folder == f"{tree}/.git":
            common = folder
    return OutsideGit(common, folder, tree) if common else None


def _tracks_workspace(checkout: Checkout, workspace: str) -> bool:
    listing = listing_on_disk(checkout)
    return bool(listing and listing.beneath(checkout.name_of(workspace)))


def _secret_in(workspace: Workspace, found: OutsideGit) -> str | None:
    """What a repository above would give away, unless the policy already lets its work tree be read."""
    if found.tree == workspace.path or any(
        is_within(found.tree, folder) for folder in workspace.survey().folders
    ):
        return None
    for file in _configurations(found.common):
        if any(_is_credential(key, value) for key, value in disk.entries(file)):
            return "its configuration holds a credential"
    checkout = Checkout(found.tree, found.folder)
    listing = listing_on_disk(checkout)
    items = listing.index.items if listing else []
    inside = listing.beneath(checkout.name_of(workspace.path)) if listing else range(0)
    hidden = workspace.rules_from(found.tree)
    for item in (*items[: inside.start], *items[inside.stop :]):
        if hidden.matches(name := os.fsdecode(item.path)):
            return f"it tracks {name}, which the policy hides"
    return None


def _configurations(common: str) -> list[str]:
    """The repository's own, and those of its worktrees and submodules."""
    files = []
    for folder, folders, names in os.walk(common):
        if "HEAD" in names:
            folders[:] = {"modules", "worktrees"}.intersection(folders)
            files += [f"{folder}/config", f"{folder}/config.worktree"]
    return files


def _is_credential(key: str, value: str) -> bool:
    line = f"{key}={value}"
    is_named = is_secret_name(key) and is_distinctive(value)
    return is_named or bool(URL_PASSWORD.search(line) or _SENT.fullmatch(line) or any(token_spans(line)))
