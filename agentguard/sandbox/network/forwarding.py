"""Move one request and its answer, or a tunnel's bytes, between a client and a host that it may reach."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress

import h11

from agentguard.sandbox.network.dialling import Destination, Upstream
from agentguard.sandbox.network.peer import OF_ONE_HOP, Headers, HttpRefusal, Peer, headers_of


def head_for(
    destination: Destination, upstream: Upstream | None, method: bytes, target: str, headers: Headers
) -> h11.Request:
    """One request a connection: a second could name another host, and an upstream proxy would obey it."""
    own = [(b"Host", destination.host_header.encode()), (b"Connection", b"close")]
    if upstream and destination.speaks == "http":
        target = f"http://{destination.host_header}{target}"
        own += upstream.login
    return h11.Request(method=method, target=target, headers=[*own, *headers])


async def exchange(
    client: Peer,
    far: Peer,
    head: h11.Request,
    body: AsyncIterable[bytes],
    check: Callable[[int], Awaitable[None]] | None = None,
) -> None:
    """The answer is streamed, and may begin before the request has ended. `check` is given its status."""
    await far.send(head)
    async with _meanwhile(_send_body(client, far, body)):
        try:
            response = await far.response()
        except (h11.RemoteProtocolError, OSError, EOFError):
            if client.http.their_state is h11.ERROR:
                raise HttpRefusal(
                    400, "the request's body is cut short, or its chunks are malformed"
                ) from None
            raise HttpRefusal(502, "the server gave no well-formed answer") from None
        if check:
            await check(response.status_code)
        # Not every server says that it closes, and a client would send its next request into the void.
        headers = [(b"Connection", b"close"), *headers_of(response, without=OF_ONE_HOP)]
        await client.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=response.reason)
        )
        async for data in far.body():
            await client.send(h11.Data(data=data))
        await client.send(h11.EndOfMessage())


async def tunnel(client: Peer, far: Peer) -> None:
    async def send() -> None:
        with suppress(OSError):
            await _copy(client, far)
        _pass_on_the_end(far)

    async for _ in client.body():
        raise HttpRefusal(400, "CONNECT takes no body")
    await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
    async with _meanwhile(send()):
        await _copy(far, client)


async def _send_body(client: Peer, far: Peer, body: AsyncIterable[bytes]) -> None:
    try:
        async for data in body:
            await far.send(h11.Data(data=data))
        await far.send(h11.EndOfMessage())
        await client.discard_rest()
    except (h11.RemoteProtocolError, OSError):
        if not far.writer.is_closing():  # else its early answer may still be there to read
            far.writer.transport.abort()
    else:
        _pass_on_the_end(far)


async def _copy(source: Peer, sink: Peer) -> None:
    await sink.send_bytes(source.http.trailing_data[0])
    while data := await source.receive_bytes():
        await sink.send_bytes(data)


def _pass_on_the_end(far: Peer) -> None:
    """So a model stops writing an answer that nobody reads."""
    with suppress(OSError):
        if far.writer.can_write_eof():
            far.writer.write_eof()
            return
    far.writer.transport.abort()


@asynccontextmanager
async def _meanwhile(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
