"""A private copy of the plan's view, for backends that cannot mount an overlay.

`sync` makes the copy equal the view, a command runs in it, and `finish` reads what the command changed.
A file counts as untouched by its inode and ctime, which a command cannot set.
Every file is looked at each time, since a watch misses writes through a memory map or a link elsewhere,
but a folder's files are compared as one.
"""

import dataclasses
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import BinaryIO, NamedTuple

from agentguard.core import storage
from agentguard.core.display import some
from agentguard.core.files.entries import Entry, Node, Type, join, parent
from agentguard.core.files.root import ABSENT, node_of
from agentguard.errors import Denied
from agentguard.sandbox.mirror.tree import Listing, Tree, digest, listing, place, stamp
from agentguard.sandbox.protocol import Effect, Job, Outcome

_VERSION = 2
_SECOND = 10**9
_COARSEST_CLOCK = 2 * _SECOND
_ENTRY_COST = 512  # so that empty files count against the disk limit too
_TYPE_BITS = 0o170000
_TYPES: dict[int, Type] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}

# Given a folder and what may be in it, hidden paths too, the rewrites there.
Rewriter = Callable[[str, Mapping[str, Type]], Mapping[str, bytes]]


class Record(NamedTuple):
    """A path that `sync` took from the view. Each text differs once the file it describes has changed."""

    source: str
    copy: str
    settled: bool = True  # false: the source was so new that it could change again and keep its timestamps


class _Bundle(NamedTuple):
    """The records of a folder's files, which need no reading while both stamps hold."""

    source: str
    copy: str
    records: str  # as JSON


@dataclasses.dataclass
class _Index:
    records: dict[str, Record] = dataclasses.field(default_factory=dict)  # those in no bundle
    bundles: dict[str, _Bundle] = dataclasses.field(default_factory=dict)

    def bundle(self, folder: str, source: str, present: Listing) -> None:
        """Only when the copy holds just what was taken: what counts as scratch can change."""
        files = {join(folder, name): it for name, it in present.items() if not stat.S_ISDIR(it.st_mode)}
        if all((r := self.records.get(p)) and r.settled and r.copy == _signature(files[p]) for p in files):
            records = json.dumps({path: self.records.pop(path) for path in files})
            self.bundles[folder] = _Bundle(source, stamp(present), records)

    def unbundle(self, folder: str) -> None:
        if bundle := self.bundles.pop(folder, None):
            self.records |= {path: Record(*fields) for path, fields in json.loads(bundle.records).items()}


