"""The plan as an overlay's lower layer, kept from one command to the next and changed only by difference.

overlay/plan/work, plan/git   staged files; whiteouts for deleted and hidden ones
overlay/scratch               see scratch.py
overlay/manifest              what the plan's layers hold
overlay/stamp                 new after each change, and absent during one: then all is built again.
                              It ends with a digest of what the layers were made equal to

A read-only folder that holds staged, hidden or scratch paths is in these layers, and so is writable to
commands.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from agentguard.base.boot import BOOT
from agentguard.base.storage import Ledger, remove_tree
from agentguard.core.files import CHUNK, Area, Change, Node, Staged, View, is_dir, parent, parents
from agentguard.core.files.drift import Moment
from agentguard.errors import GuardError
from agentguard.sandbox.effects.mtimes import bytecode_stamp
from agentguard.sandbox.effects.tree import open_mode, place, write_entry
from agentguard.sandbox.local.launch import NoOverlay
from agentguard.sandbox.overlay import spares
from agentguard.sandbox.overlay.marks import can_hold_layers, make_opaque, make_transparent, make_whiteout
from agentguard.sandbox.overlay.scratch import Scratch
from agentguard.sandbox.protocol import Job


class LayerEntry(NamedTuple):
    type: str
    mode: int = 0
    hash: str = ""  # or one of the marks below
    mtime_ns: int = 0


class _Ingredients(NamedTuple):
    """All that the plan's layers are made from."""

    workspace: str
    staged: Staged
    hidden: frozenset[str]
    retimed: Mapping[str, Node]

    def digest(self) -> bytes:
        facts = ascii(
            (self.staged.revision, sorted(self.hidden), sorted(self.retimed.items()), self.workspace)
        )
        return hashlib.sha256(facts.encode()).digest()

    def differs_only_in_plan(self, other: "_Ingredients") -> bool:
        return (self.workspace, self.hidden, self.retimed) == (other.workspace, other.hidden, other.retimed)


_BOOT = f"v1 {BOOT}\n".encode()
_GONE = LayerEntry("gone")
_COPY = "copy "  # of the workspace's file, which the view shows with another time
_OPAQUE = "opaque"  # a command's own folder at a hidden path, through which nothing may show
_READABLE = 0o500  # the host walks the layer, also as an ordinary user


