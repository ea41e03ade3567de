"""Write through a run's own mounts, so that its watchers see the files change.

The run can change any path at any moment, and plant links. So no link is followed, and what a write displaces
is checked again.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress

from agentguard.core import git
from agentguard.core.apply import read_only, swap
from agentguard.core.backend import RunView
from agentguard.core.files import Change, Entry, is_dir, join, parent, parents
from agentguard.core.files.writers import is_open, leased

_PASSING = re.compile(r"\.agentguard-[0-9a-f]{8}(?:-[0-9]+)?x?")
_RECENT_NS = 10**9
# For a writer that has found the old file, and has yet to open it. No lease shows one, so what it writes
# after a longer stall is lost, as with any save by rename. To write in place instead, under a lease, would
# fail each reader that opens without blocking, and a kill would leave the file half written.
_OPENING_SECONDS = 0.005


def is_passing(path: str) -> bool:
    """Whether it is a temporary name, of ours or of an apply."""
    return _PASSING.fullmatch(os.path.basename(path)) is not None


def push(view: RunView, changes: list[Change], moved: Container[str] = ()) -> set[str]:
    """`changes` are sorted, and `old` is what the run has. Returns the paths that it changed meanwhile.

    The files at the paths in `moved` have another name in the workspace now, and so cannot be kept.
    """
    steps = [swap.Swap(change, "") for change in changes + read_only.around(view, changes)]
    lifted = [step.change for step in read_only.lift(view, steps)]
    # What goes, goes from the leaves up. What comes, comes from the top down.
    going = [change._replace(new=None) for change in reversed(lifted) if _makes_way(change)]
    coming = [change._replace(old=None) if _makes_way(change) else change for change in lifted if change.new]
    failed = {change.path for change in (*going, *coming) if not _try(view, change, change.path not in moved)}
    for step in steps:
        read_only.put_back(view, [step], done=step.change.path not in failed)
    view.pushed |= {change.path for change in changes} - failed
    return failed


def tell_of_removal(view: RunView, path: str) -> None:
    """For a path that has already gone from the view, with no event. A link to itself takes no write."""
    target = os.fsencode(os.path.basename(path))
    link = Entry("link", 0o777, view.blobs.put(target), len(target))
    if _try(view, Change(path, None, link)):
        _try(view, Change(path, link, None))
        view.pushed.add(path)


def replace_by_copy(view: RunView, path: str) -> bool:
    """Of a file that the run has of its own. A copy of the workspace's would pass for the run's work."""
    with suppress(OSError):
        if (node := view.written.stat(path)) and node.type == "file":
            entry = view.entry(path, keep=True)
            return _write(view, Change(path, entry, entry, node.mtime_ns), keeps_file=False)
    return False


def remove_unread(view: RunView, path: str) -> None:
    """For a secret, which a swap would copy to a name that the run can see."""
    with suppress(OSError), view.parent(path) as (folder, name):
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            shutil.rmtree(name, dir_fd=folder)
    view.pushed.add(path)


@contextmanager
def opened_above(view: RunView, path: str) -> Iterator[None]:
    """A folder that is closed to its owner stops us, while the run can open it whenever it likes."""
    with ExitStack() as modes:
        for folder in sorted(parents(path)):
            node = view.stat(folder)
            if node and is_dir(node) and node.mode & stat.S_IRWXU != stat.S_IRWXU:
                fd = view.open(folder, os.O_PATH | os.O_DIRECTORY)
                modes.callback(os.close, fd)
                with suppress(PermissionError):  # it is another's
                    os.chmod(f"/proc/self/fd/{fd}", node.mode | stat.S_IRWXU)
                    modes.callback(os.chmod, f"/proc/self/fd/{fd}", node.mode)
        yield


def _makes_way(change: Change) -> bool:
    """It removes the path, or puts a folder in place of a file or the reverse, which takes two steps."""
    return change.old is not None and (change.new is None or is_dir(change.old) != is_dir(change.new))


def _try(view: RunView, change: Change, keeps_file: bool = False) -> bool:
    with suppress(OSError):  # such as a folder that the run has removed, filled, or made a link
        return (
            _write_folder(view, change)
            if is_dir(change.old or change.new)
            else _write(view, change, keeps_file)
        )
    return False


def _write_folder(view: RunView, change: Change) -> bool:
    """An overlay cannot rename a lower layer's folder, so this is no swap."""
    with view.parent(change.path) as (folder, name):
        if change.new is None:
            os.rmdir(name, dir_fd=folder)
            return True
        if change.old is None:
            os.mkdir(name, 0o700, dir_fd=folder)
    swap.chmod_folder(view, change.path, change.new.mode)  # which is an event, even for the same mode
    return True


def _write(view: RunView, change: Change, keeps_file: bool) -> bool:
    step = swap.Swap(change, join(parent(change.path), f".agentguard-{os.urandom(4).hex()}"))
    try:
        swap.prepare(view, step, sync=False)
    except BaseException:
        swap.abandon(view, step)
        raise
    try:
        written = view.written.stat(change.path)
        is_hot = bool(written and written.type == "file" and time.time_ns() - written.mtime_ns < _RECENT_NS)
        if not _swap_unless_in_use(view, step, is_hot):
            return False
        with suppress(OSError):
            if keeps_file and _refill(view, step):
                _swap_unless_in_use(view, step._replace(change=change._replace(old=change.new)), is_hot)
        return True
    finally:
        swap.clean(view, step)


def _refill(view: RunView, step: swap.Swap) -> bool:
    """Give the displaced file the new content too, unless it is in use, so that it can take its place again.

    A watch is on a file and not on its name, and some, such as that of `node --watch`, are set only once.
    A plain write would keep the file too, but could be read half done, or be cut short by a kill.
    """
    path, old, new = step.change[:3]
    if not (old and new and old.type == new.type == "file") or git.role(path, False):
        return False
    node = view.stat(path)
    if not node or is_open(view.written, step.temp) or view.entry(step.temp) != old:
        return False
    with open(view.open(step.temp, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
        if os.fstat(file.fileno()).st_nlink > 1:
            return False
        try:
            file.truncate()
            file.writelines(view.blobs.stream(new.hash))
            file.flush()
            os.fchmod(file.fileno(), new.mode)
            os.utime(file.fileno(), ns=(node.mtime_ns, node.mtime_ns))
        except BaseException:
            swap.abandon(view, step)
            raise
    return True


def _swap_unless_in_use(view: RunView, step: swap.Swap, is_hot: bool) -> bool:
    """Whoever has the old file open for writing would go on to write where nobody looks."""
    path = step.change.path
    with leased(view.written, path) as is_wanted:
        # Also for the workspace's file: a swap that is taken back leaves a copy, which seems the run's own.
        if view.entry(path) != step.change.old:
            return False
        if (is_wanted and is_wanted()) or not swap.forward(view, step):
            return False
        if is_hot:
            time.sleep(_OPENING_SECONDS)
        if is_wanted is None:  # the swap has only just made it a file of the run's own
            try:
                with leased(view.written, step.temp):
                    return True
            except BlockingIOError:
                pass
        elif not is_wanted():
            return True
        # If the run has written on top of the new file already, that stays, and so it has been shown.
        back = step._replace(change=Change(path, step.change.new, step.change.old))
        return not (view.entry(path) == step.change.new and swap.forward(view, back))
