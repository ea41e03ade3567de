"""The sandbox's one way out: an HTTP proxy that reaches listed hosts only, and records each connection."""

import asyncio
import re
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import h11

from agentguard.core.backend import PROXY_PORT
from agentguard.core.policy import hosts
from agentguard.core.run.sockets import program_at
from agentguard.core.wrap.models import Models
from agentguard.sandbox.network import forwarding, relay
from agentguard.sandbox.network.dialling import Destination, Upstream, Upstreams, dial, resolve
from agentguard.sandbox.network.peer import CHUNK, OF_ONE_HOP, HttpRefusal, Peer, headers_of
from agentguard.sandbox.protocol import Proxy

MAX_CONNECTIONS = 128
_MOST_HELD_BODIES = 8  # a request for a model is in memory from its first byte until it has gone out
_ADDRESS = re.compile(r"(?i:http)://([^/?#]+)([/?].*)?")
_OURSELVES = Destination("127.0.0.1", PROXY_PORT, "http")
Ask = Callable[[str, threading.Event, Callable[[], list[str]]], bool]


@dataclass
class _Connection:
    """What the log will say of it."""

    client: Peer
    destination: Destination | None = None
    far: Peer | None = None
    allowed: bool = False
    reason: str | None = None
    route: str = ""  # of a request for a model


def make_proxy(
    allow: tuple[str, ...],
    record: Callable[..., object],
    ask: Ask = lambda *_: False,
    models: Models | None = None,
) -> Proxy:
    """`ask` says whether a person allows a HOST:PORT that is not listed.

    It gives up at the event, and the function tells it which program has connected.
    """
    model_relay = relay.Relay(models) if models and models.servers else None

    @contextmanager
    def serve(listener: socket.socket, pid: int = 0) -> Iterator[None]:
        server = _ProxyServer(allow, record, ask, model_relay, models.why_unlisted if models else None, pid)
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


