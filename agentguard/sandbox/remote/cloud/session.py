"""A program that has the keeper run one line in its sandbox, and carries that line's three streams.

One starts for every line, so it imports little. Its arguments are the keeper's folder and the line.
It sends the line as a message, then its input as it comes. The keeper answers in messages.
"""

import os
import select
import socket
import struct
import sys
import threading
from contextlib import suppress

SOCKET = "socket"
HEADER = struct.Struct("!BI")  # of a message: its kind, and its length
STATUS, LINE = 0, 3  # kinds. The answers before the status have their stream's number
BROKEN = 255  # the status when the fault is not the line's own
CREATION_SECONDS = 900  # the first session waits for the sandbox, whose image may have to be fetched


def message(kind: int, data: bytes) -> bytes:
    return HEADER.pack(kind, len(data)) + data


def _send_input(keeper: socket.socket) -> None:
    with suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, 1 << 18)):  # it may be non-blocking
            keeper.sendall(data)
    with suppress(OSError):
        keeper.shutdown(socket.SHUT_WR)


def _run(folder: str, line: str) -> int:
    os.chdir(folder)  # a socket's path must be short
    keeper = socket.socket(socket.AF_UNIX)
    keeper.connect(SOCKET)
    keeper.sendall(message(LINE, os.fsencode(line)))
    threading.Thread(target=_send_input, args=[keeper], daemon=True).start()
    answers, streams = keeper.makefile("rb"), {1: sys.stdout.buffer, 2: sys.stderr.buffer}
    while True:
        stream, size = HEADER.unpack(answers.read(HEADER.size))
        data = answers.read(size)
        if stream == STATUS:
            return int(data)
        streams[stream].write(data)
        streams[stream].flush()


if __name__ == "__main__":
    try:
        sys.exit(_run(*sys.argv[1:]))
    except (OSError, ValueError, struct.error):
        sys.stderr.write("the process that held the SDK has ended\n")
        sys.exit(BROKEN)
