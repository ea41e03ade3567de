"""Messages between the host and the launcher's processes: plain values, with descriptors attached."""

import _socket  # `socket` takes longer to import than a sandbox takes to start
import marshal
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Socket = _socket.socket
Message = dict[str, "Any"]
_LENGTH = struct.Struct("I")
_ROOM_FOR_DESCRIPTORS = _socket.CMSG_SPACE(64 * struct.calcsize("i"))
NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)  # a host that leaves it at its default would die of it
_CLOSE_ON_EXEC = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)


def send(channel: Socket, message: Message, *fds: int) -> None:
    body = marshal.dumps(message)
    data = _LENGTH.pack(len(body)) + body
    packed_fds = struct.pack(f"{len(fds)}i", *fds)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed_fds)] if fds else []
    sent = channel.sendmsg([data], rights, NO_SIGPIPE)
    if sent < len(data):
        channel.sendall(data[sent:], NO_SIGPIPE)


def hand_over(channel: Socket, fds: dict[str, int]) -> None:
    """Give the host these descriptors, by name, and keep none."""
    send(channel, {"names": list(fds)}, *fds.values())
    for fd in fds.values():
        os.close(fd)


def receive(channel: Socket) -> tuple[Message, list[int]]:
    """Raises EOFError when the other side is gone."""
    head, rights, _, _ = channel.recvmsg(_LENGTH.size, _ROOM_FOR_DESCRIPTORS, _CLOSE_ON_EXEC)
    packed_fds = b"".join(data for _, _, data in rights)
    fds = [fd for (fd,) in struct.iter_unpack("i", packed_fds)]
    for fd in fds:
        os.set_inheritable(fd, False)
    head += _exactly(channel, _LENGTH.size - len(head))
    (length,) = _LENGTH.unpack(head)
    return marshal.loads(_exactly(channel, length)), fds


def _exactly(channel: Socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := channel.recv(size - len(data))):
            raise EOFError
        data += part
    return data
