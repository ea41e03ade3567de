"""One ssh connection for one command, shared by the several sessions that it takes."""

import os
import select
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from agentguard.core.policy.model import Ssh
from agentguard.errors import Failed
from agentguard.sandbox import shell
from agentguard.sandbox.launcher.wire import NO_SIGPIPE
from agentguard.sandbox.protocol import Job

_SILENCE_SECONDS = 300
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


class Cancelled(Exception):
    pass


def ssh_argv(settings: Ssh, extra: Iterable[str], command: str) -> list[str]:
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


class Connection:
    def __init__(self, job: Job) -> None:
        self._job, self.cancel = job, job.cancel
        # Relative to the job's folder, since a socket's path must be short.
        self._socket = f"ssh-{os.urandom(6).hex()}"

    def argv(self, command: str) -> list[str]:
        # Should the master have gone, a session must fail and not connect afresh.
        shared = [f"-S{self._socket}", "-Fnone", "-oProxyCommand=false"]
        return ssh_argv(self._job.policy.sandbox.ssh, shared, command)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """The master lasts while its input is open, so it cannot outlive us."""
        sandbox = self._job.policy.sandbox
        argv = ssh_argv(sandbox.ssh, [f"-S{self._socket}", "-M", *sandbox.engine_args], "echo; cat")
        master = self._start(argv, subprocess.PIPE)
        try:
            next(self._exchange(master, None, iter(()), "connect"), None)
            yield
        finally:
            shell.end(master, 1)
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self._job.folder, self._socket))

    def run(self, doing: str, command: str, content: Iterable[bytes] = ()) -> Iterator[bytes]:
        """What `command` prints, given `content`. Raises at the end if it failed."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = self._start(self.argv(command), theirs.fileno())
            try:
                ours.setblocking(False)
                yield from self._exchange(process, ours, iter(content), doing)
            finally:
                shell.end(process, 0)

    def _start(self, argv: list[str], stdin: int) -> "subprocess.Popen[bytes]":
        return shell.start(argv, self._job.view.workspace.path, stdin=stdin, cwd=self._job.folder)

    def _exchange(
        self,
        process: "subprocess.Popen[bytes]",
        feed: socket.socket | None,
        content: Iterator[bytes],
        doing: str,
    ) -> Iterator[bytes]:
        assert process.stdout and process.stderr
        out, err = process.stdout.fileno(), process.stderr.fileno()
        poll, reading = select.poll(), {out, err}
        for fd in reading:
            poll.register(fd, select.POLLIN)
        if feed:
            poll.register(feed, select.POLLOUT)
        unsent, said, heard = b"", b"", time.monotonic()
        while reading:
            if self.cancel and self.cancel.is_set():
                raise Cancelled
            if time.monotonic() - heard > _SILENCE_SECONDS:
                raise self.failure(doing, b"it went silent")
            for fd, _ in poll.poll(50):
                if feed and fd == feed.fileno():
                    heard, unsent = time.monotonic(), unsent or next(filter(None, content), b"")
                    with suppress(BrokenPipeError, ConnectionResetError):  # its exit status will say why
                        if unsent:
                            unsent = unsent[feed.send(unsent, NO_SIGPIPE) :]
                            continue
                        feed.shutdown(socket.SHUT_WR)
                    poll.unregister(feed)
                elif not (data := os.read(fd, 1 << 16)):
                    reading.remove(fd)
                    poll.unregister(fd)
                elif fd == err:
                    said = (said + data)[-4096:]
                else:
                    heard = time.monotonic()
                    yield data
        if process.wait():
            raise self.failure(doing, said)

    def failure(self, doing: str, said: bytes) -> Failed:
        return Failed(
            "backend_error",
            f"ssh {self._job.policy.sandbox.ssh.host}: could not {doing}; nothing was kept",
            "check that ssh logs in there with no prompt, knows the host's key, and finds GNU find and tar.",
            content=shell.last_words(said),
        )
