"""Paths outside `.git` that would make git run something on the host.

Git takes any folder with HEAD, objects and refs for a repository and obeys the configuration there. A real
repository's configuration and hooks can also point into the work tree.
"""

import os
import re
from contextlib import suppress

from agentguard.base.storage import upward
from agentguard.core.files import View, is_dir, join, trace
from agentguard.core.git.formats import disk
from agentguard.core.git.setup import settings

_SHAPES = ({"head", "objects", "refs"}, {"head", "commondir"})
_PARTS = _SHAPES[0] | _SHAPES[1]
_PROGRAMS = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass)|diff\.external|sequence\.editor"
    r"|\w+\..*\.(clean|smudge|process|textconv|command|driver|cmd)"
)


class Triggers:
    """Remembers what it finds, so make one for each batch of paths. `view` holds the changes already."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._top = view.workspace.path
        self._shaped: dict[tuple[str, ...], bool] = {}
        self._folders: dict[str, bool] = {}
        self._trees: set[str] = set()
        self._targets: set[str] = set()  # absolute; these and all beneath them
        self._ways: set[str] = set()  # the folders that lead to them
        self._links: set[str] = set()  # and the links

    def holds(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._holds_all_in(folder)
        if self._folders[folder] or self._is_repository(folder, name):
            return True
        here = self._fold(os.path.join(self._top, path))
        if here in self._links or here in self._targets:
            return True
        return here in self._ways and not is_dir(self._view.stat(path))

    def _holds_all_in(self, folder: str) -> bool:
        above = upward(os.path.join(self._top, folder).rstrip("/") or "/")
        for tree in above:
            if tree not in self._trees:
                self._trees.add(tree)
                self._read_repository(tree)
        outer = ""
        for name in folder.split("/") if folder else ():
            if self._is_repository(outer, name):
                return True
            outer = join(outer, name)
        return any(self._fold(path) in self._targets for path in above)

    def _fold(self, path: str) -> str:
        return path.casefold() if self._view.workspace.fold else path

    def _is_repository(self, folder: str, name: str) -> bool:
        """What is on disk counts even if the plan removes it: that part of the plan may be left out."""
        # Only a name of the shape can complete it. For the others, one lookup of HEAD usually settles it.
        adds = {name.casefold()} & _PARTS
        key = folder, *adds
        if key not in self._shaped:
            names = set(adds)
            for source in (self._view, self._view.workspace.root):
                may_be_shaped = adds or source.stat(join(folder, "HEAD"))
                if may_be_shaped and is_dir(source.stat(folder)):
                    names |= {found.casefold() for found in source.names(folder)}
            self._shaped[key] = any(shape <= names for shape in _SHAPES)
        return self._shaped[key]

    def _read_repository(self, tree: str) -> None:
        folder = disk.git_folder(tree)
        planned = self._view.change(os.path.relpath(f"{tree}/.git", self._top))
        if folder is None and planned and is_dir(planned.new):  # the user's settings will apply to it
            folder = f"{tree}/.git"
        if folder is None:
            return
        files = settings.possible_files(folder)
        hooks, read = [f"{disk.common_folder(folder)}/hooks"], set()
        for file in files:  # grows with each include, whatever its condition
            real = self._protect(file)
            if real in read:
                continue
            read.add(real)
            for key, value in disk.entries(real):
                if included := settings.included(file, key, value):
                    files.append(included)
                elif key == "core.hookspath" and value:
                    hooks.append(os.path.join(tree, settings.as_path(value)))
                elif _PROGRAMS.fullmatch(key):
                    named = [os.path.join(tree, word) for word in re.findall(r"""[^\s'"]+""", value)]
                    for program in filter(os.path.isfile, named):
                        self._protect(program)
        for path in hooks:
            real = self._protect(path)
            with suppress(OSError), os.scandir(real) as items:
                for link in filter(os.DirEntry.is_symlink, items):
                    self._protect(link.path)

    def _protect(self, path: str) -> str:
        """Protect what `path` leads to, and every step there. Returns the real path."""
        trail = trace(path)
        self._ways.update(map(self._fold, trail.steps))
        self._links.update(map(self._fold, trail.links))
        if trail.real:
            self._targets.add(self._fold(trail.real))
        return trail.real or path
