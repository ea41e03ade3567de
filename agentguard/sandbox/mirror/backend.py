"""Backends for machines with no user namespaces. Both run the command in a mirror of the plan's view.

`landlock` confines it with Landlock and seccomp. `none` does not confine it at all.
"""

import os
import sys
import threading

from agentguard.core.policy.model import Policy
from agentguard.core.storage import remove_tree
from agentguard.errors import Denied, from_os_error
from agentguard.sandbox.hostenv import environment
from agentguard.sandbox.hostenv.provisions import Setting, Settings, open_cache, pipelines
from agentguard.sandbox.hostenv.toolchains import without
from agentguard.sandbox.launch import Launcher, Message
from agentguard.sandbox.limits import backstops
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.mirror.repoint import Repointing
from agentguard.sandbox.protocol import Job, Outcome

_REMEDY = "it needs Linux 6.2 with `landlock` in the kernel's `lsm=` list, and in a container, Docker 23"


class LandlockBackend:
    name = "landlock"

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._launcher = Launcher()
        self._settings = Settings()
        self._lock = threading.Lock()

    def unavailable(self, workspace: str) -> str | None:
        if sys.platform != "linux":
            return "it needs Linux"
        with self._lock:
            cause = self._launcher.probe(
                self._spec(self._policy, []), {"write": [], "read": [], "pipelines": []}
            )
        return cause and f"{cause}; {_REMEDY}"

    def run(self, job: Job) -> Outcome:
        if job.proxy:
            raise Denied(
                "command_denied",
                f"the {self.name} backend cannot hold a command to the hosts in `allow` under [network]",
                "use the namespaces backend; `agentguard doctor` says how to get it.",
            )
        with self._lock:
            try:
                outcome = self._run(job)
            except OSError as error:
                raise from_os_error(error) from None
            self._launcher.prepare_next()
            return outcome

    def close(self) -> None:
        self._launcher.close()

    def _spec(self, policy: Policy, read: list[str]) -> Message:
        loopback = policy.sandbox.host_loopback
        return {"backend": self.name, "host_loopback": loopback, "read": read, **backstops(policy.limits)}

    def _variables(self, job: Job, private: str) -> dict[str, str]:
        return environment.private(f"{private}/home", f"{private}/tmp", job.cache) | environment.OFFLINE

    def _run(self, job: Job) -> Outcome:
        setting = self._settings.for_job(job)
        mirror = Mirror(job)
        repointing = Repointing(job, mirror)
        mirror.sync(rewriter=repointing.rewrites)
        copies = [mirror.locate(top) for top in mirror.places]
        private = f"{job.folder}/private"
        _make_private(private, setting)
        open_cache(job)
        # The workspace itself may lie in a granted folder, with its hidden files.
        closed = [*setting.grants.secret, *(root.path for root in job.view.workspace.roots)]
        spec = self._spec(job.policy, ["/proc", *without(setting.grants.read, closed)])
        write = [private, job.cache, *([] if job.script.read_only else copies)]
        variables = self._variables(job, private)
        script = pipelines(job, setting, variables, repointing.moved, repointing.moved_argument)
        try:
            work = {"write": write, "read": copies, "pipelines": script}
            outcome = self._launcher.run(job, spec | {"stamp": setting.stamp}, work, write)
        finally:
            remove_tree(private)
        if outcome.stopped == "disk_mb":  # or what it wrote to scratch would stay
            for copy in copies:
                remove_tree(copy)
        # A reader changed nothing, and its output is data that must stay exact.
        return outcome if job.script.read_only else repointing.restored(mirror.finish(outcome))


class UnconfinedBackend(LandlockBackend):
    """The command has the user's rights, network and home folder. Only its variables are still scrubbed."""

    name = "none"

    def unavailable(self, workspace: str) -> str | None:
        return None

    def _variables(self, job: Job, private: str) -> dict[str, str]:
        return {"HOME": os.path.expanduser("~"), "TMPDIR": f"{private}/tmp"}


def _make_private(folder: str, setting: Setting) -> None:
    remove_tree(folder)
    for name in ("home", "tmp"):
        os.makedirs(f"{folder}/{name}", 0o700)
    for name in (*setting.home_files, *setting.home_links):
        os.makedirs(os.path.dirname(f"{folder}/home/{name}"), exist_ok=True)
    for name, content in setting.home_files.items():
        with open(f"{folder}/home/{name}", "wb") as file:
            file.write(content)
    for name, target in setting.home_links.items():
        os.symlink(target, f"{folder}/home/{name}")
