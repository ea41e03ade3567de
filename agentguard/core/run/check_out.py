"""Bring what a running sandbox sees from one version to another, by writing through its own mounts.

A mounted overlay goes stale when a lower layer changes, so the layers stay as they are. The run can change
any path at any moment, and plant links: so each write follows no link, and checks what it displaces.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.apply import read_only, swap
from agentguard.core.files import Change, Disk, Entry, View, is_dir, join, parent


def entry_in(view: View, path: str, *, keep: bool = False) -> Entry | None:
    """None for a hidden path. With `keep`, the workspace's content is stored."""
    if view.stat(path) is None:
        return None
    change = view.change(path)
    return change.new if change else view.workspace.entry(path, keep=keep)


class Given:
    """What a run has been given to see: first through its layers, then by each check-out."""

    def __init__(self, view: View, own: Mapping[str, Change]) -> None:
        self._own = own
        self.view = git.prepare(view, own)  # as the sandbox was last given it
        self.is_one_version = True  # else what the run built or tested may be of any that it was shown
        self._staged = self._prepared_from = view.staged  # of the version that the run is on
        self._written: dict[str, Entry | None] = {}  # these hide whatever the workspace has come to hold

    def check_out(self, disk: Disk, version: View) -> list[str]:
        """Returns the paths that the run had changed itself, and that stay as they are."""
        target = git.prepare(version, self._own)
        changes = self._differences(target)
        clashes = _push(disk, changes)
        self._written = {change.path: change.new for change in changes}
        self.is_one_version &= all(it.old == it.new or git.role_of(it) for it in changes)
        self.view, self._staged, self._prepared_from = target, version.staged, version.staged
        return sorted(clashes)

    def advance(self, version: View) -> None:
        """The plan has taken the run's changes, and become that."""
        taken = [path for path in self._written if self._staged.get(path) != version.change(path)]
        self._written |= {path: entry_in(version, path) for path in taken}
        self._staged = version.staged

    def wrote(self, path: str, entry: Entry | None) -> bool:
        """Whether a check-out did, which leaves it among the run's own writes."""
        return path in self._written and self._written[path] == entry

    def _differences(self, target: View) -> list[Change]:
        """For each path that the run may have in another state than `target`. The two sides can be equal."""
        shown = self.view
        if self._staged is not self._prepared_from:  # only then: what it was given may have been freed since
            shown = git.prepare(View(shown.workspace, self._staged))
        staged = shown.staged.keys() | target.staged.keys()
        paths = self._written.keys() | {path for path in staged if shown.change(path) != target.change(path)}
        return [
            Change(
                path,
                old=self._written[path] if path in self._written else entry_in(shown, path),
                new=entry_in(target, path, keep=True),
            )
            for path in sorted(paths)
            # In a git folder that holds the workspace, that place is kept empty, under the view's own mount.
            if not is_within(path, target.workspace.path)
        ]


def _push(disk: Disk, changes: list[Change]) -> set[str]:
    """Returns the paths that the run had changed itself, and that stay as they are."""
    changes = [change for change in changes if change.old != change.new]
    steps = [swap.Swap(change, "") for change in changes + read_only.around(disk, changes)]
    clashes = _push_into_open_folders(disk, [step.change for step in read_only.lift(disk, steps)])
    for step in steps:
        read_only.put_back(disk, [step], done=step.change.path not in clashes)
    return clashes


def _push_into_open_folders(disk: Disk, changes: list[Change]) -> set[str]:
    # What goes, goes from the leaves up. What comes, comes from the top down.
    going = [change._replace(new=None) for change in reversed(changes) if _makes_way(change)]
    coming = [change._replace(old=None) if _makes_way(change) else change for change in changes if change.new]
    wanted = {change.path: change.new for change in changes}
    clashes = set()
    for change in (*going, *coming):
        if not _try(disk, change, wanted[change.path]):
            clashes.add(change.path)
    return clashes


def _makes_way(change: Change) -> bool:
    """It removes the path, or puts a folder in place of a file or the reverse, which takes two steps."""
    return change.old is not None and (change.new is None or is_dir(change.old) != is_dir(change.new))


def _try(disk: Disk, change: Change, in_the_end: Entry | None) -> bool:
    with suppress(OSError):  # such as a folder that the run has removed, filled, or made a link
        now = disk.entry(change.path)
        return now == in_the_end or (now == change.old and _write(disk, change))
    return False


def _write(disk: Disk, change: Change) -> bool:
    if is_dir(change.old) != is_dir(change.new):  # an overlay cannot rename a lower layer's folder
        with disk.parent(change.path) as (folder, name):
            if change.new is None:
                os.rmdir(name, dir_fd=folder)
                return True
            os.mkdir(name, 0o700, dir_fd=folder)
        swap.chmod_folder(disk, change.path, change.new.mode)
        return True
    step = swap.Swap(change, join(parent(change.path), f".agentguard-{os.urandom(4).hex()}"))
    try:
        swap.prepare(disk, step, sync=False)
        return swap.forward(disk, step)
    finally:
        swap.abandon(disk, step)
