"""Podman, Docker and Apptainer: the mirror, mounted on the workspace's own path, in the operator's image."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agentguard.core.plan.caches import written_directly
from agentguard.errors import Failed, GuardError
from agentguard.sandbox import shell
from agentguard.sandbox.effects.tree import git_discovery
from agentguard.sandbox.local.limits import Meter
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.protocol import Job, Outcome, Policy

_STATUS = "/run/agentguard/status"
_INPUT = "/run/agentguard/input"
_CACHE = "/run/agentguard/cache"
_HOME = "/tmp/.home"
_ENVIRONMENT = {"HOME": _HOME, "TMPDIR": "/tmp", "XDG_CACHE_HOME": _CACHE}
_NO_IMAGE = "sandbox.image is not set"
# Engines hand on the host's proxy settings, which can hold a password.
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")]
_NO_PROXIES = {
    "podman": ["--http-proxy=false"],
    "docker": [f"--env={name}=" for lower in _PROXIES for name in (lower, lower.upper())],
}


class ContainerBackend:
    is_offline = True

    def __init__(self, name: str, policy: Policy) -> None:
        self.name = name
        self._policy = policy
        self._engine = [name, *policy.sandbox.engine_args]

    def unavailable(self, workspace: str) -> str | None:
        if not self._policy.sandbox.image:
            return _NO_IMAGE
        container = _new_name()
        try:
            failure = shell.attempt(self._argv(container, []), workspace)
        except GuardError as error:
            return error.message
        if failure:
            self._remove(container, workspace)
        return failure

    def run(self, job: Job) -> Outcome:
        shell.refuse_network(job, self.name)
        if not self._policy.sandbox.image:
            raise Failed("sandbox_unavailable", _NO_IMAGE, f"name an image that {self.name} already has.")
        mirror = Mirror(job)
        mirror.sync()
        # Not inside the local sandbox's cache, where a command could leave a link for the engine to mount.
        status, cache = os.path.join(job.folder, "status"), f"{job.cache}.{self.name}"
        with suppress(FileExistsError):
            os.mkdir(cache, 0o700)
        fifo = os.path.join(job.folder, "input")
        for path in (status, fifo):
            with suppress(FileNotFoundError):
                os.unlink(path)
        container, outcome = _new_name(), None
        with written_directly(job.cache), open(status, "xb+") as written:
            mounts = [_mount(status, _STATUS), _mount(cache, _CACHE)]
            if shell.input_of(job) is not None:
                os.mkfifo(fifo, 0o600)
                mounts.append(_mount(fifo, _INPUT))
            outermost_first = sorted(mirror.copies.items())  # a bare repository can hold the workspace
            mounts += [_mount(copy, path, job.script.read_only) for path, copy in outermost_first]
            watch = partial(self._watch, [job.folder, cache])
            try:
                argv, feeder = self._argv(container, mounts), ["sh", "-c", "exec cat >input"]
                outcome = shell.converse(job, argv, self._script(job), watch, feeder)
            finally:
                # Nothing may still be running when the mirror is read, or next synced.
                if outcome is None or outcome.exit_code:
                    self._remove(container, job.view.workspace.path)
            if outcome.stopped:
                return mirror.finish(outcome)
            if ended := shell.conclude(outcome, written.read(shell.STATUS_BYTES)):
                return mirror.finish(self._explain(ended))
        raise Failed(
            "backend_error",
            f"{self.name} ended with status {outcome.exit_code} before the command did; nothing was kept",
            "`agentguard doctor` tries the engine and the image. After status 137, raise limits.memory_mb.",
            content=shell.last_words(outcome.stderr),
        )

    def close(self) -> None:
        """Nothing outlives `run`."""

    def _explain(self, outcome: Outcome) -> Outcome:
        if outcome.exit_code != 137 or self.name == "apptainer":
            return outcome
        hint = "the command was killed, as it is when it needs more than limits.memory_mb"
        return dataclasses.replace(outcome, hints=(hint,))

    def _argv(self, container: str, mounts: list[str]) -> list[str]:
        sandbox, limits = self._policy.sandbox, self._policy.limits
        rest = [*mounts, *sandbox.run_args]
        if self.name == "apptainer":
            confined = ["--containall", "--no-home", "--no-mount=hostfs,bind-paths,cwd,sys", "--no-privs"]
            offline = ["--net", "--network=none"]
            return [*self._engine, "--silent", "exec", *confined, *offline, *rest, sandbox.image, "/bin/sh"]
        # Rootless Podman maps the container's root to us. Docker's daemon maps nothing.
        user = "0:0" if self.name == "podman" else f"{os.getuid()}:{os.getgid()}"
        return [
            *self._engine,
            *("run", "--rm", "--interactive", f"--name={container}", "--pull=never", "--log-driver=none"),
            *("--network=none", "--cap-drop=all", "--security-opt=no-new-privileges", f"--user={user}"),
            *("--read-only", "--tmpfs=/tmp:rw,exec,mode=1777", "--entrypoint=/bin/sh"),
            *(f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"),
            f"--pids-limit={limits.processes}",
            "--stop-timeout=0",  # or Podman's `rm --force` waits, and only from version 4 can be told not to
            *_NO_PROXIES[self.name],
            *rest,
            sandbox.image,
        ]

    def _script(self, job: Job) -> str:
        start = f"mkdir -p {_HOME} && cd {shell.quote(job.view.workspace.path)} || exit 126\n"
        variables = _ENVIRONMENT | git_discovery(job.view.workspace)
        command = start + shell.with_git(job, variables, _HOME, places={})
        # Apptainer shares the shell's process group, and must live to unmount the image. Under the others
        # the shell is process 1, which cannot be killed from inside.
        return shell.supervised(job, command, _STATUS, "$$" if self.name == "apptainer" else "0", _INPUT)

    def _watch(self, folders: list[str], pid: int) -> Callable[[], str | None]:
        meter = Meter(self._policy.limits, pid, folders)
        if self.name == "apptainer":  # it sets no limits, but we can measure our own descendants
            return meter.check
        return lambda: "disk_mb" if meter.over_disk() else None

    def _remove(self, container: str, workspace: str) -> None:
        if self.name == "apptainer":  # it has no daemon: the container ends with the process that we started
            return
        with suppress(GuardError):
            shell.attempt([*self._engine, "rm", "--force", container], workspace)


def _mount(source: str, target: str, read_only: bool = False) -> str:
    fields = ["type=bind", f"source={source}", f"target={target}"]
    if read_only:
        fields.append("readonly")
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)  # CSV


def _new_name() -> str:
    return f"agentguard-{os.urandom(8).hex()}"


podman = partial(ContainerBackend, "podman")
docker = partial(ContainerBackend, "docker")
apptainer = partial(ContainerBackend, "apptainer")
