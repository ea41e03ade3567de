"""The work trees that share one repository."""

import glob
import os
import re
from collections.abc import Iterator

from agentguard.base.storage import is_within, upward
from agentguard.core.files import Workspace
from agentguard.core.git.formats import disk
from agentguard.core.git.layout import role

# Of a git folder's protected names, those that git reads.
_GITS_OWN = re.compile(r"hooks|info|worktrees|modules|branches|remotes|config\.worktree|sharedindex\.\w+")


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


def place_in_repository(workspace: str) -> str:
    """The same for this folder in each of a repository's work trees, and for no other. Empty outside one."""
    nearest = next(disk.checkouts(workspace), None)
    return f"{disk.common_folder(nearest.folder)}\n{nearest.name_of(workspace)}" if nearest else ""


def in_git_folder(workspace: Workspace) -> list[str]:
    """What a git folder outside holds besides the repository, if people work in it, as in a bare one.

    No command may see these: they are other work trees, and the workspace's hidden files by another name.
    """
    if workspace.outside_git is None:
        return []
    common = workspace.outside_git.common
    trees = map(disk.work_tree, glob.glob(f"{glob.escape(common)}/worktrees/*"))
    inside = [
        tree for tree in (workspace.path, *trees) if tree and tree != common and is_within(tree, common)
    ]
    if not inside:
        return []
    strangers = [
        f"{common}/{name}"
        for name, kind in workspace.names(common).items()
        if role(f"{common}/{name}", kind == "dir") == "protected" and not _GITS_OWN.fullmatch(name)
    ]
    found = {path for top in (*strangers, *inside) for path in _all_but_the_way(workspace, top)}
    return sorted(path for path in found if found.isdisjoint(upward(os.path.dirname(path))))


def _all_but_the_way(workspace: Workspace, path: str) -> Iterator[str]:
    """The folders that lead to the workspace stay, since its view is mounted there, and its `.git` file."""
    if is_within(workspace.path, path):
        for name in workspace.names(path).keys() - {".git"}:
            yield from _all_but_the_way(workspace, f"{path}/{name}")
    elif workspace.stat(path):
        yield path


def _tree_of(folder: str) -> str | None:
    tree = disk.work_tree(folder)
    return tree if tree and disk.git_folder(tree) == folder else None
