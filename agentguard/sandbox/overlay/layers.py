"""The plan as an overlay's lower layer, kept from one command to the next and changed only by difference.

overlay/plan/work, plan/git   staged files; whiteouts for deleted and hidden ones
overlay/scratch               see scratch.py
overlay/manifest              what the plan's layers hold
overlay/stamp                 new after each change, and absent during one: then all is built again
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentguard.core.files.entries import is_dir, parent, parents
from agentguard.core.files.view import Staged
from agentguard.core.storage import Ledger, remove_tree, write_all
from agentguard.errors import GuardError
from agentguard.sandbox.overlay import marks as overlay
from agentguard.sandbox.overlay.scratch import Scratch, last_build
from agentguard.sandbox.protocol import Job

Record = list[Any]  # type, mode, hash, mtime
_GONE: Record = ["gone", 0, "", 0]


class Unsupported(Exception):
    """The state folder's file system cannot hold a layer."""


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
        self._held: dict[str, Record] = {}
        self._used: set[str] = set()
        self._has_scratch = False

    def lower(self, name: str) -> list[str]:
        """The layers of the root "work" or "git" that hold anything, topmost first."""
        plan = [f"{self.base}/plan/{name}"] if name in self._used else []
        return [*plan, self.scratch] if name == "work" and self._has_scratch else plan

    def folder_mode(self, path: str) -> int | None:
        record = self._held.get(path)
        return record[1] if record and record[0] == "dir" else None

    def sync(self, job: Job) -> None:
        workspace = job.view.workspace
        staged, hidden, disk = job.view.staged, workspace.hidden(), workspace.generation()
        stamp = self._read_stamp()
        if not stamp:
            self._start_over()
        intact = bool(stamp) and stamp == self._stamp and hidden == self._hidden
        if disk is None or (disk, bool(job.view.staged)) != self._built_at:
            before, self._built = self._built, last_build(job)
            self._built_at = disk, bool(job.view.staged)
            intact = intact and before == self._built
        current = intact and staged.revision == self._staged.revision
        if current and (not self._has_scratch or (disk is not None and disk == self._disk)):
            return
        scratch = Scratch(job, self.scratch)
        with self._changing():
            if not current:
                edits = self._plain_edits(staged) if intact else None
                wanted = self._held | edits if edits else _wanted(job, hidden, self._built)
                self._update(job, scratch, wanted, edits)
            scratch.prune()
        self._staged, self._hidden, self._disk = staged, hidden, disk

    def _plain_edits(self, staged: Staged) -> dict[str, Record] | None:
        """The usual difference, files written in folders that the layer has, without building all anew."""
        before = self._staged
        fresh = [change for path, change in staged.items() if before.get(path) is not change]
        if len(staged) != len(before) + sum(change.path not in before for change in fresh):
            return None
        edits: dict[str, Record] = {}
        for path, _, new, mtime_ns, *_ in fresh:
            placed = not parent(path) or self.folder_mode(parent(path)) is not None
            was_file = self._held.get(path, ["file"])[0] == "file"
            if not (new and new.type == "file" and mtime_ns > self._built and placed and was_file):
                return None
            edits[path] = [new.type, new.mode, new.hash, mtime_ns]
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
        self._stamp = _BOOT + os.urandom(16)
        with open(f"{self.base}/stamp", "wb", buffering=0) as file:
            file.write(self._stamp)

    def _start_over(self) -> None:
        self._manifest.close()
        remove_tree(self.base)
        for name in ("plan/work", "plan/git", "scratch", "probe"):
            os.makedirs(f"{self.base}/{name}", 0o700)
        try:
            overlay.make_opaque(f"{self.base}/probe")
            overlay.make_whiteout(f"{self.base}/probe/whiteout")
        except OSError:
            raise Unsupported from None

    def _place(self, job: Job, path: str) -> str:
        inner = job.view.workspace.split(path)[1]
        return f"{self.base}/plan/{'git' if path.startswith('/') else 'work'}/{inner}"

    def _update(
        self, job: Job, scratch: Scratch, wanted: dict[str, Record], only: Iterable[str] | None
    ) -> None:
        try:
            held = self._manifest.load()
        except GuardError:
            self._start_over()
            held, only = {}, None
        changed = sorted(
            path for path in only or held.keys() | wanted.keys() if held.get(path) != wanted.get(path)
        )
        if any(_goes_back(job, path, held[path], wanted.get(path)) for path in changed if path in held):
            scratch.clear()
        # Children first: a folder is emptied while it still is one, so no path here leads through a link.
        for path in reversed(changed):
            if path in held and not held[path][0] == wanted.get(path, _GONE)[0] == "dir":
                remove_tree(self._place(job, path))
        for path in filter(wanted.__contains__, changed):
            _make(job, self._place(job, path), wanted[path])
            if path.endswith(".py") and not path.startswith("/"):
                scratch.forget_bytecode(path)
        self._manifest.update({path: wanted.get(path) for path in changed})
        self._held = wanted
        self._used = {name for name in ("work", "git") if os.listdir(f"{self.base}/plan/{name}")}


