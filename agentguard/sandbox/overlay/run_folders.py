"""Where one backend's overlays have their upper and work folders.

Making and removing those takes as long as running a command, so each prepared sandbox renews them ahead of
its call. They lie outside the plan's folder, because that may vanish meanwhile.
"""

import fcntl
import os
from contextlib import suppress

from agentguard.base.storage import locked, remove_tree
from agentguard.core.files import Area
from agentguard.core.plan.caches import remove_if_abandoned
from agentguard.sandbox.protocol import Job


def runs_folder(job: Job) -> str:
    return job.caches.runs if job.caches else f"{job.cache}.runs"


class RunFolder:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        with locked(f"{folder}.lock"):
            for name in os.listdir(folder):
                remove_if_abandoned(f"{folder}/{name}")
            self.path = f"{folder}/{os.urandom(6).hex()}"
            os.mkdir(self.path, 0o700)
            self._fd = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def clear(self, area: Area) -> None:
        """The next sandbox removes only what the kernel left: a command's tree can be of any depth."""
        with suppress(OSError):
            if not os.listdir(f"{self.path}/{area}"):
                return
        remove_tree(f"{self.path}/{area}")

    def close(self) -> None:
        with suppress(OSError):  # the next one's maker tries again
            remove_tree(self.path)
        os.close(self._fd)
