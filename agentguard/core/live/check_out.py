"""Bring what a lasting run sees to the plan and the workspace as they are now, around its own changes.

A mounted overlay goes stale when a lower layer changes, so the layers stay as they are. What is new is pushed
through the mounts, but for the bulk that nobody watches, which shows through once they are renewed.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from agentguard.base import markers
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.backend import RunView
from agentguard.core.files import Change, Entry, Ignored, Node, is_dir, join, parent
from agentguard.core.files.recent import is_passed_over
from agentguard.core.files.view import differing
from agentguard.core.live.basis import Basis
from agentguard.core.live.push import opened_above, push, remove_unread, replace_by_copy, tell_of_removal
from agentguard.core.plan.notes import Clash
from agentguard.core.plan.refresh import merged_entry
from agentguard.core.plan.version import Version
from agentguard.core.run.run import Run

LARGEST_COPIED = 16 << 20  # of the workspace's files, unless the run has its own already
GITS_STATE = ("ref", "index", "data")  # the roles that are shown all together or not at all
_MOST_STALE = 100  # of the unwatched paths. For more, the mounts are renewed

_INODES = 1 << 32  # an overlay can use the higher bits of an inode's number for the layer


class _InTheWay(Exception):
    """The run has changed that path itself."""


class _Step(NamedTuple):
    basis: Entry | None  # afterwards
    change: Change | None = None


def _is_covered(view: RunView, path: str) -> bool:
    """By a removal, or by a file of the run's own."""
    with suppress(OSError):
        return (written := view.written.stat(path)) is not None and not is_dir(written)
    return False


