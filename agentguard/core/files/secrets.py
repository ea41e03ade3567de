"""The secret values that the guard knows: those in hidden files, and those of secret variables."""

import contextlib
import os
import threading

from agentguard.core.files import Node, Workspace, join
from agentguard.core.files.drift import Moment
from agentguard.core.log.mask import Masker, values_in, values_in_environment
from agentguard.core.policy.commands import secret_names
from agentguard.core.policy.model import Policy

_MOST_FILES = 200
_MOST_BYTES = 256 << 10


class KnownSecrets:
    def __init__(self, workspace: Workspace, policy: Policy) -> None:
        self._workspace = workspace
        self._named = tuple(secret_names(policy))
        self._lock = threading.Lock()
        self._moment: Moment | None = None
        self._hidden: frozenset[str] = frozenset()
        self._paths: list[str] = []  # of the files in those
        self._source: object = None
        self._masker = Masker()

    def masker(self) -> Masker:
        with self._lock:
            hidden = self._workspace.hidden()  # a file can become so with no change to its folder
            look = self._workspace.drift.look(self._moment)
            if hidden is not self._hidden or not look.is_quiet:
                self._paths = hidden_files(self._workspace, hidden)
                self._hidden = hidden
            # They are few, so a write that no folder's watch would see is simply looked for.
            files = {path: _stat(self._workspace, path) for path in self._paths}
            source = files, [os.environ.get(name) for name in self._named]
            if source != self._source:
                values = values_in_environment(os.environ, self._named)
                self._masker = Masker(values.union(*map(self._values, files)))
                self._source = source
            self._moment = look.moment
            return self._masker

    def _values(self, path: str) -> set[str]:
        try:
            with self._workspace.root.file(path) as file:
                return values_in(file.read(_MOST_BYTES))
        except OSError:
            return set()


def hidden_files(workspace: Workspace, hidden: frozenset[str]) -> list[str]:
    """The shallowest of the files that are hidden or lie in hidden folders."""
    found: list[str] = []
    waiting = sorted(hidden, key=lambda path: (path.count("/"), path))
    for path in waiting:  # it grows
        if len(found) == _MOST_FILES:
            break
        node = _stat(workspace, path)
        if node and node.type == "file":
            found.append(path)
        elif node and node.type == "dir" and len(waiting) < 10 * _MOST_FILES:
            workspace.drift.watch(path)
            with contextlib.suppress(OSError):
                waiting += [join(path, name) for name in sorted(workspace.root.names(path))]
    return found


def _stat(workspace: Workspace, path: str) -> Node | None:
    with contextlib.suppress(OSError):
        return workspace.root.stat(path)
    return None
