"""Folders of our own that stand for the view's: a mirror, the plan's layer, an overlay's upper folder.

A command may have owned them, so no link in them is followed and only regular files are opened.
"""

import fcntl
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import BinaryIO

from agentguard.base.storage import remove_tree, write_content
from agentguard.core.files import CHUNK, Area, Blobs, Entry, Node, Root, Workspace

_FICLONE = 0x40049409
Statuses = dict[str, os.stat_result]  # of what a folder holds, by name


def is_git_data(path: str) -> bool:
    return Area.of(path) is Area.GIT or "/.git/" in f"/{path}"


def git_discovery(workspace: Workspace) -> dict[str, str]:
    """Where each area is a mount of its own, git would stop looking upwards at the workspace."""
    return {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"} if workspace.enclosing_git else {}


def place(workspace: Workspace, path: str, work: str = Area.WORK) -> str:
    """Where a plan's path lies in a folder that has one for each area. `work` names the workspace's."""
    area = Area.of(path)
    _, inner = workspace.split(path)
    folder = work if area is Area.WORK else area
    return f"{folder}/{inner}".rstrip("/")


class Tree(ExitStack):
    """Takes a plan's paths, which `place` turns into paths beneath `base`. Modes are put back on exit."""

    def __init__(self, base: str, place: Callable[[str], str]) -> None:
        super().__init__()
        self._root = Root(base)
        self._place = place
        self.callback(self._root.close)

    def lstat(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError), self._parent(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
        return None

    def list(self, folder: str) -> Statuses:
        return statuses(self._root, self._place(folder))

    def open_folder(self, folder: str) -> int:
        return self._root.open(self._place(folder), os.O_RDONLY | os.O_DIRECTORY)

    def open(self, path: str) -> BinaryIO:
        return self._root.file(self._place(path))

    def store(self, blobs: Blobs, path: str, node: Node) -> Entry | None:
        """Put a file's content, or a link's target, into `blobs`."""
        if node.type == "file":
            self.unlock(path, stat.S_IFREG | node.mode)
        entry = self._root.entry(self._place(path), blobs)
        return entry and entry._replace(mode=node.mode)

    def unlock(self, path: str, mode: int) -> None:
        """Let the owner read a file, or use a folder, until exit. `mode` is its whole `st_mode`."""
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if mode & needed != needed:
            self._chmod(path, mode | needed)
            self.callback(self._chmod, path, mode)

    def remove(self, path: str) -> None:
        remove_tree(f"{self._root.path}/{self._place(path)}")

    def make_folder(self, path: str, mode: int, now: os.stat_result | None) -> None:
        if now and not stat.S_ISDIR(now.st_mode):
            self.remove(path)
            now = None
        if now is None:
            with self._parent(path) as (folder, name):
                os.mkdir(name, 0o700, dir_fd=folder)
        if now is None or stat.S_IMODE(now.st_mode) != mode:
            self._chmod(path, mode)
        self.unlock(path, stat.S_IFDIR | mode)

    def write(self, path: str, node: Node, source: BinaryIO) -> None:
        content = iter(lambda: source.read(CHUNK), b"")
        with self._parent(path) as (folder, name):
            write_entry(name, node.type, node.mode & 0o777, content, folder, source)

    def set_mtime(self, path: str, mtime_ns: int) -> None:
        with self._parent(path) as (folder, name):
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)

    def _chmod(self, path: str, mode: int) -> None:
        with self._parent(path) as (folder, name):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)

    def _parent(self, path: str) -> AbstractContextManager[tuple[int, str]]:
        return self._root.parent(self._place(path))


def write_entry(
    name: str,
    kind: str,
    mode: int,
    content: Iterable[bytes],
    folder: int | None = None,
    original: BinaryIO | None = None,
) -> None:
    """Make a new file or link. `content` is not read if the file can share the blocks of `original`."""
    if kind == "link":
        os.symlink(b"".join(content), name, dir_fd=folder)
        return
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        if not (original and _clone(original, fd)):
            write_content(fd, content)
        os.fchmod(fd, mode)
    finally:
        os.close(fd)


def _clone(original: BinaryIO, fd: int) -> bool:
    try:
        fcntl.ioctl(fd, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def statuses(root: Root, folder: str) -> Statuses:
    fd = root.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return statuses_in(fd)
    finally:
        os.close(fd)


def statuses_in(folder: int) -> Statuses:
    found = {}
    for name in os.listdir(folder):
        try:
            found[name] = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            continue
    return found


def open_mode(mode: int) -> int:
    """A mode for a folder in which the host has to work, also as an ordinary user."""
    return stat.S_IMODE(mode) | stat.S_IRWXU


def open_up(folder: str, status: os.stat_result) -> None:
    if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(folder, open_mode(status.st_mode))
