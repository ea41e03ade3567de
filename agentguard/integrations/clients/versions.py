"""Which version of a client is installed. Its settings mean what we think only in one that we have tested."""

import re
import subprocess
import tempfile
from typing import Any

from agentguard.integrations import clients

_SECONDS = 60


def version_of(program: str, **how: Any) -> str | None:
    """`how` goes to `subprocess.run`."""
    try:
        argv = [program, "--version"]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, **how)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = set(re.findall(rb"(?<![\d.])\d+\.\d+\.\d+", done.stdout))
    return found.pop().decode() if len(found) == 1 and done.returncode == 0 else None


def major(version: str) -> str:
    return version.partition(".")[0]


def major_for_wrap(name: str, program: str, search_path: list[str]) -> str:
    """Any version is safe in the sandbox, so one that is unknown gets the first one's settings."""
    if not clients.later_majors(name):
        return ""
    # It is not confined yet, so it gets neither the project nor the person's home and variables.
    with tempfile.TemporaryDirectory() as empty:
        version = version_of(program, cwd=empty, env={"HOME": empty, "PATH": ":".join(search_path)})
    return major(version or "")
