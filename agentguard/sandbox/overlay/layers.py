"""The plan as an overlay's lower layer, kept from one command to the next and changed only by difference.

overlay/plan/work, plan/git   staged files; whiteouts for deleted and hidden ones
overlay/scratch               see scratch.py
overlay/manifest              what the plan's layers hold
overlay/stamp                 new after each change, and absent during one: then all is built again.
                              It ends with a digest of what the layers were made equal to
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple

from agentguard.base.storage import Ledger, remove_tree
from agentguard.core.files import Area, Staged, is_dir, parent, parents
from agentguard.errors import GuardError
from agentguard.sandbox.effects.mtimes import fresh_in_order, is_git_data, last_build, looks_built
from agentguard.sandbox.effects.tree import open_mode, place, roots, write_entry
from agentguard.sandbox.local.launch import NoOverlay
from agentguard.sandbox.overlay.marks import can_hold_layers, make_whiteout
from agentguard.sandbox.overlay.scratch import Scratch
from agentguard.sandbox.protocol import Job


class LayerEntry(NamedTuple):
    type: str
    mode: int = 0
    hash: str = ""
    mtime_ns: int = 0


_GONE = LayerEntry("gone")
_READABLE = 0o500  # the host walks the layer, also as an ordinary user


class Layers:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.base = f"{folder}/overlay"
        self.scratch = f"{self.base}/scratch"
        self._manifest = Ledger(f"{self.base}/manifest")
        self._stamp = b""
        self._staged = Staged()  # with `_hidden`, what the layers were last made equal to
        self._hidden: frozenset[str] | None = None
        self._disk: int | None = None
        self._built = 0  # when the person last built into scratch
        self._built_at: object = None  # what that was found for
        self._known: dict[str, LayerEntry] | None = {}  # None: the manifest has it, and is not read yet
        self._source = b""  # the stamp's digest
        self._used: set[Area] = set()
        self._has_scratch = False

    def lower(self, area: Area) -> list[str]:
        """The layers that hold anything, topmost first."""
        plan = [f"{self.base}/plan/{area}"] if area in self._used else []
        return [*plan, self.scratch] if area is Area.WORK and self._has_scratch else plan

    @property
    def _held(self) -> dict[str, LayerEntry]:
        if self._known is None:
            self._known = {path: LayerEntry(*entry) for path, entry in self._manifest.load().items()}
        return self._known

    def folder_mode(self, path: str) -> int | None:
        entry = self._held.get(path, _GONE)
        return entry.mode if entry.type == "dir" else None

    def sync(self, job: Job) -> None:
        workspace = job.view.workspace
        staged, hidden, disk = job.view.staged, workspace.hidden(), workspace.generation()
        stamp = self._read_stamp()
        if not stamp:
            self._start_over()
        intact = bool(stamp) and stamp == self._stamp and hidden == self._hidden and bool(self._source)
        if disk is None or (disk, bool(job.view.staged)) != self._built_at:
            before, self._built = self._built, last_build(job)
            self._built_at = disk, bool(job.view.staged)
            intact = intact and before == self._built
        current = intact and staged.revision == self._staged.revision
        if not current:
            source = ascii((staged.revision, sorted(hidden), self._built, workspace.path))
            self._source = hashlib.sha256(source.encode()).digest()
            if current := not intact and stamp.endswith(self._source):  # another process left them so
                self._known, self._used, self._has_scratch, self._disk = None, self._areas(), True, None
        if current and (not self._has_scratch or (disk is not None and disk == self._disk)):
            return
        scratch = Scratch(job, self.scratch)
        with self._changing():
            if not current:
                edits = self._plain_edits(staged) if intact else None
                wanted = self._held | edits if edits else _wanted(job, hidden, self._built)
                self._update(job, scratch, wanted, edits)
                if not edits and any(map(_is_read_only, wanted.values())):
                    self._source = b""  # the person may open that folder, and no digest would show it
            scratch.prune()
        self._staged, self._hidden, self._disk = staged, hidden, disk

    def _plain_edits(self, staged: Staged) -> dict[str, LayerEntry] | None:
        """The usual difference, files written in folders that the layer has, without building all anew."""
        before = self._staged
        fresh = [change for path, change in staged.items() if before.get(path) is not change]
        if len(staged) != len(before) + sum(change.path not in before for change in fresh):
            return None
        edits: dict[str, LayerEntry] = {}
        for path, _, new, mtime_ns, *_ in fresh:
            placed = not parent(path) or self.folder_mode(parent(path)) is not None
            was_file = path not in self._held or self._held[path].type == "file"
            if not (new and new.type == "file" and placed and was_file) or looks_built(mtime_ns, self._built):
                return None
            edits[path] = LayerEntry(new.type, new.mode, new.hash, mtime_ns)
        return edits

    @contextmanager
    def changing_scratch(self, job: Job) -> Iterator[Scratch]:
        scratch = Scratch(job, self.scratch)
        with self._changing():
            try:
                yield scratch
            except OSError:  # too deep, or locked: none of it is precious
                scratch.clear()
        self._disk = None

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
        replaced = {path: LayerEntry(*held[path]) for path in changed if path in held}
        if any(_goes_back(job, path, old, wanted.get(path)) for path, old in replaced.items()):
            scratch.clear()
        plan, workspace = f"{self.base}/plan", job.view.workspace
        folders = {*changed, *map(parent, changed)}
        for path in folders:
            if path in held and _is_read_only(entry := LayerEntry(*held[path])):
                os.chmod(f"{plan}/{place(workspace, path)}", open_mode(entry.mode))
        # Children first: a folder is emptied while it still is one, so no path here leads through a link.
        for path, old in reversed(replaced.items()):
            if not old.type == wanted.get(path, _GONE).type == "dir":
                remove_tree(f"{plan}/{place(workspace, path)}")
        for path in filter(wanted.__contains__, changed):
            _make(job, f"{plan}/{place(workspace, path)}", wanted[path])
            if path.endswith(".py") and Area.of(path) is Area.WORK:
                scratch.forget_bytecode(path)
        for path in folders:
            if _is_read_only(entry := wanted.get(path, _GONE)):
                os.chmod(f"{plan}/{place(workspace, path)}", entry.mode)
        self._manifest.update({path: wanted.get(path) for path in changed})
        self._known, self._used = wanted, self._areas()

    def _areas(self) -> set[Area]:
        return {area for area in Area if os.listdir(f"{self.base}/plan/{area}")}


def snapshot(folder: str, to: str) -> None:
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


def _boot() -> bytes:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return b"v1 " + file.read()
    return b"v1 "


_BOOT = _boot()


def _wanted(job: Job, hidden: frozenset[str], built: int) -> dict[str, LayerEntry]:
    view, areas = job.view, roots(job.view.workspace)
    entries = {}
    for path, change in view.staged.items():
        if path in areas:
            continue
        if (new := change.new) is None:
            entries[path] = _GONE
        elif new.type == "dir":
            entries[path] = LayerEntry("dir", new.mode | _READABLE)
        else:
            entries[path] = LayerEntry(new.type, new.mode, new.hash, change.mtime_ns)
    if built:
        mtimes = {path: entry.mtime_ns for path, entry in entries.items() if entry.type == "file"}
        for path, mtime_ns in fresh_in_order(mtimes, built).items():
            entries[path] = entries[path]._replace(mtime_ns=mtime_ns)
    entries |= dict.fromkeys(hidden - view.staged.stand_ins, _GONE)
    covered = set()  # the folders that are gone or replaced, or lie in such a one
    for folder in set(map(parent, entries)):
        chain = list(takewhile(lambda up: up not in areas, (folder, *parents(folder))))
        if any(up in entries and entries[up].type != "dir" for up in chain):
            covered.add(folder)
            continue
        for up in chain:
            if up not in entries:
                node = view.stat(up)
                entries[up] = LayerEntry("dir", node.mode | _READABLE if node and is_dir(node) else 0o755)
    if covered:
        return {path: entry for path, entry in entries.items() if parent(path) not in covered}
    return entries


def _goes_back(job: Job, path: str, old: LayerEntry, new: LayerEntry | None) -> bool:
    """Whether a file gives way to an older one, so that what was built from it would look up to date."""
    if old.type == "dir" or is_git_data(path):
        return False
    if new:
        return new.type == "file" and new.hash != old.hash and new.mtime_ns < old.mtime_ns
    now = job.view.workspace.entry(path) if job.view.stat(path) else None
    return now is not None and not is_dir(now) and now.hash != old.hash


def _is_read_only(entry: LayerEntry) -> bool:
    return entry.type == "dir" and entry.mode != open_mode(entry.mode)


def _make(job: Job, where: str, entry: LayerEntry) -> None:
    if entry.type == "gone":
        make_whiteout(where)
    elif entry.type == "dir":
        with suppress(FileExistsError):
            os.mkdir(where)
        os.chmod(where, open_mode(entry.mode))
    else:
        write_entry(where, entry.type, entry.mode, job.view.blobs.stream(entry.hash))
    if entry.mtime_ns:
        os.utime(where, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
