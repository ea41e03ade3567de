"""Messages between the host and the launcher's processes: plain values, with descriptors attached."""

import _socket  # `socket` takes longer to import than a sandbox takes to start
import marshal
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Socket = _socket.socket
_LENGTH = struct.Struct("I")
_MAX_DESCRIPTORS = 4


def send(channel: Socket, message: "Any", *fds: int) -> None:
    body = marshal.dumps(message)
    data = _LENGTH.pack(len(body)) + body
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
    # A host that leaves SIGPIPE at its default must get an error, not die.
    flags = getattr(_socket, "MSG_NOSIGNAL", 0)
    if rest := data[channel.sendmsg([data], rights, flags) :]:
        channel.sendall(rest, flags)


def receive(channel: Socket) -> "tuple[Any, list[int]]":
    """Raises EOFError when the other side is gone."""
    flags = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)
    head, rights, _, _ = channel.recvmsg(_LENGTH.size, _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS), flags)
    fds = [fd for _, _, data in rights for (fd,) in struct.iter_unpack("i", data)]
    for fd in fds:
        os.set_inheritable(fd, False)
    (length,) = _LENGTH.unpack(head + _exactly(channel, _LENGTH.size - len(head)))
    return marshal.loads(_exactly(channel, length)), fds


def _exactly(channel: Socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := channel.recv(size - len(data))):
            raise EOFError
        data += part
    return data