class Mirror:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._base = os.path.join(job.folder, "mirror")
        workspace = job.view.workspace
        # Some tools take a project's name from its folder.
        self.places = {"": "work/" + (os.path.basename(workspace.path) or "root")}
        if workspace.git_root:
            self.places[workspace.git_root.path] = "git"
        self.path = self.locate("")
        self.git_path = self.locate(workspace.git_root.path) if workspace.git_root else None
        self._index = _Index()
        self._rewrites: dict[str, dict[str, bytes]] = {}  # by folder
        self._incomplete: set[str] = set()  # the folders with a file that could not be copied
        self._imported = 0  # the newest of the person's own build products that `sync` brought in
        self._left_out: list[str] = []
        self._newest = 0

    @property
    def records(self) -> dict[str, Record]:
        for folder in list(self._index.bundles):
            self._index.unbundle(folder)
        return self._index.records

    def locate(self, path: str) -> str:
        """Where a path of the view lies on disk."""
        return os.path.join(self._base, place(self.places, path))

    def tree(self) -> Tree:
        return Tree(self._base, self.places)

    def sync(self, rewrites: Mapping[str, bytes] | None = None, rewriter: Rewriter | None = None) -> None:
        """Make the copy equal the view, keeping what commands left in scratch.

        `rewrites` gives files other content, or links another target, without that being an effect.
        """
        self._index, self._rewrites, self._incomplete, self._imported = _Index(), {}, set(), 0
        for path, content in (rewrites or {}).items():
            self._rewrites.setdefault(parent(path), {})[path] = content
        index, ended = f"{self._base}/index", f"{self._base}/ended"
        old = _load(index)
        built = 0  # no build in scratch is newer than this
        # The index is away while the copy changes, so what a crash leaves half done is thrown out whole.
        if old is not None:
            os.replace(index, f"{index}.old")
            built = time.time_ns()
            with suppress(FileNotFoundError):
                built = os.stat(ended).st_mtime_ns
                os.unlink(ended)
        elif os.path.lexists(self._base):
            storage.remove_tree(self._base)
        os.makedirs(f"{self._base}/work", 0o700, exist_ok=True)
        with self.tree() as tree:
            self._sync(
                tree, _Index(dict(old.records), dict(old.bundles)) if old else _Index(), built, rewriter
            )
        # In the same tick of the file system's clock, a write would leave a ctime as it is.
        while _touch(f"{self._base}/clock") == self._newest:
            time.sleep(0.001)
        if self._index == old:
            os.replace(f"{index}.old", index)
        else:
            storage.write_atomic(index, json.dumps({"v": _VERSION, **vars(self._index)}).encode())

    def effects(self) -> dict[str, Effect]:
        """What changed since `sync`. Raises `Denied` when that is more than `limits.disk_mb`."""
        _touch(f"{self._base}/ended")
        with self.tree() as tree:
            found = dict(self._scan(tree))
            changed = {path: now for path, now in found.items() if not self._intact(path, now)}
            check_size(self._job, (now.st_size for now in changed.values()))
            folders = {*self.places, *(path for path, now in found.items() if stat.S_ISDIR(now.st_mode))}
            effects = {
                path: Effect(None)
                for path, record in self._index.records.items()
                if path not in found
                and parent(path) in folders
                and not self._job.is_scratch(path, record.source == "dir")
            }
            for path, now in changed.items():
                if effect := self._effect(tree, path, now):
                    effects[path] = effect
        return effects

    def finish(self, outcome: Outcome) -> Outcome:
        """`outcome` with the command's effects. One that was stopped has none."""
        if outcome.stopped:
            return outcome
        try:
            outcome = dataclasses.replace(outcome, effects=self.effects())
        except Denied:
            return dataclasses.replace(outcome, stopped="disk_mb")
        return dataclasses.replace(outcome, hints=outcome.hints + left_out(self._left_out))

    def _sync(self, tree: Tree, old: _Index, built: int, rewriter: Rewriter | None) -> None:
        view = self._job.view
        rules = self._job.policy.paths.hidden, view.workspace.fold
        settled_before = time.time_ns() - _COARSEST_CLOCK
        compared = {}
        pending = list(self.places)
        for top in pending:
            tree.make_folder(top, 0o755, tree.lstat(top))
        while pending:
            folder = pending.pop()
            on_disk, present = _on_disk(self._job, folder), tree.list(folder)
            staged = {n: view.staged[join(folder, n)].new for n in view.staged.by_folder.get(folder, ())}
            kinds = {name: _TYPES.get(it.st_mode & _TYPE_BITS, "other") for name, it in on_disk.items()}
            kinds |= {name: new.type if new else "other" for name, new in staged.items()}
            rewrites = self._rewrites.setdefault(folder, {})
            rewrites |= rewriter(folder, kinds) if rewriter else {}
            source = digest(ascii((stamp(on_disk), staged, rewrites, rules)).encode())
            bundle = old.bundles.get(folder)
            if bundle and (bundle.source, bundle.copy) == (source, stamp(present)):
                self._index.bundles[folder] = bundle
                kinds, present = {name: "dir" for name in kinds if kinds[name] == "dir"}, _folders(present)
            else:
                old.unbundle(folder)
                compared[folder] = source
            for name in view.workspace.without_hidden(folder, kinds):
                path = join(folder, name)
                node = view.stat(path) if name in staged else node_of(on_disk[name])
                if node and node.type == "dir":
                    tree.make_folder(path, node.mode, present.get(name))
                    self._index.records[path] = Record("dir", f"dir {node.mode & 0o777}")
                    pending.append(path)
                elif node and node.type != "other":
                    settled = name in staged or node.ctime_ns < settled_before
                    self._sync_file(
                        tree, path, node, present.get(name), old.records.get(path), built, settled
                    )
            for name in present:
                path = join(folder, name)
                if path in self._index.records or not (now := tree.lstat(path)):
                    continue
                if path in old.records or not self._job.is_scratch(path, stat.S_ISDIR(now.st_mode)):
                    tree.remove(path, now)
        if self._imported:
            self._outdate(tree, self._imported)
        for folder, source in compared.items():
            if folder not in self._incomplete:
                self._index.bundle(folder, source, tree.list(folder))

    def _sync_file(
        self,
        tree: Tree,
        path: str,
        node: Node,
        now: os.stat_result | None,
        was: Record | None,
        built: int,
        settled: bool,
    ) -> None:
        source, is_scratch = self._source(path, node), self._job.is_scratch
        if now and was and was.source == source:
            intact = was.settled and was.copy == _signature(now)
            if intact or is_scratch(path, False):
                self._index.records[path] = was
                return
        scratch = is_scratch(path, False)
        try:
            if self._update(tree, path, node, now, None if scratch else built) and scratch:
                self._imported = max(self._imported, node.mtime_ns)
            self._record(tree, path, source, settled)
        except (FileNotFoundError, PermissionError):
            # The person may remove a file meanwhile, and what we may not read a command may not either.
            self._incomplete.add(parent(path))

    def _rewrite(self, path: str) -> bytes | None:
        return self._rewrites.get(parent(path), {}).get(path)

    def _source(self, path: str, node: Node) -> str:
        if (content := self._rewrite(path)) is not None:
            return f"{node.type} {node.mode} {digest(content)}"
        change = self._job.view.staged.get(path)
        return " ".join(map(str, change.new if change and change.new else node))

    def _content(self, path: str, kind: str) -> AbstractContextManager[BinaryIO | bytes]:
        if (content := self._rewrite(path)) is not None:
            return nullcontext(content)
        view = self._job.view
        return nullcontext(os.fsencode(view.readlink(path))) if kind == "link" else view.open(path)

    def _update(
        self, tree: Tree, path: str, node: Node, now: os.stat_result | None, built: int | None
    ) -> bool:
        """Whether it had to write. A file that the plan took from a command stays, and builds stay valid."""
        if now and now.st_mode == stat.S_IFREG | node.mode and node.mode & stat.S_IRUSR and now.st_nlink == 1:
            with self._content(path, node.type) as wanted, tree.open(path) as held:
                if node.type == "file" and digest(wanted) == digest(held):
                    return False
        if now:
            tree.remove(path, now)
        with self._content(path, node.type) as content:
            if isinstance(content, bytes) and node.type == "link":
                tree.make_link(path, content)
            else:
                tree.make_file(path, node.mode, content)
        tree.set_mtime(path, node.mtime_ns if built is None else self._mtime(path, node.mtime_ns, now, built))
        return True

    def _mtime(self, path: str, mtime: int, before: os.stat_result | None, built: int) -> int:
        earlier = before.st_mtime_ns if before else 0
        if path in self._job.view.staged and (on_disk := self._job.view.workspace.stat(path)):
            earlier = max(earlier, on_disk.mtime_ns)
        return fresh_mtime(path, mtime, built, earlier)

    def _outdate(self, tree: Tree, imported: int) -> None:
        """The person's builds never saw the staged files, so those must look newer."""
        for path in self._job.view.staged:
            self._index.unbundle(parent(path))
            record = self._index.records.get(path)
            if (
                record
                and record.source != "dir"
                and (now := tree.lstat(path))
                and now.st_mtime_ns <= imported
            ):
                tree.set_mtime(path, self._mtime(path, now.st_mtime_ns, now, imported))
                self._record(tree, path, record.source, record.settled)

    def _record(self, tree: Tree, path: str, source: str, settled: bool) -> None:
        if now := tree.lstat(path):
            self._index.records[path] = Record(source, _signature(now), settled)
            self._newest = max(self._newest, now.st_ctime_ns)

    def _scan(self, tree: Tree) -> Iterator[tuple[str, os.stat_result]]:
        """Leaves out the files of a bundle that still holds."""
        for top in self.places:  # it may be gone
            self._index.unbundle(top)
        pending = [(top, now) for top in self.places if (now := tree.lstat(top))]
        while pending:
            folder, held = pending.pop()
            tree.unlock(folder, held.st_mode)
            present, bundle = tree.list(folder), self._index.bundles.get(folder)
            if bundle and bundle.copy == stamp(present):
                present = _folders(present)
            else:
                self._index.unbundle(folder)
            for name, now in present.items():
                path, is_dir = join(folder, name), stat.S_ISDIR(now.st_mode)
                if (self._intact(path, now) and not is_dir) or not self._job.is_scratch(path, is_dir):
                    yield path, now
                    if is_dir:
                        pending.append((path, now))

    def _intact(self, path: str, now: os.stat_result) -> bool:
        return path in self._index.records and self._index.records[path].copy == _signature(now)

    def _effect(self, tree: Tree, path: str, now: os.stat_result) -> Effect | None:
        if stat.S_ISDIR(now.st_mode):
            return Effect(Entry("dir", now.st_mode & 0o777))
        if not (stat.S_ISREG(now.st_mode) or stat.S_ISLNK(now.st_mode)):
            self._left_out.append(path)
            return Effect(None) if path in self._index.records else None
        entry = tree.entry(path, now, self._job.view.blobs)
        if entry and (content := self._rewrite(path)) is not None and entry.hash == digest(content):
            return None
        return Effect(entry, now.st_mtime_ns)


