"""Where one backend's overlays have their upper and work folders.

Making and removing those takes as long as running a command, so each prepared sandbox renews them ahead of
its call. They lie beside the workspace's cache, because the plan's folder may vanish meanwhile.
"""

import fcntl
import os
from contextlib import suppress

from agentguard.core.files import Area
from agentguard.core.storage import locked, remove_tree


class RunFolder:
    def __init__(self, cache: str) -> None:
        self.cache = cache
        folder = f"{cache}.runs"
        os.makedirs(folder, 0o700, exist_ok=True)
        with locked(f"{folder}.lock"):
            for name in os.listdir(folder):
                _remove_if_abandoned(f"{folder}/{name}")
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


def _remove_if_abandoned(path: str) -> None:
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_tree(path)
        finally:
            os.close(fd)
