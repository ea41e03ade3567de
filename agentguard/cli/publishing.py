"""`--publish`, of `try` and of `jobs`: the person's side of a port."""

import os
import socket
from collections.abc import Iterable

import click

from agentguard.cli.terminal.output import say
from agentguard.errors import Failed

publish_option = click.option(
    "--publish",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    multiple=True,
    help="Open it on this machine's loopback. Repeatable.",
)


def listen(ports: Iterable[int], place: str) -> list[socket.socket]:
    """Until the command ends."""
    listeners = {port: _listen(port) for port in dict.fromkeys(ports)}
    for port in listeners:
        say(f"http://127.0.0.1:{port}/ leads to the same port in {place}.", err=True)
    return list(listeners.values())


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        message = f"port {port} of this machine cannot be opened: {os.strerror(error.errno or 0)}"
        raise Failed("io_error", message, "stop what has it, or start the app on another port.") from None
    return click.get_current_context().with_resource(listener)
