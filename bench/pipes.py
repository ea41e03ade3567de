"""Long-lived programs that speak JSON lines. One MCP client serves for our server and the peer's."""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.timing import NotDone, complaint, expect

PATIENCE_SECONDS = 600


class Program:
    """Starts at its first use, so that a peer that cannot start fails like any other sample."""

    def __init__(self, argv: Sequence[str | Path], cwd: Path, **variables: str) -> None:
        self._argv, self._cwd, self._variables = argv, cwd, variables
        self._process: subprocess.Popen[bytes] | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._held = bytearray()

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            self._process = subprocess.Popen(
                self._argv,
                cwd=self._cwd,
                env=os.environ | self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
            self.greet()
        return self._process

    def greet(self) -> None:
        pass

    def send(self, message: object) -> None:
        pipe = self.process.stdin
        assert pipe
        with suppress(BrokenPipeError):  # `receive` says why
            pipe.write(json.dumps(message).encode() + b"\n")
            pipe.flush()

    def receive(self) -> Any:
        pipe = self.process.stdout
        assert pipe
        while (end := self._held.find(b"\n")) < 0:
            expect(select.select([pipe], [], [], PATIENCE_SECONDS)[0], "it does not answer")
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                self._errors.seek(0)
                said = complaint(self._errors.read().decode(errors="replace"))
                raise NotDone(f"it ended with status {self.process.wait()}: {said}")
            self._held += data
        line, self._held = self._held[:end], self._held[end + 1 :]
        return json.loads(line)

    def close(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        self._errors.close()


class McpServer(Program):
    """The client is this thin so that the time is the server's. An SDK would add its own to both sides."""

    _id = 0

    def greet(self) -> None:
        client = {"name": "bench", "version": "1"}
        self._ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self._answer()
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def begin(self, tool: str, arguments: dict[str, Any]) -> None:
        self._ask("tools/call", {"name": tool, "arguments": arguments})

    def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        self.begin(tool, arguments)
        return self._answer()

    def text(self, tool: str, arguments: dict[str, Any]) -> str:
        result = self.call(tool, arguments)
        text: str = result["content"][0]["text"]
        expect(not result.get("isError"), text)
        return text

    def _ask(self, method: str, params: dict[str, Any]) -> None:
        self._id += 1
        self.send({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params})

    def _answer(self) -> Any:
        while "id" not in (message := self.receive()):
            pass
        expect("result" in message, message)
        return message["result"]
