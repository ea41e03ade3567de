"""Keep a mount namespace that is the host's, but for a project that is read-only and has paths left out.

The project's place is taken by a tmpfs that holds only what the host lists: folders, links, and files or
whole folders bound from the real project. Covering a path would not do: the kernel drops a cover when the
file under it is replaced, as most editors do at each save.
"""

import contextlib
import errno
import os
import stat

from . import linux, mounts
from .wire import Message, Socket, hand_over, receive, send

# By path from a top: ("folder", ""), ("link", its target), ("bound", its inode's number), or ("stored", the
# path in the state folder of what stands in for it).
Layout = dict[str, tuple[str, str]]
_GONE_OR_CLOSED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)


def serve(host: Socket, spec: Message, _calls: bytes) -> None:
    linux.call("unshare", linux.NEW_USER | linux.NEW_MOUNTS, about="of user and mount namespaces")
    linux.become(spec["uid"], spec["gid"])
    state = os.open(spec["state"], os.O_PATH)
    mounts.cover(spec["state"])  # first, so that what is bound later has it closed too
    for folder in spec["read_only"]:
        mounts.bind(folder, folder)
    trees = {top: _Tree(top, state) for top in spec["tops"]}
    hand_over(host, {name: os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")})
    with contextlib.suppress(EOFError):
        while True:
            for top, layout in receive(host)[0]["layouts"].items():
                trees[top].show(layout)
            send(host, {})


class _Tree:
    def __init__(self, top: str, state: int) -> None:
        self._top, self._state = top, state
        self._shown: Layout = {}
        # Three mounts lie on each other. A path leads to the last, and only we hold the other two.
        self._real = os.open(top, os.O_PATH)
        mounts.empty_folder(top)
        self._writable = os.open(top, os.O_PATH)
        mounts.bind(top, top)

    def show(self, layout: Layout) -> None:
        for path in sorted(self._shown, reverse=True):  # a folder after what it holds
            if self._shown[path] != layout.get(path):
                self._remove(path)
        for path in sorted(layout.keys() - self._shown.keys()):
            try:
                self._add(path, *layout[path])
            except OSError as error:
                if error.errno not in _GONE_OR_CLOSED:
                    raise
            else:
                self._shown[path] = layout[path]

    def _add(self, path: str, kind: str, detail: str) -> None:
        if kind == "folder":
            os.mkdir(path, 0o755, dir_fd=self._writable)
        elif kind == "link":
            os.symlink(detail, path, dir_fd=self._writable)
        elif kind == "stored":
            self._bind(path, mounts.open_without_links(self._state, detail))
        else:
            self._bind(path, mounts.open_without_links(self._real, path))

    def _bind(self, path: str, source: int) -> None:
        try:
            # With no rights, so that until the mount is there nobody takes it for an empty file or folder.
            if stat.S_ISDIR(os.fstat(source).st_mode):
                os.mkdir(path, 0, dir_fd=self._writable)
            else:
                os.mknod(path, stat.S_IFREG, dir_fd=self._writable)
            try:
                mounts.attach_read_only(source, f"{self._top}/{path}")
            except OSError:
                self._delete(path)
                raise
        finally:
            os.close(source)

    def _remove(self, path: str) -> None:
        kind, _ = self._shown.pop(path)
        if kind in ("bound", "stored"):
            mounts.detach(f"{self._top}/{path}")
        self._delete(path)

    def _delete(self, path: str) -> None:
        try:
            os.unlink(path, dir_fd=self._writable)
        except IsADirectoryError:
            os.rmdir(path, dir_fd=self._writable)
