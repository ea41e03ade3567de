"""Read a lasting run's changes, also while it runs.

It can change its upper folder at any moment, so each step here starts from a folder that is held open.
"""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from agentguard.base import file_clock
from agentguard.core.backend import Snapshot
from agentguard.core.files import Entry, Node, Root, is_dir, parents
from agentguard.sandbox.effects.capture import effects_of
from agentguard.sandbox.effects.tree import Tree
from agentguard.sandbox.overlay.layers import Layers
from agentguard.sandbox.overlay.upper import Upper, UpperFolder, listing_of
from agentguard.sandbox.protocol import Job


class LastingUpper(Upper):
    """It holds all that the run ever changed, and the view has some of that already."""

    def __init__(
        self, job: Job, layers: Layers, base: str, stored: dict[str, tuple[Node, Entry]] | None
    ) -> None:
        """While it runs, `stored` has what each file held when it was last read."""
        super().__init__(job, layers, base)
        self._running, self._stored = stored is not None, {} if stored is None else stored
        self._settled = file_clock.earliest()
        self._unread: set[str] = set()  # locked, or in motion: the plan keeps what it had of these

    def snapshot(self, added: Iterable[str], room: int) -> Snapshot:
        top, areas = Root(self._base), self._job.view.workspace.tops
        if not all(top.stat(self._place(root)) for root in areas):  # it never started
            return Snapshot({}, [], [])
        for root in areas:
            room -= sum(self._scan(root))
        too_large = []
        for path in sorted(self._changed, key=lambda path: -self._changed[path].size) if room < 0 else ():
            if room < 0 and not is_dir(self._changed[path]):
                room += self._changed.pop(path).size
                too_large.append(path)
        # A file that no lower layer has goes without a whiteout.
        readable = (path for path in added if self._unread.isdisjoint(parents(path)))
        gone = [*self._gone, *(path for path in readable if not top.stat(self._place(path)))]
        with Tree(self._base, self._place) as tree:
            store = partial(self._store_running if self._running else self._store, tree)
            effects, special = effects_of(gone, self._changed | self._moved(), store)
        return Snapshot(
            {path: it for path, it in effects.items() if path not in self._unread}, special, too_large
        )

    def rewrote_files(self) -> bool:
        """They have joined the plan, so what was built from them holds."""
        return False

    def _store(self, tree: Tree, path: str, node: Node) -> Entry:
        entry = tree.store(self._job.view.blobs, path, node)
        if entry is None or entry.type != node.type:
            raise OSError(errno.EAGAIN, "it changed while it was read", path)
        return entry

    def _store_running(self, tree: Tree, path: str, node: Node) -> Entry | None:
        # The last look, once the run has ended, takes no file on trust.
        was, entry = self._stored.get(path, (None, None))
        if entry and was == node and self._job.view.blobs.has(entry.hash, entry.size):
            return entry
        if node.mode & 0o400:  # nothing is unlocked under a run that goes on
            with suppress(OSError):
                entry = self._store(tree, path, node)
                if node.ctime_ns < self._settled:
                    self._stored[path] = node, entry
                return entry
        self._unread.add(path)
        return None

    def _list(self, top: Root, folder: str, status: os.stat_result) -> UpperFolder | None:
        if not self._running:
            return super()._list(top, folder, status)
        with suppress(OSError):
            return listing_of(top, self._place(folder))
        self._unread.add(folder)
        return None
