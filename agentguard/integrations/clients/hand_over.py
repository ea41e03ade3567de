"""A launched client's stand-in for its MCP server: it gives its streams to `launch`, which starts that.

It runs under `python -I -S`, and lasts as long as the server.
"""

import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as launch:
        try:
            launch.connect(sys.argv[1])
        except OSError:
            sys.exit("the `agentguard launch` that started this client has ended: run it again.")
        socket.send_fds(launch, [b"."], [0, 1, 2])
        os.closerange(0, 3)  # so that each side sees the other's end
        launch.recv(1)