def fresh_mtime(path: str, mtime: int, built: int, earlier: int) -> int:
    """`mtime`, unless what was built by the time `built` from an `earlier` version would look up to date."""
    if mtime <= built:
        mtime = max(time.time_ns(), built + 1)
    if path.endswith(".py"):  # Python believes a .pyc whose source has the same size and whole second
        return max(mtime, (max(built, earlier) // _SECOND + 1) * _SECOND)
    return mtime


def check_size(job: Job, sizes: Iterable[int]) -> None:
    """By size, not by blocks: a sparse file grows to its size when it is stored."""
    limit = job.policy.limits.disk_mb
    if sum(size + _ENTRY_COST for size in sizes) > limit << 20:
        raise Denied("limit_exceeded", f"the command wrote over {limit} MB", "raise limits.disk_mb.")


def left_out(paths: list[str]) -> tuple[str, ...]:
    return (f"left out, since a plan holds only files, folders and links: {some(paths)}",) if paths else ()


def _on_disk(job: Job, folder: str) -> Listing:
    """Hidden paths included."""
    try:
        return listing(*job.view.workspace.split(folder))
    except OSError as error:
        if error.errno in ABSENT or isinstance(error, PermissionError):
            return {}
        raise


def _folders(listed: Listing) -> Listing:
    return {name: it for name, it in listed.items() if stat.S_ISDIR(it.st_mode)}


def _signature(now: os.stat_result) -> str:
    if stat.S_ISDIR(now.st_mode):
        return f"dir {now.st_mode & 0o777}"
    return f"{now.st_mode} {now.st_ino} {now.st_size} {now.st_mtime_ns} {now.st_ctime_ns}"


def _touch(path: str) -> int:
    """The time by the clock of that file system."""
    with open(path, "wb") as file:
        os.utime(file.fileno())
        return os.fstat(file.fileno()).st_ctime_ns


def _load(index: str) -> _Index | None:
    with suppress(OSError, ValueError, KeyError, TypeError), open(index, "rb") as file:
        saved = json.load(file)
        if saved["v"] == _VERSION:
            records = {path: Record(*fields) for path, fields in saved["records"].items()}
            return _Index(records, {folder: _Bundle(*fields) for folder, fields in saved["bundles"].items()})
    return None
