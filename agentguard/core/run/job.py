"""One job, from its snapshot of the plan to its end. Its file effects never join the plan."""

import dataclasses
import os
import threading
from contextlib import ExitStack, suppress
from typing import Any, Protocol

from agentguard.base.storage import locked, remove_tree, save
from agentguard.core import git
from agentguard.core.backend import Background, Job, JobBackend, Outcome
from agentguard.core.call.context import Context
from agentguard.core.plan import jobs
from agentguard.core.plan.garbage import using_blobs
from agentguard.core.plan.operations import Operation, Ran, now
from agentguard.core.run.judge import Judge
from agentguard.core.session import Session
from agentguard.errors import GuardError
from agentguard.results import JobInfo, as_guard_error


class Output(Protocol):
    def add(self, stream: int, data: bytes) -> None: ...

    def take(self, *, is_last: bool) -> Outcome: ...


class RunningJob:
    """`outcome` or `failure` is set before `ended` is."""

    def __init__(self, context: Context, job: Job, judge: Judge | None, output: Output) -> None:
        self._session, self._plan = context.session, context.session.plan
        self.info = JobInfo(
            context.call, self._plan.name, job.script.text, context.arguments.get("cwd", "."), now()
        )
        self.output, self.judge = output, judge
        self._edits = self._plan.past().edits
        self._saw = _version(self._session)
        self.outcome: Outcome | None = None
        self.failure: GuardError | None = None
        self.lost_scratch = ""  # why
        self.ended = threading.Event()
        self._folder, self._plans_sandbox = f"{self._plan.folder}/jobs/{context.call}", job.folder
        self.stop = jobs.StopSignal(self._folder)
        self._started, self._held = threading.Event(), ExitStack()
        background = Background(job.folder, self._publish, output.add)
        job = dataclasses.replace(job, folder=f"{self._folder}/sandbox", cancel=self.stop, judge=judge)
        self.job = dataclasses.replace(job, background=background, keeps_effects=False)

    def start(self, backend: JobBackend) -> None:
        """Returns once its sandbox is there. The caller holds `writing()`."""
        with ExitStack() as held:
            os.makedirs(self.job.folder, 0o700)
            held.enter_context(locked(f"{self._folder}/"))
            held.callback(remove_tree, self._folder)
            backend.snapshot(self._plans_sandbox, self.job.folder)
            self._held = held.pop_all()
        threading.Thread(target=self._see_through, daemon=True).start()
        self._started.wait()
        if self.failure:
            raise self.failure

    def is_behind(self) -> bool:
        return _version(self._session) != self._saw

    def close(self) -> None:
        self.stop.set()
        self.ended.wait()

    def _publish(self, loopback: int) -> None:
        self._held.callback(os.close, loopback)
        place = "" if self.job.script.privileged else f"/proc/{os.getpid()}/fd/{loopback}"
        ports = frozenset(self.job.policy.network.host_ports)
        save(f"{self._folder}/job.json", jobs.Listing(self.info, place, os.fstat(loopback).st_ino, ports))
        self._started.set()

    def _see_through(self) -> None:
        try:
            with self._held:
                self._run()
        except (GuardError, OSError) as error:
            self.failure = as_guard_error(error)
            if self.outcome is None and self._started.is_set():
                with suppress(GuardError):
                    log_lost(self._session, self.info.job)
        finally:
            self._started.set()
            self.ended.set()

    def _run(self) -> None:
        backend = self._session.equipment.backend(self.job.policy, self._session.path, True)
        try:
            assert isinstance(backend, JobBackend)
            outcome = backend.run(self.job)
        finally:
            backend.close()
        os.unlink(f"{self._folder}/job.json")
        printed = outcome.shown or outcome
        facts = ending_facts(outcome) | {"output": (printed.stdout + printed.stderr).decode(errors="replace")}
        self._session.record("job_ended", sync=False, job=self.info.job, **facts)
        self.outcome = outcome
        if self.stop.is_requested():
            self._plan.inbox.tell(f"the person stopped your job {self.info.job}")
        if not (outcome.stopped or self.job.script.read_only):
            self._give_to_plan(backend, outcome)

    def _give_to_plan(self, backend: JobBackend, outcome: Outcome) -> None:
        """Its downloads, scratch and evidence. This waits for a command that runs; none waits for the job."""
        with self._plan.writing(), using_blobs(self._session.state):
            if self.job.proxy:
                self._plan.caches.share_downloads()
            if not (self.is_behind() and self._plan.version().empty):
                info, (files, base) = self.info, self._saw
                ran = Ran(
                    command=info.command, cwd=info.cwd, exit_code=outcome.exit_code, files=files, base=base
                )
                self._plan.history.record(
                    Operation(
                        kind="command",
                        by="run_command",
                        plan=info.plan,
                        call=info.job,
                        edits=self._edits,
                        ran=ran,
                    )
                )
            if self.is_behind():  # what it built would pass for up to date
                self.lost_scratch = "that was built from older files"
            elif os.path.exists(f"{self._folder}/{jobs.CLEARED}"):
                self.lost_scratch = "the plan's was cleared meanwhile"
            else:
                view = git.prepare(self._session.view())
                plans = dataclasses.replace(self.job, view=view, folder=self._plans_sandbox)
                self.lost_scratch = backend.adopt(plans)


def _version(session: Session) -> tuple[str, str]:
    """Of the files that a command sees: the plan's, and the last apply to the workspace."""
    return session.plan.version().files, session.plan.history.base()


def ending_facts(outcome: Outcome) -> dict[str, Any]:
    facts: dict[str, Any] = {"exit_code": outcome.exit_code}
    if outcome.stopped:
        facts["stopped"] = outcome.stopped
    if outcome.processes is not None:
        facts |= {"processes": list(map(list, outcome.processes)), "processes_started": outcome.started}
    return facts


def log_lost(session: Session, job: str) -> None:
    session.record("job_ended", job=job, exit_code=None, stopped="lost")
