"""The layer that keeps what commands wrote to scratch paths, between the plan's layer and the workspace.

No command runs while this code does. Commands leave links here, so each path is reached only through parents
that were seen to be folders.
"""

import os
import stat
from collections.abc import Mapping
from functools import partial
from itertools import accumulate

from agentguard.base.storage import remove_tree
from agentguard.core.files import Area, is_dir, join, parents
from agentguard.sandbox.effects.mtimes import may_be_believed
from agentguard.sandbox.effects.tree import open_mode, open_up
from agentguard.sandbox.overlay.marks import is_opaque, is_whiteout, make_opaque, make_whiteout
from agentguard.sandbox.protocol import Job

# On a folder whose whiteouts refer to the workspace's folder. Without that one, they would show as names.
_MERGED = "user.agentguard.merged"


class Scratch:
    def __init__(self, job: Job, folder: str) -> None:
        self._job = job
        self._folder = folder

    def covers(self, path: str, as_folder: bool) -> bool:
        """Whether something of that type may lie here: it must hide nothing that is staged or tracked."""
        view = self._job.view
        if Area.of(path) is Area.GIT or not self._job.is_scratch(path, as_folder) or path in view.staged:
            return False
        node = view.stat(path)
        return node is None or is_dir(node) == as_folder or self._job.is_scratch(path, is_dir(node))

    def holds_folder(self, path: str) -> bool:
        held = self._held(path) if Area.of(path) is Area.WORK else None
        return held is not None and stat.S_ISDIR(held.st_mode)

    def clear(self) -> None:
        remove_tree(self._folder)
        os.mkdir(self._folder, 0o700)

    def prune(self) -> None:
        """Drop what has stopped being scratch, and folders that the view no longer has."""
        pending = [""]
        while pending:
            folder = pending.pop()
            for name in os.listdir(self._at(folder)):
                path = join(folder, name)
                held, node = os.lstat(self._at(path)), self._job.view.stat(path)
                as_folder = stat.S_ISDIR(held.st_mode)
                if is_whiteout(held):
                    keep = node is not None and self.covers(path, is_dir(node))
                elif self.covers(path, as_folder):
                    keep = not as_folder or is_dir(node) or _MERGED not in os.listxattr(self._at(path))
                elif node and is_dir(node) and as_folder and not is_opaque(self._at(path)):
                    keep = True  # it leads to scratch
                    if stat.S_IMODE(held.st_mode) != open_mode(node.mode):
                        os.chmod(self._at(path), open_mode(node.mode))
                    pending.append(path)
                else:
                    keep = False
                if not keep:
                    remove_tree(self._at(path))

    def drop(self, path: str) -> None:
        if self._held(path):
            remove_tree(self._at(path))

    def hide(self, path: str) -> None:
        """As if a command had deleted it."""
        self.drop(path)
        if self._on_disk(path) and self._make_parents(path):
            make_whiteout(self._at(path))
            if (folder := os.path.dirname(path)) and self.covers(folder, True):
                os.setxattr(self._at(folder), _MERGED, b"")

    def forget_bytecode(self, folder: str, stamps: Mapping[str, bytes]) -> None:
        """Of modules in `folder` that have just got other content, each with its new `bytecode_stamp`."""
        cache, workspace = join(folder, "__pycache__"), self._job.view.workspace
        own = set(os.listdir(self._at(cache))) if self.holds_folder(cache) else set()
        on_disk = set(workspace.names(cache)) if is_dir(workspace.stat(cache)) else set()
        for name in own | on_disk:
            path = join(cache, name)
            opener = partial(os.open, self._at(path)) if name in own else partial(workspace.open, path)
            modules = stamps.keys() & accumulate(name.split("."), "{}.{}".format)
            if any(may_be_believed(opener, stamps[module]) for module in modules) and self.covers(
                path, False
            ):
                self.hide(path)

    def take(self, source: str, path: str, *, replace: bool) -> None:
        """Move `source`, from a command's upper folder, to `path`. With `replace`, it merges with nothing."""
        if not self._make_parents(path):
            return
        merged = is_dir(self._job.view.workspace.stat(path))
        pending = [(source, path, replace)]
        while pending:
            source, here, replace = pending.pop()
            new, old = os.lstat(source), _lstat(self._at(here))
            if is_whiteout(new):
                self.hide(here)
                continue
            if stat.S_ISDIR(new.st_mode):
                open_up(source, new)
                if replace or (old and not stat.S_ISDIR(old.st_mode)):
                    make_opaque(source)
                elif old and not is_opaque(source):
                    open_up(self._at(here), old)
                    pending += [(f"{source}/{name}", join(here, name), False) for name in os.listdir(source)]
                    continue
            if old:
                remove_tree(self._at(here))
            os.rename(source, self._at(here))
        if merged and self.holds_folder(path):
            os.setxattr(self._at(path), _MERGED, b"")

    def replace(self, path: str, other: "Scratch") -> None:
        """With what another layer on the same view has there, which loses it."""
        self.drop(path)
        if other._held(path) and self._make_parents(path):
            os.rename(other._at(path), self._at(path))

    def _at(self, path: str) -> str:
        return f"{self._folder}/{path}"

    def _held(self, path: str) -> os.stat_result | None:
        for folder in reversed(parents(path)):
            held = _lstat(self._at(folder))
            if held is None or not stat.S_ISDIR(held.st_mode):
                return None
        return _lstat(self._at(path))

    def _on_disk(self, path: str) -> bool:
        """Whether the workspace's own would show through."""
        if self._job.view.workspace.stat(path) is None:
            return False
        return not any(self.holds_folder(up) and is_opaque(self._at(up)) for up in parents(path))

    def _make_parents(self, path: str) -> bool:
        for folder in reversed(parents(path)):
            if (held := _lstat(self._at(folder))) is None:
                os.mkdir(self._at(folder))  # `prune` gives it the view's mode before the next command
            elif not stat.S_ISDIR(held.st_mode):
                return False
        return True


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
