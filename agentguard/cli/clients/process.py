"""A launched client's process, from its start to its exit status."""

import os
import signal
import subprocess
import termios
import time
from contextlib import ExitStack, suppress

import click

from agentguard.cli.clients.project import Project
from agentguard.cli.clients.servers import Servers

_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 5.0
_REST_PER_WORK = 20  # where looking at the project is much work, it is done less often


def run_client(argv: list[str], environment: dict[str, str], project: Project, servers: Servers) -> int:
    told_to_end: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        told_to_end.append(number)
        client.send_signal(number)

    with ExitStack() as restore:
        # A client can leave the streams non-blocking, or the terminal raw. What was typed at it is dropped
        # too, since it is no answer to the review.
        for stream in (0, 1, 2):
            with suppress(OSError):  # it is closed
                restore.callback(os.set_blocking, stream, os.get_blocking(stream))
        if os.isatty(0):
            restore.enter_context(suppress(termios.error))  # it has hung up
            restore.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
        client = subprocess.Popen(argv, env=os.environ | environment, preexec_fn=project.enter)
        restore.callback(_end, client)
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to the client too
            restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, pass_on))
        status = _attend(client, project, servers)
    if told_to_end:  # so there is no review; the plan is kept
        raise click.exceptions.Exit(128 + told_to_end[0])
    return status if status >= 0 else 128 - status


def _attend(client: "subprocess.Popen[bytes]", project: Project, servers: Servers) -> int:
    next_look = 0.0
    while (status := client.poll()) is None:
        if time.monotonic() >= next_look:
            began = time.thread_time()  # not the clock, which runs on under Ctrl-Z
            project.refresh()
            next_look = time.monotonic() + _REST_PER_WORK * (time.thread_time() - began)
        servers.serve_for(_LOOK_SECONDS)
    return status


def _end(client: "subprocess.Popen[bytes]") -> None:
    """It still runs only if we failed, and then it must not go on unattended."""
    client.terminate()
    try:
        client.wait(_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        client.kill()
        client.wait()