class _ProxyServer:
    def __init__(
        self,
        allow: tuple[str, ...],
        record: Callable[..., object],
        ask: Ask,
        model_relay: relay.Relay | None,
        why_unlisted: Callable[[str], str] | None,
        pid: int,
    ) -> None:
        self._allow, self._record, self._ask, self._relay = allow, record, ask, model_relay
        self._why_unlisted, self._pid = why_unlisted, pid
        self._upstreams = Upstreams()
        self._room_for_bodies = asyncio.Semaphore(_MOST_HELD_BODIES)
        self.stop = asyncio.Event()
        self.ended = threading.Event()  # for a question, which holds up the loop
        self.fault: Exception | None = None

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        accepting = asyncio.create_task(self._accept(listener))
        await self.stop.wait()
        accepting.cancel()
        await asyncio.gather(accepting, return_exceptions=True)
        await asyncio.get_running_loop().shutdown_asyncgens()  # of bodies that were cut short

    async def _accept(self, listener: socket.socket) -> None:
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as connections:
            while await room.acquire():
                try:
                    accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, or the client has gone
                    room.release()
                    await asyncio.sleep(0.05)
                    continue
                client = Peer(h11.SERVER, *await asyncio.open_connection(sock=accepted))
                connections.create_task(self._serve(client)).add_done_callback(lambda _: room.release())

    async def _serve(self, client: Peer) -> None:
        connection = _Connection(client)
        try:
            try:
                await self._carry(connection)
            except HttpRefusal as refusal:
                connection.reason = refusal.reason
                await client.refuse(refusal.status, *_error_for(connection.route, refusal))
            client.writer.close()
            await client.writer.wait_closed()
        except (OSError, EOFError, h11.ProtocolError):
            if connection.destination:
                connection.reason = connection.reason or "the connection broke"
        finally:
            client.writer.transport.abort()
            if connection.far:
                connection.far.writer.transport.abort()
            self._log_end(connection)

    async def _carry(self, connection: _Connection) -> None:
        client = connection.client
        request = await client.request()
        destination, target = _addressed(request, self._relay is not None)
        if self._relay and destination == _OURSELVES:
            await self._carry_to_model(connection, self._relay, request, target)
            return
        connection.destination = destination
        listing = hosts.listing(self._allow, destination.host, destination.port)
        if listing is None and self._ask(destination.authority, self.ended, partial(self._program, client)):
            listing = hosts.on_request(destination.host)
        if listing is None:
            raise self._unlisted(destination.authority)
        far, upstream = await self._reach(connection, destination, public_only=listing == "wildcard")
        if destination.speaks == "tunnel":
            await forwarding.tunnel(client, far)
        else:
            headers = headers_of(request, without=OF_ONE_HOP | {b"host"})
            head = forwarding.head_for(destination, upstream, request.method, target, headers)
            await forwarding.exchange(client, far, head, client.body())

    def _program(self, client: Peer) -> list[str]:
        address = client.writer.get_extra_info("peername")
        return program_at(self._pid, address[1]) if self._pid and address else []

    def _unlisted(self, authority: str) -> HttpRefusal:
        if self._why_unlisted:
            return HttpRefusal(403, f"{authority}: {self._why_unlisted(authority)}")
        return HttpRefusal(403, f"{authority} is not listed; an operator can add it to network.allow")

    async def _carry_to_model(
        self, connection: _Connection, model_relay: relay.Relay, request: h11.Request, target: str
    ) -> None:
        """Nothing is dialled until the whole request has been judged and logged."""
        asked = model_relay.asked(request, target)
        connection.route = asked.shown
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._room_for_bodies)
            try:
                passed = await model_relay.judge(asked, connection.client.body())
            except HttpRefusal as refusal:
                self._log(model_relay.record, **asked.facts(), allowed=False, reason=refusal.reason)
                raise
            facts = asked.facts() | {"allowed": True, "reason": None, "dropped": passed.dropped}
            facts |= {"model": passed.model} if passed.model else {}
            if not self._log(model_relay.record, **facts):
                return

            async def body() -> AsyncIterator[bytes]:
                try:
                    for start in range(0, len(passed.body), CHUNK):
                        yield bytes(passed.body[start : start + CHUNK])
                finally:  # the answer can take minutes
                    passed.body.clear()
                    await held.aclose()

            connection.destination = passed.destination
            far, upstream = await self._reach(connection, passed.destination, public_only=passed.public_only)
            model_relay.sending(passed.body)
            head = forwarding.head_for(
                passed.destination, upstream, request.method, passed.target, passed.headers
            )
            check = partial(model_relay.check_answer, asked, passed)
            await forwarding.exchange(connection.client, far, head, body(), check)

    async def _reach(
        self, connection: _Connection, destination: Destination, *, public_only: bool
    ) -> tuple[Peer, Upstream | None]:
        upstream = self._upstreams.towards(destination)
        addresses = await resolve(destination, upstream, public_only=public_only)
        connection.allowed = True
        connection.far = await dial(destination, addresses, upstream)
        return connection.far, upstream

    def _log_end(self, connection: _Connection) -> None:
        destination, far = connection.destination, connection.far
        # A request that the relay refused has an event of its own, and made no connection.
        if destination or (connection.reason and not connection.route):
            self._log(
                self._record,
                host=destination.host if destination else "",
                port=destination.port if destination else 0,
                allowed=connection.allowed,
                sent=far.written if far else 0,
                received=far.read if far else 0,
                reason=connection.reason,
            )

    def _log(self, record: Callable[..., object], **fields: object) -> bool:
        try:
            record(**fields)
        except Exception as error:  # what cannot be logged must not go on
            self.fault = error
            self.stop.set()
        return self.fault is None


def _addressed(request: h11.Request, has_relay: bool) -> tuple[Destination, str]:
    """Where a request goes, and its target there. Its Host header has no say."""
    target = request.target.decode()
    if request.method == b"TRACE":  # an upstream proxy answers it with the request, its login included
        raise HttpRefusal(400, "TRACE is not carried")
    if request.method == b"CONNECT":
        host, port = _place(target)
        if port is None:
            raise HttpRefusal(400, "CONNECT needs a port")
        return Destination(host, port, "tunnel"), ""
    if has_relay and target.startswith("/"):
        return _OURSELVES, target
    if not (address := _ADDRESS.fullmatch(target)):
        raise HttpRefusal(400, "this is neither CONNECT nor a request for an http:// address")
    host, port = _place(address[1])
    return Destination(host, port or 80, "http"), "/" + (address[2] or "").removeprefix("/")


def _place(authority: str) -> tuple[str, int | None]:
    if not (place := hosts.parse(authority)):
        raise HttpRefusal(400, f"{authority[:80]!a} is not a plain host and port")
    return place


def _error_for(route: str, refusal: HttpRefusal) -> tuple[str, bytes]:
    if route:
        return relay.error_for(route, refusal)
    return "text/plain", f"agentguard: {refusal.reason}\n".encode()
