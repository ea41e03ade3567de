"""What the agent's edits do to the conflicts that a refresh left in a plan."""

from collections.abc import Mapping

from msgspec.structs import replace

from agentguard.base import markers
from agentguard.core import git
from agentguard.core.files import Blobs, Change, Entry, View
from agentguard.core.plan.notes import Clash, Notes


def _content(blobs: Blobs, entry: Entry | None) -> bytes:
    return blobs.read(entry.hash) if entry and entry.type == "file" else b""


def has_markers(view: View, path: str, clash: Clash) -> bool:
    change = view.change(path)
    return bool(clash.width and change and markers.is_marked(_content(view.blobs, change.new), clash.width))


def is_edited_away(view: View, notes: Notes, path: str) -> bool:
    """A choice between two whole files is the person's, unless the agent has given up its side."""
    clash = notes.clashes[path]
    if clash.kind != "lines":
        return clash.kind == "file" and path not in view.staged
    # A file that is gone may have been moved, markers and all.
    holders = notes.clashes if view.stat(path) is None else {path: clash}
    if any(has_markers(view, *holder) for holder in holders.items()):
        return False
    return not git.has_put_markers_aside(view, notes.moves, path, clash.width)


def brought_back(after: View, notes: Notes, edits: Mapping[str, Change]) -> dict[str, Clash]:
    """The files that have come to hold a refresh's markers, as by a copy, a move or `git stash pop`.

    Those too that hold them only in git's data. `notes` has the moves of the plan `after` the edits.
    """
    blobs, widths = after.blobs, {}
    if any(map(git.role_of, edits.values())):
        widths = git.marked_in(after, notes.moves, edits)
    for edit in edits.values():
        width = 0 if git.role_of(edit) else markers.width_in(_content(blobs, edit.new))
        if width and not markers.is_marked(_content(blobs, edit.old), width):
            widths[edit.path] = width
    known = {path: notes.clashes.get(path, Clash("lines")) for path in widths}
    return {path: replace(it, kind="lines", width=widths[path]) for path, it in known.items() if not it.width}
