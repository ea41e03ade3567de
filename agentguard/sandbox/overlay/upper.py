"""Read a command's effects from an overlay's upper folder, once nothing of the command is left running."""

import os
import stat
from contextlib import suppress

from agentguard.core.files.entries import Entry, is_dir, join
from agentguard.core.files.root import Root
from agentguard.core.files.view import path_fault
from agentguard.core.storage import remove_tree
from agentguard.sandbox.limits import MB
from agentguard.sandbox.overlay import marks as overlay
from agentguard.sandbox.overlay.layers import Layers
from agentguard.sandbox.overlay.scratch import Scratch
from agentguard.sandbox.protocol import Effect, Job

_ENTRY_COST = 512  # so that empty files count against the disk limit too


class TooMuch(Exception):
    """More than `limits.disk_mb`, or deeper than a plan can hold."""


class Upper:
    """Paths are the view's. `top` is the root's: "" for the workspace, or the second root's."""

    def __init__(self, job: Job, layers: Layers, folder: str, top: str) -> None:
        self.left_out: list[str] = []
        self._job = job
        self._layers = layers
        self._folder = folder
        self._top = top
        self._scratch = Scratch(job, layers.scratch)
        self._written: list[tuple[str, os.stat_result]] = []
        self._gone: list[str] = []
        self._stale: list[str] = []  # what scratch holds beneath these was deleted with them
        self._scratch_gone: list[str] = []
        self._scratch_written: list[tuple[str, bool]] = []

    def scan(self) -> None:
        """Changes nothing that lasts, so a command that wrote too much leaves no trace."""
        room = self._job.policy.limits.disk_mb * MB
        overlay.unlock(self._folder, os.lstat(self._folder))
        pending = [(self._top, False)]
        while pending:
            folder, opaque = pending.pop()
            names = os.listdir(self._at(folder))
            if opaque and is_dir(self._job.view.stat(folder)):
                for name in self._job.view.names(folder).keys() - set(names):
                    self._delete(join(folder, name))
            for name in names:
                path = join(folder, name)
                if path_fault(path):
                    raise TooMuch
                status = os.lstat(self._at(path))
                as_folder = stat.S_ISDIR(status.st_mode)
                if overlay.is_whiteout(status):
                    self._delete(path)
                elif self._is_scratch(path, as_folder):
                    self._scratch_written.append((path, opaque))
                elif as_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    # By size, not by blocks: a sparse file grows to its size when it is stored.
                    if (room := room - _ENTRY_COST - (0 if as_folder else status.st_size)) < 0:
                        raise TooMuch
                    self._written.append((path, status))
                    if as_folder:
                        overlay.unlock(self._at(path), status)
                        pending.append((path, opaque or overlay.is_opaque(self._at(path))))
                    if not as_folder or pending[-1][1]:
                        self._stale.append(path)
                else:
                    self.left_out.append(path)
                    self._delete(path)

    def effects(self) -> dict[str, Effect]:
        effects = dict.fromkeys(self._gone, Effect(None))
        if self._written:
            root = Root(self._folder)
            for path, status in self._written:
                if not stat.S_ISDIR(status.st_mode):
                    effects[path] = Effect(self._entry(root, path, status), status.st_mtime_ns)
                elif not self._is_copy(path, stat.S_IMODE(status.st_mode)):
                    effects[path] = Effect(Entry("dir", stat.S_IMODE(status.st_mode)), status.st_mtime_ns)
            root.close()
        return effects

    def keep_scratch(self) -> None:
        stale = [] if self._top else list(filter(self._scratch.holds_folder, self._stale + self._gone))
        if stale or self._scratch_gone or self._scratch_written:
            with self._layers.changing_scratch(self._job) as scratch:
                for path in stale:
                    scratch.drop(path)
                for path in self._scratch_gone:
                    scratch.hide(path)
                for path, replace in self._scratch_written:
                    scratch.take(self._at(path), path, replace=replace)

    def clear(self) -> None:
        """The next sandbox removes only what the kernel left: a command's tree can be of any depth."""
        with suppress(OSError):
            if not os.listdir(self._folder):
                return
        remove_tree(self._folder)

    def _at(self, path: str) -> str:
        return f"{self._folder}/{self._inner(path)}"

    def _inner(self, path: str) -> str:
        return path[len(self._top) + 1 :] if self._top else path

    def _is_scratch(self, path: str, as_folder: bool) -> bool:
        return not self._top and self._scratch.covers(path, as_folder)

    def _delete(self, path: str) -> None:
        node = self._job.view.stat(path)
        if node and not self._is_scratch(path, is_dir(node)):
            self._gone.append(path)
        elif not self._top:
            self._scratch_gone.append(path)

    def _is_copy(self, path: str, mode: int) -> bool:
        """The overlay copies a folder up when anything in it changes."""
        node = self._job.view.stat(path)
        if node is None or not is_dir(node):
            return False
        in_scratch = self._scratch.holds_folder(path) and overlay.open_mode(node.mode)
        return mode in (node.mode, self._layers.folder_mode(path) or in_scratch or node.mode)

    def _entry(self, root: Root, path: str, status: os.stat_result) -> Entry | None:
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(self._at(path), stat.S_IRUSR)
        entry = root.entry(self._inner(path), self._job.view.blobs)
        return entry and entry._replace(mode=stat.S_IMODE(status.st_mode))
