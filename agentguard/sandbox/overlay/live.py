"""A lasting run's own mounts of the view, held by the host for as long as it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.core.files import Disk, Root, Workspace
from agentguard.errors import Failed


class Mounted(Disk):
    """What is written here lands in `upper`, and the run sees it at once."""

    def __init__(self, workspace: Workspace, upper: str, fds: dict[str, int]) -> None:
        self.blobs, self.upper, self._workspace = workspace.blobs, upper, workspace
        self._roots = {it.path: Root(f"/proc/self/fd/{fds[f'view {it.path}']}") for it in workspace.roots}

    def split(self, path: str) -> tuple[Root, str]:
        root, inner = self._workspace.split(path)
        return self._roots[root.path], inner

    def close(self) -> None:
        for root in self._roots.values():
            root.close()


class LiveView:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._mounted: Mounted | None = None

    @contextmanager
    def serving(self, workspace: Workspace, upper: str, fds: dict[str, int]) -> Iterator[None]:
        """`fds` are what the sandbox handed over. Its end waits for whoever is in `held`."""
        self._mounted = mounted = Mounted(workspace, upper, fds)
        try:
            yield
        finally:
            with self._lock:
                self._mounted = None
                mounted.close()

    @contextmanager
    def held(self) -> Iterator[Mounted]:
        with self._lock:
            if self._mounted is None:
                message = "the run has ended, only reads, or works on a copy of the workspace"
                raise Failed("sandbox_unavailable", message, "start it again.")
            yield self._mounted
