"""A sandbox's own loopback, and the openings in it that the host serves."""

import _socket
import contextlib
import fcntl
import os
import struct

from . import linux
from .wire import Message, Socket, send

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
ADDRESSES = {_socket.AF_INET: "127.0.0.1", _socket.AF_INET6: "::1"}


def raise_it() -> None:
    probe = Socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    fcntl.ioctl(probe.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    probe.close()
    # For the sandboxes that may join this one, which have no capability here.
    with contextlib.suppress(OSError):  # /proc/sys is read-only in a container
        linux.write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def openings(job: Message) -> dict[str, int]:
    """Descriptors for the host, by name."""
    fds = {}
    if job["proxy_port"]:
        fds["proxy"] = _listen(_socket.AF_INET, job["proxy_port"])
    for port in job["host_ports"]:
        fds[f"port {port}"] = _listen(_socket.AF_INET, port)
        with contextlib.suppress(OSError):  # there is no IPv6
            fds[f"port {port} v6"] = _listen(_socket.AF_INET6, port)
    if job["shares"]:
        fds["loopback"] = os.open("/proc/self/ns/net", os.O_RDONLY)
    return fds


def _listen(family: int, port: int) -> int:
    listener = Socket(family, _socket.SOCK_STREAM)
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEPORT, 1)  # all that share the loopback serve it
    listener.bind((ADDRESSES[family], port))
    listener.listen(128)
    return listener.detach()


def give_socket(host: Socket, family: int, loopback: int) -> None:
    """A socket belongs to the network namespace that made it, whoever connects it."""
    linux.join_network(loopback)
    made = Socket(family, _socket.SOCK_STREAM)
    send(host, {}, made.fileno())
