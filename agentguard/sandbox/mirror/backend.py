"""Backends for machines with no user namespaces. Both run the command in a mirror of the plan's view.

`landlock` confines it with Landlock and seccomp. `none` does not confine it at all.
"""

import hashlib
import os
from contextlib import suppress

from agentguard.base.state_home import state_home
from agentguard.base.storage import remove_tree, write_atomic
from agentguard.core.backend import no_network
from agentguard.core.plan.caches import written_directly
from agentguard.errors import Failed
from agentguard.sandbox.hostenv import environment
from agentguard.sandbox.hostenv.provisions import Provisions, pipelines
from agentguard.sandbox.hostenv.readable import link_beside
from agentguard.sandbox.hostenv.toolchains import without
from agentguard.sandbox.launcher.wire import Message
from agentguard.sandbox.local.backend import LocalBackend, lasting_tmp, open_cache
from agentguard.sandbox.local.limits import backstops
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.mirror.repoint import Repointing
from agentguard.sandbox.mirror.watched import LastSync, WatchedMirror
from agentguard.sandbox.protocol import Job, Outcome, Policy

_REMEDY = "it needs Linux 6.2 with `landlock` in the kernel's `lsm=` list, and in a container, Docker 23"


class LandlockBackend(LocalBackend):
    name = "landlock"
    is_offline = True

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._last_sync = LastSync()

    def close(self) -> None:
        super().close()
        self._last_sync = LastSync()

    def run(self, job: Job) -> Outcome:
        if job.proxy:
            raise no_network(self.name)
        with written_directly(job.cache):
            return super().run(job)

    def _probe(self) -> str | None:
        no_work = {"write": [], "read": [], "list": [], "shm": os.devnull, "pipelines": []}
        cause = self._launcher.probe(self._spec(self._policy, []), no_work)
        return cause and f"{cause}; {_REMEDY}"

    def _spec(self, policy: Policy, read: list[str]) -> Message:
        loopback = policy.sandbox.host_loopback
        return {"backend": self.name, "host_loopback": loopback, "read": read, **backstops(policy.limits)}

    def _variables(self, job: Job, private: str) -> dict[str, str]:
        return environment.private(f"{private}/home", f"{private}/tmp", job.cache) | environment.OFFLINE

    def _mirror(self, job: Job) -> Mirror:
        return WatchedMirror(job, self._last_sync)

    def _run(self, job: Job, provisions: Provisions) -> Outcome:
        mirror = self._mirror(job)
        private = f"{job.folder}/private"
        repointing = Repointing(job, mirror, provisions.aliases, f"{private}/aliases")
        mirror.sync(rewriter=repointing.rewrites)
        copies = list(mirror.copies.values())
        provisions = provisions.placed(f"{private}/home", repointing.moved)
        _make_private(private, provisions, repointing.links)
        pins = _write_pins(mirror.top_path, provisions)
        open_cache(job)
        link_beside(job.view.workspace, mirror.path)
        # The workspace itself may lie in a granted folder, with its hidden files.
        closed = [*provisions.grants.secret, *mirror.copies]
        spec = self._spec(job.policy, ["/proc", *without(provisions.grants.read, closed)])
        write = [f"{private}/home", f"{private}/tmp", job.cache, *([] if job.script.read_only else copies)]
        variables = self._variables(job, private)
        if tmp := lasting_tmp(job):
            variables["TMPDIR"] = tmp
            write.append(tmp)
        link = _short_link(variables["TMPDIR"])
        variables["TMPDIR"] = link
        script = pipelines(job, provisions, variables, repointing.moved, repointing.moved_argument)
        try:
            work: Message = {"write": write, "read": [*copies, mirror.top_path, *pins], "pipelines": script}
            work["list"] = provisions.grants.listed
            work["shm"] = shm = f"{private}/shm"
            outcome = self._launcher.run(
                job, spec | {"stamp": provisions.stamp}, work, [*write, shm], repointing.known
            )
        except Failed:
            self._last_sync.may_watch = False  # with its supervisor lost, a writer may live on
            raise
        finally:
            remove_tree(link)
            remove_tree(private)
        outcome = mirror.finish_confined(outcome)
        # A reader changed nothing, and its output is data that must stay exact.
        return outcome if job.script.read_only and not job.script.shell else repointing.restored(outcome)


class UnconfinedBackend(LandlockBackend):
    """The command has the user's rights, network and home folder. Only its variables are still scrubbed."""

    name = "none"
    confines = False

    def unavailable(self, workspace: str) -> str | None:
        return None

    def _mirror(self, job: Job) -> Mirror:
        """With no watch: what an unconfined command starts can outlive it, and keep a file mapped."""
        return Mirror(job)

    def _variables(self, job: Job, private: str) -> dict[str, str]:
        return {"HOME": os.path.expanduser("~"), "TMPDIR": f"{private}/tmp"}


def _short_link(folder: str) -> str:
    """A socket's path has at most 107 bytes, and browsers and test runners make theirs in TMPDIR."""
    link = f"{state_home()}/.{hashlib.sha256(os.fsencode(folder)).hexdigest()[:10]}"
    remove_tree(link)
    os.symlink(folder, link)
    return link


def _write_pins(copy: str, provisions: Provisions) -> list[str]:
    """A mirror has other folders above it than the workspace has, so those lack its version files."""
    folder = os.path.dirname(copy)
    pins = {f"{folder}/{name}": content for name, content in provisions.pins.items()}
    for path in {f"{folder}/{name}" for name in os.listdir(folder)}.difference(pins, [copy]):
        remove_tree(path)
    for path in pins.keys() - {copy}:
        write_atomic(path, pins[path])
    return list(pins)


def _make_private(folder: str, provisions: Provisions, aliases: dict[str, str]) -> None:
    remove_tree(folder)
    for name in ("home", "tmp", "shm"):
        os.makedirs(f"{folder}/{name}", 0o700)
    links = aliases | {f"{folder}/home/{name}": target for name, target in provisions.home_links.items()}
    for path in (*(f"{folder}/home/{name}" for name in provisions.home_files), *links):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    for name, content in provisions.home_files.items():
        with open(f"{folder}/home/{name}", "wb") as file:
            file.write(content)
            if content.startswith(b"#!"):
                os.fchmod(file.fileno(), 0o700)
    for path, target in links.items():
        with suppress(FileExistsError):  # one alias lies beneath another only while the host's links change
            os.symlink(target, path)
