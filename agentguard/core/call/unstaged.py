"""What a command wrote that no plan takes and that is kept all the same: its own files, and scratch.

Neither ever lands. So a file that was moved there must not land as a bare deletion.
"""

import os
from collections.abc import Iterable, Mapping

from agentguard.core import git
from agentguard.core.backend import MOST_COMPARED, Effect
from agentguard.core.call.context import Context
from agentguard.core.files import Change, Entry, Ignored, View, is_dir, path_fault


def own_files(context: Context, view: View, effects: Mapping[str, Effect]) -> list[Change]:
    """See plan/own_files.py. Where git has written a stub at a hidden path, that is none."""
    found = {
        path: Change(path, None, entry, mtime_ns)
        for path, (entry, mtime_ns) in effects.items()
        if not path_fault(path)
        and (
            (entry and view.workspace.is_hidden(path, is_dir(entry))) or context.session.is_record(view, path)
        )
        and view.change(path) is None
    }
    stubs = git.stubs_among(view, {path: change.new for path, change in found.items()}) if found else ()
    return [change for path, change in found.items() if path not in stubs]


def moves(view: View, changes: Iterable[Change], targets: Mapping[str, Entry]) -> dict[str, str]:
    """By each of `targets` that holds a file which `changes` remove and put nowhere else, that file."""
    is_ignored = Ignored(view)
    changes = [change for change in changes if not git.role_of(change)]
    placed = {change.new.hash for change in changes if change.new}
    placed_names = {os.path.basename(change.path) for change in changes if change.new and not change.old}
    by_hash: dict[str, str] = {}
    by_name: dict[str, list[str]] = {}
    for path, old, new, *_ in changes:
        name = os.path.basename(path)
        is_removed = old and not new and not is_dir(old) and not (old.size and old.hash in placed)
        if old and is_removed and name not in placed_names and not is_ignored(path):
            by_name.setdefault(name, []).append(path)
            if old.size:
                by_hash[old.hash] = path
    found = {}
    for target, entry in targets.items():
        namesakes = by_name.get(os.path.basename(target), ())
        if source := by_hash.get(entry.hash) or next(
            (it for it in namesakes if _is_like(view, it, entry)), ""
        ):
            found[target] = source
    return found


def _is_like(view: View, path: str, entry: Entry) -> bool:
    """Whether `entry` has most of that file's lines, as after a move and an edit."""
    old = view.entry(path)
    if old is None or old.type != entry.type or max(old.size, entry.size) > MOST_COMPARED:
        return False
    before, after = (set(view.blobs.read(it.hash).splitlines()) - {b""} for it in (old, entry))
    return before == after or 2 * len(before & after) >= len(before) > 0
