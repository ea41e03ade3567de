"""Write a view out as a plain folder."""

import os

from agentguard.base.storage import write_content
from agentguard.core.files.blobs import chunks
from agentguard.core.files.view import View


def export_view(view: View, target: str) -> int:
    """Hidden files are not in a view. `.git` is left out: an editor would run git on unreviewed data."""
    os.makedirs(target, exist_ok=True)
    files, unlistable = 0, view.workspace.hidden()
    folders = {}
    for path, kind in view.walk("", lambda it: os.path.basename(it) != ".git" and it not in unlistable):
        node, copy = view.stat(path), f"{target}/{path}"
        if node is None or os.path.basename(path) == ".git":
            continue
        if kind == "dir":
            os.mkdir(copy, 0o700)
            folders[copy] = node.mode
        elif kind == "link":
            os.symlink(view.readlink(path), copy)
        elif kind == "file":
            with view.open(path) as source, open(copy, "xb") as written:
                write_content(written.fileno(), chunks(source.fileno()))
                os.fchmod(written.fileno(), node.mode & 0o777)
            files += 1
    for folder, mode in reversed(folders.items()):  # last, since a mode may forbid writing
        os.chmod(folder, mode)
    return files
