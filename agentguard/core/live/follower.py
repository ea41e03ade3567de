"""A thread in the guard of a job or a client: it shows the run what changes, and answers other processes.

It takes its own lock before the plan's, and never waits for that. A writer asks only once it has let go.
"""

import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cache

import msgspec

from agentguard.base import file_clock
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.backend import Follow, RunView
from agentguard.core.decide.refresh import keep_current
from agentguard.core.files import Area, Workspace, join, parent
from agentguard.core.files.changes import Changed, Changes
from agentguard.core.files.hidden_index import Listing
from agentguard.core.files.writers import writers_of
from agentguard.core.live.basis import Basis
from agentguard.core.live.check_out import CheckOut
from agentguard.core.live.push import is_passing
from agentguard.core.live.unseen import names_to_come
from agentguard.core.plan.runs import Answer, Request, encode_answer, listen_in
from agentguard.core.run.run import Run
from agentguard.core.session import Session
from agentguard.errors import GuardError

_IDLE_SECONDS = 0.25  # between looks, for events that another thread has taken
_REST_SECONDS = 0.01  # at least, after one
_RESTS_PER_WORK = 4  # so it takes a fifth of a core at most, but for saves that a watch tells of
_SAVING_SECONDS, _MOST_WAITS = 0.02, 10  # for a save that takes several calls, before it is merged
_WAITS_FOR_CONTENT = 35  # while that file is away or empty: merged so, it would stay in conflict


def changes_in(workspace: Workspace) -> Changes:
    """To be made before the run, so that none falls between the two."""
    workspace.drift.start()
    workspace.hidden()  # which watches every folder
    strangers = set(git.in_git_folder(workspace))

    def enters(folder: str) -> bool:
        if Area.of(folder) is Area.GIT:
            return folder not in strangers and not is_within(folder, workspace.path)
        return not workspace.is_hidden(folder, True)

    def listing() -> Listing:
        workspace.hidden()
        return workspace.listing()

    changes = Changes(workspace, workspace.drift, workspace.tops, enters, listing)
    changes.take()  # a git folder outside is not listed
    return changes


def first_basis(session: Session, run: Run, folder: str) -> Basis:
    """For a run that is about to start, and that keeps its state in `folder`."""
    workspace, index = session.workspace, git.index_path(session.workspace)
    # A lock of the person's git that the run once saw would never go away for it.
    refs = [
        path
        for path in run.layers.staged
        if git.role_of(run.layers.staged[path]) == "ref" and not run.layers.staged[path].is_folder
    ]
    locked = (index, join(parent(index), "HEAD"), *refs) if index else ()
    run.leave_out({*names_to_come(workspace, run.policy), *(f"{path}.lock" for path in locked)})
    basis, view = Basis(folder, workspace), run.layers
    copied = filter(None, (*run.retimed, index))
    basis.update(
        {path: change.new for path, change in view.staged.items()} | {it: view.entry(it) for it in copied}
    )
    return basis


def for_job(session: Session) -> Callable[[Run, str], Follow]:
    """Call it before the run is made, and what it returns once that has its folder."""
    changes = changes_in(session.workspace)

    def following(run: Run, folder: str) -> Follow:
        check_out = CheckOut(run, first_basis(session, run, folder), merges=False)
        return Follower(session, run, check_out, changes, folder).following

    return following


