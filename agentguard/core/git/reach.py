"""The repositories on disk that a workspace's commands can work in."""

import os

from agentguard.core.files import Workspace
from agentguard.core.git.formats import disk
from agentguard.core.git.formats.disk import Checkout
from agentguard.core.git.tracking import listing_on_disk


def checkouts_of(workspace: Workspace) -> list[Checkout]:
    """The one around it, its own, and those inside it."""
    trees = [os.path.join(workspace.path, top).rstrip("/") for top in sorted(workspace.repositories())]
    above = [workspace.enclosing_git.tree] if workspace.enclosing_git else []
    return [Checkout(tree, folder) for tree in (*above, *trees) if (folder := disk.git_folder(tree))]


def is_tracked_above(workspace: Workspace, path: str) -> bool:
    """Whether the repository of which the workspace is one folder lists this absolute path."""
    if (above := workspace.enclosing_git) is None:
        return False
    checkout = Checkout(above.tree, above.folder)
    listing = listing_on_disk(checkout)
    return bool(listing and listing.at(checkout.name_of(path)))
