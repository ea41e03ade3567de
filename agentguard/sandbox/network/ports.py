"""Carry TCP between the host's loopback and a sandbox's, port by port, whatever the protocol."""

import os
import selectors
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from agentguard.errors import GuardError
from agentguard.sandbox.launcher.loopback import ADDRESSES

MAX_CONNECTIONS = 256
_CHUNK = 64 << 10
_LAST_WORDS_SECONDS = 0.2

Maker = Callable[[int, int], socket.socket]  # on the far side, for a family and a port; not connected
Record = Callable[..., object]  # says whether the connection may go on


def on_host(family: int, _port: int) -> socket.socket:
    return socket.socket(family)


def publishing(
    listeners: Sequence[socket.socket],
    open_loopback: Callable[[int], int | None],
    socket_in: Callable[[int, int], int],
) -> AbstractContextManager[None]:
    """From the host's `listeners` into the network namespace that `open_loopback` gives for each port."""

    def inside(family: int, port: int) -> socket.socket:
        if (loopback := open_loopback(port)) is None:
            raise ConnectionRefusedError
        try:
            return socket.socket(fileno=socket_in(loopback, family))
        finally:
            os.close(loopback)

    return carrying(listeners, inside, lambda allowed, **_: allowed)


@contextmanager
def carrying(listeners: Sequence[socket.socket], make: Maker, record: Record) -> Iterator[None]:
    """A connection lasts until either side closes it, since it may be another job's."""
    ended, end = os.pipe()
    carriers: list[threading.Thread] = []

    def take(listener: socket.socket) -> bool:
        carriers[:] = [carrier for carrier in carriers if carrier.is_alive()]
        try:
            near, _ = listener.accept()
        except OSError:  # there is none, or the client has gone
            return False
        carry = partial(_carry, near, make, record, len(carriers) < MAX_CONNECTIONS)
        carriers.append(threading.Thread(target=carry, daemon=True))
        carriers[-1].start()
        return True

    def accept() -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(ended, selectors.EVENT_READ)
            for listener in listeners:
                listener.setblocking(False)
                selector.register(listener, selectors.EVENT_READ, listener)
            while all(ready := [key.data for key, _ in selector.select()]):
                take(ready[0])
        for listener in listeners:  # what a command sent just before it ended is still carried
            for _ in range(MAX_CONNECTIONS):
                if not take(listener):
                    break

    acceptor = threading.Thread(target=accept, daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        os.close(end)
        acceptor.join()
        os.close(ended)
        for carrier in carriers:
            carrier.join(_LAST_WORDS_SECONDS / len(carriers))


def _carry(near: socket.socket, make: Maker, record: Record, has_room: bool) -> None:
    with near, suppress(GuardError):  # what cannot be logged does not go on
        port = near.getsockname()[1]
        reason = None if has_room else f"more than {MAX_CONNECTIONS} connections at once"
        if record(port=port, allowed=has_room, reason=reason) and (far := _connect(make, port)):
            with far:
                back = threading.Thread(target=_copy, args=(far, near), daemon=True)
                back.start()
                _copy(near, far)
                back.join()


def _connect(make: Maker, port: int) -> socket.socket | None:
    for family, address in ADDRESSES.items():
        with suppress(OSError, EOFError):
            far = make(family, port)
            if far.connect_ex((address, port)) == 0:
                return far
            far.close()
    return None


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(_CHUNK):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for side in (source, sink):
            with suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)
