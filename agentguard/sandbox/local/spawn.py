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
SOURCE = f"{os.path.dirname(os.path.dirname(__file__))}/launcher"
INSTALLED = "/usr/local/libexec/agentguard"  # a copy that AppArmor can tell from Python: see apparmor.py

_waiting: list[tuple[int, _socket.socket]] = []


def start_early() -> None:
    """The launcher then starts while the host is still importing. Unused, it ends with the host."""
    with contextlib.suppress(OSError):  # the backend tries again, and says why it cannot
        _waiting.append(take_launcher())


def take_launcher(*, confines: bool = True) -> tuple[int, _socket.socket]:
    """Its process ID, and the socket on which it takes requests.

    Commands inherit the installed copy's right to user namespaces, so it is only for confined ones.
    """
    if _waiting and confines:
        return _waiting.pop()
    ours, theirs = _socket.socketpair()
    options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    argv = [sys.executable, *options, "-c", _START, os.path.dirname(SOURCE)]
    # None of the host's variables, which may be secret: every sandbox's PID 1 is a fork of this.
    kept = {name: os.environ[name] for name in _STARTUP_VARIABLES if name in os.environ}
    if confines and _is_installed():
        argv = [f"{INSTALLED}/start"]
        if sys.getfilesystemencoding() == "utf-8":  # its first line has no room for the option
            kept["LC_ALL"] = "C.UTF-8"
    actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
    actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (1, 2)]
    with contextlib.closing(theirs):
        return os.posix_spawn(argv[0], argv, kept, file_actions=actions, setsid=True, setsigmask=()), ours


def _is_installed() -> bool:
    """A copy of another version would not understand us."""
    if not os.access(f"{INSTALLED}/start", os.X_OK):
        return False
    try:
        for name in os.listdir(SOURCE):
            if name.endswith(".py") and _read(f"{SOURCE}/{name}") != _read(f"{INSTALLED}/launcher/{name}"):
                return False
    except OSError:
        return False
    return True


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
