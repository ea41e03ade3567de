"""What one row or check works in: a folder, its own state, and agentguard in each of its forms."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from agentguard import Guard
from bench.pipes import McpServer
from bench.timing import expect

POLICY = Path(__file__).with_name("policy.toml")


class Stage(ExitStack):
    def __init__(self, shared: Path) -> None:
        super().__init__()
        self.shared = shared  # for what is slow to make, and that no row changes
        self.folder = Path(tempfile.mkdtemp(dir=shared))
        self.state = self.folder / "state"
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()
        self.peak: Callable[[], int] = lambda: peak_memory(os.getpid())  # of the process that is ours
        os.environ.update(
            AGENTGUARD_STATE_DIR=str(self.state),
            AGENTGUARD_POLICY=str(POLICY),
            GIT_CONFIG_GLOBAL=os.devnull,
            TMPDIR=str(self.temporary),
        )
        for name in ("AGENTGUARD_WORKSPACE", "AGENTGUARD_PLAN", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(name, None)

    def guard(self, workspace: Path, policy: str | Path = POLICY) -> Guard:
        return self.enter_context(Guard(workspace, policy))

    def server(self, workspace: Path, policy: Path = POLICY) -> McpServer:
        server = McpServer(["agentguard", "--policy", policy, "mcp"], workspace)
        self.callback(server.close)
        self.peak = lambda: peak_memory(server.process.pid)
        return server


def peak_memory(pid: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def forget_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_of_command(argv: list[str], cwd: Path) -> int:
    """Watched from outside, because a child's ru_maxrss starts at its parent's."""
    peak = 0
    with subprocess.Popen(argv, cwd=cwd, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError):
                peak = max(peak, peak_memory(child.pid))
            time.sleep(0.01)
    expect(child.returncode == 0, f"exit status {child.returncode}")
    return peak
