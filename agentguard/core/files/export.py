"""Write a view out as a plain folder."""

import os
import shutil

from agentguard.core.files.view import View


def export_view(view: View, target: str) -> int:
    """Hidden files are not in a view. `.git` is left out: an editor would run git on unreviewed data."""
    os.makedirs(target, exist_ok=True)
    files, unlistable = 0, view.workspace.hidden()
    for path, kind in view.walk("", lambda it: os.path.basename(it) != ".git" and it not in unlistable):
        node, copy = view.stat(path), f"{target}/{path}"
        if node is None or os.path.basename(path) == ".git":
            continue
        if kind == "dir":
            os.mkdir(copy, node.mode | 0o700)
        elif kind == "link":
            os.symlink(view.readlink(path), copy)
        elif kind == "file":
            with view.open(path) as source, open(copy, "xb") as written:
                shutil.copyfileobj(source, written)
                os.fchmod(written.fileno(), node.mode & 0o777)
            files += 1
    return files
