"""Git's files that the person and a plan can both change, with no conflict."""

import re

from agentguard.base.line_diff import split
from agentguard.core.files import Blobs, Change, Entry, Workspace
from agentguard.core.git.layout import place
from agentguard.core.git.repository import parsed_indexes
from agentguard.core.git.rewrite.staging_area import StagingArea

# Git overwrites these before it reads them, or reads them only on request.
_LAST_ONE_WINS = re.compile(r"(?:COMMIT|TAG|NOTES)_EDITMSG|(?:ORIG|FETCH)_HEAD|AUTO_MERGE")


def on_top_of(workspace: Workspace, change: Change) -> Change | None:
    """The same change, made to what the workspace holds now. None if that cannot be done."""
    found = place(change.path, False)
    name = found.name if found else ""
    if not (name in ("index", "shallow") or name.startswith(("logs/", "rr-cache/")) or is_passing(name)):
        return None
    now, blobs = workspace.entry(change.path, keep=True), workspace.blobs
    if any(entry and entry.type != "file" for entry in (change.old, change.new, now)):
        return None
    if name == "index":
        new = _index_on(workspace, change, now)
        if new is None:
            return None
    elif name.startswith("rr-cache/"):
        new = now
    elif is_passing(name) or change.new is None:
        new = change.new
    else:
        lines = _lines_on(*(split(blobs.read(it.hash)) if it else [] for it in (change.old, change.new, now)))
        new = _holding(blobs, now or change.new, b"".join(lines)) if lines else None
    return Change(change.path, now, new, change.mtime_ns)


def is_passing(name: str) -> bool:
    return _LAST_ONE_WINS.fullmatch(name) is not None


def _holding(blobs: Blobs, entry: Entry, data: bytes) -> Entry:
    return entry._replace(hash=blobs.put(data), size=len(data))


def _lines_on(old: list[bytes], new: list[bytes], now: list[bytes]) -> list[bytes]:
    removed, known = set(old).difference(new), {*old, *now}
    return [line for line in now if line not in removed] + [line for line in new if line not in known]


def _index_on(workspace: Workspace, change: Change, now: Entry | None) -> Entry | None:
    node = workspace.stat(change.path)
    if change.stale or not (change.old and change.new and now and node):
        return None
    versions = [workspace.blobs.read(entry.hash) for entry in (change.old, change.new, now)]
    if (parsed := parsed_indexes(workspace, change.path, versions)) is None:
        return None
    old, new, merged = StagingArea(parsed[0]), StagingArea(parsed[1]), StagingArea(parsed[2], node.mtime_ns)
    for name in old.differences(new):
        if merged.meaning(name) not in (old.meaning(name), new.meaning(name)):
            return None
        merged.set_items(name, new.items(name))
    is_sound = merged.is_a_tree() and new.source.sparse == merged.source.sparse
    return _holding(workspace.blobs, now, merged.serialised()) if is_sound else None