def _boot() -> bytes:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return b"v1 " + file.read()
    return b"v1 "


_BOOT = _boot()


def _wanted(job: Job, hidden: frozenset[str], built: int) -> dict[str, Record]:
    view = job.view
    records: dict[str, Record] = {}
    for path, change in view.staged.items():
        if (new := change.new) is None:
            records[path] = _GONE
        elif new.type == "dir":
            records[path] = ["dir", overlay.open_mode(new.mode), "", 0]
        else:
            records[path] = [new.type, new.mode, new.hash, change.mtime_ns]
    # The person's build never saw the staged files, so those must look newer, in the order that they had.
    older = sorted(
        (each[3], path) for path, each in records.items() if each[0] == "file" and each[3] <= built
    )
    for rank, (_, path) in enumerate(older if built else (), 1):
        records[path][3] = built + rank
    records |= dict.fromkeys(hidden, _GONE)
    second = view.workspace.git_root.path if view.workspace.git_root else ""
    records.pop(second, None)
    covered = set()
    for folder in set(map(parent, records)):
        chain = [up for up in (folder, *parents(folder)) if len(up) > (len(second) if up[:1] == "/" else 0)]
        if any(up in records and records[up][0] != "dir" for up in chain):
            covered.add(folder)
            continue
        for up in chain:
            if up not in records:
                node = view.stat(up)
                records[up] = ["dir", overlay.open_mode(node.mode if node and is_dir(node) else 0o755), "", 0]
    return (
        {path: each for path, each in records.items() if parent(path) not in covered} if covered else records
    )


def _goes_back(job: Job, path: str, old: Record, new: Record | None) -> bool:
    """Whether a file gives way to an older one, so that what was built from it would look up to date."""
    if old[0] == "dir" or "/.git/" in f"/{path}" or path.startswith("/"):
        return False
    if new:
        return bool(new[0] == "file" and old[2] != new[2] and new[3] < old[3])
    now = job.view.workspace.entry(path) if job.view.stat(path) else None
    return now is not None and not is_dir(now) and bool(now.hash != old[2])


def _make(job: Job, place: str, record: Record) -> None:
    kind, mode, hash, mtime_ns = record
    if kind == "gone":
        overlay.make_whiteout(place)
    elif kind == "dir":
        with suppress(FileExistsError):
            os.mkdir(place)
        os.chmod(place, mode)
    elif kind == "link":
        os.symlink(job.view.blobs.read(hash), os.fsencode(place))
    else:
        fd = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for chunk in job.view.blobs.stream(hash):
                write_all(fd, chunk)
            os.fchmod(fd, mode)
        finally:
            os.close(fd)
    if mtime_ns:
        os.utime(place, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
