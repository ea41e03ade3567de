"""Folders that their owner may not write to, such as those of mode 555.

An apply lets the owner write to each for as long as its journal exists, and then gives it its true mode.
The journal has those modes among its steps, so both halves can be repeated after a crash.
"""

import stat

from agentguard.core.apply.swap import Swap, chmod_folder
from agentguard.core.files import Change, Disk, Entry, is_dir, parent


def _is_closed(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "dir" and not entry.mode & stat.S_IWUSR


def _opened(entry: Entry | None) -> Entry | None:
    return entry._replace(mode=entry.mode | stat.S_IWUSR) if entry and _is_closed(entry) else entry


def around(disk: Disk, changes: list[Change]) -> list[Change]:
    """A change that changes nothing, for each such folder that only holds changes."""
    paths = {change.path for change in changes}
    entries = {folder: _folder_at(disk, folder) for folder in set(map(parent, paths)) - paths}
    return [Change(folder, entry, entry) for folder, entry in entries.items() if _is_closed(entry)]


def lift(disk: Disk, steps: list[Swap]) -> list[Swap]:
    """Returns the steps as they are to be taken, on folders that are all open."""
    lifted = []
    for step in steps:
        path, old, new = step.change[:3]
        if not (_is_closed(old) or _is_closed(new)):
            lifted.append(step)
            continue
        if (now := _folder_at(disk, path)) and now in (old, new):
            try:
                chmod_folder(disk, path, now.mode | stat.S_IWUSR)
            except PermissionError:  # it is another's, so the step is taken as it stands, or fails
                lifted += [step] if old != new else []
                continue
        if _opened(old) != _opened(new):
            lifted.append(Swap(Change(path, _opened(old), _opened(new)), step.temp))
    return lifted


def put_back(disk: Disk, steps: list[Swap], done: bool) -> None:
    """Not a mode that a person has set meanwhile."""
    for change, _ in steps:
        wanted = change.new if done else change.old
        if wanted and _is_closed(wanted) and _folder_at(disk, change.path) == _opened(wanted):
            chmod_folder(disk, change.path, wanted.mode, sync=True)


def _folder_at(disk: Disk, path: str) -> Entry | None:
    node = disk.stat(path)
    return Entry("dir", node.mode) if node and is_dir(node) else None
