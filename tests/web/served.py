"""The real command, serving a workspace."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple


class Served(NamedTuple):
    process: subprocess.Popen
    address: str

    @property
    def origin(self):
        return self.address.partition("/#")[0]

    @property
    def token(self):
        return self.address.partition("token=")[2].partition("&")[0]

    def stop(self):
        """Returns what it wrote to standard error."""
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.communicate(timeout=30)[1]
        finally:
            self.process.kill()


def command(workspace, *arguments, before=()):
    return [sys.executable, "-m", "agentguard", "-C", str(workspace), *before, "review", "--web", *arguments]


@contextmanager
def served(workspace, *arguments, before=()):
    argv = command(workspace, *arguments, before=before)
    process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    server = Served(process, process.stdout.readline().strip())
    try:
        assert server.address, process.stderr.read()
        yield server
    finally:
        if process.returncode is None:
            assert "Traceback" not in (said := server.stop()), said
