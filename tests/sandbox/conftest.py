import os
import sys

import pytest

from agentguard.sandbox.launcher import landlock

# The tests' own probes are scripts, which `default` would not start.
PROBES = f"""
[commands.sh]
decision = "allow"
any_args = true

[commands."{sys.executable}"]
decision = "allow"
any_args = true
"""


class Box:
    """A guard on one backend, in which `sh` and this Python may run."""

    def __init__(self, guard, backend):
        self.guard = guard
        self.backend = backend

    def call(self, tool, **arguments):
        result = self.guard.call(tool, arguments)
        assert result.error is None, result.error
        return result

    def write(self, path, content):
        self.guard.call("read_file", {"path": path})
        return self.call("write_file", path=path, content=content)

    def run(self, command, **options):
        result = self.call("run_command", command=command, **options)
        assert result.data["backend"] == self.backend
        return result

    def out(self, command, **options):
        """Standard output of a command that must succeed."""
        result = self.run(command, **options)
        assert result.data["exit_code"] == 0, result.output
        return result.data["stdout"]

    def sh(self, script, **options):
        return self.out(["sh", "-ec", script], **options)

    def python(self, source, *arguments, **options):
        return self.run([sys.executable, "-I", "-S", "-c", source, *map(str, arguments)], **options)

    def changes(self):
        plan = self.guard.status()
        return {change.path: change.kind for change in plan.changes} if plan else {}

    def approve(self):
        result = self.guard.approve(self.guard.status().digest)
        assert result.status == "ok", result.error


@pytest.fixture(params=["namespaces", "landlock"])
def local_backend(request):
    return request.param


@pytest.fixture
def make_box(make_guard, local_backend, monkeypatch):
    """`sandbox` holds more lines for [sandbox], and `toml` more tables."""
    if local_backend == "landlock" and landlock.abi() < landlock.TRUNCATE_ABI:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Linux 6.2 with Landlock")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")

    def make(toml="", sandbox=""):
        return Box(
            make_guard(f'{PROBES}\n[sandbox]\nbackend = "{local_backend}"\n{sandbox}\n{toml}'), local_backend
        )

    return make


@pytest.fixture
def box(make_box):
    return make_box()
