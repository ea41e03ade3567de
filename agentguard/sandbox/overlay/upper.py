"""Read a command's effects from an overlay's upper folders. No link in them is followed."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from agentguard.core.files import Area, Node, Root, is_dir, join, node_of, path_fault
from agentguard.sandbox.effects.capture import Captured, check_size, effects_of, with_effects
from agentguard.sandbox.effects.moves import beneath, look_alikes
from agentguard.sandbox.effects.tree import (
    Statuses,
    Tree,
    is_git_data,
    open_mode,
    open_up,
    place,
    statuses,
    statuses_in,
)
from agentguard.sandbox.overlay import spares
from agentguard.sandbox.overlay.layers import Layers
from agentguard.sandbox.overlay.marks import is_opaque, is_whiteout
from agentguard.sandbox.overlay.scratch import Scratch
from agentguard.sandbox.protocol import Effect, Job, Outcome

UpperFolder = tuple[Statuses, bool]  # what a folder holds, and whether it is opaque


def listing_of(top: Root, folder: str) -> UpperFolder:
    fd = top.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return statuses_in(fd), is_opaque(fd)
    finally:
        os.close(fd)


class Upper:
    """`base` holds an upper folder for each area. Paths are the view's."""

    def __init__(self, job: Job, layers: Layers, base: str, pushed: Collection[str] = ()) -> None:
        self._pushed = pushed
        self._job = job
        self._layers = layers
        self._base = base
        self._place = partial(place, job.view.workspace)
        self._scratch = Scratch(job, layers.scratch)
        self._changed: dict[str, Node] = {}
        self._gone: list[str] = []
        self._replaced: list[str] = []  # what scratch holds beneath these was deleted with them
        self._scratch_gone: list[str] = []
        self._scratch_written: list[tuple[str, bool]] = []

    def finish(self, outcome: Outcome) -> Outcome:
        """`outcome` with the command's effects."""
        return with_effects(outcome, partial(self._capture, was_killed=outcome.was_killed))

    def _capture(self, *, was_killed: bool) -> Captured:
        for root in self._job.view.workspace.tops:
            check_size(self._job, self._scan(root))
        captured: Captured = dict.fromkeys(self._gone, Effect(None)), []
        if not self._job.keeps_effects:
            captured = dict.fromkeys([*self._gone, *self._changed], Effect(None)), []
        elif changed := self._changed | self._moved():  # most commands write nothing
            with Tree(self._base, self._place) as tree:
                captured = effects_of(self._gone, changed, partial(tree.store, self._job.view.blobs))
        if was_killed:
            self._scratch_written.clear()
        self.keep_scratch()
        self._keep_spares(captured[0])
        return captured

    def _keep_spares(self, effects: Mapping[str, Effect]) -> None:
        """Not beside a job: the command could have sent it a descriptor, through which to write later."""
        if self._job.is_beside_jobs:
            return
        for path, node in self._changed.items():
            entry = effects[path].entry if path in effects else None
            if entry and node.type == "file" and node.links == 1 and not self._layers.holds(path):
                spares.keep(self._job.view.blobs, entry.hash, self._at(path))

    def _moved(self) -> dict[str, Node]:
        """What may have been moved into scratch."""
        if not (self._gone and self._scratch_written):
            return {}
        top = Root(self._base)
        tops = [(path, node) for path, _ in self._scratch_written if (node := top.stat(self._place(path)))]
        written = beneath(tops, lambda folder: statuses(top, self._place(folder)), lambda *_: True)
        return look_alikes(self._job, self._gone, written)

    def scratch_touched(self) -> list[str]:
        return [*self._scratch_gone, *(path for path, _ in self._scratch_written)]

    def rewrote_files(self) -> bool:
        files = (path for path, node in self._changed.items() if not (is_dir(node) or is_git_data(path)))
        return any(map(self._job.view.stat, files))

    def _scan(self, root: str) -> Iterator[int]:
        """Yields each size that counts. Changes nothing that lasts, so writing too much leaves no trace."""
        top = Root(self._base)
        pending = [(root, os.lstat(self._at(root)), False)]
        while pending:
            folder, status, is_in_opaque = pending.pop()
            listing = self._list(top, folder, status)
            if listing is None:
                continue
            names, is_marked = listing
            opaque = is_in_opaque or (folder != root and is_marked)
            if opaque:
                self._note_replaced(folder, names)
            for name, status in names.items():
                path = join(folder, name)
                node = self._note(path, status, is_in_opaque=opaque)
                if is_dir(node):
                    yield 0
                    pending.append((path, status, opaque))
                elif node:
                    yield node.size

    def _note_replaced(self, folder: str, kept: Statuses) -> None:
        """An opaque folder hides all that the view had in it."""
        self._replaced.append(folder)
        if is_dir(self._job.view.stat(folder)):
            for name in self._job.view.names(folder).keys() - kept.keys():
                self._delete(join(folder, name))

    def _note(self, path: str, status: os.stat_result, *, is_in_opaque: bool) -> Node | None:
        """Note what became of a path. Returns its node, if the plan could take it."""
        node = node_of(status)
        if path_fault(path):  # it is not entered: the guard refuses it by its name, and says why
            self._gone.append(path)
        elif path in self._pushed:
            return node if is_dir(node) else None
        elif is_whiteout(status):
            self._delete(path)
        elif self._scratch.covers(path, is_dir(node)):
            self._scratch_written.append((path, is_in_opaque))
        elif node.type == "other":
            self._changed[path] = node
            self._delete(path)
        elif node.type == "dir":
            if not self._is_copy(path, node.mode):
                self._changed[path] = node
            return node
        else:
            self._changed[path] = node
            self._replaced.append(path)
            return node
        return None

    def _list(self, top: Root, folder: str, status: os.stat_result) -> UpperFolder | None:
        """None if it has to be passed over."""
        open_up(self._at(folder), status)
        return listing_of(top, self._place(folder))

    def keep_scratch(self) -> None:
        stale = list(filter(self._scratch.holds_folder, self._replaced + self._gone))
        if stale or self._scratch_gone or self._scratch_written:
            with self._layers.changing_scratch(self._job) as scratch:
                for path in stale:
                    scratch.drop(path)
                for path in self._scratch_gone:
                    scratch.hide(path)
                for path, replace in self._scratch_written:
                    scratch.take(self._at(path), path, replace=replace)

    def _at(self, path: str) -> str:
        return f"{self._base}/{self._place(path)}"

    def _delete(self, path: str) -> None:
        node = self._job.view.stat(path)
        if node and not self._scratch.covers(path, is_dir(node)):
            self._gone.append(path)
        elif Area.of(path) is Area.WORK:
            self._scratch_gone.append(path)

    def _is_copy(self, path: str, mode: int) -> bool:
        """The overlay copies a folder up when anything in it changes, with the topmost layer's mode."""
        node = self._job.view.stat(path)
        if node is None or not is_dir(node):
            return False
        if self._layers.folder_mode(path) is not None:  # which is the true mode, made readable
            return mode in (node.mode, node.mode | 0o500)
        return mode == node.mode or (self._scratch.holds_folder(path) and mode == open_mode(node.mode))
