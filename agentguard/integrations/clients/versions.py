"""Which version of a client is installed. Its settings mean what we think only in one that we have tested."""

import re
import subprocess
from collections.abc import Callable

_SECONDS = 60


def version_of(program: str, enter: Callable[[], None] | None = None) -> str | None:
    """`enter` takes its process to the workspace, since a version manager chooses by the folder."""
    try:
        done = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            preexec_fn=enter,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = set(re.findall(rb"(?<![\d.])\d+\.\d+\.\d+", done.stdout))
    return found.pop().decode() if len(found) == 1 and done.returncode == 0 else None


def major(version: str) -> str:
    return version.partition(".")[0]
