"""The work trees that share one repository."""

import glob
import os

from agentguard.core.git import disk


def in_other_worktrees(workspace: str) -> dict[str, str]:
    """The workspace's folder in each of the others, by that one's top.

    An archive can hold pointers to any repository or work tree, so each must be pointed to in return.
    """
    nearest = next(disk.checkouts(workspace), None)
    if nearest is None:
        return {}
    common = disk.common_folder(nearest.folder)
    folders = [common, *glob.glob(f"{glob.escape(common)}/worktrees/*")]
    trees = [tree for folder in folders if (tree := _tree_of(folder))]
    if nearest.folder not in folders or nearest.tree not in trees:
        return {}
    inner = nearest.name_of(workspace)
    return {tree: os.path.join(tree, inner).rstrip("/") for tree in trees if tree != nearest.tree}


def _tree_of(folder: str) -> str | None:
    tree = disk.work_tree(folder)
    return tree if tree and disk.git_folder(tree) == folder else None
