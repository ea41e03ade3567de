"""The conflicts that each result names. A file whose ctime has not moved counts as unchanged here.

That is enough for a notice. A review and an apply compare every hash.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from agentguard.core.files import ABSENT, Change, Staged, Workspace, is_dir, join
from agentguard.core.files.drift import Moment
from agentguard.core.plan.conflicts import Lag, lag_of
from agentguard.core.plan.version import EMPTY, Version


class _Found(NamedTuple):
    moment: Moment | None
    index_stamp: object
    version: Version
    lag: Lag


class LikelyConflicts:
    """While the workspace has not drifted, only the known ones and the plan's new changes need a look."""

    def __init__(self) -> None:
        self._last = _Found(None, None, EMPTY, Lag(set(), set()))

    def find(self, workspace: Workspace, version: Version) -> set[str]:
        return self.lag(workspace, version).conflicts | version.notes.clashes.keys()

    def lag(self, workspace: Workspace, version: Version) -> Lag:
        last, staged = self._last, version.staged
        look = workspace.drift.look(last.moment)
        index_stamp = workspace.index_stamp() if staged and workspace.outside_git else None
        is_quiet = look.is_quiet and index_stamp == last.index_stamp
        paths = set(last.lag.conflicts)
        refs = bool(paths) or not is_quiet or version.notes.moves != last.version.notes.moves
        if not is_quiet:
            paths = {change.path for change in _in_doubt(workspace, staged)}
        elif staged is not last.version.staged:
            known = last.version.staged.get
            paths |= {path for path, it in staged.items() if known(path) is not it}
        lag = lag_of(workspace, version, paths, refs=refs)
        if is_quiet:  # merging a large index at every read would be felt
            lag.compatible.update(last.lag.compatible.difference(paths).intersection(staged))
        self._last = _Found(look.moment, index_stamp, version, lag)
        return lag


def _in_doubt(workspace: Workspace, staged: Staged) -> Iterator[Change]:
    """All but the files that keep their ctime, and the additions whose names are still free.

    While the name of a new folder is free, so is each beneath it, and none of those is looked at.
    """
    yield from (change for change in staged.values() if change.stale)
    folders = [folder for folder in staged.by_folder if not _adds_folder(staged.get(folder))]
    for folder in folders:  # it grows
        for change in _touched_in(workspace, folder, staged):
            yield change
            if _adds_folder(change) and change.path in staged.by_folder:
                folders.append(change.path)


def _adds_folder(change: Change | None) -> bool:
    return change is not None and change.old is None and is_dir(change.new)


def _touched_in(workspace: Workspace, folder: str, staged: Staged) -> list[Change]:
    within = [staged[join(folder, name)] for name in staged.by_folder[folder]]
    try:
        fd = workspace.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        is_to_come = error.errno in ABSENT and folder in staged
        return [change for change in within if change.old or not is_to_come]
    try:
        return [change for change in within if not _looks_untouched(fd, change)]
    finally:
        os.close(fd)


def _looks_untouched(folder: int, change: Change) -> bool:
    try:
        status = os.lstat(change.path.rpartition("/")[2], dir_fd=folder)
    except OSError as error:
        return change.old is None and isinstance(error, FileNotFoundError)
    return change.old is not None and not is_dir(change.old) and status.st_ctime_ns == change.old_ctime_ns
