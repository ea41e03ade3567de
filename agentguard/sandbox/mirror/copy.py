"""`sync` makes the copy equal the view, a command runs in it, and `finish` reads what the command changed."""

import io
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

from agentguard.base.storage import load_if_sound, remove_tree, write_atomic
from agentguard.core.files import ABSENT, CHUNK, Node, Type, is_dir, join, node_of, parent, path_fault
from agentguard.core.files.entries import FOLDER_BITS
from agentguard.sandbox.effects import capture, moves
from agentguard.sandbox.effects.mtimes import past_bytecode
from agentguard.sandbox.effects.tree import Statuses, Tree, is_git_data, place, statuses
from agentguard.sandbox.mirror.index import VERSION, Copied, Index, digest, signature, staged_source, stamp
from agentguard.sandbox.protocol import Job, Outcome

_COARSEST_CLOCK = 2 * 10**9
_TYPE_BITS = 0o170000
_TYPES: dict[int, Type] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}

# Given a folder and what may be in it, hidden paths too, the rewrites there.
Rewriter = Callable[[str, Mapping[str, Type]], Mapping[str, bytes]]


@dataclass(kw_only=True)
class _Walk:
    """One sync's way through the folders."""

    tree: Tree
    old: Index
    rewriter: Rewriter | None
    hiding: str  # a digest of what is hidden
    settled_before: int  # a file with a later ctime could change again and keep it
    compared: dict[str, str] = field(default_factory=dict)  # the folders read file by file, with their source
    tracking_changed: bool = False  # and with it, anywhere, what counts as scratch


