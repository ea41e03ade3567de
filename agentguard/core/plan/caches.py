"""Where a plan's commands keep their caches, and for how long.

No review shows a cache, and a cache can hold code. So each kind of command writes to a folder of its own,
and only what the network's kind wrote is ever seen by another kind or, after approval, by another plan.

plans/NAME/caches/KIND/ID/      a folder for each cache. Once dropped, it comes back under a new ID, so a
                                job that outlives a rejection has nowhere to put what it wrote
plans/NAME/caches/basis         see basis.py
downloads/ID/                   what commands with the network wrote in plans that were approved, oldest first
downloads/ID.offline/           the same, if one had run code that never landed: for ordinary commands only
cache.runs/                     what running commands write to, and dropped caches that one still has open
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal, get_args

from agentguard.base.storage import locked, remove_tree
from agentguard.core.files import Change
from agentguard.core.plan.basis import Basis
from agentguard.core.plan.notes import new_id

Kind = Literal["ordinary", "secret", "network"]
PRIVATE = "private"  # the cache that a command finds in XDG_CACHE_HOME
OFFLINE = ".offline"
AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
_WRITERS = "writers.lock"


class Caches:
    """Whoever drops or approves them holds the plan's `writing()`."""

    def __init__(self, state: str, plan_folder: str) -> None:
        self.folder = f"{plan_folder}/caches"
        self.downloads = f"{state}/downloads"
        self.runs = f"{state}/cache.runs"
        self.basis = Basis(f"{self.folder}/basis")

    def current(self, kind: Kind) -> str | None:
        with suppress(FileNotFoundError):
            if names := os.listdir(f"{self.folder}/{kind}"):
                return f"{self.folder}/{kind}/{min(names)}"
        return None

    def private(self, kind: Kind) -> str:
        """For `Job.cache`. The kind's other caches lie beside it."""
        folder = self.current(kind) or f"{self.folder}/{kind}/{new_id()}"
        os.makedirs(f"{folder}/{PRIVATE}", 0o700, exist_ok=True)
        return f"{folder}/{PRIVATE}"

    def approve(self, applied: Iterable[Change], *, is_whole: bool) -> None:
        self.basis.note_applied(applied)
        if is_whole:  # so what is left of the basis will never land
            if self.basis.has_code():
                self._move_downloads(OFFLINE)
                self._drop(("network",))  # a job may still be running that code
            self.basis.clear()
        self.share_downloads()

    def share_downloads(self) -> None:
        """With the workspace's other plans, unless they depend on something that is yet to be approved."""
        if self.basis.is_empty():
            self._move_downloads("")

    def _move_downloads(self, suffix: str) -> None:
        if (folder := self.current("network")) is None:
            return
        # A job that writes straight to it comes here again when it ends.
        with suppress(BlockingIOError), without_writers(folder):
            if filled := [name for name in caches_in(folder) if _holds_anything(f"{folder}/{name}")]:
                with self.arranging_downloads():
                    os.mkdir(shared := f"{self.downloads}/{new_id()}{suffix}", 0o700)
                    for name in filled:
                        os.rename(f"{folder}/{name}", f"{shared}/{name}")

    def arranging_downloads(self) -> AbstractContextManager[None]:
        os.makedirs(self.downloads, 0o700, exist_ok=True)
        return locked(f"{self.downloads}/")

    def distrust_downloads(self) -> None:
        """All of the workspace's, since no record says which of them an approval that is taken back added."""
        with self.arranging_downloads():
            for name in sorted(os.listdir(self.downloads)):
                os.rename(f"{self.downloads}/{name}", f"{self.downloads}/{new_id()}{OFFLINE}")

    def drop_all_but_downloads(self) -> None:
        self._drop(("ordinary", "secret"))

    def drop(self) -> None:
        self._drop(get_args(Kind))
        self.basis.clear()
        with suppress(OSError):  # `try` takes no lock, and may have begun anew
            for name in os.listdir(self.folder):
                os.rmdir(f"{self.folder}/{name}")
            os.rmdir(self.folder)

    def _drop(self, kinds: Iterable[Kind]) -> None:
        """What a job or `try` still writes to is not safe to walk, so each is first moved away."""
        if not os.path.isdir(self.folder):
            return
        os.makedirs(self.runs, 0o700, exist_ok=True)
        moved = []
        for kind in kinds:
            while folder := self.current(kind):
                moved.append(f"{self.runs}/{new_id()}")
                os.rename(folder, moved[-1])
        for folder in moved:
            remove_if_abandoned(folder)


def caches_in(folder: str) -> set[str]:
    with suppress(FileNotFoundError):
        return set(os.listdir(folder)) - {_WRITERS}
    return set()


def in_use(folder: str) -> AbstractContextManager[None]:
    """Held while a sandbox has the folder's caches. If they are dropped, it keeps them until it ends."""
    return locked(f"{folder}/", fcntl.LOCK_SH)


@contextmanager
def written_directly(cache: str) -> Iterator[None]:
    """Held while a command can write to `cache`, or to one beside it, with no overlay between."""
    folder = os.path.dirname(cache)
    with in_use(folder), locked(f"{folder}/{_WRITERS}", fcntl.LOCK_SH):
        yield


def without_writers(folder: str) -> AbstractContextManager[None]:
    """Raises `BlockingIOError` while a command could put a link in the host's way."""
    return locked(f"{folder}/{_WRITERS}", AT_ONCE)


def remove_if_abandoned(folder: str) -> None:
    with suppress(OSError), locked(f"{folder}/", AT_ONCE):
        remove_tree(folder)


def _holds_anything(folder: str) -> bool:
    os.chmod(folder, 0o700)  # whatever mode the last command gave it
    return bool(os.listdir(folder))
