"""A folder, held by its descriptor. A lookup from it follows no link and cannot leave it.

Links are resolved above, by `View.resolve`, and rules are applied to the result. Since the open then accepts
no link at all, the path that was judged is the path that is opened, whatever is renamed meanwhile.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from agentguard.core.files import syscalls
from agentguard.core.files.blobs import CHUNK, Blobs, chunks
from agentguard.core.files.entries import Entry, Node, Type

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_TYPES: dict[int, Type] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# Should the name have become a FIFO or a terminal, opening it must neither wait nor adopt it.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


def node_of(status: os.stat_result) -> Node:
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    mode = 0o777 if kind == "link" else stat.S_IMODE(status.st_mode)
    return Node(
        kind, mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, status.st_ino
    )


def _type_of(item: os.DirEntry[str]) -> Type:
    if item.is_file(follow_symlinks=False):
        return "file"
    if item.is_dir(follow_symlinks=False):
        return "dir"
    return "link" if item.is_symlink() else "other"


class Root:
    def __init__(self, path: str) -> None:
        self.fd = -1
        self.path = path
        self.fd = os.open(path, _FOLDER)
        self._open = syscalls.openat2 if syscalls.has_openat2(self.fd) else syscalls.open_by_walk

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close

    def open(self, path: str, flags: int, mode: int = 0o600) -> int:
        return self._open(self.fd, path, flags, mode)

    @contextmanager
    def parent(self, path: str) -> Iterator[tuple[int, str]]:
        folder, _, name = path.rpartition("/")
        if name == "..":
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), path)
        fd = self.open(folder, _FOLDER)
        try:
            yield fd, name or "."
        finally:
            os.close(fd)

    def lstat(self, path: str) -> os.stat_result:
        if "/" not in path and path != "..":
            return os.stat(path or ".", dir_fd=self.fd, follow_symlinks=False)
        if self._open is syscalls.openat2:
            fd = self.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                return os.fstat(fd)
            finally:
                os.close(fd)
        with self.parent(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)

    def stat(self, path: str) -> Node | None:
        try:
            return node_of(self.lstat(path))
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def names(self, path: str) -> dict[str, Type]:
        fd = self.open(path, _FOLDER)
        try:
            with os.scandir(fd) as items:
                return {item.name: _type_of(item) for item in items}
        finally:
            os.close(fd)

    def readlink(self, path: str) -> str:
        with self.parent(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def _open_file(self, path: str) -> tuple[int, os.stat_result]:
        fd = self.open(path, _READ)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "not a regular file", path)
        except OSError:
            os.close(fd)
            raise
        return fd, status

    def file(self, path: str) -> BinaryIO:
        return open(self._open_file(path)[0], "rb", buffering=8192)

    def entry(self, path: str, blobs: Blobs | None = None) -> Entry | None:
        """What the path holds now. With `blobs`, its content is kept there."""
        node = self.stat(path)
        if node is None or node.type in ("dir", "other"):
            return node and Entry(node.type, node.mode)
        if node.type == "link":
            return Entry("link", node.mode, *_digest(iter([os.fsencode(self.readlink(path))]), blobs))
        fd, status = self._open_file(path)
        try:
            # A small buffer for a small file: allocating a large one costs more than the read.
            content = chunks(fd, min(CHUNK, status.st_size + 4096))
            return Entry("file", stat.S_IMODE(status.st_mode), *_digest(content, blobs))
        finally:
            os.close(fd)


def _digest(content: Iterator[bytes], blobs: Blobs | None) -> tuple[str, int]:
    if blobs:
        return blobs.put_stream(content)
    digest, size = hashlib.sha256(), 0
    for chunk in content:
        digest.update(chunk)
        size += len(chunk)
    return digest.hexdigest(), size
