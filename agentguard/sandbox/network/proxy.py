"""The sandbox's one way out: an HTTP proxy that reaches listed hosts only, and records each connection."""

import asyncio
import base64
import os
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from agentguard.core.backend import PROXY_PORT, Route
from agentguard.errors import Failed
from agentguard.sandbox.network import hosts, routes
from agentguard.sandbox.protocol import Proxy

MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 128
_PATIENCE = 30  # seconds, for a request's head and for reaching one address
_CHUNK = 64 << 10
_REQUEST = re.compile(r"(?:CONNECT ([!-~]+)|([A-Z]+) (?i:http)://([^/?# ]+)([/?][!-~]*)?) (HTTP/1\.[01])")
_TO_THE_PROXY = re.compile(r"^([A-Z]+) /")
_HEADER = re.compile(r"([!#-'*+.^-z|~0-9A-Z-]+):[ \t]*([^\0\r\n]*)")
_NOT_FORWARDED = {"host", "connection", "keep-alive", "upgrade", "proxy-connection", "proxy-authorization"}
_authorities = cache(ssl.create_default_context)
Ask = Callable[[str, threading.Event], bool]


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = HTTPStatus(status)
        self.reason = reason


class _Upstream(NamedTuple):
    host: str
    port: int
    tls: bool
    login: str  # a header line, or nothing


@dataclass
class _Exchange:
    """One connection. No `method` means a tunnel."""

    host: str = ""
    port: int = 0
    method: str = ""
    target: str = ""
    version: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)
    tls: bool = False  # the proxy speaks it to a model's server
    allowed: bool = False
    sent: int = 0
    received: int = 0

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def make_proxy(
    allow: tuple[str, ...],
    record: Callable[..., object],
    ask: Ask = lambda *_: False,
    models: Sequence[Route] = (),
) -> Proxy:
    """`ask` says whether a person allows a HOST:PORT that is not listed. It gives up at the event."""
    servers = list(map(routes.server_of, models))

    @contextmanager
    def serve(listener: socket.socket) -> Iterator[None]:
        server = _Server(allow, record, ask, servers)
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_until_complete, args=(server.run(listener),), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.ended.set()
            loop.call_soon_threadsafe(server.stop.set)
            thread.join()
            loop.close()
        if server.fault:
            raise server.fault

    return serve


