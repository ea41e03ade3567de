"""Write through a run's own mounts, so that its watchers see the files change.

The run can change any path at any moment, and plant links. So no link is followed, and what a write displaces
is checked again.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from agentguard.core.apply import read_only, swap
from agentguard.core.backend import RunView
from agentguard.core.files import Change, Entry, is_dir, join, parent, parents
from agentguard.core.files.writers import leased

_PASSING = re.compile(r"\.agentguard-[0-9a-f]{8}(?:-[0-9]+)?x?")
_RECENT_NS = 10**9
_OPENING_SECONDS = 0.005  # for a writer that has found the old file, and has yet to open it


def is_passing(path: str) -> bool:
    """Whether it is a temporary name, of ours or of an apply."""
    return _PASSING.fullmatch(os.path.basename(path)) is not None


def push(view: RunView, changes: list[Change]) -> set[str]:
    """`changes` are sorted, and `old` is what the run has. Returns the paths that it changed meanwhile."""
    steps = [swap.Swap(change, "") for change in changes + read_only.around(view, changes)]
    lifted = [step.change for step in read_only.lift(view, steps)]
    # What goes, goes from the leaves up. What comes, comes from the top down.
    going = [change._replace(new=None) for change in reversed(lifted) if _makes_way(change)]
    coming = [change._replace(old=None) if _makes_way(change) else change for change in lifted if change.new]
    failed = {change.path for change in (*going, *coming) if not _try(view, change)}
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


def _try(view: RunView, change: Change) -> bool:
    with suppress(OSError):  # such as a folder that the run has removed, filled, or made a link
        return _write_folder(view, change) if is_dir(change.old or change.new) else _write(view, change)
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


def _write(view: RunView, change: Change) -> bool:
    step = swap.Swap(change, join(parent(change.path), f".agentguard-{os.urandom(4).hex()}"))
    try:
        swap.prepare(view, step, sync=False)
    except BaseException:
        swap.abandon(view, step)
        raise
    try:
        return _swap_unless_in_use(view, step)
    finally:
        swap.clean(view, step)


def _swap_unless_in_use(view: RunView, step: swap.Swap) -> bool:
    """Whoever has the old file open for writing would go on to write where nobody looks."""
    path = step.change.path
    written = view.written.stat(path)
    with leased(view.written, path) as is_wanted:
        # Also for the workspace's file: a swap that is taken back leaves a copy, which seems the run's own.
        if view.entry(path) != step.change.old:
            return False
        if (is_wanted and is_wanted()) or not swap.forward(view, step):
            return False
        if written and time.time_ns() - written.mtime_ns < _RECENT_NS and written.type == "file":
            time.sleep(_OPENING_SECONDS)
        if is_wanted is None:  # the swap has only just made it a file of the run's own
            try:
                with leased(view.written, step.temp):
                    return True
            except BlockingIOError:
                pass
        elif not is_wanted():
            return True
        swap.backward(view, step)
        return False
