"""A file must look newer than every build that did not see it, or that build would pass for up to date.

The person's builds never saw the staged files, and a command's never saw what has been put there since.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from agentguard.core.files import Area, join, parent, parents
from agentguard.sandbox.protocol import Job

_SECOND = 10**9


def looks_built(mtime: int, built: int) -> bool:
    return mtime <= built


def fresh_mtime(path: str, mtime: int, built: int, earlier: int) -> int:
    """`mtime`, unless what was built by the time `built` from an `earlier` version would look up to date."""
    if looks_built(mtime, built):
        mtime = max(time.time_ns(), built + 1)
    if path.endswith(".py"):  # Python believes a .pyc whose source has the same size and whole second
        next_second = max(built, earlier) // _SECOND + 1
        return max(mtime, next_second * _SECOND)
    return mtime


def fresh_in_order(mtimes: Mapping[str, int], built: int) -> dict[str, int]:
    """New times for those that need one. They keep their order and ignore the clock, so they can be kept."""
    behind = sorted((mtime, path) for path, mtime in mtimes.items() if looks_built(mtime, built))
    return {path: built + rank for rank, (_, path) in enumerate(behind, 1)}


def is_git_data(path: str) -> bool:
    """Nothing is built from that."""
    return Area.of(path) is Area.GIT or "/.git/" in f"/{path}"


def last_build(job: Job) -> int:
    """The newest mtime in the person's own scratch folders, beside or above the staged files.

    Two levels are read, where `target/debug/deps` has its own mtime: the whole can be huge.
    """
    root = job.view.workspace.root
    above = {up for folder in set(map(parent, job.view.staged)) for up in ("", folder, *parents(folder))}
    pending = [(folder, 0) for folder in above if not is_git_data(join(folder, ""))]
    newest = 0
    while pending:
        folder, depth = pending.pop()
        with suppress(OSError):
            for name, kind in root.names(folder).items():
                path = join(folder, name)
                if depth or (kind == "dir" and job.is_scratch(path, True)):
                    newest = max(newest, root.lstat(path).st_mtime_ns)
                    if kind == "dir" and depth < 2:
                        pending.append((path, depth + 1))
    return newest
