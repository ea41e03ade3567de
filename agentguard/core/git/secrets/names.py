"""What the policy says of a name in a repository's history, whether or not such a file is on disk."""

import os
import re
from typing import Literal

from agentguard.core.files import Workspace
from agentguard.core.git.repository import Repository
from agentguard.core.policy.credentials import Kind, suspect

Suspicion = Kind | Literal["hidden", "template"]  # "hidden" by a pattern, whatever it holds

SHORTEST_SECRET = 6  # bytes; anything shorter is soon guessed from its id, and other files hold the same
# Such a file is made to be copied to a hidden one.
_TEMPLATE = re.compile(r"(?i)(?:example|sample|template|\.dist|\.tpl)[^/]*\Z")


class Names:
    def __init__(self, workspace: Workspace, repository: Repository) -> None:
        self._hiding, self._repository = workspace.hiding, repository
        self._above = workspace.rules_from(repository.top(workspace.path)) if repository.prefix else None
        self._known: dict[bytes, Suspicion | None] = {}

    def suspicion(self, name: bytes) -> Suspicion | None:
        if name not in self._known:
            self._known[name] = self._judge(os.fsdecode(name))
        return self._known[name]

    def is_hidden_if_tracked(self, name: bytes) -> bool:
        return self.suspicion(name) in ("hidden", "registry")

    def _judge(self, name: str) -> Suspicion | None:
        path = self._repository.path_of(name)
        kind: Kind | None
        if path is not None:
            is_hidden, kind = self._hiding.by_name.matches(path), self._hiding.kind_of(path)
        else:
            assert self._above is not None
            is_hidden, kind = self._above.matches(name), suspect(name)
            kind = kind if kind and self._above.not_lifted_by(name) else None
        if is_hidden:
            return "hidden"
        return kind or ("template" if _TEMPLATE.search(name) else None)
