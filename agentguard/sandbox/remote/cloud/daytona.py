"""Daytona's sandboxes, through version 2 of its SDK."""

import asyncio
import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from daytona import AsyncDaytona, v2

from agentguard.sandbox.remote.cloud.service import STDERR, STDOUT, Emit

_BOOT_SECONDS = 240
_TOKENS = ("DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN")
_LOG_IN = "Set DAYTONA_API_KEY to a key that may write and delete sandboxes"
_ADVICE = {
    (v2.AuthenticationError, v2.ForbiddenError): _LOG_IN,
    (v2.RateLimitError,): "Delete other sandboxes, or have Daytona raise the limit",
}
_DROPPED = b"\n[agentguard: this came too fast, and Daytona dropped part of it]\n"
# Output comes through a log that drops its oldest part. So a transfer's goes into files, which it names.
_PIECES, _PIECE_BYTES = "/var/tmp/agentguard-transfer", 8 << 20
_IN_PIECES = f"""rm -rf {_PIECES} && mkdir {_PIECES} || exit
{{ sh -c "$0"; echo $? >{_PIECES}/.status; }} | split -a 4 -b {_PIECE_BYTES} - {_PIECES}/ || exit
ls {_PIECES} && exit "$(cat {_PIECES}/.status)"
"""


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


def advice(error: Exception) -> str:
    return next((text for kinds, text in _ADVICE.items() if isinstance(error, kinds)), "")


@dataclass(frozen=True)
class _Sandbox:
    sandbox: v2.AsyncSandbox

    async def start(self, line: str, *, is_transfer: bool) -> "_Process":
        argv = ["sh", "-c", _IN_PIECES, line] if is_transfer else ["sh", "-c", line]
        handle = await self.sandbox.process.start(argv=argv, stdin="open")
        return _Transfer(handle, self.sandbox) if is_transfer else _Process(handle)

    async def remove(self) -> None:
        with suppress(v2.NotFoundError):
            await self.sandbox.delete()


@dataclass(frozen=True)
class _Process:
    handle: v2.AsyncProcessHandle

    async def write(self, data: bytes) -> None:
        await self.handle.write_stdin(data)

    async def close_input(self) -> None:
        await self.handle.close_stdin()

    async def follow(self, emit: Emit) -> int:
        await self._copy_log(emit)
        ended = await self.handle.wait()
        if ended.exit_code is None:
            raise ChildProcessError(f"the process ended with no exit status: {ended.signal or ended.reason}")
        return ended.exit_code

    async def _copy_log(self, emit: Emit) -> None:
        cursor = None
        while True:
            with suppress(v2.ConnectionError):
                async for event in self.handle.stream_logs(cursor=cursor, encoding="base64"):
                    if event.type == "log" and event.frame.channel in ("stdout", "stderr"):
                        stream = STDOUT if event.frame.channel == "stdout" else STDERR
                        await emit(stream, base64.b64decode(event.frame.data))
                    elif event.type == "warning":
                        await emit(STDERR, _DROPPED)
                    cursor = event.cursor
                return
            # A quiet stream may be cut on the way. This raises if the sandbox itself is out of reach.
            await asyncio.sleep(0.5)
            await self.handle.get()


@dataclass(frozen=True)
class _Transfer(_Process):
    sandbox: v2.AsyncSandbox

    async def follow(self, emit: Emit) -> int:
        names = bytearray()

        async def note_names(stream: int, data: bytes) -> None:
            if stream == STDERR:
                await emit(stream, data)
            elif len(names) < _PIECE_BYTES:
                names.extend(data)

        status = await super().follow(note_names)
        for name in names.decode().split():
            piece = await self.sandbox.fs.read_bytes(f"{_PIECES}/{name}", max_response_bytes=_PIECE_BYTES)
            await emit(STDOUT, piece)
        return status