class Layers:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.base = f"{folder}/overlay"
        self.scratch = f"{self.base}/scratch"
        self._manifest = Ledger(f"{self.base}/manifest")
        self._stamp = b""
        self._ingredients: _Ingredients | None = None  # of the last sync
        self._moment: Moment | None = None  # of the last sync
        self._index_stamp: object = None  # at the last sync
        self._is_pruned = False  # whether no command has changed scratch since then
        self._known: dict[str, LayerEntry] | None = {}  # None: the manifest has it, and is not read yet
        self._source = b""  # the stamp's digest
        self._used: set[Area] = set()
        self._has_scratch = False

    def close(self) -> None:
        self._manifest.close()

    def lower(self, area: Area) -> list[str]:
        """The layers that hold anything, topmost first."""
        plan = [f"{self.base}/plan/{area}"] if area in self._used else []
        return [*plan, self.scratch] if area is Area.WORK and self._has_scratch else plan

    @property
    def _held(self) -> dict[str, LayerEntry]:
        if self._known is None:
            self._known = {path: LayerEntry(*entry) for path, entry in self._manifest.load().items()}
        return self._known

    def holds(self, path: str) -> bool:
        return path in self._held

    def folder_mode(self, path: str) -> int | None:
        entry = self._held.get(path, _GONE)
        return entry.mode if entry.type == "dir" else None

    def sync(self, job: Job) -> None:
        """Make the layers equal to the job's view."""
        workspace = job.view.workspace
        hidden = workspace.hidden()  # first: it has the detector watch new folders
        look = workspace.drift.look(self._moment)
        index_stamp = workspace.index_stamp()  # what git tracks is no scratch
        has_drifted = not look.is_quiet or index_stamp != self._index_stamp
        ingredients = _Ingredients(
            workspace=workspace.path, staged=job.view.staged, hidden=hidden, retimed=job.retimed
        )
        stamp = self._read_stamp()
        if not stamp:
            self._start_over()
        before = self._ingredients if self._can_build_on_last(stamp, ingredients) else None
        if before and before.staged.revision == ingredients.staged.revision:
            if self._has_scratch and (has_drifted or not self._is_pruned):
                self._prune(job)
        elif before is None and stamp.endswith(ingredients.digest()):  # another process left them so
            self._source = ingredients.digest()
            self._known = None
            self._used = self._areas()
            self._prune(job)
        else:
            self._rebuild(job, ingredients, before)
        self._ingredients = ingredients
        self._moment = look.moment
        self._index_stamp = index_stamp
        self._is_pruned = True

    def _can_build_on_last(self, stamp: bytes, ingredients: _Ingredients) -> bool:
        last = self._ingredients
        are_as_we_left_them = bool(stamp and self._source) and stamp == self._stamp
        return are_as_we_left_them and last is not None and last.differs_only_in_plan(ingredients)

    def _prune(self, job: Job) -> None:
        with self._changing():
            Scratch(job, self.scratch).prune()

    def _rebuild(self, job: Job, ingredients: _Ingredients, before: _Ingredients | None) -> None:
        scratch = Scratch(job, self.scratch)
        self._source = ingredients.digest()
        with self._changing():
            if before and (edits := self._plain_edits(before.staged, ingredients)):
                self._update(job, scratch, self._held | edits, only=edits)
            else:
                wanted = _wanted(job, ingredients)
                self._update(job, scratch, wanted, only=None)
                if any(map(_is_read_only, wanted.values())):
                    self._source = b""  # the person may open that folder, and no digest would show it
            scratch.prune()

    def _plain_edits(self, before: Staged, ingredients: _Ingredients) -> dict[str, LayerEntry] | None:
        """The usual difference, files written in folders that the layer has. None if there is any other."""
        if not before.keys() <= ingredients.staged.keys():
            return None
        edits: dict[str, LayerEntry] = {}
        for path, change in ingredients.staged.items():
            if before.get(path) is change:
                continue
            new = change.new
            if new is None or new.type != "file" or not self._has_place_for_file(path):
                return None
            if path in ingredients.retimed:
                return None
            edits[path] = _entry_for(change)
        return edits

    def _has_place_for_file(self, path: str) -> bool:
        has_folder = not parent(path) or self.folder_mode(parent(path)) is not None
        return has_folder and (path not in self._held or self._held[path].type == "file")

    @contextmanager
    def changing_scratch(self, job: Job) -> Iterator[Scratch]:
        scratch = Scratch(job, self.scratch)
        with self._changing():
            try:
                yield scratch
            except OSError:  # too deep, or locked: none of it is precious
                scratch.clear()
        self._is_pruned = False

    def _read_stamp(self) -> bytes:
        try:
            with open(f"{self.base}/stamp", "rb", buffering=0) as file:
                stamp = file.read(256)
        except FileNotFoundError:
            return b""
        # Nothing here is synced, so after a power cut any of it may be missing.
        return stamp if stamp.startswith(_BOOT) else b""

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.base}/stamp")
        yield
        self._has_scratch = bool(os.listdir(self.scratch))
        self._stamp = _BOOT + os.urandom(16) + self._source
        with open(f"{self.base}/stamp", "wb", buffering=0) as file:
            file.write(self._stamp)

    def _start_over(self) -> None:
        self._manifest.close()
        remove_tree(self.base)
        for name in (f"plan/{Area.WORK}", f"plan/{Area.GIT}", "scratch"):
            os.makedirs(f"{self.base}/{name}", 0o700)
        if not can_hold_layers(f"{self.base}/probe"):
            raise NoOverlay("the state folder's file system cannot hold a layer")

    def _update(
        self, job: Job, scratch: Scratch, wanted: dict[str, LayerEntry], only: Iterable[str] | None
    ) -> None:
        try:
            held = self._manifest.load()
        except GuardError:
            self._start_over()
            held, only = {}, None
        paths = only or held.keys() | wanted.keys()
        changed = sorted(path for path in paths if tuple(held.get(path, ())) != wanted.get(path, ()))
        self._write(job, changed, held=held, wanted=wanted)
        self._forget_bytecode(job, scratch, changed, wanted)
        self._manifest.update({path: wanted.get(path) for path in changed})
        self._known = wanted
        self._used = self._areas()

    def _forget_bytecode(
        self, job: Job, scratch: Scratch, changed: list[str], wanted: Mapping[str, LayerEntry]
    ) -> None:
        stamps: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for path in changed:
            if path.endswith(".py") and Area.of(path) is Area.WORK:
                folder, name = os.path.split(path)
                is_in_layer = wanted.get(path, _GONE).type == "file"
                stamp = bytecode_stamp(f"{self.base}/plan/{Area.WORK}/{path}") if is_in_layer else b""
                stamps[folder][name.removesuffix(".py")] = stamp
        for folder, of_modules in stamps.items():
            scratch.forget_bytecode(folder, of_modules)

    def _write(
        self, job: Job, changed: list[str], *, held: Mapping[str, Any], wanted: Mapping[str, LayerEntry]
    ) -> None:
        """`changed` is sorted, and `held` has the manifest's rows."""

        def in_layer(path: str) -> str:
            return f"{self.base}/plan/{place(job.view.workspace, path)}"

        touched = {*changed, *map(parent, changed)}
        old = {path: LayerEntry(*held[path]) for path in touched if path in held}
        for path, entry in old.items():
            if _is_read_only(entry):
                os.chmod(in_layer(path), open_mode(entry.mode))
        redated = {path for path in changed if _redate(in_layer(path), old.get(path), wanted.get(path))}
        changed = [path for path in changed if path not in redated]
        # Children first: a folder is emptied while it still is one, so no path here leads through a link.
        for path in filter(old.__contains__, reversed(changed)):
            stays_a_folder = old[path].type == wanted.get(path, _GONE).type == "dir"
            if not stays_a_folder:
                remove_tree(in_layer(path))
        for path in filter(wanted.__contains__, changed):
            _make(job, path, in_layer(path), wanted[path])
        for path in filter(wanted.__contains__, touched):
            if _is_read_only(wanted[path]):
                os.chmod(in_layer(path), wanted[path].mode)

    def _areas(self) -> set[Area]:
        return {area for area in Area if os.listdir(f"{self.base}/plan/{area}")}


