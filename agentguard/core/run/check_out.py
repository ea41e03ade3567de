"""Bring what a running sandbox sees from one version to another, by writing through its own mounts.

A mounted overlay goes stale when a lower layer changes, so the layers stay as they are. The run can change
any path at any moment, and plant links: so each write follows no link, and checks what it displaces.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from agentguard.core.apply import read_only, swap
from agentguard.core.files import Change, Disk, Entry, View, is_dir, join, parent


def entry_in(view: View, path: str, *, keep: bool = False) -> Entry | None:
    """None for a hidden path. With `keep`, the workspace's content is stored."""
    if view.stat(path) is None:
        return None
    change = view.change(path)
    return change.new if change else view.workspace.entry(path, keep=keep)


def differences(shown: View, given: Mapping[str, Entry | None], target: View) -> list[Change]:
    """For each path that the run may have in another state than `target`; its two sides can be equal.

    `given` is what earlier check-outs left it with, which hides whatever the workspace has come to hold.
    """
    staged = shown.staged.keys() | target.staged.keys()
    paths = given.keys() | {path for path in staged if shown.change(path) != target.change(path)}
    return [
        Change(
            path, given[path] if path in given else entry_in(shown, path), entry_in(target, path, keep=True)
        )
        for path in sorted(paths)
    ]


def push(disk: Disk, changes: list[Change]) -> set[str]:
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
