"""Ask the guard of a job or a client, in whichever process that is, to bring its run and the plan in step.

It listens in the run's folder. A request is a line of JSON, and the answer is all that comes back.
"""

import json
import os
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from agentguard.base.storage import encode_line
from agentguard.core.files import Change

if TYPE_CHECKING:
    from socket import socket

_SOCKET = "requests"
_PATIENCE_SECONDS = 300  # a snapshot stores all that an install has written


class Request(Struct, frozen=True, omit_defaults=True):
    # "follow": show the run what is new. Of a client's changes: "show" them, or "take" them into the plan.
    # "find" only asks whether it has shown those that have `digest`.
    do: Literal["follow", "show", "take", "find"]
    digest: str | None = None  # to take no more than was shown under it, or to show that again
    is_glance: bool = False  # nobody will decide on what it shows
    rewrites: bool = False  # the decision may change commits, so none may have been built on them since


class Answer(Struct, frozen=True, omit_defaults=True):
    is_busy: bool = False  # another call holds the plan's lock
    base: str = ""  # the digest of the version to which the rest leads on
    changes: dict[str, Change | None] = {}
    notes: dict[str, Any] = {}


def listen_in(folder: str) -> "socket":
    import socket

    listener = socket.socket(socket.AF_UNIX)
    _at(folder, listener.bind)
    listener.listen()
    return listener


def ask(folder: str, request: Request) -> Answer | None:
    """None if nobody answers: the run is starting, has ended or is suspended, and catches up by itself."""
    if not os.access(f"{folder}/{_SOCKET}", os.F_OK):
        return None
    import socket

    with suppress(OSError), closing(socket.socket(socket.AF_UNIX)) as guard:
        guard.settimeout(0.1)
        _at(folder, guard.connect)
        pid, _, _ = struct.unpack("3i", guard.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        guard.sendall(msgspec.json.encode(request) + b"\n")
        deadline, parts = time.monotonic() + _PATIENCE_SECONDS, []
        while time.monotonic() < deadline:
            try:
                parts.append(guard.recv(1 << 20))
            except TimeoutError:
                if _is_suspended(pid):
                    break
                continue
            if not parts[-1]:
                return decode_answer(b"".join(parts))
    return None


def encode_answer(answer: Answer) -> bytes:
    return encode_line(msgspec.to_builtins(answer))


def decode_answer(data: bytes) -> Answer | None:
    return msgspec.convert(json.loads(data), Answer) if data.endswith(b"\n") else None


def _at(folder: str, use: Callable[[str], None]) -> None:
    """A socket's own path has at most 107 bytes."""
    fd = os.open(folder, os.O_PATH)
    try:
        use(f"/proc/self/fd/{fd}/{_SOCKET}")
    finally:
        os.close(fd)


def _is_suspended(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    return False
