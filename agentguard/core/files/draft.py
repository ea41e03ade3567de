"""One call's changes, on top of its plan. Nothing is kept unless the guard commits them."""

import os
import stat
import time

from agentguard.base.display import visible_line
from agentguard.core.files.entries import Change, Entry, Type, is_dir, parent, parents
from agentguard.core.files.hiding import hidden_error
from agentguard.core.files.view import Staged, View
from agentguard.core.files.workspace import Workspace
from agentguard.errors import Conflict, Failed


def _read_umask() -> int:
    try:
        with open("/proc/self/status", "rb") as status:
            return int(status.read().split(b"Umask:")[1].split()[0], 8)
    except (OSError, IndexError):
        mask = os.umask(0o077)  # the portable way sets it for an instant
        os.umask(mask)
        return mask


UMASK = _read_umask()


class Draft(View):
    """`edits` holds each touched path's change against the disk; one whose two sides are equal cancels."""

    def __init__(self, workspace: Workspace, staged: Staged) -> None:
        super().__init__(workspace, staged)
        self.edits: dict[str, Change] = {}
        self._edited_names: dict[str, list[str]] = {}
        self._opened: dict[str, int] = {}

    def change(self, path: str) -> Change | None:
        return self.edits.get(path) or self.staged.get(path)

    def _staged_names(self, folder: str) -> list[str]:
        return super()._staged_names(folder) + self._edited_names.get(folder, [])

    def _source(self, path: str, kind: Type) -> Entry | None:
        entry = super()._source(path, kind)
        if entry is None and (node := self.workspace.stat(path)):
            self._opened.setdefault(path, node.ctime_ns)
        return entry

    def write(self, path: str, content: bytes) -> None:
        node = self.stat(path)
        if node and node.type != "file":
            what = {"dir": "a folder", "link": "a link"}.get(node.type, "a special file")
            raise Failed("not_a_file", f"{visible_line(path) or '.'} is {what}", "name a file instead.")
        mode = node.mode if node else 0o666 & ~UMASK
        self.put(path, Entry("file", mode, self.blobs.put(content), len(content)))

    def put(self, path: str, entry: Entry, mtime_ns: int = 0) -> None:
        if self.workspace.is_hidden(path, entry.type == "dir"):
            raise self.workspace.hidden_error(path)
        self._make_folders(path)
        if not is_dir(entry) and is_dir(self.stat(path)) and not self.remove(path):
            raise hidden_error(f"a file in {path}")
        self._set(path, entry, mtime_ns)

    def _make_folders(self, path: str) -> None:
        missing = []
        for folder in parents(path):
            node = self._node(folder)
            if is_dir(node):
                break
            if node:
                hint = "move or delete it first."
                raise Failed("not_a_folder", f"{visible_line(folder)} is not a folder", hint)
            missing.append(folder)
        for folder in reversed(missing):
            removal = self.change(folder)
            if removal and is_dir(removal.old):
                self._set(folder, removal.old)
            else:
                above = self._node(parent(folder))
                shared = above.mode & stat.S_ISGID if above else 0  # inherited, as with mkdir
                self._set(folder, Entry("dir", 0o777 & ~UMASK | shared))

    def remove(self, path: str) -> bool:
        """Remove `path` and all beneath it. Folders that hold hidden or special files stay; then False."""
        node = self.stat(path)
        if node is None:
            return True
        beneath = list(self.walk(path)) if node.type == "dir" else []
        whole = True
        for inner, kind in reversed([(path, node.type), *beneath]):
            if kind == "other" or (kind == "dir" and self._all_names(inner)):
                whole = False
            else:
                self._set(inner, None)
        return whole

    def _set(self, path: str, new: Entry | None, mtime_ns: int = 0) -> None:
        base = self.change(path) or self._baseline(path)
        if path not in self.edits:
            folder, _, name = path.rpartition("/")
            self._edited_names.setdefault(folder, []).append(name)
        self.edits[path] = base._replace(new=new, mtime_ns=mtime_ns or time.time_ns())

    def _baseline(self, path: str) -> Change:
        node = self.workspace.stat(path)
        if node and self.workspace.is_hidden(path, node.type == "dir"):
            raise self.workspace.hidden_error(path)
        if node and node.type == "other":
            raise Failed("not_a_file", f"{visible_line(path)} is a special file", "use another path.")
        old = node and self.workspace.entry(path, keep=True)
        after = node and self.workspace.stat(path)
        ctime_ns = after.ctime_ns if after else 0
        # The new content was worked out from what the tool read. `old` must be that very version.
        if self._opened.get(path, ctime_ns) != ctime_ns:
            hint = "read it and try again."
            raise Conflict("stale_read", f"{visible_line(path)} changed during the call", hint)
        return Change(path, old, old, old_ctime_ns=ctime_ns)
