"""Modal's sandboxes, through its SDK."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import dataclass

import modal
from modal.config import config
from modal.container_process import ContainerProcess
from modal.exception import AuthError, ImageBuildError, PermissionDeniedError, ResourceExhaustedError
from modal.io_streams import StreamReader

from agentguard.sandbox.remote.cloud.service import STDERR, STDOUT, Emit

_APP = "agentguard"  # under which the dashboard lists them
_TOKENS = ("token_id", "token_secret", "access_token", "oauth_refresh_token", "oauth_jwt_key")
ADVICE = {
    (AuthError, PermissionDeniedError): "Run `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET",
    (ResourceExhaustedError,): "Stop other sandboxes, or raise the limit in Modal's dashboard",
    (ImageBuildError,): "Set sandbox.image to an image in a public registry",
}


async def create(image: str, lifetime_seconds: int) -> "_Sandbox":
    if config.get("max_throttle_wait") is None:  # the SDK would wait for ever on a quota
        os.environ["MODAL_MAX_THROTTLE_WAIT"] = "60"
    app = await modal.App.lookup.aio(_APP, create_if_missing=True)
    # It ends with its first process, which the image's own entry point or command would otherwise be.
    sandbox = await modal.Sandbox.create.aio(
        *("sleep", str(lifetime_seconds)),
        app=app,
        image=modal.Image.from_registry(image).entrypoint([]),
        timeout=lifetime_seconds,
        block_network=True,
    )
    return _Sandbox(sandbox)


def tokens() -> Iterator[str]:
    return (str(token) for name in _TOKENS if (token := config.get(name)))


@dataclass(frozen=True)
class _Sandbox:
    sandbox: modal.Sandbox

    async def start(self, line: str) -> "_Process":
        return _Process(await self.sandbox.exec.aio("sh", "-c", line, text=False))

    async def remove(self) -> None:
        await self.sandbox.terminate.aio()


@dataclass(frozen=True)
class _Process:
    process: "ContainerProcess[bytes]"

    async def write(self, data: bytes) -> None:
        self.process.stdin.write(data)
        await self.process.stdin.drain.aio()

    async def close_input(self) -> None:
        self.process.stdin.write_eof()
        await self.process.stdin.drain.aio()

    async def follow(self, emit: Emit) -> int:
        async def copy(stream: int, reader: "StreamReader[bytes]") -> None:
            async for data in reader:
                await emit(stream, data)

        await asyncio.gather(copy(STDOUT, self.process.stdout), copy(STDERR, self.process.stderr))
        return await self.process.wait.aio()
