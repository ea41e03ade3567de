"""Change many paths, all or none, whatever fails and whenever.

A journal in the state folder lists the steps. Its name is the phase, since a rename needs no free space:

    preparing   temporary files are being written; recovery deletes them
    swapping    paths are being swapped; recovery swaps them back
    done        every path is new and on disk; recovery finishes the bookkeeping

The caller holds the lock that lets one process at a time do this.
"""

import contextlib
import errno
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from agentguard.base.display import visible_line
from agentguard.base.storage import load, remove_tree, save, sync_path, write_all
from agentguard.core import git
from agentguard.core.apply import read_only, swap
from agentguard.core.apply.swap import Swap
from agentguard.core.files import Change, Entry, Workspace, is_dir, join, parent, parents, syscalls
from agentguard.core.files.writers import writers_of
from agentguard.core.plan.conflicts import conflict_error, held_error
from agentguard.core.plan.store import FORMAT
from agentguard.errors import Conflict, Failed, GuardError, shortage_as_os_error
from agentguard.results import as_guard_error

_PHASES = ("done", "swapping", "preparing")
_RANKS = {"object": 0, "ref": 2}  # a ref must never name an object that is not there yet
_FEW = 16  # up to here each file is synced; past it, one sync of the file system is quicker
_MANY, _CLEANERS = 200, 4


class Journal(Struct, frozen=True):
    id: str
    steps: list[Swap]
    locks: list[str]
    purpose: dict[str, Any]  # the caller's, handed back when the outcome is known


class Settlement(NamedTuple):
    made: list[Change] | None  # None: they were taken back
    kept: list[str]  # people's saves that were set aside
    was_cut_short: bool  # by a signal or a crash, so nobody has been given an error


Settle = Callable[[dict[str, Any], Settlement], None]  # is told the purpose, and may be told twice


def interrupted(state: str) -> bool:
    """Also true while another process is applying."""
    return os.access(f"{state}/journal", os.F_OK)


def _order(change: Change) -> tuple[int, int]:
    """Folders come before their contents and go after them."""
    depth = change.path.count("/")
    if is_dir(change.new):
        return -1, depth
    if is_dir(change.old):
        return 3, -depth
    if change.new is None and git.role_of(change) == "data":
        return 2, 1  # a reftable goes only once the list no longer names it
    return _RANKS.get(git.role_of(change) or "", 1), 0


def _make_journal(workspace: Workspace, changes: list[Change], purpose: dict[str, Any]) -> Journal:
    name = os.urandom(4).hex()
    passing = {change.path for change in changes if is_dir(change.old) != is_dir(change.new)}
    locks = {git.lock_for(change.path) for change in changes if not change.is_folder}
    steps = []
    for number, change in enumerate(sorted(changes + read_only.around(workspace, changes), key=_order)):
        anchor = next((folder for folder in parents(change.path) if folder not in passing), "")
        steps.append(Swap(change, join(anchor, f".agentguard-{name}-{number}")))
    return Journal(name, steps, sorted(it for it in locks if it and parent(it) not in passing), purpose)


def apply(
    workspace: Workspace, state: str, changes: list[Change], purpose: dict[str, Any], settle: Settle
) -> None:
    journal = _make_journal(workspace, changes, purpose)
    is_done = False
    try:
        os.mkdir(f"{state}/journal", 0o700)
        sync_path(state)
        save(f"{state}/journal/preparing", journal, FORMAT, sync=True)
        with _in(workspace):
            steps = read_only.lift(workspace, journal.steps)
            for path in journal.locks:
                _lock(workspace, path, journal.id)
            for step in steps:
                swap.prepare(workspace, step, sync=len(changes) <= _FEW)
        _sync_displaced(workspace, changes)
        _sync(workspace, steps)
        _enter(state, "preparing", "swapping")
        with _in(workspace):
            for step in steps:
                if not swap.forward(workspace, step):
                    hint = "it was saved just now; look at `status` and try again."
                    raise conflict_error([step.change.path], hint)
        _check_let_go(workspace, steps)
        _sync(workspace, steps)
        _enter(state, "swapping", "done")
        is_done = True
        _conclude(workspace, state, journal, _clean(workspace, steps), True, settle)
    except BaseException as error:
        is_fault = isinstance(error, Exception)
        is_done = is_done or os.access(f"{state}/journal/done", os.F_OK)
        try:
            with shortage_as_os_error():
                recover(workspace, state, settle, was_cut_short=not is_fault)
        except (GuardError, OSError) as again:  # the journal stays, and the next call tries again
            is_mixed = os.access(f"{state}/journal/swapping", os.F_OK)
            for path in () if is_mixed else journal.locks:
                with contextlib.suppress(OSError):
                    _unlock(workspace, path, journal.id)
            if is_fault and (is_done or is_mixed):
                raise _unfinished(as_guard_error(again), is_done=is_done) from None
        if not (is_done and is_fault):
            raise


def _clean(workspace: Workspace, steps: list[Swap]) -> list[str | None]:
    """To free a file's blocks can wait for the disk, so many are freed at once."""
    if len(steps) <= _MANY:
        return [swap.clean(workspace, step) for step in steps]
    from concurrent.futures import ThreadPoolExecutor

    going: dict[str, dict[str, Entry]] = defaultdict(dict)
    kept = [swap.clean(workspace, step, going[parent(step.temp)]) for step in steps]
    with ThreadPoolExecutor(_CLEANERS) as pool:
        list(pool.map(partial(swap.remove_all, workspace), filter(None, going.values())))
    return kept


