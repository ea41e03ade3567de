"""Fold what commands wrote under a git-ignored folder to a line.

What folds is decided by which call last wrote a path, never by a name or a package's own list of files.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from msgspec import Struct

from agentguard.base.display import count, some
from agentguard.core import git
from agentguard.core.files import Change, Entry, Ignored, View, down_to, parent, parents

_NODE = re.compile(r"(?:.*/)?node_modules/((?:@[^/]+/)?[^/.][^/]*)/package\.json")
_PYTHON = re.compile(r".*/site-packages/([^/-]+)-([^/]+)\.dist-info/METADATA")
_LARGEST_MANIFEST = 1 << 20
_MOST_PACKAGES = 8
_LOSSES = {"modify": "changed", "mode": "changed", "delete": "deleted"}


class Fold(Struct, frozen=True):
    folder: str
    changes: list[Change]
    added: list[str]  # packages, each with its version
    removed: list[str]
    strays: list[str]  # paths in the folder that another call wrote; they are not among `changes`
    is_install: bool = True  # else it is known only that a command wrote them, and that their folders are new

    def meaning(self, all: bool = False) -> str:
        """Escaped."""
        parts = []
        for verb, names in (("added", self.added), ("removed", self.removed)):
            if names:
                listed = some(names, len(names) if all else _MOST_PACKAGES)
                parts.append(f"{count(len(names), 'package')} {verb} ({listed})")
        kinds = Counter(_LOSSES.get(change.kind) for change in self.changes)
        losses = ", ".join(f"{kinds[word]:,} {word}" for word in ("changed", "deleted") if kinds[word])
        parts.append(count(len(self.changes), "file") + (f" ({losses})" if losses else ""))
        unknown = "" if self.is_install else "; any of the agent's commands could have written there"
        return f"{some([self.folder])}: {', '.join(parts)}{unknown}"


def folds(view: View, changes: list[Change]) -> list[Fold]:
    disk = View(view.workspace)
    is_new = cache(lambda folder: not disk.stat(folder))
    if not any(it.installed or (not it.typed and is_new(parent(it.path))) for it in changes):
        return []
    found = []
    for folder, inside in sorted(_by_ignored_folder(view, changes, is_new).items()):
        fresh = [it for it in inside if not (it.typed or it.old) and is_new(parent(it.path))]
        is_install = all(it.installed for it in fresh)
        fold = _fold(view, folder, inside, {it.path for it in fresh if not is_install})
        if (
            fold.changes
            and not git.tracks(view, folder, True)
            and _was_ignored(view, fold.changes[0].path, folder)
        ):
            found.append(fold)
    return found


def _fold(view: View, folder: str, inside: list[Change], fresh: set[str]) -> Fold:
    """Of what installs wrote, and of `fresh`."""
    folded = [change for change in inside if change.installed or change.path in fresh]
    old = {_package(view, change.path, change.old) for change in folded} - {""}
    new = {_package(view, change.path, change.new) for change in folded} - {""}
    strays = [change.path for change in inside if not (change.installed or change.path in fresh)]
    if old == new:  # with no package to account for it, a file that is lost may be the person's only copy
        folded = [change for change in folded if change.kind == "add"]
    return Fold(folder, folded, sorted(new - old), sorted(old - new), strays, is_install=not fresh)


def _by_ignored_folder(
    view: View, changes: list[Change], is_new: Callable[[str], bool]
) -> dict[str, list[Change]]:
    """A new folder whose own rules ignore all of it counts as ignored, as git then shows none of it."""
    ignored_above, is_ignored = cache(partial(_ignored_above, view)), Ignored(view)
    rules = (it.path for it in changes if it.path.endswith("/.gitignore") and is_new(parent(it.path)))
    closed = {parent(path) for path in rules if is_ignored(path)}
    by_folder: dict[str, list[Change]] = {}
    for change in changes:
        own = (it for it in parents(change.path) if it in closed and is_ignored(change.path))
        folders = filter(None, [ignored_above(parent(change.path)), *(own if closed else ())])
        if folder := min(folders, key=len, default=""):
            by_folder.setdefault(folder, []).append(change)
    return by_folder


def _was_ignored(view: View, path: str, folder: str) -> bool:
    """Or is new. The agent can add a folder of sources to `.gitignore`."""
    disk = View(view.workspace)
    return not disk.stat(folder) or bool(_ignored_above(disk, parent(path)))


def _ignored_above(view: View, folder: str) -> str:
    """The outermost ignored folder. A venv that ignores all of its own content counts as one."""
    ignored, _ = down_to(view, folder)
    settings = f"{parent(ignored)}/pyvenv.cfg"
    if parent(ignored) and view.stat(settings) and Ignored(view)(settings):
        return parent(ignored)
    return ignored


def _package(view: View, path: str, entry: Entry | None) -> str:
    if entry is None or entry.type != "file":
        return ""
    if found := _PYTHON.fullmatch(path):
        return f"{found[1]} {found[2]}"
    if found := _NODE.fullmatch(path):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            manifest = view.blobs.read(entry.hash) if entry.size <= _LARGEST_MANIFEST else b""
            return f"{found[1]} {str(json.loads(manifest)['version'])[:40]}"
        return found[1]
    return ""
