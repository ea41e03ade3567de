"""The secret values that the guard knows: those in hidden files, and those of secret variables."""

import contextlib
import os
import threading

from agentguard.core.files import Node, Workspace, join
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
        self._generation: int | None = None
        self._source: object = None
        self._masker = Masker()

    def masker(self) -> Masker:
        with self._lock:
            generation = self._workspace.generation()
            if generation is None or generation != self._generation or self._named:
                files = self._files()
                source = files, [os.environ.get(name) for name in self._named]
                if source != self._source:
                    values = values_in_environment(os.environ, self._named)
                    self._masker = Masker(values.union(*map(self._values, files)))
                    self._source = source
                self._generation = generation
            return self._masker

    def _files(self) -> dict[str, Node]:
        root = self._workspace.root
        found: dict[str, Node] = {}
        waiting = sorted(self._workspace.hidden(), key=lambda path: (path.count("/"), path))
        for path in waiting:  # it grows: the shallowest come first
            if len(found) == _MOST_FILES:
                break
            with contextlib.suppress(OSError):
                node = root.stat(path)
                if node and node.type == "file":
                    found[path] = node
                elif node and node.type == "dir" and len(waiting) < 10 * _MOST_FILES:
                    waiting += [join(path, name) for name in sorted(root.names(path))]
        return found

    def _values(self, path: str) -> set[str]:
        try:
            with self._workspace.root.file(path) as file:
                return values_in(file.read(_MOST_BYTES))
        except OSError:
            return set()
