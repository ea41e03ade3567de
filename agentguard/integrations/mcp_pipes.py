"""Standard input and output for the SDK's transport, served by the event loop.

Left to itself the SDK passes every read, write and flush through a worker thread, which costs several
times as much as a small file's read.
"""

import asyncio
import contextlib
import os
import stat
from collections.abc import AsyncIterator
from typing import Any

from agentguard.core.sizes import MAX_BYTES

_MAX_LINE = 8 * MAX_BYTES  # JSON can take six bytes for one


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


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    with contextlib.suppress(ValueError, ConnectionError):  # an endless line ends the connection
        while line := await reader.readline():
            yield line.decode(errors="replace")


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
        reader, output = asyncio.StreamReader(_MAX_LINE), _Output()
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
        output.transport, _ = await loop.connect_write_pipe(lambda: output, outgoing)
        output.transport.set_write_buffer_limits(0)  # so that flush waits for the last byte
        with contextlib.closing(reading), contextlib.closing(output.transport):
            yield _lines(reader), output
