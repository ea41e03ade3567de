"""A job: a run in the background, on a copy of the plan's layers. Its file effects never join the plan."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol

from agentguard.base.storage import locked, remove_tree
from agentguard.core.backend import Background, Follow, LiveBackend, Outcome
from agentguard.core.plan import jobs
from agentguard.core.plan.operations import now
from agentguard.core.policy.script import Script
from agentguard.core.run.judge import Judge
from agentguard.core.run.run import Run, Ties, ending_facts
from agentguard.core.session import Session
from agentguard.errors import GuardError
from agentguard.results import JobInfo


class Output(Protocol):
    def add(self, stream: int, data: bytes) -> None: ...

    def take(self, *, is_last: bool) -> Outcome: ...


class RunningJob:
    """Its maker holds the plan's lock until `start` has returned."""

    def __init__(
        self, session: Session, name: str, script: Script, cwd: str, seconds: float, output: Output
    ) -> None:
        self._session, self._plan = session, session.plan
        self.info = JobInfo(job=name, plan=self._plan.name, command=script.text, cwd=cwd, time=now())
        self.output = output
        self.judge: Judge | None = None
        self.lost_scratch = ""  # why
        self.follows = False  # the plan and the workspace
        self._folder = f"{self._plan.folder}/jobs/{name}"
        self._plans_sandbox = self._plan.sandbox_for(privileged=script.privileged, read_only=script.read_only)
        self._stop = jobs.StopSignal(self._folder)
        self._held = ExitStack()
        self._is_listed = False
        self.run = Run(session, script, seconds, folder=f"{self._folder}/sandbox")

    def start(
        self,
        backend: LiveBackend,
        ties: Ties,
        judge: Judge | None,
        following: Callable[[Run, str], Follow] | None,
    ) -> None:
        """Returns once its sandbox is there."""
        with ExitStack() as held:
            os.makedirs(f"{self._folder}/sandbox", 0o700)
            held.enter_context(locked(f"{self._folder}/"))
            held.callback(remove_tree, self._folder)
            backend.copy_layers(self._plans_sandbox, f"{self._folder}/sandbox")
            ties = dataclasses.replace(ties, follow=following(self.run, self._folder) if following else None)
            self._held = held.pop_all()
        self.judge, self.follows = judge, following is not None
        background = Background(self._plans_sandbox, self._list, self.output.add)
        self.run.start(
            dataclasses.replace(ties, cancel=self._stop, judge=judge, background=background), self._end
        )

    def close(self) -> None:
        self.run.stop()

    def _list(self, loopback: int, pid: int) -> None:
        """So that other processes know of it, and the plan's commands can join its loopback."""
        self._held.callback(os.close, loopback)
        ports, is_shared = self.run.policy.network.host_ports, not self.run.script.privileged
        jobs.enlist(self._folder, self.info, loopback, pid, ports, is_shared=is_shared)
        self._is_listed = True

    def _end(self) -> None:
        with self._held:
            if (outcome := self.run.outcome) is None:
                with suppress(GuardError):
                    if self._is_listed:
                        log_lost(self._session, self.info.job)
                return
            os.unlink(f"{self._folder}/job.json")
            printed = outcome.shown or outcome
            output = (printed.stdout + printed.stderr).decode(errors="replace")
            self._session.record("job_ended", job=self.info.job, **ending_facts(outcome), output=output)
            if self._stop.is_requested():
                self._plan.inbox.tell(f"the person stopped your job {self.info.job}")
            is_evidence = not self.run.script.read_only or self.run.has_failed_once(outcome)
            if is_evidence and outcome.stopped not in ("cancelled", "refused"):
                self._give_to_plan(outcome)

    def _give_to_plan(self, outcome: Outcome) -> None:
        """Its downloads, scratch and evidence. This waits for a command that runs; none waits for the job."""
        with self._plan.writing(), self._session.reading():
            if self.run.script.network and not outcome.stopped:
                self._plan.caches.share_downloads()
            is_behind = self.run.is_behind() or self.run.has_another_base()
            if not (is_behind and self._plan.version().empty):
                self.run.add_evidence(self.info.job, self.info.cwd, outcome)
            if outcome.stopped or self.run.script.read_only:
                return
            if is_behind or not self.run.is_one_version:  # what it built would pass for up to date
                self.lost_scratch = "that was built from older files"
            elif os.path.exists(f"{self._folder}/{jobs.CLEARED}"):
                self.lost_scratch = "the plan's was cleared meanwhile"
            else:
                self.lost_scratch = self.run.give_scratch_to(self._plans_sandbox)


def log_lost(session: Session, job: str) -> None:
    session.record("job_ended", job=job, exit_code=None, stopped="lost")
