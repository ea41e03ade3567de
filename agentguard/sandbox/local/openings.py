"""Serve, from the host, the openings that a sandbox hands over: its proxy, ports and terminal."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agentguard.core.backend import Job


@contextmanager
def serving(job: Job, fds: dict[str, int]) -> Iterator[None]:
    """Takes what it serves out of `fds`."""
    with ExitStack() as stack:
        if job.terminal:
            stack.enter_context(job.terminal.relay(fds["terminal"]))
        if job.proxy or job.published or job.policy.network.host_ports:
            _serve_sockets(job, fds, stack)
        if job.background:
            job.background.started(fds.pop("loopback"))
        yield


def _serve_sockets(job: Job, fds: dict[str, int], stack: ExitStack) -> None:
    import socket

    from agentguard.sandbox.network import ports

    def take(name: str) -> socket.socket:
        return stack.enter_context(socket.socket(fileno=fds.pop(name)))

    if job.proxy:
        stack.enter_context(job.proxy(take("proxy")))
    if job.reached and (listeners := [take(name) for name in list(fds) if name.startswith("port ")]):
        stack.enter_context(ports.carrying(listeners, socket.socket, job.reached))
    if job.published:
        inside = ports.inside(take("sockets"))
        stack.enter_context(ports.carrying(job.published, inside, lambda allowed, **_: allowed))
