"""Standard input and output for the SDK's transport, served by the event loop.

Left to itself the SDK passes every read, write and flush through a worker thread, which costs several
times as much as a small file's read.
"""

import asyncio
import contextlib
import json
import os
import re
import stat
from collections.abc import AsyncIterator
from typing import Any

import mcp_types as types

from agentguard.core.call.sizes import MAX_BYTES

_MAX_LINE = 3 * MAX_BYTES + (1 << 20)  # JSON can take six bytes for a letter of two
_END_BYTES = 200
# The SDKs write a request's id before its parameters, or after them.
_ID = re.compile(r'\A\{[^{]*?"id": ?(0|[1-9][0-9]*|"[\w-]+")|"id": ?(0|[1-9][0-9]*|"[\w-]+")[^{}]*\}\s*\Z')


class _Output(asyncio.Protocol):
    transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self.room = asyncio.Event()
        self.room.set()

    def pause_writing(self) -> None:
        self.room.clear()

    def resume_writing(self) -> None:
        self.room.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.room.set()

    async def write(self, text: str) -> None:
        if not self.transport.is_closing():
            self.transport.write(text.encode())

    async def flush(self) -> None:
        await self.room.wait()


async def _lines(reader: asyncio.StreamReader, output: _Output) -> AsyncIterator[str]:
    """Of a line that is too long only the ends are kept, to say which request is refused."""
    line, size = bytearray(), 0
    with contextlib.suppress(ConnectionError):
        while piece := await _piece(reader):
            line += piece
            if (size := size + len(piece)) > _MAX_LINE:
                del line[_END_BYTES:-_END_BYTES]
            if piece.endswith(b"\n") or reader.at_eof():
                text = line.decode(errors="replace")
                line.clear()
                if size > _MAX_LINE:
                    await output.write(_refusal(text))
                else:
                    yield text
                size = 0


async def _piece(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readuntil(b"\n")
    except asyncio.LimitOverrunError as so_far:
        return await reader.read(so_far.consumed)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _refusal(ends: str) -> str:
    found = _ID.search(ends)
    request = json.loads(found[1] or found[2]) if found else None
    message = f"the request is over {_MAX_LINE >> 20} MB, and was not read: split the work into smaller calls"
    error = {"code": types.INVALID_REQUEST, "message": message}
    return json.dumps({"jsonrpc": "2.0", "id": request, "error": error}) + "\n"


@contextlib.asynccontextmanager
async def pipes() -> AsyncIterator[tuple[Any, Any]]:
    """Arguments for `stdio_server`. Nones, which leave the work to the SDK, unless there are two pipes."""
    ends = os.fstat(0), os.fstat(1)
    if os.path.samestat(*ends) or not all(stat.S_ISFIFO(e.st_mode) or stat.S_ISSOCK(e.st_mode) for e in ends):
        yield None, None
        return
    with open(os.dup(0), "rb", 0) as incoming, open(os.dup(1), "wb", 0) as outgoing:
        # From here on no custom tool, and no child of one, can read the protocol or print into it.
        with open(os.devnull) as null:
            os.dup2(null.fileno(), 0)
        os.dup2(2, 1)
        loop = asyncio.get_running_loop()
        reader, output = asyncio.StreamReader(1 << 20), _Output()
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
        output.transport, _ = await loop.connect_write_pipe(lambda: output, outgoing)
        output.transport.set_write_buffer_limits(0)  # so that flush waits for the last byte
        with contextlib.closing(reading), contextlib.closing(output.transport):
            yield _lines(reader, output), output
