"""The files of the workspace that were written since a given time."""

import os
from collections.abc import Iterator
from contextlib import suppress

from agentguard.core.files.drift import Moment
from agentguard.core.files.entries import join
from agentguard.core.files.workspace import Workspace

# These hold most of a project's files, and none that a build tool compares with a source by its time.
_PASSED_OVER = frozenset((".git", "node_modules", "site-packages", "__pycache__"))


def is_passed_over(path: str) -> bool:
    return not _PASSED_OVER.isdisjoint(path.split("/"))


def written_since(workspace: Workspace, since: int, moment: Moment | None) -> tuple[dict[str, int], Moment]:
    """Each with its time, and the moment for the next look. Those from before `moment` may be missing.

    The caller has just looked for hidden files, which lists the folders and has them watched.
    """
    look = workspace.drift.look(moment)
    known = workspace.listing().folders
    found: dict[str, int] = {}
    for folder in known if look.changed is None else filter(known.__contains__, look.changed):
        if not is_passed_over(folder):
            with suppress(OSError):  # it is gone, or closed to us
                found.update(_written_in(workspace, folder, since))
    return found, look.moment


def _written_in(workspace: Workspace, folder: str, since: int) -> Iterator[tuple[str, int]]:
    fd = workspace.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(fd) as items:
            for item in items:
                try:
                    status = item.stat(follow_symlinks=False) if item.is_file(follow_symlinks=False) else None
                except FileNotFoundError:
                    continue
                if status and status.st_mtime_ns >= since and status.st_ctime_ns >= since:
                    # A file that is dated ahead must not take others with it.
                    yield join(folder, item.name), min(status.st_mtime_ns, status.st_ctime_ns)
    finally:
        os.close(fd)
