"""Serve, from the host, the openings that a sandbox hands over: its proxy, ports and terminal."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from agentguard.core.backend import Job

SocketIn = Callable[[int, int], int]  # given a network namespace and a family


@contextmanager
def serving(job: Job, fds: dict[str, int], pid: int, socket_in: SocketIn) -> Iterator[None]:
    """Takes what it serves out of `fds`. `pid` is the sandbox's first process."""
    with ExitStack() as stack:
        if job.terminal:
            stack.enter_context(job.terminal.relay(fds["terminal"]))
        if job.proxy or job.published or job.policy.network.host_ports:
            _serve_sockets(job, fds, pid, socket_in, stack)
        if job.background:
            job.background.started(fds.pop("loopback"), pid)
        elif job.client:
            stack.enter_context(job.client.listed(fds["loopback"], pid))
        yield


def _serve_sockets(job: Job, fds: dict[str, int], pid: int, socket_in: SocketIn, stack: ExitStack) -> None:
    import socket

    from agentguard.sandbox.network import ports

    def take(name: str) -> socket.socket:
        return stack.enter_context(socket.socket(fileno=fds.pop(name)))

    if job.proxy:
        stack.enter_context(job.proxy(take("proxy"), pid))
    if job.reached and (listeners := [take(name) for name in list(fds) if name.startswith("port ")]):
        stack.enter_context(ports.carrying(listeners, ports.on_host, job.reached))
    if job.published:
        stack.enter_context(ports.publishing(job.published, lambda _: os.dup(fds["loopback"]), socket_in))
