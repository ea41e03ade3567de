"""Bring a person's changes to files into a plan."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from agentguard.base import markers
from agentguard.base.merge import merge3
from agentguard.core import git
from agentguard.core.files import UMASK, Blobs, Change, Entry, Workspace, is_dir, parents
from agentguard.core.plan.conflicts import against_disk, lag_of, strays
from agentguard.core.plan.detours import before_detour
from agentguard.core.plan.notes import Clash
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Update, Version

_MAX_MERGE_BYTES = 256 << 20


def with_files_merged(plan: PlanStore, workspace: Workspace, version: Version) -> Version:
    """For a look at the plan by someone who may not change it."""
    if not any(lag_of(workspace, version, version.staged)):
        return version
    version = before_detour(plan, workspace, version)
    files = {path: change for path, change in version.staged.items() if not git.role_of(change)}
    merged = Refresh(workspace, files, version.notes.clashes).changes
    return version.updated(Update(dict.fromkeys(files) | merged))


class Refresh:
    """Changes, merged with the workspace. A conflict between a folder and a file stays as it is."""

    def __init__(self, workspace: Workspace, changes: Mapping[str, Change], clashes: Mapping[str, Clash]):
        self._workspace, self._blobs = workspace, workspace.blobs
        self.changes, self.clashes = dict(changes), dict(clashes)
        for path in sorted(changes, reverse=True):  # contents before their folder
            # The plan must never come to hold a hidden file's content.
            if not workspace.is_hidden(path, changes[path].is_folder):
                try:
                    self._refresh(changes[path])
                except PermissionError:
                    continue

    def _refresh(self, change: Change) -> None:
        workspace, changes, path = self._workspace, self.changes, change.path
        role = git.role_of(change)
        if current := against_disk(workspace, change, changes):
            if role not in (None, "object") and not change.is_folder and current.new != change.new:
                changes[path] = current
            return
        now = workspace.entry(path, keep=True)
        folder_was_to_go = is_dir(now) and is_dir(change.old) and change.new is None
        if folder_was_to_go and not strays(workspace, path, changes):
            changes[path] = change._replace(old=now)
        elif folder_was_to_go or now == change.new:  # the person has put something in it, or did the same
            del changes[path]
        elif now is None and ((change.old is None and not change.stale) or is_dir(change.new)):
            changes[path] = change._replace(old=None)
        elif role is None and all(
            side is None or side.type in ("file", "link") for side in (now, change.new)
        ):
            self._merge(change, now)
        if path in changes and changes[path].old is None:
            self._make_folders(path)

    def _make_folders(self, path: str) -> None:
        """The person removed the folder that a new file goes in, or put something else in its place."""
        for folder in parents(path):
            node = self._workspace.stat(folder)
            if folder in self.changes or is_dir(node) or (node and self._workspace.is_hidden(folder)):
                break
            theirs = self._workspace.entry(folder, keep=True)
            self.changes[folder] = Change(folder, theirs, Entry("dir", 0o777 & ~UMASK), time.time_ns())
            if theirs:
                self.clashes[folder] = Clash("file")

    def follow_rename(self, theirs: Change) -> None:
        """Merge into a file what the person did to it at the path that it had before."""
        change = self.changes.get(theirs.path)
        if change and not self._workspace.is_hidden(change.path):
            self._merge(change._replace(old=theirs.old), theirs.new)
            self.changes[change.path] = self.changes[change.path]._replace(old=change.old)

    def _merge(self, change: Change, now: Entry | None) -> None:
        path, earlier = change.path, self.clashes.get(change.path)
        # What a command was working from when the person saved the file is not known.
        is_mergeable = not change.stale and not (earlier and earlier.kind == "file")
        width = earlier.width if earlier else 0
        merged = merged_entry(self._blobs, change.old, change.new, now, width) if is_mergeable else None
        new, new_width = merged or (change.new, 0)
        self.changes[path] = change._replace(old=now, new=new, stale=False, old_ctime_ns=0, installed=False)
        if merged is None:
            self.clashes[path] = replace(earlier or Clash("file"), kind="file")
        elif new_width:
            self.clashes[path] = replace(earlier or Clash("lines"), kind="lines", width=new_width)


def merged_entry(
    blobs: Blobs, base: Entry | None, ours: Entry | None, theirs: Entry | None, width: int
) -> tuple[Entry, int] | None:
    """With the width of its markers, or 0. `width` is that of those in `ours`."""
    if not (ours and theirs and all(side.type == "file" for side in (base or ours, ours, theirs))):
        return None
    if base and base.mode not in (ours.mode, theirs.mode) and ours.mode != theirs.mode:
        return None
    mode = theirs.mode if base and ours.mode == base.mode else ours.mode
    if base and ours.hash == base.hash:
        return theirs._replace(mode=mode), 0
    if theirs.hash in (base and base.hash, ours.hash):
        return ours._replace(mode=mode), 0
    if max(side.size for side in (base, ours, theirs) if side) > _MAX_MERGE_BYTES:
        return None
    old, new, now = (blobs.read(side.hash) if side else b"" for side in (base, ours, theirs))
    if (merged := _merged_text(old, new, now, width)) is None:
        return None
    return Entry("file", mode, blobs.put(merged[0]), len(merged[0])), merged[1]


def _merged_text(old: bytes, new: bytes, now: bytes, width: int) -> tuple[bytes, int] | None:
    sides = markers.sides_of(new, width) if width else markers.Sides(new, new)
    has_two_sides = sides is not None and sides.mine != sides.plan
    if not has_two_sides and (clean := merge3(old, new, now)) is not None:
        return clean, 0
    mine = sides and merge3(old, now, sides.mine, ours_win=True)
    plan = sides and merge3(old, sides.plan, now, ours_win=True)
    if mine is None or plan is None:
        return None
    return (plan, 0) if mine == plan else markers.mark(markers.Sides(mine, plan))
