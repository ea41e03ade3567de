"""A repository that a plan creates. Only there does a plan hold configuration, and none that git acts on."""

import os
import re
from collections.abc import Mapping
from functools import cache, partial

from agentguard.base.display import visible_line
from agentguard.core.files import Change, Entry, View, is_dir, parent
from agentguard.core.git import disk
from agentguard.core.git.honoured import treatment
from agentguard.core.git.layout import IN_TABLES, dot_git_of, is_planned
from agentguard.core.git.repository import formats_of, text_in
from agentguard.core.git.settings import Setting

_FILES = ("config", "description", "info/exclude")
_FOLDERS = ("hooks", "branches", "info", "objects/info")
_STUBS = ("HEAD", "refs/heads")  # files, beside reftables, that keep an older git out
_SAMPLE = re.compile(r"hooks/[^/]+\.sample")
# As git itself writes it, with no quoting or continued line on which two parsers could disagree.
_PLAIN = re.compile(
    r'(?>(?:\[[A-Za-z0-9]+(?: "[^\x00-\x1f"\\]+")?\]\n(?:\t[A-Za-z-]+ = [^\x00-\x1f"\\]*\n)*)*)'
)
_INERT = {
    "core.repositoryformatversion": ("0", "1"),
    "core.bare": ("false",),
    "core.logallrefupdates": ("true", "false", "always"),
    "extensions.objectformat": ("sha1", "sha256"),
    "extensions.refstorage": ("files", "reftable"),
    "lfs.repositoryformatversion": ("0",),
}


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


def _is_inert(key: str, value: str) -> bool:
    """Of what the user's own settings may carry into a sandbox, only the filter of Git LFS runs anything."""
    is_carried = treatment(Setting(key, value, "repository", "")) == "carry"
    return value in _INERT.get(key, ()) or (is_carried and not key.startswith("filter."))


def _fault(view: View, after: View, folder: str) -> str | None:
    if not parent(folder) and view.workspace.enclosing_git:
        return "the workspace is already a folder of a repository"
    needed = {"HEAD": "file", "config": "file", "objects": "dir", "refs": "dir"}
    if not needed.items() <= after.names(folder).items():
        return f"{folder} is not a whole repository"
    config, entries = os.path.join(folder, "config"), _entries(after, folder)
    if not _PLAIN.fullmatch(text_in(after, config)):
        return f"{config} is not in the plain form that git writes"
    for key, value in entries:
        if not _is_inert(key, value):
            why = "a new repository may have only settings that run nothing and point nowhere"
            return f"{why}, and {visible_line(key)} is not known to be one"
    if view.stat(folder) and formats_of(entries) != formats_of(_entries(view, folder)):
        return "a repository's formats cannot change"
    return None