class CheckOut:
    """With `merges`, a file that both sides changed gets both changes, unless they clash."""

    def __init__(self, run: Run, basis: Basis, *, merges: bool) -> None:
        self._run, self.basis, self._merges = run, basis, merges
        self.target = run.layers
        self.of_git = run.version  # the version whose git data the run has
        self.owed: set[str] = set()  # the paths at which the run may lack the target
        self.saved: set[str] = set()  # those of them that changed in the workspace
        self.restaged: dict[str, Change | None] = {}  # those that changed in the plan, with what it had
        self.shown_through: dict[str, int] = {}  # the saves that it saw with no copy or basis, by their ctime
        self._copied_up: dict[int, str] = {}  # the paths that were pushed over, by the workspace's inode
        self._saved_as: dict[int, str] = {}  # the latest saves, likewise
        self.briefly_unhidden: set[str] = set()
        self._secrets: set[str] = set()
        self._uncovered: set[str] = set()  # those of them with nothing of the run's own in their place

    def aim(self, version: Version, saved: set[str]) -> None:
        before, target = self._run.version.staged, self._run.prepared(version)
        self.restaged = {path: before.get(path) for path in differing(before, version.staged)} | self.restaged
        self.saved |= saved
        # In a git folder that holds the workspace, that place is kept empty, under the view's own mount.
        paths = (*saved, *differing(self.target.staged, target.staged))
        self.owed.update(path for path in paths if not is_within(path, target.workspace.path))
        self.target = target
        self._run.follow(version)

    def hide(self, view: RunView, secrets: set[str] | None = None) -> None:
        """Take out what was hidden after the layers were made: these, or those that could yet show through.

        A name that the mounts remember as absent cannot be removed, and appears whenever they forget it.
        """
        new: set[str] = set()
        if secrets is not None:
            new, self._secrets, self._uncovered = secrets - self._secrets, secrets, secrets
        self.briefly_unhidden.update(self._take_out(view, self._uncovered))
        self._uncovered = {path for path in self._uncovered if not _is_covered(view, path)}
        if not self._uncovered.isdisjoint(new):
            self._renew(view)

    def _take_out(self, view: RunView, paths: Iterable[str]) -> list[str]:
        """Of these paths of the workspace, those that the run could read, which it returns."""
        showing, pending = [], list(paths)
        while pending:
            if _is_covered(view, path := pending.pop()) or path in self._run.layers.staged:
                continue
            with suppress(OSError), opened_above(view, path):
                if is_dir(written := view.written.stat(path)):  # the workspace's is merged with the run's
                    pending += (join(path, name) for name in view.names(path))
                elif written is None and view.stat(path):
                    remove_unread(view, path)
                    showing.append(path)
        self.basis.update(dict.fromkeys(showing))
        return showing

    def _renew(self, view: RunView) -> None:
        view.renew()
        self.hide(view)

    def show(self, view: RunView, *, has_lost_a_folder: bool = False) -> set[str]:
        """Returns the paths at which the run's own changes stand in the way."""
        self._take_out(view, (path for path in self._disguised() if path not in self.basis.entries))
        if has_lost_a_folder:
            self._renew(view)
        # A file that was moved must lose its old name first, or the overlay takes the two for hard links.
        gone = {path for path in self.saved if not (git.role(path, False) or self.target.stat(path))}
        shown = [self._show(view, gone)] if gone else []
        self._part_from_moved(view)
        shown += [self._show(view, rest)] if (rest := self.owed - gone) else []
        self.owed = {path for owed, _ in shown for path in owed}
        self.saved &= self.owed
        if not any(git.role(path, False) in GITS_STATE for path in self.owed):
            self.of_git = self._run.version
        self.restaged = {path: it for path, it in self.restaged.items() if path in self.owed}
        return self.owed & {path for _, in_the_way in shown for path in in_the_way}

    def _part_from_moved(self, view: RunView) -> None:
        """Where the old name stays, it gets another file, or the new one would show its content."""
        nodes = {path: self.target.workspace.stat(path) for path in self.saved if not view.written.stat(path)}
        self._saved_as = {node.inode % _INODES: path for path, node in nodes.items() if node}
        moved = [inode for inode, path in self._saved_as.items() if self._copied_up.get(inode, path) != path]
        if [inode for inode in moved if replace_by_copy(view, self._copied_up.pop(inode))]:
            self._renew(view)

    def _show(self, view: RunView, paths: set[str]) -> tuple[set[str], set[str]]:
        """Returns those that are still owed, and those that the run has changed."""
        is_ignored = Ignored(self.target)
        nodes = {path: self.target.stat(path) for path in paths - self.basis.entries.keys()}
        unwatched = {path for path, node in nodes.items() if self._is_unwatched(view, path, node, is_ignored)}
        stale = self._stale(view, unwatched)
        if self._needs_renewing(view, paths, stale):
            self._renew(view)
            stale = self._stale(view, stale)
        self.shown_through |= {
            path: node.ctime_ns if (node := nodes[path]) else 0 for path in unwatched - stale
        }
        steps, in_the_way = {}, set()
        for path in sorted(paths - unwatched | stale):
            try:
                if step := self._step(view, path, is_ignored):
                    steps[path] = step
            except _InTheWay:
                in_the_way.add(path)
            except OSError:  # it changed as it was read, which the next look tells
                continue
        waiting = self._waiting_for_git(view, steps.keys() | in_the_way, in_the_way)
        failed = self._take(view, {path: it for path, it in steps.items() if path not in waiting})
        if any(view.written.stat(path) is None for path in failed):  # so it was not for a write of the run's
            self._renew(view)
        return waiting | set(filter(self._is_worth_retrying, in_the_way | failed)), in_the_way

    def merged(
        self, path: str, ours: Entry | None, theirs: Entry | None
    ) -> tuple[Entry | None, Clash | None]:
        """The run's file with the target's. Where the plan has only let go of its change, the run's wins."""
        if ours == theirs or is_dir(ours) or is_dir(theirs):
            return ours, None
        blobs, yields = self.target.blobs, path not in self.saved and path not in self._run.version.staged
        entry, width = merged_entry(blobs, self.basis.entries[path], ours, theirs, 0) or (ours, None)
        if width == 0 or (yields and width is None):
            return entry, None
        if not (yields and entry and width):
            return entry, Clash("lines", width) if width else Clash("file")
        content = markers.unmarked(blobs.read(entry.hash), width, keeps_mine=False)
        return entry._replace(hash=blobs.put(content), size=len(content)), None

    def note_taken(self, taken: Mapping[str, Entry | None], built_on: Mapping[str, Entry | None]) -> None:
        """The plan has these, as they were read. What the run was shown since is no change of its own."""
        entries = dict(taken)
        for path in taken.keys() & built_on.keys():
            then, now = built_on[path], self.basis.entries[path]
            if then != now and not git.role(path, False):
                both, width = merged_entry(self.target.blobs, then, taken[path], now, 0) or (None, None)
                if width == 0:
                    entries[path] = both
        self.basis.update(entries)

    def _disguised(self) -> list[str]:
        standing_in = (it for it in map(self.target.change, self.owed - self.restaged.keys()) if it)
        files = (
            it.path for it in standing_in if not it.is_folder and it.path not in self._run.version.staged
        )
        return [path for path in files if git.role(path, False) not in ("ref", "index")]

    def _is_unwatched(self, view: RunView, path: str, node: Node | None, is_ignored: Ignored) -> bool:
        """Whether the workspace's own can show through, and no event is needed."""
        if path in self.target.staged:
            return False
        is_bulk = git.role(path, False) or is_passed_over(path) or (node and node.size > LARGEST_COPIED)
        is_bulk = is_bulk or is_ignored(f"{path}/." if is_dir(node) else path)
        return bool(is_bulk) and (is_dir(node) or view.written.stat(path) is None)

    def _stale(self, view: RunView, paths: set[str]) -> set[str]:
        def differs(path: str) -> bool:
            with suppress(OSError):
                seen, real = view.stat(path), self.target.stat(path)
                return (seen and seen[:4]) != (real and real[:4]) and not (is_dir(seen) and is_dir(real))
            return False

        return set(filter(differs, paths))

    def _needs_renewing(self, view: RunView, paths: set[str], stale: set[str]) -> bool:
        """Too much is stale to be copied; or a folder was made anew, and the mounts list the dead one."""
        nodes = filter(None, map(self.target.stat, stale))
        if len(stale) > _MOST_STALE or any(node.size > LARGEST_COPIED for node in nodes):
            return True
        for folder in set(map(parent, paths & self.saved)):
            with suppress(OSError):
                if not view.names(folder) and self.target.names(folder):
                    return True
        return False

    def _step(self, view: RunView, path: str, is_ignored: Ignored) -> _Step | None:
        if path.endswith(".lock") and git.role(
            path, False
        ):  # the person's, which is of no concern to the run
            if view.written.stat(path) is None:
                remove_unread(view, path)
            return None
        wanted = self.target.entry(path)
        if self.basis.is_at(path, wanted) or (wanted and wanted.type == "other"):
            return None
        now = view.entry(path, keep=git.role(path, False) == "index")
        # After the content was read, so that no write of the run's can come between unseen.
        is_untouched = view.written.stat(path) is None and (now or not self.basis.entries.get(path))
        if is_untouched or is_dir(now) or self.basis.is_at(path, now):
            return _Step(wanted, Change(path, now, wanted, self._mtime(path, is_ignored)))
        if self.basis.are_alike(path, now, wanted):
            return _Step(wanted)
        if not (self._merges and path in self.basis.entries) or git.role(path, False):
            raise _InTheWay
        now = view.entry(path, keep=True)
        merged, clash = self.merged(path, now, wanted)
        if clash:
            raise _InTheWay
        return _Step(wanted, None if merged == now else Change(path, now, merged))

    def _mtime(self, path: str, is_ignored: Ignored) -> int:
        """A product keeps its own. All else is new to the run, and so gets the present time."""
        change = self._run.version.staged.get(path) or self.restaged.get(path)
        is_product = change.built if change else git.role(path, False) or is_ignored(path)
        node = self.target.stat(path) if is_product else None
        return node.mtime_ns if node else 0

    def _waiting_for_git(self, view: RunView, paths: set[str], in_the_way: set[str]) -> set[str]:
        """All of git's data, while the run's git is at work on it or has changed it, or a part is missing."""
        places = list(filter(None, (git.place(path, False) for path in paths)))
        state = [it for it in places if it.role in GITS_STATE]
        locks = {lock for it in state for lock in (f"{it.path}.lock", f"{it.folder}/index.lock")}
        is_locked = any((node := view.written.stat(lock)) and node.type == "file" for lock in locks)
        has = self.target.change if self._run.holds_branches else self.target.stat
        is_whole = all(map(has, git.tables_beside(self.target, (it.path for it in state))))
        has_to_wait = is_locked or not is_whole or any(it.path in in_the_way for it in state)
        return {it.path for it in places if it.role != "protected"} if has_to_wait else set()

    def _take(self, view: RunView, steps: dict[str, _Step]) -> set[str]:
        """Returns the paths that the run changed just then."""
        changes = [step.change for step in steps.values() if step.change]
        for change in changes:
            if not (change.old or change.new or git.role_of(change)) and change.path in self.saved:
                tell_of_removal(view, change.path)
        below = (it.path for it in changes if it.old and not view.written.stat(it.path))
        inodes = {path: node.inode % _INODES for path in below if (node := view.stat(path))}
        moved = {path for path, inode in inodes.items() if self._saved_as.get(inode, path) != path}
        self._copied_up |= {inode: path for path, inode in inodes.items() if path not in moved}
        failed = push(view, [change for change in changes if change.old or change.new], moved)
        for path in failed & self.saved & inodes.keys():
            if copy := self._caught_saving(view, path):
                self.basis.update({path: copy})
                view.pushed.add(path)
        self.basis.update({path: step.basis for path, step in steps.items() if path not in failed})
        self._run.is_one_version &= all(it.path not in self.restaged or git.role_of(it) for it in changes)
        return failed

    def _caught_saving(self, view: RunView, path: str) -> Entry | None:
        """A push that meets a save fails, and may leave the run a copy of as much as was written by then."""
        with suppress(OSError):
            if view.written.stat(path) is None:  # a basis with no copy would read as the run's deletion
                return None
            copy, saved = view.entry(path, keep=True), self.target.workspace.entry(path, keep=True)
            read = self.target.blobs.read
            if saved is None and not self._merges:  # it was renamed since. A client's work must not be risked
                return copy
            if copy and saved and copy.type == saved.type == "file":
                return copy if read(saved.hash).startswith(read(copy.hash)) else None
        return None

    def _is_worth_retrying(self, path: str) -> bool:
        """A job's own change simply stays."""
        is_folder = is_dir(self.target.stat(path)) or is_dir(self.basis.entries.get(path))
        return self._merges and not is_folder and git.role(path, False) in (None, *GITS_STATE)
