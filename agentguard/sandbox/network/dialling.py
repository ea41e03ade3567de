"""Reach a host, directly or through the proxy that agentguard's own environment names."""

import asyncio
import base64
import os
import socket
import ssl
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import h11

from agentguard.errors import Failed
from agentguard.sandbox.network.addresses import bypasses, is_public
from agentguard.sandbox.network.peer import PATIENCE, Headers, HttpRefusal, Peer

_authorities = cache(ssl.create_default_context)


class Destination(NamedTuple):
    host: str
    port: int
    speaks: Literal["http", "https", "tunnel"]  # only to a model's server does the proxy speak https itself

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.authority.removesuffix(":443" if self.speaks == "https" else ":80")


class Upstream(NamedTuple):
    host: str
    port: int
    tls: bool
    login: Headers


class _HearsOut(socket.socket):
    """Lets a server's last words be read, though it has hung up on what is still being sent.

    asyncio would close the connection at the first failed write, and lose an early answer such as 429.
    """

    def send(self, data: Any, *more: Any) -> int:
        try:
            return super().send(data, *more)
        except ConnectionError:
            return len(data)

    def sendmsg(self, buffers: Any, *more: Any) -> int:
        buffers = list(buffers)
        try:
            return super().sendmsg(buffers, *more)
        except ConnectionError:
            return sum(map(len, buffers))


class Upstreams:
    def __init__(self) -> None:
        self._http, self._https = _upstream("http_proxy"), _upstream("https_proxy")
        self._no_proxy = _variable("no_proxy")

    def towards(self, destination: Destination) -> Upstream | None:
        if bypasses(self._no_proxy, destination.host, destination.port):
            return None
        return self._http if destination.speaks == "http" else self._https


async def resolve(destination: Destination, upstream: Upstream | None, *, public_only: bool) -> list[str]:
    """The addresses that were judged. Only these are dialled, so a second answer cannot differ."""
    if upstream and not public_only:
        return []
    try:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    except OSError as error:
        if upstream:  # behind a proxy, outside names often do not resolve
            return []
        raise HttpRefusal(502, f"{destination.host} does not resolve: {error.strerror}") from None
    addresses = [str(entry[4][0]) for entry in found]
    if public_only and not all(map(is_public, addresses)):
        raise HttpRefusal(403, f"{destination.host} has an address that is not public; list that very host")
    return addresses


async def dial(destination: Destination, addresses: list[str], upstream: Upstream | None) -> Peer:
    if upstream:
        reader, writer = await _connect([upstream.host], upstream.port, upstream.tls)
    else:
        reader, writer = await _connect(addresses, destination.port, False)
    try:
        if upstream and destination.speaks != "http":
            early = await _open_tunnel(destination, upstream, Peer(h11.CLIENT, reader, writer))
        else:
            early = b""
        if destination.speaks == "https":
            await _secure(destination, writer)
    except BaseException:
        writer.transport.abort()
        raise
    far = Peer(h11.CLIENT, reader, writer)
    if early and destination.speaks == "tunnel":  # a server that speaks first
        far.http.receive_data(early)
    return far


async def _connect(
    addresses: list[str], port: int, tls: bool
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    cause = ""
    for address in addresses:
        try:
            return await asyncio.wait_for(_open(address, port, tls), PATIENCE)
        except OSError as error:
            cause = f"{address} port {port}: {error.strerror or 'no answer'}"
    raise HttpRefusal(502, f"cannot reach {cause}")


async def _open(address: str, port: int, tls: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """An upstream proxy is given by name, which can have several addresses."""
    loop = asyncio.get_running_loop()
    *others, last = await loop.getaddrinfo(address, port, type=socket.SOCK_STREAM)

    async def open_at(found: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        family, kind, protocol, _, place = found
        connected = _HearsOut(family, kind, protocol)
        try:
            connected.setblocking(False)
            await loop.sock_connect(connected, place)
        except BaseException:
            connected.close()
            raise
        name = address if tls else None
        return await asyncio.open_connection(sock=connected, ssl=tls, server_hostname=name)

    for found in others:
        with suppress(OSError):
            return await open_at(found)
    return await open_at(last)


async def _secure(destination: Destination, writer: asyncio.StreamWriter) -> None:
    try:
        await writer.start_tls(
            _authorities(), server_hostname=destination.host, ssl_handshake_timeout=PATIENCE
        )
    except OSError as error:
        raise HttpRefusal(502, f"no secure connection to {destination.authority}: {error}") from None


async def _open_tunnel(destination: Destination, upstream: Upstream, proxy: Peer) -> bytes:
    """Returns what came through it together with the upstream's answer."""
    where = destination.authority.encode()
    await proxy.send(h11.Request(method="CONNECT", target=where, headers=[(b"Host", where), *upstream.login]))
    await proxy.send(h11.EndOfMessage())
    try:
        answer = await asyncio.wait_for(proxy.response(), PATIENCE)
    except (OSError, EOFError, h11.RemoteProtocolError):
        raise HttpRefusal(502, "the upstream proxy answered nothing") from None
    if proxy.http.their_state is not h11.SWITCHED_PROTOCOL:
        raise HttpRefusal(502, f"the upstream proxy answered {answer.status_code}")
    return proxy.http.trailing_data[0]


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _upstream(name: str) -> Upstream | None:
    if not (value := _variable(name)):
        return None
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme in ("http", "https") and url.hostname:
            tls = url.scheme == "https"
            login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
            headers = [(b"Proxy-Authorization", b"Basic " + login)] if url.username else []
            host = url.hostname.encode("idna").decode()  # raises here what a look-up would raise later
            return Upstream(host, url.port or (443 if tls else 80), tls, headers)
    # The value may hold a password, so it is not shown.
    raise Failed("backend_error", f"{name.upper()} is not an http or https proxy", "correct it or unset it.")