def _unfinished(error: GuardError, *, is_done: bool) -> Failed:
    extent, rest = ("All", "records that") if is_done else ("Some", "takes them back")
    message = f"{error.message}. {extent} changes are in place, and the next agentguard command {rest}"
    return Failed(error.code, message, error.hint)


def _check_let_go(workspace: Workspace, steps: list[Swap]) -> None:
    """A file may have been opened since the caller looked. Now that it is displaced, it no longer can be."""
    paths = {temp: change.path for change, temp in steps if change.old and change.old.type == "file"}
    if held := writers_of(workspace, paths):
        raise held_error({paths[temp]: writer for temp, writer in held.items()})


@contextlib.contextmanager
def _in(workspace: Workspace) -> Iterator[None]:
    """A call on a descriptor names no folder, and so no disk."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and not os.path.isabs(str(error.filename)):
            error.filename = workspace.path
        raise


def recover(workspace: Workspace, state: str, settle: Settle, *, was_cut_short: bool = True) -> None:
    for phase in _PHASES:
        path = f"{state}/journal/{phase}"
        if os.access(path, os.F_OK):
            journal = load(path, Journal, FORMAT)
            kept = _finish(workspace, state, read_only.lift(workspace, journal.steps), phase)
            return _conclude(workspace, state, journal, kept, phase == "done", settle, was_cut_short)
    return remove_tree(f"{state}/journal")


def _finish(workspace: Workspace, state: str, steps: list[Swap], phase: str) -> list[str | None]:
    kept = []
    if phase == "swapping":
        for step in reversed(steps):
            swap.backward(workspace, step)
        # What an addition left has to outlast this phase: its absence would read as "swapped in".
        kept += [swap.clean(workspace, step) for step in steps if step.change.old]
        _sync(workspace, steps)
        _enter(state, "swapping", "preparing")
    for step in steps:
        if phase == "preparing":
            swap.abandon(workspace, step)
        else:
            kept.append(swap.clean(workspace, step))
    return kept


def _conclude(
    workspace: Workspace,
    state: str,
    journal: Journal,
    kept: list[str | None],
    done: bool,
    settle: Settle,
    was_cut_short: bool = False,
) -> None:
    made = [step.change for step in journal.steps if step.change.old != step.change.new] if done else None
    with contextlib.suppress(OSError, MemoryError):  # only a cache is lost
        for path, data in git.refreshed_indexes(workspace, made or []):
            _replace_index(workspace, path, data, journal.id)
    for path in journal.locks:
        _unlock(workspace, path, journal.id)
    read_only.put_back(workspace, journal.steps, done)
    settle(journal.purpose, Settlement(made, list(filter(None, kept)), was_cut_short))
    remove_tree(f"{state}/journal")


def _replace_index(workspace: Workspace, path: str, data: bytes, owner: str) -> None:
    if not _is_ours(workspace, f"{path}.lock", owner):
        return
    temp = f".agentguard-{owner}-index"
    with workspace.parent(path) as (folder, name):
        try:
            old = os.stat(name, dir_fd=folder)
            fd = workspace.open(join(parent(path), temp), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            with open(fd, "wb", buffering=0):
                write_all(fd, data)
                with contextlib.suppress(PermissionError):
                    os.fchown(fd, old.st_uid, old.st_gid)
                os.fchmod(fd, stat.S_IMODE(old.st_mode))
                # Git believes an entry only if it is older than the index, so the index gets no younger.
                os.utime(fd, ns=(old.st_atime_ns, old.st_mtime_ns))
                os.fsync(fd)
            os.rename(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temp, dir_fd=folder)


def _enter(state: str, old: str, new: str) -> None:
    os.rename(f"{state}/journal/{old}", f"{state}/journal/{new}")
    sync_path(f"{state}/journal")


def _sync_displaced(workspace: Workspace, changes: list[Change]) -> None:
    """Undo's copies must be on disk before the originals go."""
    if len(changes) <= _FEW:
        for hash in {change.old.hash for change in changes if change.old and change.old.hash}:
            sync_path(workspace.blobs.path(hash))
        sync_path(workspace.blobs.folder)
        return
    fd = os.open(workspace.blobs.folder, os.O_RDONLY)
    try:
        if os.fstat(fd).st_dev != os.fstat(workspace.root.fd).st_dev:
            syscalls.sync_filesystem(fd)
    finally:
        os.close(fd)


def _sync(workspace: Workspace, steps: list[Swap]) -> None:
    devices = set()
    folders = {parent(path) for step in steps for path in (step.temp, step.change.path)}
    for folder in folders | {""}:
        if not is_dir(workspace.stat(folder)):
            continue
        fd = workspace.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if len(steps) <= _FEW:
                os.fsync(fd)
            elif (device := os.fstat(fd).st_dev) not in devices:
                devices.add(device)
                syscalls.sync_filesystem(fd)
        finally:
            os.close(fd)


def _lock(workspace: Workspace, path: str, owner: str) -> None:
    """Git takes any name here for a lock. A link gets its content in the same step, so we can know ours."""
    try:
        with workspace.parent(path) as (folder, name):
            os.symlink(f"agentguard-{owner}", name, dir_fd=folder)
    except FileExistsError:
        hint = "try again when git has finished. If none is running, delete that file."
        raise Conflict("git_busy", f"git holds {visible_line(path)}; nothing was written", hint) from None


def _is_ours(workspace: Workspace, lock: str, owner: str) -> bool:
    node = workspace.stat(lock)
    return node is not None and node.type == "link" and workspace.readlink(lock) == f"agentguard-{owner}"


def _unlock(workspace: Workspace, path: str, owner: str) -> None:
    if _is_ours(workspace, path, owner):
        with workspace.parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)
