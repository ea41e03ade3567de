"""Which git folder outside a workspace joins its plans."""

import os

from agentguard.core.files import OutsideGit
from agentguard.core.git.disk import checkouts
from agentguard.core.git.layout import outside_folder
from agentguard.core.git.tracking import listing_on_disk


def outside_git(workspace: str) -> OutsideGit | None:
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
