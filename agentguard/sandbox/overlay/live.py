"""A lasting run's own mounts of the view, held by the host for as long as it runs."""

from collections.abc import Mapping
from contextlib import suppress

from agentguard.core.backend import RunView
from agentguard.core.files import Area, Disk, Root, Workspace
from agentguard.sandbox.launcher import linux

_RECONFIGURE = 7  # FSCONFIG_CMD_RECONFIGURE


class _Areas(Disk):
    """`folders` stand for the workspace's own, by their paths."""

    def __init__(self, workspace: Workspace, folders: Mapping[str, str]) -> None:
        self.blobs, self._workspace = workspace.blobs, workspace
        self._roots = {path: Root(folder) for path, folder in folders.items()}

    def split(self, path: str) -> tuple[Root, str]:
        root, inner = self._workspace.split(path)
        return self._roots[root.path], inner

    def close(self) -> None:
        for root in self._roots.values():
            root.close()


class Mounted(_Areas, RunView):
    """`fds` are what the sandbox handed over. What is written here lands in `upper`."""

    def __init__(self, workspace: Workspace, upper: str, fds: dict[str, int]) -> None:
        super().__init__(
            workspace, {it.path: f"/proc/self/fd/{fds[f'view {it.path}']}" for it in workspace.roots}
        )
        areas = {it.path: Area.WORK if it is workspace.root else Area.GIT for it in workspace.roots}
        self.written = self._written = _Areas(
            workspace, {it: f"{upper}/{area}" for it, area in areas.items()}
        )
        self.pushed = set()
        self._settings = [fds[f"settings {path}"] for path in areas]

    def renew(self) -> None:
        """To be configured anew, even with no change, makes a file system drop its cached names."""
        for fd in self._settings:
            with suppress(OSError):  # then only what is pushed arrives
                linux.call("fsconfig", fd, _RECONFIGURE, None, None, 0)

    def close(self) -> None:
        super().close()
        self._written.close()
