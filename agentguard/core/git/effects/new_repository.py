"""A repository that a plan creates. It comes with files that are protected in any other."""

import re
from collections.abc import Mapping
from functools import cache, partial

from agentguard.base.display import visible_line
from agentguard.core.files import Change, Entry, View, is_dir, parent
from agentguard.core.git.config.landing import is_inert
from agentguard.core.git.formats import disk
from agentguard.core.git.layout import IN_TABLES, dot_git_of, is_planned
from agentguard.core.git.repository import formats_of, text_in

_FILES = ("description", "info/exclude")
_FOLDERS = ("hooks", "branches", "info", "objects/info")
_STUBS = ("HEAD", "refs/heads")  # files, beside reftables, that keep an older git out
_SAMPLE = re.compile(r"hooks/[^/]+\.sample")
# Without one of these, git would take the repository for something else.
_OF_LAYOUT = re.compile(r"core\.(?:bare|worktree|repositoryformatversion)|extensions\.(?!worktreeconfig).*")
_LARGEST_CLONE = 4 << 20  # of objects; the review shows every commit


def is_setup(change: Change) -> bool:
    """Whether it adds one of the protected paths that a new repository comes with."""
    folder = dot_git_of(change.path)
    name = change.path[len(folder) + 1 :]
    return bool(folder) and change.old is None and name in (*_FILES, *_FOLDERS, "refs/heads")


def founded(changes: list[Change]) -> list[str]:
    """The git folders that these changes create."""
    return [
        change.path
        for change in changes
        if change.old is None and is_dir(change.new) and dot_git_of(change.path) == change.path
    ]


def settle(view: View, after: View, effects: Mapping[str, Entry | None]) -> dict[str, str | None]:
    """The paths in new repositories that are not judged as git's data: why each is refused, or None."""
    verdicts: dict[str, str | None] = {}
    fault_of = cache(partial(_fault, view, after))
    for path, new in effects.items():
        folder = dot_git_of(path)
        name = path[len(folder) + 1 :]
        if not folder or not is_planned(view.workspace, folder):
            continue
        existed, node = is_dir(view.stat(folder)), after.stat(folder)
        if existed and node is None:
            verdicts[path] = None
        elif not is_dir(node):
            continue
        elif (name == "config" or not existed) and fault_of(folder):
            verdicts[path] = fault_of(folder)
        elif _SAMPLE.fullmatch(name):
            verdicts[path] = "git's sample hooks never run, so a plan does not keep them"
        elif new and _comes_with_it(after, folder, name, new):
            verdicts[path] = None
    return verdicts


def _comes_with_it(after: View, folder: str, name: str, new: Entry) -> bool:
    if new.type != "file":
        return is_dir(new) and name in _FOLDERS
    if name in _STUBS and formats_of(_entries(after, folder))[1]:
        return name != "HEAD" or text_in(after, f"{folder}/HEAD") == f"{IN_TABLES}\n"
    return name in _FILES


def _entries(view: View, folder: str) -> list[tuple[str, str]]:
    return disk.parse(text_in(view, f"{folder}/config"))


def _size(view: View, folder: str) -> int:
    nodes = (view.stat(path) for path, kind in view.walk(folder) if kind == "file")
    return sum(node.size for node in nodes if node)


def _fault(view: View, after: View, folder: str) -> str | None:
    if not parent(folder) and view.workspace.enclosing_git:
        return "the workspace is already a folder of a repository"
    needed = {"HEAD": "file", "config": "file", "objects": "dir", "refs": "dir"}
    if not needed.items() <= after.names(folder).items():
        return f"{folder} is not a whole repository"
    entries = _entries(after, folder)
    for key, value in entries:
        if _OF_LAYOUT.fullmatch(key) and not is_inert(key, value):
            return f"a plan cannot create a repository with this {visible_line(key)}"
    is_clone = not view.stat(folder) and any(key.startswith("remote.") for key, _ in entries)
    if is_clone and _size(after, f"{folder}/objects") > _LARGEST_CLONE:
        return (
            f"a clone's history of over {_LARGEST_CLONE >> 20} MB is too much to review; its files are kept"
        )
    if view.stat(folder) and formats_of(entries) != formats_of(_entries(view, folder)):
        return "a repository's formats cannot change"
    return None
