"""Fold what an install wrote under a git-ignored folder to its meaning.

What folds is decided by which call last wrote a path, never by a name or a package's own list of files.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import cache, partial

from msgspec import Struct

from agentguard.base.display import count, some
from agentguard.core import git
from agentguard.core.files import Change, Entry, View, down_to, parent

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
        return f"{some([self.folder])}: {', '.join(parts)}"


def folds(view: View, changes: list[Change]) -> list[Fold]:
    if not any(change.installed for change in changes):
        return []
    ignored_above = cache(partial(_ignored_above, view))
    by_folder: dict[str, list[Change]] = {}
    for change in changes:
        by_folder.setdefault(ignored_above(parent(change.path)), []).append(change)
    by_folder.pop("", None)
    found = []
    for folder, inside in sorted(by_folder.items()):
        installed = [change for change in inside if change.installed]
        old = {_package(view, change.path, change.old) for change in installed} - {""}
        new = {_package(view, change.path, change.new) for change in installed} - {""}
        if old == new:  # with no package to account for it, a file that is lost may be the person's only copy
            installed = [change for change in installed if change.kind == "add"]
        if installed and not git.tracks(view, folder, True) and _was_ignored(view, installed[0].path, folder):
            strays = [change.path for change in inside if not change.installed]
            found.append(Fold(folder, installed, sorted(new - old), sorted(old - new), strays))
    return found


def _was_ignored(view: View, path: str, folder: str) -> bool:
    """Or is new. The agent can add a folder of sources to `.gitignore`."""
    disk = View(view.workspace)
    return not disk.stat(folder) or bool(_ignored_above(disk, parent(path)))


def _ignored_above(view: View, folder: str) -> str:
    """The outermost ignored folder. A venv that ignores all of its own content counts as one."""
    ignored, _ = down_to(view, folder)
    if ignored and parent(ignored) and view.stat(f"{parent(ignored)}/pyvenv.cfg"):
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