class Follower:
    def __init__(
        self, session: Session, run: Run, check_out: CheckOut, workspace: Changes, folder: str
    ) -> None:
        self._session, self._run, self._check_out = session, run, check_out
        self._workspace, self._folder = workspace, folder
        self.lock = threading.RLock()
        self._view: RunView | None = None
        self._hidden = self._hidden_by_layers = session.workspace.last_hidden()
        self._saved = Changed(set())  # and not yet aimed at
        self._lately: set[str] = set()  # what the last look found
        self._looked = 0  # all that the workspace was given before this time has been found
        self._written = 0  # when it was last found to have been given a file
        self._may_lag = False  # the plan, behind the workspace
        self._rested = 0.0  # when the next look is due, of those that can wait

    @contextmanager
    def following(self, view: RunView) -> Iterator[None]:
        """For `Ties.follow`."""
        with ExitStack() as stack:
            listener = stack.enter_context(closing(listen_in(self._folder)))
            stop, stopping = (stack.enter_context(it) for it in socket.socketpair())
            stack.callback(self._check_out.basis.close)
            self._view = view
            thread = threading.Thread(target=self._serve, args=(listener, stop), daemon=True)
            thread.start()
            try:
                yield
            finally:
                stopping.close()
                thread.join()
                self._view = None

    def _serve(self, listener: socket.socket, stop: socket.socket) -> None:
        with listener:  # whatever ends this, nobody is left waiting
            while True:
                rest = self._rested - time.monotonic()
                is_waiting = self._check_out.owed or self._may_lag or self._workspace.is_scanning
                poll = select.poll()
                for fd in (listener.fileno(), stop.fileno(), *(self._watches() if rest <= 0 else ())):
                    if fd >= 0:
                        poll.register(fd, select.POLLIN)
                seconds = min(rest, _IDLE_SECONDS) if rest > 0 else _IDLE_SECONDS / (2 if is_waiting else 1)
                ready = dict(poll.poll(seconds * 1000))
                if stop.fileno() in ready:
                    return
                if listener.fileno() in ready:
                    self._attend(listener)
                elif rest <= 0 or self._workspace.has_news():
                    self.follow()

    def _watches(self) -> list[int]:
        return [self._workspace.drift.fileno()]

    def _attend(self, listener: socket.socket) -> None:
        with suppress(OSError, GuardError, msgspec.DecodeError), listener.accept()[0] as asker:
            asker.settimeout(1)
            request = msgspec.json.decode(asker.recv(4096), type=Request)
            with self.lock:
                answer = self._answer(request)
            asker.sendall(encode_answer(answer))

    def _answer(self, request: Request) -> Answer:
        self.follow()
        return Answer()

    def follow(self) -> None:
        """What fails is tried again."""
        with self.lock, suppress(OSError, GuardError):
            began = time.thread_time()
            try:
                if self._view:
                    self._follow(self._view)
            finally:
                work = time.thread_time() - began
                self._rested = time.monotonic() + max(_REST_SECONDS, _RESTS_PER_WORK * work)

    def _follow(self, view: RunView) -> None:
        self._look(view)
        is_behind = self._session.plan.version().staged is not self._run.version.staged
        if not (self._saved.paths or self._may_lag or is_behind or self._check_out.owed):
            return
        with self._session.reading():
            if self._may_lag:
                with suppress(BlockingIOError), self._writing():
                    self._may_lag = False
                    self._refresh(view)
            self._show(view)

    def _writing(self) -> AbstractContextManager[None]:
        return self._session.plan.writing(wait=False, tell=False)

    def _refresh(self, view: RunView) -> None:
        keep_current(self._session)

    def _show(self, view: RunView) -> set[str]:
        has_lost_a_folder = self._saved.has_lost_a_folder
        self._session.garbage |= len(self._saved.paths) > 100 or self._check_out.basis.has_left_much()
        self.aim()
        saved = self._check_out.saved - self._run.version.staged.keys()
        in_the_way = self._check_out.show(view, has_lost_a_folder=has_lost_a_folder)
        self._workspace.note_seen(filter(self._check_out.basis.entries.get, saved))
        return in_the_way

    def aim(self) -> None:
        self._check_out.aim(self._session.plan.version(), self._saved.paths)
        self._saved = Changed(set())

    def _look(self, view: RunView | None) -> None:
        """Find what is new in the workspace. A secret goes at once; a save that needs merging ends first."""
        found: set[str] = set()
        for waits in range(_WAITS_FOR_CONTENT):
            more = self._take_changes(view)
            is_under_way = any(map(self._needs_merging, more - found - self._lately))
            found |= more
            is_saving = waits < _MOST_WAITS and (is_under_way or self._is_saving(found - self._lately))
            if not (view and found and (is_saving or self._lacks_content(view, found))):
                break
            time.sleep(_SAVING_SECONDS)
        self._lately = found

    def _take_changes(self, view: RunView | None) -> set[str]:
        workspace, self._looked = self._session.workspace, file_clock.earliest()
        paths, has_lost_a_folder = self._workspace.take()
        if paths or workspace is not self._check_out.target.workspace:
            hidden = workspace.hidden()
            if view:
                self._check_out.hide(
                    view, {*hidden - self._hidden_by_layers} - self._run.layers.staged.keys()
                )
            paths |= hidden ^ self._hidden
            self._hidden = hidden
        elif view:
            self._check_out.hide(view)
        if not paths:
            return paths
        plan = self._session.view()
        is_scratch = cache(lambda folder: self._session.is_scratch(plan, folder, True))
        if not all(git.role(path, False) for path in paths):
            self._written = time.time_ns()
        paths = {path for path in paths if not (is_passing(path) or is_scratch(parent(path)))}
        self._saved = Changed(self._saved.paths | paths, self._saved.has_lost_a_folder or has_lost_a_folder)
        self._may_lag |= bool(paths)
        return paths

    def _needs_merging(self, path: str) -> bool:
        return path in self._run.version.staged or git.role(path, False) in ("ref", "index")

    def _is_saving(self, paths: set[str]) -> bool:
        """Whether one of them is open for writing, or git is at work."""
        workspace = self._session.workspace
        at_stake = [path for path in paths if self._needs_merging(path)][:_MOST_WAITS]
        files = [path for path in at_stake if not git.role(path, False)]
        index = git.index_path(workspace)
        if at_stake and index and workspace.stat(f"{index}.lock"):
            return True
        return bool(writers_of(workspace, files))

    def _lacks_content(self, view: RunView, paths: set[str]) -> bool:
        """Whether a file that the plan or the run has edited is away or empty, as in the midst of a save."""
        basis = self._check_out.basis
        files = [path for path in paths if self._needs_merging(path) and not git.role(path, False)]
        for path in files[:_MOST_WAITS]:
            change, node = self._run.version.staged.get(path), self._session.workspace.stat(path)
            had = change.old if change else basis.entries.get(path)
            if had and had.size and not (node and node.size):
                with suppress(OSError):
                    if (seen := view.entry(path)) and seen.size and seen != had:
                        return True
        return False
