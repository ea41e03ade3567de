"""The files of a mirror, by their paths in the view.

A command has owned these folders, so no link in them is followed and only regular files are opened.
"""

import hashlib
import marshal
import os
import stat
from contextlib import ExitStack, suppress
from typing import BinaryIO

from agentguard.core import storage
from agentguard.core.files.blobs import Blobs
from agentguard.core.files.entries import Entry
from agentguard.core.files.root import Root

_CHUNK = 1 << 20
Listing = dict[str, os.stat_result]


class Tree(ExitStack):
    """`places` maps each root of the view to a folder beneath `base`. Modes are put back on exit."""

    def __init__(self, base: str, places: dict[str, str]) -> None:
        super().__init__()
        self._root = Root(base)
        self._places = places
        self.callback(self._root.close)

    def lstat(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError), self._root.parent(place(self._places, path)) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        return None

    def list(self, folder: str) -> Listing:
        return listing(self._root, place(self._places, folder))

    def unlock(self, path: str, mode: int) -> None:
        """Let the owner read a file, or use a folder, until exit. `mode` is its whole `st_mode`."""
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if mode & needed != needed:
            self._chmod(path, mode | needed)
            self.callback(self._chmod, path, mode)

    def remove(self, path: str, now: os.stat_result) -> None:
        where = os.path.join(self._root.path, place(self._places, path))
        (storage.remove_tree if stat.S_ISDIR(now.st_mode) else os.unlink)(where)

    def make_folder(self, path: str, mode: int, now: os.stat_result | None) -> None:
        if now and not stat.S_ISDIR(now.st_mode):
            self.remove(path, now)
            now = None
        if now is None:
            with self._root.parent(place(self._places, path)) as (folder, name):
                os.mkdir(name, 0o700, dir_fd=folder)
        if now is None or stat.S_IMODE(now.st_mode) != mode:
            self._chmod(path, mode)
        self.unlock(path, stat.S_IFDIR | mode)

    def make_link(self, path: str, target: bytes) -> None:
        with self._root.parent(place(self._places, path)) as (folder, name):
            os.symlink(target, name, dir_fd=folder)

    def make_file(self, path: str, mode: int, content: BinaryIO | bytes) -> None:
        with self._root.parent(place(self._places, path)) as (folder, name):
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(fd, "wb") as copy:
            if isinstance(content, bytes):
                copy.write(content)
            elif not _clone(content, fd):
                while chunk := content.read(_CHUNK):
                    copy.write(chunk)
            os.fchmod(fd, mode & 0o777)

    def set_mtime(self, path: str, mtime_ns: int) -> None:
        with self._root.parent(place(self._places, path)) as (folder, name):
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)

    def open(self, path: str) -> BinaryIO:
        return self._root.file(place(self._places, path))

    def entry(self, path: str, now: os.stat_result, blobs: Blobs) -> Entry | None:
        """Of a file or a link. Content goes into `blobs`."""
        if stat.S_ISLNK(now.st_mode):
            return self._root.entry(place(self._places, path), blobs)
        self.unlock(path, now.st_mode)
        entry = self._root.entry(place(self._places, path), blobs)
        return entry and entry._replace(mode=stat.S_IMODE(now.st_mode))

    def _chmod(self, path: str, mode: int) -> None:
        with self._root.parent(place(self._places, path)) as (folder, name):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)


def listing(root: Root, folder: str) -> Listing:
    fd, found = root.open(folder, os.O_RDONLY | os.O_DIRECTORY), {}
    try:
        for name in os.listdir(fd):
            try:
                found[name] = os.lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
        return found
    finally:
        os.close(fd)


def stamp(listed: Listing) -> str:
    """Differs once anything in a folder has changed, other than its subfolders."""
    facts = [
        (name, it.st_mode, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns)
        for name, it in listed.items()
        if not stat.S_ISDIR(it.st_mode)
    ]
    return digest(marshal.dumps(facts, 2))  # later versions depend on which objects are shared


def place(places: dict[str, str], path: str) -> str:
    top = max(places) if path.startswith("/") else ""
    return f"{places[top]}/{path.removeprefix(top).lstrip('/')}".rstrip("/")


def digest(content: BinaryIO | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    hashed = hashlib.sha256()
    while chunk := content.read(_CHUNK):
        hashed.update(chunk)
    return hashed.hexdigest()


def _clone(source: BinaryIO, fd: int) -> bool:
    """Share the blocks, copy on write, where the file system can."""
    import fcntl

    try:
        fcntl.ioctl(fd, 0x40049409, source.fileno())  # FICLONE
    except OSError:
        return False
    return True