def copy_layers(folder: str, to: str) -> None:
    """An overlay's layers must not change while it is mounted, so a job gets its own.

    A layer's files are replaced and never rewritten, so both can have the same ones.
    """
    import shutil

    source, target = f"{folder}/overlay", f"{to}/overlay"
    try:
        for name in ("plan", "scratch"):
            shutil.copytree(f"{source}/{name}", f"{target}/{name}", symlinks=True, copy_function=os.link)
        for name in ("manifest", "stamp"):  # with no stamp, all is built again
            if os.path.exists(f"{source}/{name}"):
                shutil.copy(f"{source}/{name}", target)
    except (OSError, RecursionError):  # there are none yet, or they are too deep or locked
        remove_tree(target)


def adopt(job: Job, of_job: Layers, paths: Iterable[str]) -> None:
    """Only the paths that a job touched, since commands may have built others meanwhile."""
    layers = Layers(job.folder)
    layers.sync(job)
    with layers.changing_scratch(job) as scratch:
        for path in paths:
            scratch.replace(path, Scratch(job, of_job.scratch))


def _wanted(job: Job, ingredients: _Ingredients) -> dict[str, LayerEntry]:
    areas = job.view.workspace.tops
    entries = {path: _entry_for(change) for path, change in ingredients.staged.items() if path not in areas}
    for path, node in ingredients.retimed.items():
        copy = LayerEntry(type="file", mode=node.mode, hash=f"{_COPY}{node.inode} {node.ctime_ns}")
        entries[path] = entries.get(path, copy)._replace(mtime_ns=node.mtime_ns)
    for path in ingredients.staged.stand_ins:
        if entries[path].type == "dir" and job.view.workspace.is_hidden(path, True):
            entries[path] = entries[path]._replace(hash=_OPAQUE)
    entries |= dict.fromkeys(ingredients.hidden - ingredients.staged.stand_ins, _GONE)
    return _with_folders(job.view, entries)


