"""Which git folder outside a workspace joins its plans."""

import os
import re

from agentguard.base.storage import is_within
from agentguard.core.files import OutsideGit, Workspace
from agentguard.core.git import disk
from agentguard.core.git.disk import Checkout, checkouts
from agentguard.core.git.indexes_on_disk import IndexesOnDisk
from agentguard.core.git.layout import outside_folder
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
    """Why commands find no repository, if one above the workspace is kept from them."""
    found = None if workspace.outside_git else _candidate(workspace.path)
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
        listing = listing_on_disk(nearest)
        tracked = listing and listing.beneath(nearest.name_of(workspace))
        if not tracked or os.stat(folder).st_uid != os.stat(workspace).st_uid:
            return None
        if folder == f"{tree}/.git":
            common = folder
    return OutsideGit(common, folder, tree) if common else None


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
