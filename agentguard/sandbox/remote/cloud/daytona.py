"""Daytona's sandboxes, through version 2 of its SDK."""

import asyncio
import base64
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass

from daytona import AsyncDaytona, v2

from agentguard.sandbox.remote.cloud.service import STDERR, STDOUT, Emit

_BOOT_SECONDS = 240
_TOKENS = ("DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN")
_LOG_IN = "Set DAYTONA_API_KEY to a key that may write and delete sandboxes"
ADVICE = {
    (v2.AuthenticationError, v2.ForbiddenError): _LOG_IN,
    (v2.RateLimitError,): "Delete other sandboxes, or have Daytona raise the limit",
}
# Output comes through a log that drops its oldest part, read or not. So each stream goes into a FIFO, from
# which a pump copies half a megabyte at most, says so on standard error, and waits for our word to go on.
_INTO_FIFOS = 'mkfifo "$1" "$2" 2>/dev/null; exec sh -c "$0" >"$1" 2>"$2"'
_PUMP = """mkfifo "$0" 2>/dev/null; exec 3<"$0" 4>&1; rm "$0"
while :; do
    said=$(LC_ALL=C dd bs=8192 count=64 <&3 2>&1 >&4) || exit
    said=${said% records in*}
    [ $((${said##*[!0-9+]})) = 64 ] || exit 0  # whole reads + partial ones: fewer only at the end
    echo >&2; read -r word || exit
done"""


async def create(image: str, lifetime_seconds: int) -> "_Sandbox":
    if not any(tokens()):
        raise v2.AuthenticationError("there is no API key")
    sandbox = _Sandbox(
        await AsyncDaytona().v2.create(
            image,
            labels={"created-by": "agentguard"},
            persistent=False,
            network_policy={"block_all": True},
            lifecycle_policy={"timeout_seconds": lifetime_seconds, "on_timeout": "delete"},
            wait_seconds=_BOOT_SECONDS,
            create_timeout_seconds=_BOOT_SECONDS,  # or one that is queued could start a day later
        )
    )
    if (state := sandbox.sandbox.state) != "started":
        with suppress(v2.DaytonaError):
            await sandbox.remove()
        raise TimeoutError(f"the sandbox did not start, and was still {state}")
    return sandbox


def tokens() -> Iterator[str]:
    return (os.environ.get(name, "").strip() for name in _TOKENS)


@dataclass(frozen=True)
class _Sandbox:
    sandbox: v2.AsyncSandbox

    async def start(self, line: str) -> "_Process":
        fifos = [f"/var/tmp/agentguard-{os.urandom(8).hex()}" for _ in (STDOUT, STDERR)]
        handle, out, err = await asyncio.gather(
            self._sh(_INTO_FIFOS, line, *fifos), *(self._sh(_PUMP, fifo) for fifo in fifos)
        )
        return _Process(handle, pumps={STDOUT: out, STDERR: err})

    async def _sh(self, *arguments: str) -> v2.AsyncProcessHandle:
        return await self.sandbox.process.start(argv=["sh", "-c", *arguments], stdin="open")

    async def remove(self) -> None:
        with suppress(v2.NotFoundError):
            await self.sandbox.delete()


@dataclass(frozen=True)
class _Process:
    handle: v2.AsyncProcessHandle
    pumps: dict[int, v2.AsyncProcessHandle]  # by stream

    async def write(self, data: bytes) -> None:
        await self.handle.write_stdin(data)

    async def close_input(self) -> None:
        await self.handle.close_stdin()

    async def follow(self, emit: Emit) -> int:
        await asyncio.gather(*(_drain(pump, stream, emit) for stream, pump in self.pumps.items()))
        return await _status(self.handle)


async def _drain(pump: v2.AsyncProcessHandle, stream: int, emit: Emit) -> None:
    async for frame in _frames(pump):
        if frame.channel == "stdout":
            await emit(stream, base64.b64decode(frame.data))
        elif frame.channel == "stderr":
            await pump.write_stdin(b"\n")
    if await _status(pump):
        raise ChildProcessError("the output could not be read to its end: the image needs mkfifo and dd")


async def _frames(handle: v2.AsyncProcessHandle) -> AsyncIterator[v2.LogFrame]:
    cursor = None
    while True:
        with suppress(v2.ConnectionError):
            async for event in handle.stream_logs(cursor=cursor, encoding="base64"):
                if event.type == "warning":
                    raise BufferError("Daytona dropped part of the output")
                if event.type == "log":
                    yield event.frame
                cursor = event.cursor
            return
        # A quiet stream may be cut on the way. This raises if the sandbox itself is out of reach.
        await asyncio.sleep(0.5)
        await handle.get()


async def _status(handle: v2.AsyncProcessHandle) -> int:
    ended = await handle.wait()
    if ended.exit_code is None:
        raise ChildProcessError(f"a process ended with no exit status: {ended.signal or ended.reason}")
    return ended.exit_code
