"""Which version of a client is installed. Its settings mean what we think only in one that we have tested."""

import json
import re
import subprocess
import tempfile
from contextlib import suppress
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


def installed_version(own_files: str) -> str:
    """Without running it: from its npm package, or from a path such as `versions/2.1.0`. Else empty."""
    with suppress(OSError, ValueError, AttributeError), open(f"{own_files}/package.json", "rb") as file:
        return str(json.load(file).get("version", ""))[:80]
    found = re.findall(r"/v?(\d+\.\d+\.\d+)(?=/|\Z)", own_files)
    return found[-1] if found and "/versions/node/" not in own_files else ""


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