def _is_stand_in_pack(path: str, entry: LayerEntry) -> bool:
    is_pack = entry.type == "file" and path.endswith(".pack") and "/objects/pack/" in path
    return is_pack and not entry.mtime_ns


def _entry_for(change: Change) -> LayerEntry:
    new = change.new
    if new is None:
        return _GONE
    if new.type == "dir":
        return LayerEntry(type="dir", mode=new.mode | _READABLE)
    return LayerEntry(type=new.type, mode=new.mode, hash=new.hash, mtime_ns=change.mtime_ns)


def _with_folders(view: View, entries: dict[str, LayerEntry]) -> dict[str, LayerEntry]:
    """The entries and the folders that lead to them, without what lies in one that is gone or replaced."""
    areas = view.workspace.tops
    folders: dict[str, LayerEntry] = {}
    covered = set()
    for folder in set(map(parent, entries)):
        chain = list(takewhile(lambda up: up not in areas, (folder, *parents(folder))))
        if any(up in entries and entries[up].type != "dir" for up in chain):
            covered.add(folder)
            continue
        for up in chain:
            if up not in entries and up not in folders:
                node = view.stat(up)
                mode = node.mode | _READABLE if node and is_dir(node) else 0o755
                folders[up] = LayerEntry(type="dir", mode=mode)
    return folders | {path: entry for path, entry in entries.items() if parent(path) not in covered}


def _is_read_only(entry: LayerEntry) -> bool:
    return entry.type == "dir" and entry.mode != open_mode(entry.mode)


def _redate(where: str, old: LayerEntry | None, new: LayerEntry | None) -> bool:
    """Give the file its new time, if that is all that it needs and no job shares it."""
    if not (old and new and new.type == "file" and old._replace(mtime_ns=new.mtime_ns) == new):
        return False
    if not new.mtime_ns or os.lstat(where).st_nlink > 1:
        return False
    os.utime(where, ns=(new.mtime_ns, new.mtime_ns))
    return True


def _make(job: Job, path: str, where: str, entry: LayerEntry) -> None:
    if entry.type == "gone":
        make_whiteout(where)
    elif entry.type == "dir":
        with suppress(FileExistsError):
            os.mkdir(where)
        os.chmod(where, open_mode(entry.mode))
        (make_opaque if entry.hash == _OPAQUE else make_transparent)(where)
    elif entry.hash.startswith(_COPY):
        try:
            with job.view.open(path) as file:
                write_entry(where, "file", entry.mode, iter(partial(file.read, CHUNK), b""), original=file)
        except (
            FileNotFoundError,
            PermissionError,
        ):  # it has just gone, or a command could not read it either
            return
    elif _is_stand_in_pack(where, entry):  # it can be gigabytes, and every plan needs it
        os.link(job.view.blobs.path(entry.hash), where)
    elif not (entry.type == "file" and spares.place(job.view.blobs, entry.hash, where, entry.mode)):
        write_entry(where, entry.type, entry.mode, job.view.blobs.stream(entry.hash))
    if entry.mtime_ns:
        os.utime(where, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