class _Server:
    def __init__(
        self, allow: tuple[str, ...], record: Callable[..., object], ask: Ask, models: list[routes.Server]
    ) -> None:
        self._allow = (*allow, *(_Exchange(it.host, it.port).authority for it in models))
        self._models = models
        self._ask = ask
        self._record = record
        self._upstreams = {"http": _upstream("http_proxy"), "https": _upstream("https_proxy")}
        self._no_proxy = _variable("no_proxy")
        self.stop = asyncio.Event()
        self.ended = threading.Event()  # for a question, which holds up the loop
        self.fault: Exception | None = None

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        accepting = asyncio.create_task(self._accept(listener))
        await self.stop.wait()
        accepting.cancel()
        await asyncio.gather(accepting, return_exceptions=True)

    async def _accept(self, listener: socket.socket) -> None:
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as connections:
            while await room.acquire():
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, or the client has gone
                    room.release()
                    await asyncio.sleep(0.05)
                    continue
                streams = await asyncio.open_connection(sock=client, limit=MAX_HEAD_BYTES)
                connections.create_task(self._serve(*streams)).add_done_callback(lambda _: room.release())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        exchange, reason, refused = _Exchange(), None, False
        try:
            try:
                await self._carry(exchange, reader, writer)
            except _Refusal as refusal:
                reason, refused = refusal.reason, True
                body = f"agentguard: {reason}\n".encode()
                head = f"HTTP/1.1 {refusal.status.value} {refusal.status.phrase}\r\nConnection: close\r\n"
                writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            writer.close()
            await writer.wait_closed()
        except (OSError, EOFError):
            reason = reason or "the connection broke"
        finally:
            writer.transport.abort()
            if exchange.host or refused:
                self._log(exchange, reason)

    def _log(self, exchange: _Exchange, reason: str | None) -> None:
        fields = {name: getattr(exchange, name) for name in ("host", "port", "allowed", "sent", "received")}
        try:
            self._record(**fields, reason=reason)
        except Exception as error:  # what cannot be logged must not go on
            self.fault = error
            self.stop.set()

    async def _carry(
        self, exchange: _Exchange, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        length = await _read_request(exchange, reader, bool(self._models))
        self._reroute(exchange)
        is_plain = exchange.method and not exchange.tls
        upstream = self._upstreams["http" if is_plain else "https"]
        if hosts.bypasses(self._no_proxy, exchange.host, exchange.port):
            upstream = None
        addresses = await self._admit(exchange, upstream)
        exchange.allowed = True
        if upstream:
            far_reader, far_writer = await _connect([upstream.host], upstream.port, upstream.tls)
        else:
            far_reader, far_writer = await _connect(addresses, exchange.port, False)
        try:
            if upstream and not is_plain:
                await _tunnel(exchange, upstream, far_reader, far_writer)
            if exchange.tls:
                await _secure(exchange, far_writer)
            if exchange.method:
                head = _forwarded(exchange, upstream if is_plain else None)
                far_writer.write(head)
                exchange.sent += len(head)
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            sending = asyncio.create_task(_send(exchange, reader, far_writer, length))
            try:
                while chunk := await far_reader.read(_CHUNK):
                    is_head = exchange.method and not exchange.received
                    exchange.received += len(chunk)
                    writer.write(_closing(chunk) if is_head else chunk)
                    await writer.drain()
            finally:
                sending.cancel()
                await asyncio.gather(sending, return_exceptions=True)
        finally:
            far_writer.transport.abort()

    def _reroute(self, exchange: _Exchange) -> None:
        """The key goes only to the server that the person named, whatever the request says of a host."""
        is_for_us = (exchange.host, exchange.port) == ("127.0.0.1", PROXY_PORT)
        if is_for_us and (found := routes.find(self._models, exchange.target)):
            server, exchange.target = found
            exchange.host, exchange.port, exchange.tls = server.host, server.port, server.tls
            exchange.headers = server.with_key(exchange.headers)

    async def _admit(self, exchange: _Exchange, upstream: _Upstream | None) -> list[str]:
        """The addresses that were judged. Only these are dialled, so a second answer cannot differ."""
        listing = hosts.listing(self._allow, exchange.host, exchange.port)
        if listing is None and self._ask(exchange.authority, self.ended):
            listing = hosts.on_request(exchange.host)
        if listing is None:
            raise _Refusal(
                403, f"{exchange.authority} is not listed; an operator can add it to network.allow"
            )
        if upstream and listing == "exact":
            return []
        try:
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(exchange.host, exchange.port, type=socket.SOCK_STREAM)
        except OSError as error:
            if upstream:  # behind a proxy, outside names often do not resolve
                return []
            raise _Refusal(502, f"{exchange.host} does not resolve: {error.strerror}") from None
        addresses = [str(entry[4][0]) for entry in found]
        if listing == "wildcard" and not all(map(hosts.is_public, addresses)):
            raise _Refusal(403, f"{exchange.host} has an address that is not public; list that very host")
        return addresses


async def _read_request(exchange: _Exchange, reader: asyncio.StreamReader, has_models: bool) -> int | None:
    """Fills in `exchange`. Returns the length of the body, or None for a tunnel."""
    try:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE)
    except asyncio.LimitOverrunError:
        raise _Refusal(431, f"the request's head is over {MAX_HEAD_BYTES} bytes") from None
    first, *lines = head[:-4].decode("latin-1").split("\r\n")
    if has_models:
        first = _TO_THE_PROXY.sub(rf"\1 http://127.0.0.1:{PROXY_PORT}/", first)
    request, headers = _REQUEST.fullmatch(first), [_HEADER.fullmatch(line) for line in lines]
    if not request or not all(headers):
        raise _Refusal(400, "this is neither CONNECT nor a request for an http:// address")
    tunnel, exchange.method, authority, exchange.target, exchange.version = request.groups("")
    if exchange.method == "TRACE":  # an upstream proxy answers it with the request, its login included
        raise _Refusal(400, "TRACE is not carried")
    place = hosts.parse(tunnel or authority)
    if place is None or (tunnel and place[1] is None):
        raise _Refusal(400, f"{(tunnel or authority)[:80]!a} is not a plain host and port")
    exchange.host, exchange.port = place[0], place[1] or 80
    if tunnel:
        return None
    exchange.headers = [(header[1], header[2]) for header in headers if header]
    framing = [it for it in exchange.headers if it[0].lower() in ("content-length", "transfer-encoding")]
    if not framing:
        return 0
    name, value = framing[0]
    if len(framing) > 1 or name.lower() != "content-length" or not re.fullmatch(r"[0-9]{1,18}", value):
        raise _Refusal(411, "a body over plain HTTP needs one Content-Length; use https")
    return int(value)


