"""Start the launcher's process. This imports next to nothing, so a short-lived host can do it first."""

import _socket
import contextlib
import os
import sys
from typing import Any

# As a package of its own, the launcher imports nothing else of agentguard.
_START = "import sys; sys.path.append(sys.argv[1]); from launcher.main import main; main()"
# The interpreter may need these to start, and to encode file names as the host does.
_STARTUP_VARIABLES = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")

_waiting: list[tuple[int, _socket.socket]] = []


def start_early() -> None:
    """The launcher then starts while the host is still importing. Unused, it ends with the host."""
    with contextlib.suppress(OSError):  # the backend tries again, and says why it cannot
        _waiting.append(take_launcher())


def take_launcher() -> tuple[int, _socket.socket]:
    """Its process ID, and the socket on which it takes requests."""
    if _waiting:
        return _waiting.pop()
    ours, theirs = _socket.socketpair()
    options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    argv = [sys.executable, *options, "-c", _START, os.path.dirname(__file__)]
    # None of the host's variables, which may be secret: every sandbox's PID 1 is a fork of this.
    kept = {name: os.environ[name] for name in _STARTUP_VARIABLES if name in os.environ}
    actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
    actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (1, 2)]
    with contextlib.closing(theirs):
        return os.posix_spawn(argv[0], argv, kept, file_actions=actions, setsid=True, setsigmask=()), ours
