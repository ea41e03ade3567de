"""A mirror for a process that runs many commands: it reads only the folders that may have drifted."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agentguard.core.files import Node, Staged, parent, parents
from agentguard.core.files.drift import Drift, Look, Moment
from agentguard.core.files.view import differing
from agentguard.sandbox.effects.tree import Statuses, Tree
from agentguard.sandbox.mirror.copy import Mirror, Rewriter
from agentguard.sandbox.mirror.index import Index
from agentguard.sandbox.protocol import Job


class _Watching(NamedTuple):
    """The copy's detector, and how things stood when a sync began."""

    copy: Drift
    copy_moment: Moment
    workspace_moment: Moment
    index_stamp: object


@dataclass(frozen=True, kw_only=True)
class _Synced:
    circumstances: object  # the rest counts only while these are the same
    index: Index
    rewrites: dict[str, dict[str, bytes]]
    staged: Staged
    retimed: Mapping[str, Node]
    incomplete: set[str]
    watching: _Watching | None


class LastSync:
    """What one sync leaves for the next."""

    def __init__(self) -> None:
        self.synced: _Synced | None = None
        self.may_watch = True


class WatchedMirror(Mirror):
    def __init__(self, job: Job, last: LastSync) -> None:
        super().__init__(job)
        self._last = last
        self._watching: _Watching | None = None
        self._watched = Index()  # has the folders that a sync entered or passed over
        # On each side, the folders that may have changed and those that lead to them. None: all.
        self._view_doubts: set[str] | None = None
        self._copy_doubts: set[str] | None = None

    def sync(self, rewrites: Mapping[str, bytes] | None = None, rewriter: Rewriter | None = None) -> None:
        """Every sync with the same `LastSync` must have an equal `rewriter`, and no `rewrites`."""
        earlier = self._last.synced.rewrites if self._last.synced else {}
        super().sync(rewrites, rewriter)
        self._rewrites = {folder: found for folder, found in self._rewrites.items() if found}
        self._rewrites |= {folder: found for folder, found in earlier.items() if folder in self._passed_over}
        self._watched = self._index.copy()
        self._last.synced = _Synced(
            circumstances=self._circumstances(),
            index=self._watched,
            rewrites=self._rewrites,
            staged=self._job.view.staged,
            retimed=self._job.retimed,
            incomplete=self._incomplete,
            watching=self._watching,
        )

    def _circumstances(self) -> object:
        """The index is another file once another process has changed the copy's records, or removed it."""
        job = self._job
        with suppress(OSError):
            index = os.stat(f"{self._base}/index")
            saved = index.st_ino, index.st_size, index.st_mtime_ns
            workspace = job.view.workspace
            return self._base, saved, workspace, workspace.hidden(), self.places, job.policy
        return object()

    def _load(self, path: str) -> Index | None:
        # Taken away, so that a sync that fails half way leaves nothing to be trusted.
        synced, self._last.synced = self._last.synced, None
        self._watching = self._view_doubts = self._copy_doubts = None
        if synced is None or synced.circumstances != self._circumstances():
            return super()._load(path)
        # Watching starts with a second command in a row, since it costs more than one reading of everything.
        if self._last.may_watch:
            self._look_since(synced)
        return synced.index

    def _look_since(self, synced: _Synced) -> None:
        view, before = self._job.view, synced.watching
        copy = before.copy if before else Drift(self.tree().open_folder, writers_live_on=False)
        if not view.workspace.fold:  # or an event could spell a name another way
            copy.start()
        view.workspace.drift.start()
        in_workspace = view.workspace.drift.look(before.workspace_moment if before else None)
        in_copy = copy.look(before.copy_moment if before else None)
        self._watching = _Watching(
            copy=copy,
            copy_moment=in_copy.moment,
            workspace_moment=in_workspace.moment,
            index_stamp=view.workspace.index_stamp(),
        )
        self._watched = synced.index
        restaged = differing(synced.staged, view.staged) + differing(synced.retimed, self._job.retimed)
        if before and before.index_stamp == self._watching.index_stamp:  # what git tracks is no scratch
            self._view_doubts = _doubts(
                in_workspace, also=[*synced.incomplete, *restaged, *map(parent, restaged)]
            )
        self._copy_doubts = _doubts(in_copy)

    def _list(self, tree: Tree, folder: str) -> tuple[Statuses, Statuses]:
        if self._watching is None:
            return super()._list(tree, folder)
        workspace, copy = self._job.view.workspace, self._watching.copy
        for drift in (workspace.drift, copy):
            drift.watch(folder, is_top=folder in self.places)
        on_disk, present = super()._list(tree, folder)
        workspace.drift.watch_files(folder, _files(on_disk))
        copy.watch_files(folder, _files(present))
        return on_disk, present

    def _view_is_still(self, folder: str) -> bool:
        # A venv's scripts are rewritten only if the folder above, which was just entered, has a pyvenv.cfg.
        return os.path.basename(folder) != "bin" and self._is_still(folder, self._view_doubts)

    def _copy_is_still(self, folder: str) -> bool:
        return self._is_still(folder, self._copy_doubts)

    def _is_still(self, folder: str, doubts: set[str] | None) -> bool:
        record = self._watched.records.get(folder)
        was_watched = record is not None and record.source == "dir"
        return was_watched and doubts is not None and folder not in doubts

    def _look_at_copy(self) -> None:
        if self._watching:
            self._copy_doubts = _doubts(self._watching.copy.look(self._watching.copy_moment))


def _doubts(look: Look, also: Iterable[str] = ()) -> set[str] | None:
    if look.changed is None:
        return None
    return {up for folder in look.changed.union(look.unsure, also) for up in (folder, *parents(folder))}


def _files(listed: Statuses) -> list[str]:
    return [name for name, status in listed.items() if not stat.S_ISDIR(status.st_mode)]
