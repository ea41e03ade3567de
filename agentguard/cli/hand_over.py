"""A wrapper's side of `serve`: hand the call over, and carry its input and output.

The server greets first. Until the wrapper has answered that, it may still run the call itself; afterwards
only if the server declines. So a call never runs twice.
"""

import _socket
import os
import sys

from agentguard.base.state_home import named_after
from agentguard.sandbox.launcher.wire import Message, Socket, receive, send

SOCKET = "serve.sock"
_GREETING_SECONDS = 1.0  # a server that was suspended gives none
_LOST = (
    "failed: the server ended during this call, which may or may not have taken effect\n"
    "hint: ag-diff shows the plan.\n"
)


def version() -> list[object]:
    """Installing writes this file anew."""
    return [os.path.realpath(__file__), os.stat(__file__).st_mtime_ns]


def address(folder: int) -> str:
    """A socket's path must be short, and the state folder's may be long."""
    return f"/proc/self/fd/{folder}/{SOCKET}"


def hand_over(name: str, argv: list[str]) -> int | None:
    """The exit status; or None, and then nothing has run."""
    workspace, policy, plan = (os.environ.get(f"AGENTGUARD_{key}") for key in ("WORKSPACE", "POLICY", "PLAN"))
    server = Socket(_socket.AF_UNIX)
    try:
        try:
            _connect(server, os.path.realpath(os.path.expanduser(workspace or ".")))
            if receive(server)[0]["version"] != version() or None in (sys.stdin, sys.stdout, sys.stderr):
                return None
            request = {"name": name, "argv": argv, "policy": policy, "plan": plan, "cwd": os.getcwd()}
        except (OSError, EOFError, ValueError, KeyError):
            return None
        server.settimeout(None)
        return _see_through(server, request | {"terminals": [sys.stdout.isatty(), sys.stderr.isatty()]})
    finally:
        server.close()


def _connect(server: Socket, workspace: str) -> None:
    folder = os.open(named_after(workspace), os.O_RDONLY)
    try:
        server.settimeout(_GREETING_SECONDS)
        server.connect(address(folder))
    finally:
        os.close(folder)


def _see_through(server: Socket, request: Message) -> int | None:
    try:
        send(server, request)
        while "read" in (reply := receive(server)[0]):
            send(server, {"input": sys.stdin.buffer.read(reply["read"])})
    except KeyboardInterrupt:
        server.shutdown(_socket.SHUT_WR)  # which cancels it
        while server.recv(1 << 16):  # until nothing of it runs
            pass
        sys.stderr.write("\ninterrupted\n")
        return 130
    except (OSError, EOFError):
        sys.stderr.write(_LOST)
        return 1
    return _print(reply["output"]) or reply["status"]


def _print(output: list[tuple[bool, str | bytes]]) -> int:
    """0, or the exit status of a failure to write."""
    try:
        for is_error, data in output:
            stream = sys.stderr if is_error else sys.stdout
            data = data if isinstance(data, bytes) else data.encode(stream.encoding, "backslashreplace")
            stream.buffer.write(data)
            stream.flush()
    except OSError as error:
        from agentguard.errors import from_os_error

        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits
        if isinstance(error, BrokenPipeError):
            return 141
        sys.stderr.write(f"{from_os_error(error)}\n")
        return 1
    return 0
