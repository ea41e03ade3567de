"""The process that holds a service's SDK and one sandbox, and runs each session's line in it.

It prints the folder of its socket, and serves until its input closes, as that also does when the guard is
killed. Then it removes the sandbox, and exits with 0 unless that failed. Whatever else goes wrong, even in
making the sandbox, is a session's error.
"""

import asyncio
import importlib
import os
import signal
import tempfile
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from functools import partial
from typing import cast

from agentguard.core.log.mask import Masker, values_in_environment
from agentguard.sandbox.remote.cloud import session
from agentguard.sandbox.remote.cloud.service import STDERR, Emit, Process, Sandbox, Service

_REMOVAL_SECONDS = 90
_LAST_WORDS_SECONDS = 10
_CHUNK = 512 << 10  # of input: each is a request to the service
_LONGEST_CAUSE = 400


class _Keeper:
    def __init__(self, name: str, image: str, lifetime_seconds: int) -> None:
        self._name = name
        self._service: Service | None = None
        self._sandbox = asyncio.create_task(self._create(image, lifetime_seconds))

    async def _create(self, image: str, lifetime_seconds: int) -> Sandbox:
        self._service = cast(Service, importlib.import_module(f"{__package__}.{self._name}"))
        async with asyncio.timeout(session.CREATION_SECONDS):
            return await self._service.create(image, lifetime_seconds)

    async def remove(self) -> bool:
        """False if the sandbox is left. One that is still being made is waited for, or it would be."""
        sandbox = None
        try:
            sandbox = await self._sandbox
            await asyncio.wait_for(sandbox.remove(), _REMOVAL_SECONDS)
        except Exception:
            return sandbox is None
        return True

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        emit = partial(_answer, writer)
        with suppress(OSError):  # the session has gone
            try:
                status = await self._run(reader, emit)
            except Exception as error:
                status = session.BROKEN
                await emit(STDERR, f"\n{self._explain(error)}\n".encode(errors="replace"))
            await emit(session.STATUS, b"%d" % status)
        writer.close()

    async def _run(self, reader: StreamReader, emit: Emit) -> int:
        _, size = session.HEADER.unpack(await reader.readexactly(session.HEADER.size))
        line = os.fsdecode(await reader.readexactly(size))
        sandbox = await self._sandbox
        process = await sandbox.start(line)
        feeding = asyncio.create_task(_feed(reader, process))
        following = asyncio.create_task(process.follow(emit))
        try:
            await asyncio.wait([feeding, following], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done() and (refusal := feeding.exception()):
                # A process that has ended takes no input, and its status says more. Any other would wait.
                await asyncio.wait([following], timeout=_LAST_WORDS_SECONDS)
                if not following.done():
                    raise refusal
            return await following
        finally:
            feeding.cancel()
            following.cancel()

    def _explain(self, error: Exception) -> str:
        secrets, advice = values_in_environment(os.environ), ""
        if self._service:
            secrets.update(self._service.tokens())
            fitting = (text for kinds, text in self._service.ADVICE.items() if isinstance(error, kinds))
            advice = next(fitting, "")
        elif isinstance(error, ImportError):
            advice = f"Install agentguard with the extra that brings this SDK: agentguard[{self._name}]"
        words = Masker(secrets).mask(str(error))  # a service may quote a wrong token back
        cause = f"{type(error).__name__}: {' '.join(words.split())[:_LONGEST_CAUSE]}".rstrip(".: ")
        return f"{cause}. {advice}" if advice else cause


async def _answer(writer: StreamWriter, kind: int, data: bytes) -> None:
    writer.write(session.message(kind, data))
    await writer.drain()


async def _feed(reader: StreamReader, process: Process) -> None:
    with suppress(ConnectionResetError):  # the session was killed, and that too ends the input
        while data := await reader.read(_CHUNK):
            await process.write(data)
    await process.close_input()


async def _keep(name: str, image: str, lifetime_seconds: int) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, ended.set)
    loop.add_signal_handler(signal.SIGTERM, ended.set)
    with tempfile.TemporaryDirectory(prefix="agentguard-") as folder:
        keeper = _Keeper(name, image, lifetime_seconds)
        try:
            # By descriptor, since a socket's path must be short.
            address = f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}/{session.SOCKET}"
            await asyncio.start_unix_server(keeper.serve, address, limit=_CHUNK)
            os.write(1, os.fsencode(folder))
            _fall_silent()
            await ended.wait()
        finally:
            loop.remove_reader(0)
            is_gone = await keeper.remove()
    os._exit(0 if is_gone else 1)  # the SDK's threads and open streams are not worth waiting for


def _fall_silent() -> None:
    """Nobody reads on, so the SDK's warnings would fill the pipes."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def main(name: str, image: str, lifetime_seconds: str) -> None:
    asyncio.run(_keep(name, image, int(lifetime_seconds)))