class Mirror:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._base = os.path.join(job.folder, "mirror")
        workspace = job.view.workspace
        # Some tools take a project's name from its folder.
        top = workspace.enclosing_git.tree if workspace.enclosing_git else workspace.path
        self.top = f"work/{os.path.basename(top) or 'root'}"  # of the work tree, beneath our folder
        inner = os.path.relpath(workspace.path, top)
        self.place = partial(place, workspace, work=os.path.normpath(f"{self.top}/{inner}"))
        self.places = {root: self.place(root) for root in workspace.tops}
        self.path = self.locate("")
        self.git_path = self.locate(workspace.git_root.path) if workspace.git_root else None
        self.copies = {root or workspace.path: self.locate(root) for root in self.places}  # by real path
        self._retimed: dict[str, list[str]] = {}  # names, by folder
        for folder, _, name in (path.rpartition("/") for path in sorted(job.retimed)):
            self._retimed.setdefault(folder, []).append(name)
        self._index = Index()
        self._rewrites: dict[str, dict[str, bytes]] = {}  # by folder
        self._incomplete: set[str] = set()  # the folders with a file that could not be copied
        self._newest = 0  # ctime of all that `sync` wrote
        self._passed_over: set[str] = set()  # the folders that `sync` did not have to read

    @property
    def records(self) -> dict[str, Copied]:
        for folder in list(self._index.bundles):
            self._index.unbundle(folder)
        return self._index.records

    def locate(self, path: str) -> str:
        """Where a path of the view lies on disk."""
        return os.path.join(self._base, self.place(path))

    @property
    def top_path(self) -> str:
        return f"{self._base}/{self.top}"

    def git_pointer(self) -> str:
        """The text of a `.git` file at the top of the work tree. It holds wherever the copy is put."""
        outside = self._job.view.workspace.outside_git
        return f"gitdir: {os.path.relpath(self.locate(outside.folder), self.top_path)}\n" if outside else ""

    def tree(self) -> Tree:
        return Tree(self._base, self.place)

    def sync(self, rewrites: Mapping[str, bytes] | None = None, rewriter: Rewriter | None = None) -> None:
        """Make the copy equal the view, keeping what commands left in scratch.

        `rewrites` gives files other content, or links another target, without that being an effect.
        """
        self._index, self._rewrites, self._incomplete = Index(), {}, set()
        for path, content in (rewrites or {}).items():
            self._rewrites.setdefault(parent(path), {})[path] = content
        index = f"{self._base}/index"
        old = self._load(index)
        # The index is away while the copy changes, so what a crash leaves half done is thrown out whole.
        if old is None:
            remove_tree(self._base)
        else:
            os.replace(index, f"{index}.old")
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        if self._job.view.workspace.enclosing_git:
            write_atomic(f"{self.top_path}/.git", os.fsencode(self.git_pointer()))
        with self.tree() as tree:
            self._sync(tree, old.copy() if old else Index(), rewriter)
        # In the same tick of the file system's clock, a write would leave a ctime as it is.
        while _touch(f"{self._base}/clock") == self._newest:
            time.sleep(0.001)
        if self._index == old:
            os.replace(f"{index}.old", index)
        else:
            self._index.save(index)

    def finish(self, outcome: Outcome) -> Outcome:
        """`outcome` with the command's effects."""
        self._look_at_copy()
        outcome = capture.with_effects(outcome, self._capture)
        if outcome.was_killed:
            self._drop_written_scratch()
        return outcome

    def finish_confined(self, outcome: Outcome) -> Outcome:
        """`finish`, for a sandbox that lets no reader write and measures the disk as the command runs."""
        if outcome.stopped == "disk_mb":  # at once, to free the space
            for copy in self.copies.values():
                remove_tree(copy)
        return outcome if self._job.script.read_only else self.finish(outcome)

    def _load(self, path: str) -> Index | None:
        return load_if_sound(path, Index, VERSION)

    def _list(self, tree: Tree, folder: str) -> tuple[Statuses, Statuses]:
        """What the folder holds in the workspace, and in the copy."""
        return _on_disk(self._job, folder), tree.list(folder)

    def _look_at_copy(self) -> None:
        """Once the command has ended."""

    def _view_is_still(self, folder: str) -> bool:
        """Whether all beneath the folder is known to be as it was when `sync` last entered it."""
        return False

    def _copy_is_still(self, folder: str) -> bool:
        return False

    def _sync(self, tree: Tree, old: Index, rewriter: Rewriter | None) -> None:
        workspace = self._job.view.workspace
        hidden = sorted(workspace.hidden())  # a file can become so with no change to its folder
        walk = _Walk(
            tree=tree,
            old=old,
            rewriter=rewriter,
            hiding=digest(ascii(((workspace.hiding.key, workspace.fold), hidden)).encode()),
            settled_before=time.time_ns() - _COARSEST_CLOCK,
        )
        pending = list(self.places)
        still: list[str] = []
        for root in pending:
            for_new_folders = os.fstat(workspace.split(root)[0].fd).st_mode & stat.S_ISGID
            tree.make_folder(root, 0o755 | for_new_folders, tree.lstat(root))
        while pending or (still and walk.tracking_changed):
            for subfolder in self._sync_folder(walk, (pending or still).pop()):
                is_still = self._view_is_still(subfolder) and self._copy_is_still(subfolder)
                (still if is_still else pending).append(subfolder)
        self._passed_over = self._index.take_over(old, still)
        for folder, source in walk.compared.items():
            if folder not in self._incomplete:
                self._index.bundle(folder, source, tree.list(folder))

    def _sync_folder(self, walk: _Walk, folder: str) -> list[str]:
        """Returns its subfolders, which are made but not filled."""
        view, tree, old = self._job.view, walk.tree, walk.old
        on_disk, present = self._list(tree, folder)
        staged = {name: view.staged[join(folder, name)].new for name in view.staged.by_folder.get(folder, ())}
        kinds = {name: _TYPES.get(it.st_mode & _TYPE_BITS, "other") for name, it in on_disk.items()}
        kinds |= {name: new.type if new else "other" for name, new in staged.items()}
        rewrites = self._rewrites.setdefault(folder, {})
        if walk.rewriter:
            rewrites |= walk.rewriter(folder, kinds)
        times = {name: self._mtime(join(folder, name)) for name in (*staged, *self._retimed.get(folder, ()))}
        source = digest(ascii((stamp(on_disk), staged, times, rewrites, walk.hiding)).encode())
        bundle = old.bundles.get(folder)
        if bundle and (bundle.source, bundle.copy) == (source, stamp(present)):
            self._index.bundles[folder] = bundle
            kinds = {name: kind for name, kind in kinds.items() if kind == "dir"}
            present = _folders(present)
        else:
            old.unbundle(folder)
            walk.compared[folder] = source
            git_index = join(folder, "index")
            if is_git_data(git_index) and ("index" in kinds or git_index in old.records):
                walk.tracking_changed = True
        subfolders = []
        for name in view.without_hidden(folder, kinds):
            path = join(folder, name)
            node = view.stat(path) if name in staged else node_of(on_disk[name])
            if node and node.type == "dir":
                tree.make_folder(path, node.mode, present.get(name))
                self._index.records[path] = Copied("dir", capture.folder_signature(node.mode))
                subfolders.append(path)
            elif node and node.type != "other":
                settled = name in staged or node.ctime_ns < walk.settled_before
                self._sync_file(tree, path, node, present.get(name), old.records.get(path), settled)
        for name in present:
            self._remove_if_left_over(walk, join(folder, name))
        return subfolders

    def _remove_if_left_over(self, walk: _Walk, path: str) -> None:
        """What the view does not have stays only if a command made it, as scratch."""
        now = None if path in self._index.records else walk.tree.lstat(path)
        if now and (path in walk.old.records or not self._job.is_scratch(path, stat.S_ISDIR(now.st_mode))):
            walk.tree.remove(path)

    def _sync_file(
        self, tree: Tree, path: str, node: Node, now: os.stat_result | None, was: Copied | None, settled: bool
    ) -> None:
        node = node._replace(mtime_ns=self._mtime(path) or node.mtime_ns)
        source = self._source(path, node)
        is_scratch = self._job.is_scratch
        if now and was and was.source == source and (was.is_current(now) or is_scratch(path, False)):
            self._index.records[path] = was
            return
        try:
            stays = now and self._holds(tree, path, node, now)  # such as what the plan took from a command
            if not stays:
                self._write(tree, path, node, now)
            if node.mtime_ns and not (now and stays and now.st_mtime_ns == node.mtime_ns):
                self._date(tree, path, node.mtime_ns, now)
            self._record(tree, path, source, settled)
        except (FileNotFoundError, PermissionError):
            # The person may remove a file meanwhile, and what we may not read a command may not either.
            self._incomplete.add(parent(path))

    def _rewrite(self, path: str) -> bytes | None:
        return self._rewrites.get(parent(path), {}).get(path)

    def _mtime(self, path: str) -> int:
        """0 unless the plan decides it."""
        dated = self._job.retimed.get(path) or self._job.view.staged.get(path)
        return dated.mtime_ns if dated else 0

    def _source(self, path: str, node: Node) -> str:
        if (content := self._rewrite(path)) is not None:
            return f"{node.type} {node.mode} {digest(content)} {node.mtime_ns}"
        change = self._job.view.staged.get(path)
        return staged_source(change.new, node.mtime_ns) if change and change.new else " ".join(map(str, node))

    def _content(self, path: str, node: Node) -> BinaryIO:
        content = self._rewrite(path)
        if content is None and node.type == "link":
            content = os.fsencode(self._job.view.readlink(path))
        return self._job.view.open(path) if content is None else io.BytesIO(content)

    def _holds(self, tree: Tree, path: str, node: Node, now: os.stat_result) -> bool:
        alike = node.type == "file" and now.st_mode == stat.S_IFREG | node.mode
        if not (alike and node.mode & stat.S_IRUSR and now.st_nlink == 1):
            return False
        with self._content(path, node) as wanted, tree.open(path) as held:
            while (chunk := wanted.read(CHUNK)) == held.read(CHUNK):
                if not chunk:
                    return True
        return False

    def _write(self, tree: Tree, path: str, node: Node, now: os.stat_result | None) -> None:
        if now:
            tree.remove(path)
        with self._content(path, node) as content:
            tree.write(path, node, content)

    def _date(self, tree: Tree, path: str, mtime: int, before: os.stat_result | None) -> None:
        on_disk = self._job.view.workspace.stat(path) if path in self._job.view.staged else None
        earlier = max(before.st_mtime_ns if before else 0, on_disk.mtime_ns if on_disk else 0)
        tree.set_mtime(path, past_bytecode(path, mtime, earlier))

    def _record(self, tree: Tree, path: str, source: str, settled: bool) -> None:
        if now := tree.lstat(path):
            self._index.records[path] = Copied(source, signature(now), settled)
            self._newest = max(self._newest, now.st_ctime_ns)

    def _capture(self) -> capture.Captured:
        with self.tree() as tree:
            scratch: dict[str, Node] = {}
            after = dict(self._scan(tree, scratch))
            still = set(filter(self._copy_is_still, after))
            before = {path: it.copy for path, it in self._index.records.items() if parent(path) not in still}
            gone, changed = capture.compare(self._job, before, after)
            if gone and scratch:
                written = moves.beneath(scratch.items(), tree.list, self._is_new(gone))
                changed |= moves.look_alikes(self._job, gone, written)
            effects, special = capture.effects_of(gone, changed, partial(tree.store, self._job.view.blobs))
        for path, (entry, _) in list(effects.items()):
            rewrite = self._rewrite(path)
            if entry and rewrite is not None and entry.hash == digest(rewrite):
                del effects[path]
        return effects, special

    def _drop_written_scratch(self) -> None:
        with self.tree() as tree:
            scratch: dict[str, Node] = {}
            dict(self._scan(tree, scratch))
            is_new = self._is_new([])
            for path, node in scratch.items():
                if any(moves.beneath([(path, node)], tree.list, is_new)):
                    tree.remove(path)

    def _is_new(self, gone: list[str]) -> Callable[[Node, str], bool]:
        """Whether the command put a file where it is, or moved a folder there with all that it holds."""
        started, names = os.stat(f"{self._base}/clock").st_ctime_ns, set(map(os.path.basename, gone))

        def is_new(node: Node, path: str) -> bool:
            was_only_filled = (
                is_dir(node) and node.mtime_ns >= started and os.path.basename(path) not in names
            )
            return node.ctime_ns >= started and not was_only_filled

        return is_new

    def _scan(self, tree: Tree, scratch: dict[str, Node]) -> Iterator[tuple[str, capture.Listed]]:
        """Leaves out the files of a bundle that still holds, and commands' scratch, whose tops it notes."""
        for root in self.places:  # it may be gone
            self._index.unbundle(root)
        pending = [(root, now) for root in self.places if (now := tree.lstat(root))]
        while pending:
            folder, held = pending.pop()
            tree.unlock(folder, held.st_mode)
            present, bundle = tree.list(folder), self._index.bundles.get(folder)
            if bundle and bundle.copy == stamp(present):
                present = _folders(present)
            else:
                self._index.unbundle(folder)
            for name, now in present.items():
                path, listed = join(folder, name), _listed(now)
                if self._is_commands_scratch(path, listed):
                    scratch[path] = node_of(now)
                    continue
                yield path, listed
                # The guard refuses a faulty path, with all beneath it.
                if is_dir(listed.node) and not path_fault(path) and not self._copy_is_still(path):
                    pending.append((path, now))

    def _is_commands_scratch(self, path: str, listed: capture.Listed) -> bool:
        record = self._index.records.get(path)
        is_as_synced = record and record.copy == listed.signature and not is_dir(listed.node)
        return not is_as_synced and self._job.is_scratch(path, is_dir(listed.node))


def _listed(now: os.stat_result) -> capture.Listed:
    node = node_of(now)
    if is_dir(node):
        node = Node(type="dir", mode=node.mode & FOLDER_BITS, size=node.size, mtime_ns=0)
    return capture.Listed(node, signature(now))


def _on_disk(job: Job, folder: str) -> Statuses:
    """Hidden paths included."""
    try:
        return statuses(*job.view.workspace.split(folder))
    except OSError as error:
        if error.errno in ABSENT or isinstance(error, PermissionError):
            return {}
        raise


def _folders(listed: Statuses) -> Statuses:
    return {name: it for name, it in listed.items() if stat.S_ISDIR(it.st_mode)}


def _touch(path: str) -> int:
    """The time by the clock of that file system."""
    with open(path, "wb") as file:
        os.utime(file.fileno())
        return os.fstat(file.fileno()).st_ctime_ns
