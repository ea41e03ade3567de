"""The steps that change one path in the workspace, and take the change back.

New content is written whole under a temporary name and then swapped with the path, so the temporary name
holds what was displaced. That is checked again, and deleted only while it is what the change expected. Which
side is where can be read off the disk, so every step can be repeated after a crash.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from agentguard.base.storage import write_content
from agentguard.core.files import Change, Disk, Entry, Node, is_dir, parent, syscalls

_SECOND = 10**9


class Swap(NamedTuple):
    change: Change
    temp: str  # in the nearest folder above that is there both before and after

    @property
    def aside(self) -> str:
        """The third name that a swap needs where the system has no exchange."""
        return self.temp + "x"


def _changes_mode_only(change: Change) -> bool:
    return is_dir(change.old) and is_dir(change.new)


def prepare(disk: Disk, step: Swap, *, sync: bool) -> None:
    new = step.change.new
    if new is None or _changes_mode_only(step.change):
        return
    if new.type == "file":
        fd = disk.open(step.temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            write_content(fd, disk.blobs.stream(new.hash))
            if step.change.old and step.change.old.type == "file":
                _inherit(disk, step.change.path, fd)
            os.fchmod(fd, new.mode)
            _date(disk, step.change, fd)
            if sync:
                os.fsync(fd)
        finally:
            os.close(fd)
        return
    with disk.parent(step.temp) as (folder, name):
        if new.type == "link":
            os.symlink(os.fsdecode(disk.blobs.read(new.hash)), name, dir_fd=folder)
        else:
            os.mkdir(name, 0o700, dir_fd=folder)
    if new.type == "dir":
        chmod_folder(disk, step.temp, new.mode)


def _date(disk: Disk, change: Change, fd: int) -> None:
    mtime = change.mtime_ns
    if change.path.endswith(".py") and change.new and (was := disk.stat(change.path)):
        # Python trusts a .pyc whose source has the same size and the same whole second.
        second = was.mtime_ns // _SECOND
        if was.size == change.new.size and 0 <= second - (mtime or time.time_ns()) // _SECOND < 2:
            mtime = (second + 1) * _SECOND
    if mtime:
        os.utime(fd, ns=(mtime, mtime))


def _inherit(disk: Disk, path: str, fd: int) -> None:
    """Owner, group and attributes (ACLs among them) of the file being replaced, as far as we may set them."""
    old = disk.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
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
    finally:
        os.close(old)


def chmod_folder(disk: Disk, path: str, mode: int, *, sync: bool = False) -> None:
    fd = disk.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fchmod(fd, mode)
        if sync:
            os.fsync(fd)
    finally:
        os.close(fd)


def _move(disk: Disk, source: str, target: str, *, exchange: bool = False) -> bool:
    """Never replaces. False when asked for an exchange that the system cannot make."""
    folder, _, name = target.rpartition("/")
    with disk.parent(source) as here:
        is_beside = parent(source) == folder
        with contextlib.nullcontext((here[0], name)) if is_beside else disk.parent(target) as there:
            if exchange:
                return syscalls.exchange(*here, *there)
            syscalls.rename_to_new(*here, *there)
    return True


def _flip(disk: Disk, step: Swap, incoming: Entry | None, outgoing: Entry | None) -> None:
    path = step.change.path
    if outgoing is None:
        _move(disk, step.temp, path)
    elif incoming is None:
        _move(disk, path, step.temp)
    elif not _move(disk, step.temp, path, exchange=True):
        _move(disk, path, step.aside)
        _move(disk, step.temp, path)
        _move(disk, step.aside, step.temp)


def _holds(disk: Disk, path: str, entry: Entry | None) -> bool:
    """A folder counts only while it is empty."""
    return disk.entry(path) == entry and not (is_dir(entry) and disk.names(path))


def _swap(disk: Disk, step: Swap, incoming: Entry | None, outgoing: Entry | None) -> bool:
    """Put `incoming` in place of `outgoing`. False, with nothing changed, if something else is there."""
    if _changes_mode_only(step.change):
        if incoming is None or disk.entry(step.change.path) != outgoing:
            return False
        chmod_folder(disk, step.change.path, incoming.mode)
        return True
    try:
        _flip(disk, step, incoming, outgoing)
    except (FileExistsError, FileNotFoundError, NotADirectoryError):
        return False
    if outgoing is None or _holds(disk, step.temp, outgoing):
        return True
    _flip(disk, step, outgoing, incoming)
    return False


def forward(disk: Disk, step: Swap) -> bool:
    return _swap(disk, step, step.change.new, step.change.old)


def backward(disk: Disk, step: Swap) -> None:
    """Take the step back if it was taken, unless a person has saved the path since."""
    change = step.change
    if disk.stat(step.aside):  # stopped in the middle of a three-name swap
        with contextlib.suppress(FileExistsError):
            _move(disk, step.aside, change.path if disk.stat(step.temp) else step.temp)
    if _changes_mode_only(change):
        _swap(disk, step, change.old, change.new)
        return
    displaced = disk.stat(step.temp) or change.old is None
    if not displaced or _holds(disk, step.temp, change.new):
        return  # it was never taken
    if _holds(disk, change.path, change.new):
        _swap(disk, step, change.old, change.new)


def remove_all(disk: Disk, held: Mapping[str, Entry | Node]) -> None:
    """They are all in one folder."""
    with disk.parent(next(iter(held))) as (folder, _):
        for path, entry in held.items():
            (os.rmdir if is_dir(entry) else os.unlink)(os.path.basename(path), dir_fd=folder)


def abandon(disk: Disk, step: Swap) -> None:
    """Remove what `prepare` wrote, whole or not."""
    if held := disk.stat(step.temp):
        remove_all(disk, {step.temp: held})


def clean(disk: Disk, step: Swap, later: dict[str, Entry] | None = None) -> str | None:
    """Remove the temporary names. Should one hold a person's save, keep that and return its new name.

    With `later`, those that can go are added to that, for `remove_all`.
    """
    kept = None
    for temp in (step.temp, step.aside):
        held = disk.entry(temp)
        if held is None:
            continue
        expected = held in (step.change.old, step.change.new)
        can_go = expected and not (is_dir(held) and disk.names(temp))
        if can_go and later is not None:
            later[temp] = held
        elif can_go:
            remove_all(disk, {temp: held})
        else:
            folder, _, name = temp.rpartition(".agentguard-")
            kept = f"{folder}{os.path.basename(step.change.path)[:50]}.saved-{name}"
            _move(disk, temp, kept)
    return kept
