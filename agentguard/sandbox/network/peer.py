"""One end of an HTTP/1.1 connection. h11 reads and writes every message, so none is passed on as it came."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from http import HTTPStatus

import h11

MAX_HEAD_BYTES = 64 << 10
PATIENCE = 30  # seconds, for a message's head and for reaching one address
CHUNK = 64 << 10
# These speak of one connection, so they end with it.
OF_ONE_HOP = frozenset(
    {b"connection", b"keep-alive", b"upgrade", b"te", b"expect", b"proxy-connection", b"proxy-authorization"}
)
Headers = list[tuple[bytes, bytes]]


class HttpRefusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = HTTPStatus(status)
        self.reason = reason


def headers_of(message: h11.Request | h11.Response, without: Collection[bytes]) -> Headers:
    """In their own spelling, which some servers depend on."""
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in without]


class Peer:
    """`role` is ours. `written` and `read` count bytes."""

    def __init__(
        self, role: type[h11.CLIENT | h11.SERVER], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.http = h11.Connection(role, MAX_HEAD_BYTES)
        self.reader, self.writer = reader, writer
        self.written = self.read = 0

    async def receive_bytes(self) -> bytes:
        data = await self.reader.read(CHUNK)
        self.read += len(data)
        return data

    async def send_bytes(self, data: bytes) -> None:
        self.written += len(data)
        self.writer.write(data)
        await self.writer.drain()

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.receive_bytes())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.send_bytes(data)

    async def request(self) -> h11.Request:
        try:
            request = await asyncio.wait_for(self.receive(), PATIENCE)
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                raise HttpRefusal(431, f"the request's head is over {MAX_HEAD_BYTES} bytes") from None
            # h11's own words would repeat the line, which may hold a password.
            raise HttpRefusal(400, "this is not a well-formed HTTP/1 request, with one Host") from None
        if not isinstance(request, h11.Request):
            raise EOFError
        if {b"content-length", b"transfer-encoding"} <= {name for name, _ in request.headers}:
            raise HttpRefusal(400, "a body cannot have both a Content-Length and chunks")
        return request

    async def response(self) -> h11.Response:
        while isinstance(event := await self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise EOFError
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """Trailers are left out: they are headers that came too late to be judged."""
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        while isinstance(event := await self.receive(), h11.Data):
            yield event.data

    async def refuse(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):  # an answer has begun
            return
        headers = [
            ("Connection", "close"),
            ("Content-Type", content_type),
            ("Content-Length", str(len(body))),
        ]
        await self.send(h11.Response(status_code=status, headers=headers, reason=status.phrase))
        with suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
            await self.send(h11.Data(data=body))
        self.writer.write_eof()
        # To close on a request that is still coming would reset the connection, and lose the answer.
        async with asyncio.timeout(PATIENCE):
            await self.discard_rest()

    async def discard_rest(self) -> None:
        while await self.receive_bytes():
            pass