def _forwarded(exchange: _Exchange, upstream: _Upstream | None) -> bytes:
    host = exchange.authority.removesuffix(":443" if exchange.tls else ":80")
    target = (f"http://{host}/" if upstream else "/") + exchange.target.removeprefix("/")
    headers = [(name, value) for name, value in exchange.headers if name.lower() not in _NOT_FORWARDED]
    kept = "".join(f"{name}: {value}\r\n" for name, value in headers)
    start = f"{exchange.method} {target} {exchange.version}\r\nHost: {host}\r\nConnection: close\r\n"
    return f"{start}{kept}{upstream.login if upstream else ''}\r\n".encode("latin-1")


def _closing(start: bytes) -> bytes:
    """Not every server says that it closes, and a client would send its next request into the void."""
    return re.sub(rb"\AHTTP/1\.1 [2-5].*\r\n", rb"\g<0>Connection: close\r\n", start)


async def _send(
    exchange: _Exchange, reader: asyncio.StreamReader, far: asyncio.StreamWriter, length: int | None
) -> None:
    """One request a connection: a second could name another host, and an upstream proxy would obey it."""
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            if length is not None and (length := length - len(chunk)) < 0:
                break
            exchange.sent += len(chunk)
            far.write(chunk)
            await far.drain()
        else:
            if far.can_write_eof():
                far.write_eof()
                return
    far.transport.abort()


async def _connect(
    addresses: list[str], port: int, tls: bool
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    cause = ""
    for address in addresses:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, port, ssl=tls), _PATIENCE)
        except OSError as error:
            cause = f"{address} port {port}: {error.strerror or 'no answer'}"
    raise _Refusal(502, f"cannot reach {cause}")


async def _secure(exchange: _Exchange, writer: asyncio.StreamWriter) -> None:
    try:
        await writer.start_tls(_authorities(), server_hostname=exchange.host, ssl_handshake_timeout=_PATIENCE)
    except OSError as error:
        raise _Refusal(502, f"no secure connection to {exchange.authority}: {error}") from None


async def _tunnel(
    exchange: _Exchange, upstream: _Upstream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    where = exchange.authority
    writer.write(f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n{upstream.login}\r\n".encode())
    try:
        answer = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE)
    except (OSError, EOFError, asyncio.LimitOverrunError):
        answer = b""
    status = re.match(rb"HTTP/1\.[01] ([0-9]{3})", answer)
    if not status or not status[1].startswith(b"2"):
        raise _Refusal(502, f"the upstream proxy answered {status[1].decode() if status else 'nothing'}")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _upstream(name: str) -> _Upstream | None:
    if not (value := _variable(name)):
        return None
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme in ("http", "https") and url.hostname:
            tls = url.scheme == "https"
            login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
            header = f"Proxy-Authorization: Basic {login}\r\n" if url.username else ""
            host = url.hostname.encode("idna").decode()  # raises here what a look-up would raise later
            return _Upstream(host, url.port or (443 if tls else 80), tls, header)
    # The value may hold a password, so it is not shown.
    raise Failed("backend_error", f"{name.upper()} is not an http or https proxy", "correct it or unset it.")
