"""The `ssh` backend: one connection for one command, shared by the several sessions that it takes."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from agentguard.core.policy.model import Policy, Ssh
from agentguard.errors import Failed, GuardError
from agentguard.sandbox import shell
from agentguard.sandbox.protocol import Job, Outcome
from agentguard.sandbox.remote import far_side
from agentguard.sandbox.remote.connection import Connection, Route

_NO_HOST = "sandbox.ssh.host is not set"
_HINT = "check that ssh logs in there with no prompt, knows the host's key, and finds GNU find and tar."
# First on the command line, so that no configuration file can lend the far side a way back or skip a check.
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "UpdateHostKeys=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ControlPersist=no",
    "ConnectTimeout=20",
    "ServerAliveInterval=10",
    "LogLevel=ERROR",
)


class SshBackend:
    name = "ssh"
    is_offline = True

    def __init__(self, policy: Policy) -> None:
        self._settings, self._engine_args = policy.sandbox.ssh, policy.sandbox.engine_args

    def unavailable(self, workspace: str) -> str | None:
        if not self._settings.host:
            return _NO_HOST
        argv = _ssh_argv(self._settings, ["-Snone", *self._engine_args], far_side.PROBE)
        try:
            return shell.attempt(argv, workspace)
        except GuardError as error:
            return error.message

    def run(self, job: Job) -> Outcome:
        shell.refuse_network(job, self.name)
        if not self._settings.host:
            raise Failed("sandbox_unavailable", _NO_HOST, "name the host, as [user@]host.")
        return far_side.run(job, self._connect)

    def close(self) -> None:
        """Nothing outlives `run`."""

    @contextmanager
    def _connect(self, job: Job) -> Iterator[Connection]:
        """The master lasts while its input is open, so it cannot outlive us."""
        socket = f"ssh-{os.urandom(6).hex()}"  # relative to the job's folder, since its path must be short
        # Should the master have gone, a session must fail and not connect afresh.
        shared = [f"-S{socket}", "-Fnone", "-oProxyCommand=false"]
        route = Route(
            argv=partial(_ssh_argv, self._settings, shared),
            label=f"ssh {self._settings.host}",
            hint=_HINT,
            machine=repr(self._settings),
            folder=self._settings.folder.removeprefix("~/") or ".cache/agentguard",
        )
        connection = Connection(job, route)
        argv = _ssh_argv(self._settings, [f"-S{socket}", "-M", *self._engine_args], "echo; cat")
        master = shell.start(argv, job.view.workspace.path, stdin=subprocess.PIPE, cwd=job.folder)
        try:
            connection.await_greeting(master, "connect")
            yield connection
        finally:
            shell.end(master, 1)
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(job.folder, socket))


def _ssh_argv(settings: Ssh, extra: Iterable[str], command: str) -> list[str]:
    """`command` is read by the account's login shell, so it is one plainly quoted line."""
    options = list(_OPTIONS)
    if settings.port:
        options.append(f"Port={settings.port}")
    if settings.identity_file:
        options += [f"IdentityFile={_file(settings.identity_file)}", "IdentitiesOnly=yes"]
    if settings.known_hosts:
        options.append(f"UserKnownHostsFile={_file(settings.known_hosts)}")
    flags = [f"-o{option}" for option in options]
    return ["ssh", "-T", *flags, *extra, "--", settings.host, f"exec sh -c {shell.quote(command)}"]


def _file(path: str) -> str:
    return '"' + os.path.expanduser(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
