"""A mirror for a process that runs many commands: it reads only the folders in which something happened."""

import os
import select
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentguard.core.files import Staged, parent
from agentguard.sandbox.effects import capture
from agentguard.sandbox.effects.tree import Tree
from agentguard.sandbox.mirror.copy import Mirror, Rewriter
from agentguard.sandbox.mirror.index import Index
from agentguard.sandbox.mirror.stillness import Exhausted, Stillness
from agentguard.sandbox.protocol import Job

_WATCH_LIMIT = Path("/proc/sys/fs/inotify/max_user_watches")


class _Watches:
    def __init__(self) -> None:
        share = int(_WATCH_LIMIT.read_text()) // 4  # together, half of what the user may have
        self.view = Stillness(share, writers_live_on=True)
        self.copy = Stillness(share, writers_live_on=False)
        self._mounts = os.open("/proc/self/mounts", os.O_RDONLY)

    def catch_up(self) -> None:
        poll = select.poll()
        poll.register(self._mounts, select.POLLPRI)
        if poll.poll(0):  # no watch tells of a mount over a folder
            self.view.forget()
            self.copy.forget()
        self.view.catch_up()
        self.copy.catch_up()

    def __del__(self) -> None:
        with suppress(AttributeError):  # it was never made whole
            os.close(self._mounts)


class LastSync:
    """What one sync leaves for the next. It counts only while `circumstances` are the same."""

    def __init__(self) -> None:
        self.circumstances: object = None
        self.index = Index()
        self.rewrites: dict[str, dict[str, bytes]] = {}
        self.staged = Staged()
        self.watches: _Watches | None = None
        self.may_watch = True


class WatchedMirror(Mirror):
    def __init__(self, job: Job, last: LastSync) -> None:
        super().__init__(job)
        self._last = last
        self._watches: _Watches | None = None

    def sync(self, rewrites: Mapping[str, bytes] | None = None, rewriter: Rewriter | None = None) -> None:
        """Every sync with the same `LastSync` must have an equal `rewriter`, and no `rewrites`."""
        last = self._last
        super().sync(rewrites, rewriter)
        self._catch_up()
        self._rewrites = {folder: found for folder, found in self._rewrites.items() if found}
        self._rewrites |= {folder: it for folder, it in last.rewrites.items() if folder in self._passed_over}
        for folder in self._incomplete:
            self._disturb(folder)
        last.index, last.rewrites, last.staged = self._index.copy(), self._rewrites, self._job.view.staged
        last.circumstances, last.watches = self._circumstances(), self._watches

    def _circumstances(self) -> object:
        """The index is another file once another process has changed the copy's records, or removed it."""
        job = self._job
        with suppress(OSError):
            index = os.stat(f"{self._base}/index")
            saved = index.st_ino, index.st_size, index.st_mtime_ns
            workspace = job.view.workspace
            return os.getpid(), self._base, saved, workspace, workspace.hidden(), self.places, job.policy
        return object()

    def _load(self, path: str) -> Index | None:
        last = self._last
        # Taken away, so that a sync that fails half way leaves nothing to be trusted.
        circumstances, watches = last.circumstances, last.watches
        last.circumstances = last.watches = self._watches = None
        if circumstances != self._circumstances():
            return super()._load(path)
        # Watching starts with a second command in a row, since it costs more than one reading of everything.
        if last.may_watch and not self._job.view.workspace.fold:  # or an event could spell a name another way
            with suppress(OSError):
                self._watches = watches or _Watches()
                self._watches.view.begin_round()
                self._watches.copy.begin_round()
        self._catch_up()
        before, now = last.staged, self._job.view.staged
        for changed in before.keys() | now.keys() if before is not now else ():
            if before.get(changed) != now.get(changed):
                self._disturb(parent(changed))
                self._disturb(changed)
        return last.index

    def _catch_up(self) -> None:
        try:
            if self._watches:
                self._watches.catch_up()
        except (Exhausted, OSError):
            self._last.may_watch = False
            self._watches = self._last.watches = None

    def _disturb(self, folder: str) -> None:
        if self._watches:
            self._watches.view.disturb(folder)

    def _entering(self, tree: Tree, folder: str) -> None:
        if not self._watches:
            return
        workspace = self._job.view.workspace
        on_disk = partial(workspace.open, folder, os.O_RDONLY | os.O_DIRECTORY)
        self._watches.view.enter(folder, on_disk, partial(workspace.without_hidden, folder))
        self._watches.copy.enter(folder, partial(tree.open_folder, folder))

    def _view_is_still(self, folder: str) -> bool:
        # A venv's scripts are rewritten only if the folder above, which was just entered, has a pyvenv.cfg.
        is_bin = os.path.basename(folder) == "bin"
        return self._watches is not None and self._watches.view.holds(folder) and not is_bin

    def _copy_is_still(self, folder: str) -> bool:
        return self._watches is not None and self._watches.copy.holds(folder)

    def _capture(self) -> capture.Captured:
        self._catch_up()
        return super()._capture()
