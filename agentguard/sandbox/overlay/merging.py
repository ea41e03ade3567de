"""Bring one layer of a cache into another.

The caller sees to it that no command can write to either meanwhile. Commands leave links in both, so each
path is reached only through parents that were seen to be folders.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from agentguard.base.storage import remove_tree
from agentguard.sandbox.effects.tree import open_up
from agentguard.sandbox.hostenv.tools import names_in
from agentguard.sandbox.overlay.marks import is_opaque, is_whiteout


def merge(upper: str, layer: str, beneath: Sequence[str]) -> None:
    """Move all of `upper` into `layer`, which then shows what the two did. `beneath` are the lower ones."""
    with suppress(FileExistsError):
        os.mkdir(layer, 0o700)
    pending = [""]
    while pending:
        folder = pending.pop()
        _open(upper + folder)
        _open(layer + folder)
        for name in os.listdir(upper + folder):
            path = f"{folder}/{name}"
            source, target = upper + path, layer + path
            if _is_folder(source) and _is_folder(target) and not is_opaque(_open(source)):
                pending.append(path)
                continue
            remove_tree(target)
            # A whiteout that hides nothing would show as a name.
            if is_whiteout(os.lstat(source)) and not any(os.path.lexists(it + path) for it in beneath):
                continue
            os.rename(_open(source), target)


def uncover(layer: str, lower: str) -> None:
    """Take out of `layer` whatever hides a part of `lower`."""
    pending = [""]
    while pending:
        folder = pending.pop()
        for name in set(os.listdir(_open(layer + folder))).intersection(names_in(lower + folder)):
            path = f"{folder}/{name}"
            if _is_folder(lower + path) and _is_folder(layer + path) and not is_opaque(_open(layer + path)):
                pending.append(path)
            else:
                remove_tree(layer + path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _open(path: str) -> str:
    """Go makes its modules' folders read-only, and such a folder cannot even be moved."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        open_up(path, status)
    return path
