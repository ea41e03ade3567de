"""What the backends that run commands on this host, through the launcher, have in common."""

import dataclasses
import os
import sys
import threading
from abc import ABC, abstractmethod

from agentguard.errors import from_os_error
from agentguard.sandbox.effects.tree import open_up
from agentguard.sandbox.hostenv.provisions import Provisions, ProvisionsCache
from agentguard.sandbox.hostenv.readable import granting
from agentguard.sandbox.local.hints import about_links
from agentguard.sandbox.local.launch import Launcher
from agentguard.sandbox.protocol import Job, Outcome, Policy


class LocalBackend(ABC):
    confines = True

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._launcher = Launcher(confines=self.confines)
        self._provisions = ProvisionsCache()
        self._lock = threading.Lock()

    @property
    def sees_execs(self) -> bool:
        return self._launcher.sees_execs

    def unavailable(self, workspace: str) -> str | None:
        if sys.platform != "linux":
            return "it needs Linux"
        with self._lock:
            return self._probe()

    def run(self, job: Job) -> Outcome:
        with self._lock:
            try:
                provisions = granting(job.view.workspace, self._provisions.for_job(job))
                outcome = self._run(job, provisions)
            except OSError as error:
                raise from_os_error(error) from None
            self._launcher.prepare_next()
            if self.confines and (hints := about_links(job, provisions.exits, outcome)):
                return dataclasses.replace(outcome, hints=(*hints, *outcome.hints))
            return outcome

    def close(self) -> None:
        self._launcher.close()

    @abstractmethod
    def _probe(self) -> str | None: ...

    @abstractmethod
    def _run(self, job: Job, provisions: Provisions) -> Outcome: ...


def lasting_tmp(job: Job) -> str | None:
    """The plan's folder for temporary files, if the policy keeps those from command to command."""
    if not job.policy.sandbox.keep_tmp:
        return None
    folder = f"{job.folder}/tmp"
    if job.background and not job.script.privileged:  # else later commands could put anything before it
        folder = f"{job.background.plan_folder}/tmp"
    if not os.path.isdir(folder):
        os.makedirs(folder, 0o700)
    open_up(folder, os.stat(folder))
    return folder


def open_cache(job: Job) -> int:
    """Make the cache usable, whatever mode the last command gave it. Returns its inode number."""
    if not os.path.isdir(job.cache):
        os.mkdir(job.cache, 0o700)  # and not its folder, which a rejection may just have taken
    status = os.stat(job.cache)
    open_up(job.cache, status)
    return status.st_ino
