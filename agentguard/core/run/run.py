"""A run: a confined process tree on a version of a plan. A command, a job, `try` and `wrap` are each one."""

import dataclasses
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from agentguard.core import git
from agentguard.core.backend import (
    BUILD_TOOLS,
    Backend,
    Background,
    Client,
    Exec,
    Follow,
    Job,
    LiveBackend,
    Outcome,
    Proxy,
    Ruling,
    Snapshot,
    Span,
    Streams,
    Terminal,
)
from agentguard.core.files import Change, Staged, View
from agentguard.core.plan import tsc
from agentguard.core.plan.caches import Kind
from agentguard.core.plan.jobs import open_loopback
from agentguard.core.plan.operations import Operation, Ran, shortened
from agentguard.core.plan.version import Version
from agentguard.core.policy.model import Policy
from agentguard.core.policy.script import Script
from agentguard.core.run.hosts import reached
from agentguard.core.run.pipelines import reader_failed, reporting
from agentguard.core.session import Session
from agentguard.errors import Failed, GuardError
from agentguard.results import as_guard_error

if TYPE_CHECKING:
    from socket import socket


@dataclass(frozen=True, kw_only=True)
class Ties:
    """All that connects a run with the world outside its sandbox. `Job` says what each is."""

    call: Callable[[], str] = lambda: ""  # the id under which its connections are logged just now
    cancel: threading.Event | None = None
    interrupted: Callable[[KeyboardInterrupt], None] | None = None
    judge: Callable[[Exec], Ruling] | None = None
    proxy: Proxy | None = None
    terminal: Terminal | None = None
    streams: Streams | None = None
    published: Sequence["socket"] = ()
    background: Background | None = None
    client: Client | None = None
    follow: Follow | None = None
    joins_jobs: bool = False  # it shares their loopback


