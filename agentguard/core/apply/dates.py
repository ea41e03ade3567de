"""The modification times that an apply or an undo gives, so that the person's next build is right.

Files get the present time, in the order that the plan's view had them. A product that is behind a source
keeps its own, since that source may be a file which the apply does not write.
"""

import math
import os
import time
from contextlib import suppress
from typing import NamedTuple

from agentguard.base import file_clock
from agentguard.core import git
from agentguard.core.files import Change, Staged, View, Workspace
from agentguard.core.plan import tsc
from agentguard.core.plan.mtimes import in_order, is_timed
from agentguard.core.plan.store import PlanStore


class Dating(NamedTuple):
    changes: list[Change]  # with the times that the view shows
    behind: float = math.inf  # the products up to this time are
    overtaken: tuple[
        str, ...
    ] = ()  # sources that stay as they are, and of which a product had another version


def of_plan(plan: PlanStore, view: View, changes: list[Change]) -> Dating:
    """For `changes`, all or a part of the view's. The caller holds the plan's lock."""
    products = [change for change in changes if change.built and is_timed(change)]
    if products:
        view.workspace.hidden()
    retimed, sources, marks = plan.mtimes.timing(view, look=bool(products), keep=True)
    changes = [
        it._replace(mtime_ns=retimed[it.path].mtime_ns) if it.path in retimed else it for it in changes
    ]
    if not products:
        return Dating(changes)
    oldest, applied = min(it.mtime_ns for it in products), {change.path for change in changes}
    waiting = {
        it.path for it in view.staged.values() if it.old and not (it.built or it.is_folder or git.role_of(it))
    }
    returned = {path for path in sources - view.staged.keys() if retimed[path].mtime_ns > oldest}
    overtaken = tuple(sorted(returned | waiting - applied))
    return Dating(changes, math.inf if overtaken else marks.written, overtaken)


def prepare(workspace: Workspace, dating: Dating) -> list[Change]:
    """Returns the changes with their times to be. What it does itself can only cost a build."""
    view = View(workspace, Staged({change.path: change for change in dating.changes}))
    for path in tsc.outdated_records(view, dating.changes):
        with suppress(FileNotFoundError), workspace.parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)
    for path in dating.overtaken:
        with suppress(OSError), workspace.parent(path) as (folder, name):
            os.utime(name, dir_fd=folder, follow_symlinks=False)
    files = [change for change in dating.changes if is_timed(change)]
    kept = {it.path: it.mtime_ns for it in files if it.built and it.mtime_ns <= dating.behind}
    fresh = in_order({it.path: it.mtime_ns for it in files if it.path not in kept}, time.time_ns())
    file_clock.wait_past(max(fresh.values(), default=0))
    mtimes = kept | fresh
    return [
        change._replace(mtime_ns=mtimes.get(change.path, 0), old_mtime_ns=_old_mtime(workspace, change))
        for change in dating.changes
    ]


def _old_mtime(workspace: Workspace, change: Change) -> int:
    node = workspace.stat(change.path) if change.built and change.old else None
    return node.mtime_ns if node else 0
