"""Where a real client may run: an empty network namespace, a fresh home and an environment made from nothing.

The scripted model's socket is the only thing in that network. The model itself runs in the test's process.
"""

import contextlib
import itertools
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import agentguard
from tests.clients.model import Model
from tests.support import need

TOOLS = Path("/opt/agentguard-ci")  # .ci/install fills it
CLIENTS = TOOLS / "clients/bin"
# The package that the tests import, which in a second checkout is not the installed one.
_AGENTGUARD = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(Path(agentguard.__file__).parents[1])!r})
from agentguard.cli.entry import main
sys.exit(main())
"""
_HOLDER = """
import socket, subprocess
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
listener, test = socket.create_server(("127.0.0.1", 0)), socket.socket(fileno=0)
socket.send_fds(test, [b"."], [listener.fileno()])
test.recv(1)
"""


class Room:
    def __init__(self, folder, workspace, state):
        need("unshare", "nsenter", "ip", "tmux", str(TOOLS / "node/bin/node"), str(CLIENTS / "opencode"))
        self.folder, self.workspace, self.home = folder, workspace, folder / "home"
        for name in ("home", "bin", "tmp"):
            (folder / name).mkdir(parents=True)
        (folder / "bin/agentguard").write_text(_AGENTGUARD)
        (folder / "bin/agentguard").chmod(0o755)
        (folder / "bin/node").symlink_to(TOOLS / "node/bin/node")
        self.env = {
            "PATH": f"{CLIENTS}:{folder}/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "AGENTGUARD_STATE_DIR": str(state),
        }
        # Root needs no user namespace, and without one agentguard's own sandbox is what it is on any host.
        is_root = os.geteuid() == 0
        making = [] if is_root else ["--map-current-user", "--keep-caps"]
        joining = [] if is_root else ["--user", "--preserve-credentials"]
        self._line, theirs = socket.socketpair()
        with theirs:
            argv = ["unshare", "--net", *making, sys.executable, "-c", _HOLDER]
            self._holder = subprocess.Popen(argv, stdin=theirs)
        [listener] = socket.recv_fds(self._line, 1, 1)[1]
        self._network = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._network != os.readlink("/proc/self/ns/net")
        self._enter = ["nsenter", f"--target={self._holder.pid}", "--net", *joining]
        self.model = Model(socket.socket(fileno=listener))

    def start(self, *argv, **options):
        options = {"cwd": self.workspace, "stdin": subprocess.DEVNULL, "text": True} | options
        return subprocess.Popen([*self._enter, *map(str, argv)], env=self.env, **options)

    def run(self, *argv, timeout=180, **options):
        process = self.start(*argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        output, errors = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(argv, process.returncode, output, errors)

    def terminal(self, *argv, columns=120, rows=50):
        return Terminal(self, argv, columns, rows)

    def close(self):
        """Whatever is in this network namespace was started from here."""
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/net") == self._network:
                    process.kill()
        self._holder.wait()
        self._line.close()
        self.model.shutdown()
        self.model.server_close()


class Terminal:
    """`argv` in tmux. When it ends, the screen stays and shows `[exit STATUS]`."""

    _numbers = itertools.count()

    def __init__(self, room, argv, columns, rows):
        self.room = room
        self._socket = room.folder / f"tmux{next(self._numbers)}"  # its own, so that a room can have several
        line = f'{shlex.join(map(str, argv))}; echo "[exit $?]"; exec sleep 1000'
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "bash", "-c", f"trap : INT; {line}")

    def tmux(self, *words):
        address = os.path.relpath(self._socket, self.room.workspace)  # it must be short
        done = self.room.run("tmux", "-u", "-f", "/dev/null", "-S", address, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def press(self, *keys):
        """By tmux's names: `Enter`, `C-c`, `Down`."""
        self.tmux("send-keys", *keys)

    def enter(self, text):
        shown, deadline = self.screen().count(text[-8:]), time.monotonic() + 10
        self.tmux("send-keys", "-l", text)
        # A busy client has read nothing yet. Not every program shows what is typed.
        while text and self.screen().count(text[-8:]) == shown and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(0.5)  # or a client takes the Enter for part of a paste
        self.press("Enter")

    def wait_for(self, text, timeout=90):
        deadline = time.monotonic() + timeout
        while text not in (screen := self.screen()):
            assert time.monotonic() < deadline, f"no {text!r} in:\n{screen}"
            time.sleep(0.2)
        return screen