class Run:
    """Without `folder`, it works in the plan's own layers and scratch, and its maker holds the plan's lock.

    With one, the plan goes on without it, and its outcome only names the paths that it changed.
    It is on the plan as that is now, unless it is given a `version`.
    """

    def __init__(
        self,
        session: Session,
        script: Script,
        timeout_seconds: float,
        *,
        policy: Policy | None = None,
        folder: str | None = None,
        is_client: bool = False,
        version: Version | None = None,
    ) -> None:
        self._session, self._plan = session, session.plan
        self.policy, self.timeout_seconds = policy or session.policy, timeout_seconds
        self.backend: Backend = session.backend(confined=not script.unsandboxed)
        # A client has a proxy, but nobody has approved what it runs.
        kind = "ordinary" if is_client else _cache_kind(script)
        self._keeps_effects = folder is None
        self._folder = folder or self._plan.sandbox_for(
            privileged=kind != "ordinary", read_only=script.read_only
        )
        self._cache = self._plan.caches.private(kind)  # first, so that no rejection of this version spares it
        self._base, self._ctime_ns = self._plan.history.base(), self._plan.clock()
        self.version, self._edits = version or self._plan.version(), self._plan.past().edits
        if kind == "network":
            self._plan.caches.basis.add(self.version.staged.values())
        self._shown_base = self._base
        self._own = self._own_files(has_scratch=version is None)
        # A reader cannot commit, but on a plan it shares its layers with commands that can.
        may_commit = is_client or (self._keeps_effects and bool(self.version.staged or not script.read_only))
        is_live = isinstance(self.backend, LiveBackend)
        self.holds_branches = may_commit and is_live  # the others have a copy
        self.layers = self.prepared(self.version)
        self.is_one_version = True  # else what it built or tested may be of any that it was shown
        self.listing = session.workspace.listing()  # which is fresh, since that looked for hidden files
        # On an overlay, the workspace alone is as the person's own builds find it.
        is_workspace = is_live and not self.version.staged
        self._looks = not (script.read_only or is_workspace)
        self._is_on_plan = version is None and self._plan.held
        self._timing = self._plan.mtimes.timing(self._view(), look=self._looks, keep=self._is_on_plan)
        self._spans: list[Span] = []
        script = git.making_way(reporting(script, self.policy), self._view())
        self.script = git.refreshing(script, self._view(), may_do_anything=is_client)
        self._cancel: threading.Event | None = None
        self._ended = threading.Event()
        # After `start`, one of these is set by the time that it has ended.
        self.outcome: Outcome | None = None
        self.failure: GuardError | None = None

    def _own_files(self, *, has_scratch: bool) -> dict[str, Change]:
        view = self._view()
        hidden = {path: Change(path, None, None) for path in tsc.outdated_records(view, view.staged.values())}
        return hidden | (self._plan.own_files.shown(view, self._base) if has_scratch else {})

    def leave_out(self, paths: Iterable[str]) -> None:
        """Before it starts: its layers show nothing that comes to lie at these paths in the workspace."""
        staged = self.layers.staged
        absent = {path: Change(path, None, None) for path in sorted(paths) if path not in staged}
        revision = f"{staged.revision}-{list(absent)}"
        self.layers = View(self._session.workspace, Staged(staged | absent, revision, staged.stand_ins))

    def prepared(self, version: Version) -> View:
        """What the sandbox is to see of it."""
        view = git.prepare(View(self._session.workspace, version.staged), self._own)
        return git.with_branches_held(view) if self.holds_branches else view

    @property
    def retimed(self) -> Collection[str]:
        return self._timing.retimed.keys()

    def builds(self, outcome: Outcome | None = None) -> list[Span]:
        """When its build tools ran. Where no program can be seen, all the while if the command names one."""
        if (
            outcome
            and outcome.processes is None
            and BUILD_TOOLS & set(re.findall(r"[\w+.-]+", self.script.text))
        ):
            return [Span(0)]
        return self._spans

    def to_end(self, ties: Ties) -> Outcome:
        """Start it, and wait in this thread."""
        with self._loopback(ties) as loopback:
            job, has_jobs = self._job(ties, self.layers), self._plan.has_jobs()
            outcome = self.backend.run(dataclasses.replace(job, loopback=loopback, is_beside_jobs=has_jobs))
        if self._is_on_plan and self._keeps_effects and (self._looks or outcome.effects):
            self._plan.mtimes.note_end(self._timing.marks)
        return outcome

    def start(self, ties: Ties, then: Callable[[], None]) -> None:
        """In a thread of its own, which calls `then` at its end. Returns once its sandbox is there."""
        assert ties.background and ties.cancel
        started, told = threading.Event(), ties.background.started

        def on_start(loopback: int, pid: int) -> None:
            told(loopback, pid)
            started.set()

        def see_through() -> None:
            try:
                self._apart(dataclasses.replace(ties, background=background))
                then()
            except (GuardError, OSError) as error:
                self.failure = as_guard_error(error)
            finally:
                self._ended.set()
                started.set()

        background, self._cancel = ties.background._replace(started=on_start), ties.cancel
        threading.Thread(target=see_through, daemon=True).start()
        started.wait()
        if self.failure:
            raise self.failure

    def on_its_own_backend(self) -> AbstractContextManager[object]:
        """For a run that lasts, since a backend runs a single job at a time."""
        self.backend = self._session.equipment.backend(self.policy, self._session.path, True)
        return closing(self.backend)

    def _apart(self, ties: Ties) -> None:
        try:
            with self.on_its_own_backend():
                self.outcome = self.to_end(ties)
        except (GuardError, OSError) as error:
            self.failure = as_guard_error(error)

    def wait(self, timeout: float | None = None) -> bool:
        """For one that was started. Returns whether it has ended."""
        return self._ended.wait(timeout)

    def stop(self) -> None:
        """End one that was started, and wait for that."""
        if self._cancel:
            self._cancel.set()
            self.wait()

    def snapshot(self, folder: str, added: Iterable[str], room: int, *, running: bool) -> Snapshot:
        """All that a client has written in `folder`, against the plan as it is now."""
        job = self._job(Ties(), self._session.view())
        return self._live().snapshot(job, folder, added, room, running=running)

    def advance(self) -> None:
        """The plan has taken this run's changes, so the run is on the version that the plan is now."""
        self.version, self._edits = self._plan.version(), self._plan.past().edits

    def follow(self, version: Version) -> None:
        """It is being shown that version, on the workspace as it is now."""
        self.version, self._shown_base = version, self._plan.history.base()

    def is_behind(self) -> bool:
        """Whether the plan's files, or the workspace by an apply, have changed without it."""
        return (self.version.files, self._shown_base) != (
            self._plan.version().files,
            self._plan.history.base(),
        )

    def has_another_base(self) -> bool:
        """Whether an apply or an undo has come since it started."""
        return self._base != self._plan.history.base()

    def has_failed_once(self, outcome: Outcome) -> bool:
        """This time, or in the plan's evidence. For one that only read."""
        listed = (it.ran.command for it in self._plan.past().commands if it.ran)
        return (
            reader_failed(self.script, outcome.exit_code, outcome.pipelines)
            or shortened(self.script.text) in listed
        )

    def add_evidence(self, call: str, cwd: str, outcome: Outcome, changed: str = "") -> None:
        """Note in the plan's past how it ended, and on what. The caller holds the plan's lock."""
        ran = Ran(
            command=shortened(self.script.text),
            cwd=cwd,
            exit_code=outcome.exit_code,
            stopped=outcome.stopped,
            pipelines=outcome.pipelines,
            files=self.version.files if self.is_one_version else "",
            base=self._base,
            changed=changed,
            ctime_ns=self._ctime_ns,
            listing=self.listing.store(self._session.workspace.blobs),
        )
        self._plan.history.record(
            Operation(
                kind="command", by="run_command", plan=self._plan.name, call=call, edits=self._edits, ran=ran
            )
        )

    def give_scratch_to(self, folder: str) -> str:
        """Once it has ended, on the plan as it is now. Returns why that cannot be done."""
        job = self._job(Ties(), git.prepare(self._session.view()))
        return self._live().adopt(dataclasses.replace(job, folder=folder))

    def _view(self) -> View:
        return View(self._session.workspace, self.version.staged)

    def _live(self) -> LiveBackend:
        if not isinstance(self.backend, LiveBackend):
            raise Failed("sandbox_unavailable", f"the {self.backend.name} backend cannot look into a run")
        return self.backend

    def _job(self, ties: Ties, view: View) -> Job:
        """The one place where a backend's `Job` is put together."""
        session, stages = self._session, self.script.stages
        return Job(
            script=self.script,
            view=view,
            policy=self.policy,
            folder=self._folder,
            cache=self._cache,
            caches=self._plan.caches,
            timeout_seconds=self.timeout_seconds,
            is_scratch=partial(_stays_in_backend, session, self._view()),
            retimed=self._timing.retimed,
            builds=self._spans,
            secrets={name: os.environ[name] for it in stages for name in it.secrets if name in os.environ},
            secret_spans=session.log.masker.spans,
            keeps_effects=self._keeps_effects,
            reached=lambda **facts: reached(session, ties.call(), **facts),
            cancel=ties.cancel,
            interrupted=ties.interrupted,
            judge=ties.judge,
            proxy=ties.proxy,
            terminal=ties.terminal,
            streams=ties.streams,
            published=ties.published,
            background=ties.background,
            client=ties.client,
            follow=ties.follow,
        )

    @contextmanager
    def _loopback(self, ties: Ties) -> Iterator[int | None]:
        """The jobs' own. Not for a command with the network: any job could use its proxy."""
        joins = ties.joins_jobs and not self.script.privileged
        fd = open_loopback(self._plan.folder, self.policy.network.host_ports) if joins else None
        try:
            yield fd
        finally:
            if fd is not None:
                os.close(fd)


def _stays_in_backend(session: Session, view: View, path: str, is_dir: bool) -> bool:
    return session.is_scratch(view, path, is_dir) and not session.is_record(view, path)


def _cache_kind(script: Script) -> Kind:
    if script.network and not script.unsandboxed:
        return "network"
    return "secret" if script.privileged else "ordinary"


def ending_facts(outcome: Outcome) -> dict[str, Any]:
    """For the log."""
    facts: dict[str, Any] = {"exit_code": outcome.exit_code}
    if outcome.stopped:
        facts["stopped"] = outcome.stopped
    if outcome.pipelines:
        facts["pipelines"] = list(map(list, outcome.pipelines))
    if outcome.processes is not None:
        facts |= {"processes": list(map(list, outcome.processes)), "processes_started": outcome.started}
    return facts
