"""Going through many files: what git ignores is left out, and the cost a file is kept small."""

import os
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from agentguard.core.files import IgnoreFile, Type, View, down_to, ignore_files, ignored_names, join
from agentguard.tools.globs import Glob

HEAD_BYTES = 1 << 16
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Folder(NamedTuple):
    path: str
    depth: int  # of its entries: 1 in the folder that was asked for
    names: dict[str, Type]


class Scan:
    """The folders beneath `top`, level by level, each with the names that `glob` selects.

    `ignored` and `unreadable` count what has been passed over so far.
    """

    def __init__(self, view: View, top: str, glob: Glob | None) -> None:
        self.view, self.top, self.glob = view, top, glob
        self.ignored = self.unreadable = 0

    def __iter__(self) -> Iterator[Folder]:
        waiting = deque([(self.top, 1, self._rules_above())])
        while waiting:
            path, depth, rules = waiting.popleft()
            try:
                found = self.view.names(path)
            except OSError:
                if depth == 1:
                    raise
                self.unreadable += 1
                continue
            if rules is not None and (".gitignore" in found or ".git" in found):
                rules = ignore_files(self.view, path, rules)
            found.pop(".git", None)
            prefix = join(path, "")
            folders = {name + "/" for name, kind in found.items() if kind == "dir"}
            chosen = folders.union(name for name, kind in found.items() if kind != "dir")
            if self.glob:
                matched = set(self.glob.rules.verdicts(prefix.removeprefix(join(self.top, "")), chosen))
                chosen = chosen - matched if self.glob.negated else matched
                if self.glob.negated:
                    folders -= matched
            if rules:
                ignored = ignored_names(rules, prefix, chosen | folders)
                self.ignored += len(ignored)
                chosen, folders = chosen - ignored, folders - ignored
            waiting += [(prefix + name[:-1], depth + 1, rules) for name in sorted(folders)]
            yield Folder(path, depth, {name: found[name.rstrip("/")] for name in sorted(chosen)})

    def _rules_above(self) -> list[IgnoreFile] | None:
        """None if `top` is itself ignored: whoever asks for it wants what is in it."""
        ignored, rules = down_to(self.view, self.top)
        return None if ignored else rules

    def heads(self, folder: Folder) -> Iterator[tuple[str, bytes]]:
        """Each file's name and its first `HEAD_BYTES`."""
        view, prefix = self.view, join(folder.path, "")
        staged = set(view.staged.by_folder.get(folder.path, ()))
        files = [name for name, kind in folder.names.items() if kind == "file"]
        try:
            on_disk = not staged.issuperset(files)
            parent = view.workspace.root.open(folder.path, os.O_RDONLY | os.O_DIRECTORY) if on_disk else None
        except OSError:
            self.unreadable += 1
            return
        try:
            for name in files:
                try:
                    if name in staged:
                        with view.open(prefix + name) as file:
                            head = file.read(HEAD_BYTES)
                    else:
                        fd = os.open(name, _READ, dir_fd=parent)
                        try:
                            head = os.read(fd, HEAD_BYTES)
                        finally:
                            os.close(fd)
                except OSError:
                    self.unreadable += 1
                else:
                    yield name, head
        finally:
            if parent is not None:
                os.close(parent)
