"""The MCP servers of a launched client. They are our children: its own would see the project as it does."""

import os
import select
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_STREAMS = 3
_PATIENCE_SECONDS = 2.0


class Servers:
    """One for each time that the client runs `hand_over.py`."""

    def __init__(self, address: Path, argv: Sequence[str]) -> None:
        self._argv = argv
        self._running: list[subprocess.Popen[bytes]] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(address))
        self._listener.listen()
        self._waiting: list[socket.socket] = []  # connected, and yet to send their streams

    def serve_for(self, seconds: float) -> None:
        self._running = [server for server in self._running if server.poll() is None]
        for ready in select.select([self._listener, *self._waiting], [], [], seconds)[0]:
            if ready is self._listener:
                self._waiting.append(ready.accept()[0])
            else:
                self._waiting.remove(ready)
                with ready:
                    self._start(ready)

    def _start(self, connection: socket.socket) -> None:
        streams = socket.recv_fds(connection, 1, _STREAMS)[1]
        try:
            if len(streams) == _STREAMS:
                stdin, stdout, stderr = streams
                held = [connection.fileno()]  # it closes when the server ends, which ends the client's child
                server = subprocess.Popen(
                    self._argv, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=held
                )
                self._running.append(server)
        finally:
            for stream in streams:
                os.close(stream)

    def close(self) -> None:
        """No server outlasts this, so none changes the plan under the review."""
        for connection in (self._listener, *self._waiting):
            connection.close()
        for server in self._running:
            with suppress(subprocess.TimeoutExpired):  # it ends by itself once the client's streams close
                server.wait(_PATIENCE_SECONDS)
            server.terminate()
            server.wait()
