"""Following for a client, whose own changes the plan takes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from agentguard.base import file_clock
from agentguard.base.storage import write_atomic
from agentguard.core import git
from agentguard.core.backend import BUILD_TOOLS, RunView
from agentguard.core.decide.refresh import keep_current
from agentguard.core.files import Ignored, is_dir
from agentguard.core.files.changes import Changes
from agentguard.core.files.drift import Drift
from agentguard.core.files.recent import is_passed_over
from agentguard.core.live.check_out import GITS_STATE, LARGEST_COPIED
from agentguard.core.live.follower import Follower
from agentguard.core.live.push import is_passing, remove_unread
from agentguard.core.plan.mtimes import in_order, is_timed
from agentguard.core.plan.runs import Answer, Request
from agentguard.core.run.run import Run
from agentguard.core.session import Session
from agentguard.core.wrap.reading import Reading
from agentguard.core.wrap.shown import Shown
from agentguard.core.wrap.turns import Turns

_GO_BY_TIMES = BUILD_TOOLS | {"cargo", "mvn"}
_TURN_SECONDS = 0.02  # between tries for the plan's lock


class ClientFollower(Follower):
    def __init__(self, session: Session, run: Run, turns: Turns, workspace: Changes) -> None:
        super().__init__(session, run, turns.check_out, workspace, session.plan.wrap_folder)
        self._turns, self._basis, self._shown = turns, turns.check_out.basis, Shown(turns.check_out.basis)
        self._own: Changes | None = None
        self._own_paths: set[str] = set()  # that it or we have written, the bulk apart
        self._taken_for: set[str] = set()  # the paths in the way that a step has been made for already

    @contextmanager
    def following(self, view: RunView) -> Iterator[None]:
        drift = Drift(lambda folder: view.written.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        drift.start()
        self._own = Changes(view.written, drift, self._session.workspace.tops, self._may_need_merging)
        try:
            with super().following(view):
                yield
        finally:
            self._own = None
            drift.close()

    def before_start(self, program: str) -> None:
        """While a program of the client's waits to start: it finds the workspace as that is now."""
        if not self._workspace.is_scanning or time.monotonic() > self._rested:
            self.follow()
        if self._written and os.path.basename(program) in _GO_BY_TIMES:
            with self.lock, suppress(OSError):
                self._overtake_builds()

    def end_turn(self, then: Callable[[], None] = lambda: None) -> None:
        with self.alone():
            self._take()
            then()

    def suspend(self, until_resumed: Callable[[], None]) -> None:
        """This process answers nobody meanwhile. So the plan has all, and its lock is free."""
        self.end_turn()
        with self.lock:
            until_resumed()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """With both locks. While it waits for the plan's, the thread goes on."""
        with ExitStack() as held:
            while True:
                with ExitStack() as attempt, suppress(BlockingIOError):
                    attempt.enter_context(self.lock)
                    attempt.enter_context(self._writing())
                    held.push(attempt.pop_all())
                    break
                time.sleep(_TURN_SECONDS)
            with self._session.reading():
                yield

    def finish(self) -> None:
        """Once it has ended, and `alone`."""
        self._look(None)
        self._shown.clear()
        self.aim()

    def _watches(self) -> list[int]:
        return [*super()._watches(), *([self._own.drift.fileno()] if self._own else [])]

    def _may_need_merging(self, folder: str) -> bool:
        if role := git.role(folder, True):
            return role != "object"
        return not (is_passed_over(folder) or self._session.is_scratch(self._check_out.target, folder, True))

    def _needs_merging(self, path: str) -> bool:
        return path in self._own_paths or super()._needs_merging(path)

    def _look(self, view: RunView | None) -> None:
        """What the client writes over is noted at once, as the base for a later save of the person's."""
        written = {path for path in self._own.take().paths if not is_passing(path)} if self._own else set()
        self._own_paths |= written
        super()._look(view)
        # Its git may have ended what a replay was waiting for.
        of_git = {path for path in written if git.role(path, False) in GITS_STATE}
        self._may_lag |= bool(of_git)
        self._taken_for -= self._saved.paths | of_git
        unknown = written - self._basis.entries.keys() - self._saved.paths - self._check_out.owed
        if unknown:
            with self._session.reading():
                self._note_bases(unknown)

    def _note_bases(self, paths: set[str]) -> None:
        target, found = self._check_out.target, {}
        for path in paths:
            with suppress(OSError):
                node = target.stat(path)
                if node and is_dir(node) and not git.role(path, True):  # its copy keeps the mode that it had
                    found[path] = target.entry(path)
                elif node and node.type in ("file", "link") and node.size <= LARGEST_COPIED:
                    entry = target.entry(path)
                    if node == target.stat(path) and node.ctime_ns < self._looked:
                        found[path] = entry
                elif node is None and git.role(path, False) not in ("protected", "object"):
                    found[path] = None
        self._basis.update(found)

    def _refresh(self, view: RunView) -> None:
        """The client's latest commits are replayed with the rest, and its latest edits merged."""
        lag = self._session.conflicts.lag(self._session.workspace, self._session.plan.version())
        files = (path for path in lag.conflicts & self._own_paths if not git.role(path, False))
        has_edited_on = any(not self._basis.is_at(path, view.entry(path)) for path in files)
        is_of_git = any(git.role(path, False) for path in lag.conflicts)
        if has_edited_on or (is_of_git and self._has_used_git(view, None)):
            self._stage()
        super()._refresh(view)

    def _show(self, view: RunView) -> set[str]:
        config = git.config_path(self._session.workspace)
        has_new_config = config in self._saved.paths
        in_the_way = super()._show(view)
        if not any(git.role(path, False) for path in in_the_way) and self._interrupt_git(view):
            in_the_way = super()._show(view)
        if in_the_way - self._taken_for:
            with suppress(BlockingIOError), nullcontext() if self._session.plan.held else self._writing():
                self._taken_for |= in_the_way
                self._stage()
                keep_current(self._session)
                in_the_way = super()._show(view)
        self._taken_for &= self._check_out.owed
        if config and has_new_config and self._basis.is_at(config, view.entry(config)):
            write_atomic(
                f"{self._folder}/git-config", git.config_now(self._session.workspace).get(config, b"")
            )
        return in_the_way

    def _interrupt_git(self, view: RunView) -> bool:
        """A commit that waits for its hook must fail, rather than bring back commits that were taken back.

        Without its lock on the index the refs can move, and git then finds that its branch has.
        """
        places = list(filter(None, (git.place(path, False) for path in self._check_out.restaged)))
        last = self._session.plan.past().last_change if any(it.role == "ref" for it in places) else None
        if last is None or last.kind not in ("reject", "rewind"):
            return False
        locks = {f"{it.folder}/index.lock" for it in places}
        held = [lock for lock in locks if (node := view.written.stat(lock)) and node.type == "file"]
        for lock in held:
            remove_unread(view, lock)
        return bool(held)

    def _has_used_git(self, view: RunView, since: Reading | None) -> bool:
        known = self._basis.entries | (since.basis if since else {})
        paths = (path for path in self._own_paths if git.role(path, False) in GITS_STATE)
        entries = ((path, view.entry(path, keep=True)) for path in paths)
        return any(
            not (is_dir(it) or self._basis.are_alike(path, known.get(path), it)) for path, it in entries
        )

    def _answer(self, request: Request) -> Answer:
        base = self._session.plan.version().digest
        if request.do == "find":
            return Answer(base=base if self._shown.find(request.digest or "", base) else "")
        if request.do == "show" and request.digest and (earlier := self._shown.find(request.digest, base)):
            return _showing(earlier)
        self.follow()
        if request.do == "follow":
            return Answer()
        try:
            with self._writing(), self._session.reading():
                if request.do == "take":
                    self._take_for_decision(request)
                    return Answer()
                reading: Reading | None = self._read(is_glance=request.is_glance)
        except BlockingIOError:
            if request.do == "take":
                return Answer(is_busy=True)
            reading = self._shown.newest(base)
        return _showing(reading) if reading else Answer()

    def _read(self, *, is_glance: bool = False) -> Reading:
        self.aim()
        reading, version = self._turns.reader.read({}, running=True), self._session.plan.version()
        reading = reading._replace(update=version.completed(reading.update))
        self._shown.add(version.updated(reading.update).digest, reading, is_glance=is_glance)
        self._session.garbage |= self._basis.has_left_much()
        return reading

    def _take_for_decision(self, request: Request) -> None:
        assert self._view
        version = self._session.plan.version()
        shown = self._shown.find(request.digest, version.digest) if request.digest else None
        has_commits = bool((version.updated(shown.update) if shown else version).git_data)
        if request.digest is None or (
            request.rewrites and has_commits and self._has_used_git(self._view, shown)
        ):
            shown = self._read()
        if shown and shown.update.changes:
            self._take(shown)

    def _take(self, reading: Reading | None = None) -> None:
        self._look(self._view)
        self._stage(reading)
        keep_current(self._session)
        if self._view:
            self._show(self._view)

    def _stage(self, reading: Reading | None = None) -> None:
        self.aim()
        self._turns.take(reading)
        self.aim()  # or what a refresh now takes out of the plan again would stay in its view
        self._shown.clear()

    def _overtake_builds(self) -> None:
        """The person's builds never saw the plan's sources, or the client's. plan/mtimes.py has the rule."""
        view, target, spans = self._view, self._check_out.target, self._run.builds()
        assert view
        is_ignored, staged, mtimes = Ignored(target), self._run.version.staged, {}
        own = (it for it in self._own_paths - staged.keys() if not (git.role(it, False) or is_ignored(it)))
        sources = [it for it in own if not self._basis.is_at(it, view.entry(it))]
        for path in (*sources, *(it.path for it in staged.values() if is_timed(it) and not it.built)):
            node = view.stat(path)
            is_behind = node and node.type == "file" and node.mtime_ns <= self._written
            if node and is_behind and not any(start < node.mtime_ns <= end for start, end in spans):
                mtimes[path] = node.mtime_ns
        self._written, later = 0, in_order(mtimes, time.time_ns())
        for path, mtime in later.items():
            with suppress(OSError), view.parent(path) as (folder, name):
                os.utime(name, ns=(mtime, mtime), dir_fd=folder, follow_symlinks=False)
        file_clock.wait_past(max(later.values(), default=0))


def _showing(reading: Reading) -> Answer:
    return Answer(base=reading.base, changes=dict(reading.update.changes), notes=dict(reading.update.notes))
