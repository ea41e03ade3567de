"""The steps that change one path in the workspace, and take the change back.

New content is written whole under a temporary name and then swapped with the path, so the temporary name
holds what was displaced. That is checked again, and deleted only while it is what the change expected. Which
side is where can be read off the disk, so every step can be repeated after a crash.
"""

import contextlib
import os
from typing import NamedTuple

from agentguard.base.storage import write_content
from agentguard.core import git
from agentguard.core.files import Change, Entry, Node, Workspace, is_dir, parent, syscalls


class Swap(NamedTuple):
    change: Change
    temp: str  # in the nearest folder above that is there both before and after

    @property
    def aside(self) -> str:
        """The third name that a swap needs where the system has no exchange."""
        return self.temp + "x"


def _changes_mode_only(change: Change) -> bool:
    return is_dir(change.old) and is_dir(change.new)


def prepare(workspace: Workspace, step: Swap, *, sync: bool) -> None:
    new = step.change.new
    if new is None or _changes_mode_only(step.change):
        return
    if new.type == "file":
        fd = workspace.open(step.temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            write_content(fd, workspace.blobs.stream(new.hash))
            if step.change.old and step.change.old.type == "file":
                _inherit(workspace, step.change.path, fd)
            os.fchmod(fd, new.mode)
            if sync:
                os.fsync(fd)
        finally:
            os.close(fd)
        return
    with workspace.parent(step.temp) as (folder, name):
        if new.type == "link":
            os.symlink(os.fsdecode(workspace.blobs.read(new.hash)), name, dir_fd=folder)
        else:
            os.mkdir(name, 0o700, dir_fd=folder)
    if new.type == "dir":
        chmod_folder(workspace, step.temp, new.mode)


def _inherit(workspace: Workspace, path: str, fd: int) -> None:
    """Owner, group and attributes (ACLs among them) of the file being replaced, as far as we may set them."""
    old = workspace.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        was, now = os.fstat(old), os.fstat(fd)
        if (was.st_uid, was.st_gid) != (now.st_uid, now.st_gid):
            with contextlib.suppress(OSError):
                os.fchown(fd, -1, was.st_gid)
                os.fchown(fd, was.st_uid, -1)
        with contextlib.suppress(OSError, AttributeError):
            for name in os.listxattr(old):
                if name.startswith(("user.", "system.posix_acl")):
                    os.setxattr(fd, name, os.getxattr(old, name))
        # Python trusts a .pyc whose source has the same size and the same whole second.
        looks_alike = was.st_size == now.st_size and 0 <= int(was.st_mtime) - int(now.st_mtime) < 2
        # An index that was dated ahead would vouch for a file that is edited in this second.
        if looks_alike and git.role(path, False) != "index":
            os.utime(fd, (int(was.st_mtime) + 1,) * 2)
    finally:
        os.close(old)


def chmod_folder(workspace: Workspace, path: str, mode: int, *, sync: bool = False) -> None:
    fd = workspace.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fchmod(fd, mode)
        if sync:
            os.fsync(fd)
    finally:
        os.close(fd)


def _move(workspace: Workspace, source: str, target: str, *, exchange: bool = False) -> bool:
    """Never replaces. False when asked for an exchange that the system cannot make."""
    folder, _, name = target.rpartition("/")
    with workspace.parent(source) as here:
        is_beside = parent(source) == folder
        with contextlib.nullcontext((here[0], name)) if is_beside else workspace.parent(target) as there:
            if exchange:
                return syscalls.exchange(*here, *there)
            syscalls.rename_to_new(*here, *there)
    return True


def _flip(workspace: Workspace, step: Swap, incoming: Entry | None, outgoing: Entry | None) -> None:
    path = step.change.path
    if outgoing is None:
        _move(workspace, step.temp, path)
    elif incoming is None:
        _move(workspace, path, step.temp)
    elif not _move(workspace, step.temp, path, exchange=True):
        _move(workspace, path, step.aside)
        _move(workspace, step.temp, path)
        _move(workspace, step.aside, step.temp)


def _holds(workspace: Workspace, path: str, entry: Entry | None) -> bool:
    """A folder counts only while it is empty."""
    return workspace.entry(path) == entry and not (is_dir(entry) and workspace.names(path))


def _swap(workspace: Workspace, step: Swap, incoming: Entry | None, outgoing: Entry | None) -> bool:
    """Put `incoming` in place of `outgoing`. False, with nothing changed, if something else is there."""
    if _changes_mode_only(step.change):
        if incoming is None or workspace.entry(step.change.path) != outgoing:
            return False
        chmod_folder(workspace, step.change.path, incoming.mode)
        return True
    try:
        _flip(workspace, step, incoming, outgoing)
    except (FileExistsError, FileNotFoundError, NotADirectoryError):
        return False
    if outgoing is None or _holds(workspace, step.temp, outgoing):
        return True
    _flip(workspace, step, outgoing, incoming)
    return False


def forward(workspace: Workspace, step: Swap) -> bool:
    return _swap(workspace, step, step.change.new, step.change.old)


def backward(workspace: Workspace, step: Swap) -> None:
    """Take the step back if it was taken, unless a person has saved the path since."""
    change = step.change
    if workspace.stat(step.aside):  # stopped in the middle of a three-name swap
        with contextlib.suppress(FileExistsError):
            _move(workspace, step.aside, change.path if workspace.stat(step.temp) else step.temp)
    if _changes_mode_only(change):
        _swap(workspace, step, change.old, change.new)
        return
    displaced = workspace.stat(step.temp) or change.old is None
    if not displaced or _holds(workspace, step.temp, change.new):
        return  # it was never taken
    if _holds(workspace, change.path, change.new):
        _swap(workspace, step, change.old, change.new)


def _remove(workspace: Workspace, path: str, held: Entry | Node) -> None:
    with workspace.parent(path) as (folder, name):
        (os.rmdir if is_dir(held) else os.unlink)(name, dir_fd=folder)


def abandon(workspace: Workspace, step: Swap) -> None:
    """Remove what `prepare` wrote, whole or not."""
    if held := workspace.stat(step.temp):
        _remove(workspace, step.temp, held)


def clean(workspace: Workspace, step: Swap) -> str | None:
    """Remove the temporary names. Should one hold a person's save, keep that and return its new name."""
    kept = None
    for temp in (step.temp, step.aside):
        held = workspace.entry(temp)
        if held is None:
            continue
        expected = held in (step.change.old, step.change.new)
        if expected and not (is_dir(held) and workspace.names(temp)):
            _remove(workspace, temp, held)
        else:
            folder, _, name = temp.rpartition(".agentguard-")
            kept = f"{folder}{os.path.basename(step.change.path)[:50]}.saved-{name}"
            _move(workspace, temp, kept)
    return kept
