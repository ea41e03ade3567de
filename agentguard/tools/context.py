"""What a built-in tool is given, and what it returns."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agentguard.policy.model import Policy
from agentguard.storage import Ledger
from agentguard.workspace.draft import Draft

if TYPE_CHECKING:
    from agentguard.audit.mask import Masker
    from agentguard.tools.session import Session


@dataclass(frozen=True)
class Reply:
    """`text` is the guard's own words. `content` came from a file or a command; it is masked and framed."""

    text: str = ""
    content: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


@dataclass
class Context:
    session: "Session"
    view: Draft
    call: str = ""
    cancel: threading.Event | None = None
    reads: list[dict[str, str | None]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for the log's closing entry

    @property
    def policy(self) -> Policy:
        return self.session.policy

    @property
    def seen(self) -> Ledger:
        return self.session.plan.seen

    @cached_property
    def masker(self) -> "Masker":
        return self.session.masker()

    def saw(self, path: str, hash: str | None) -> None:
        self.reads.append({"path": path, "hash": hash})
