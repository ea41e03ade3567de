"""What stands in for a lower layer of a cache, on a file system that cannot hold an overlay: a copy."""

import os
import stat
from contextlib import suppress
from functools import partial

from agentguard.core.files import CHUNK, Root, join
from agentguard.sandbox.effects.tree import write_entry


def copy_newer(lower: str, layer: str) -> None:
    """No command may be writing to `lower`. A job can be to `layer`, so no link is followed there."""
    root, pending = Root(layer), [""]
    while pending:
        folder = pending.pop()
        with (
            suppress(OSError),
            os.scandir(f"{lower}/{folder}") as items,
        ):  # a command put something else there
            into = root.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for item in items:
                    if item.is_dir(follow_symlinks=False):
                        with suppress(FileExistsError):
                            os.mkdir(item.name, dir_fd=into)
                        pending.append(join(folder, item.name))
                    else:
                        _copy_if_newer(item, into)
            finally:
                os.close(into)


def _copy_if_newer(item: os.DirEntry[str], into: int) -> None:
    status = item.stat(follow_symlinks=False)
    with suppress(FileNotFoundError):
        if os.lstat(item.name, dir_fd=into).st_mtime_ns >= status.st_mtime_ns:
            return
    partly = f".{os.urandom(8).hex()}"  # half a file would pass for the newer one
    if item.is_symlink():
        os.symlink(os.readlink(item), partly, dir_fd=into)
    elif item.is_file():
        with open(item, "rb") as file:
            chunks = iter(partial(file.read, CHUNK), b"")
            write_entry(partly, "file", stat.S_IMODE(status.st_mode), chunks, into)
    else:
        return
    os.utime(partly, ns=(status.st_mtime_ns, status.st_mtime_ns), dir_fd=into, follow_symlinks=False)
    os.rename(partly, item.name, src_dir_fd=into, dst_dir_fd=into)
