"""What the core needs to know of a tool."""

import enum
from typing import Any, Protocol

from agentguard.core.policy.model import Policy


class ToolPermission(enum.StrEnum):
    """What a tool reaches. The guard derives from this whether a call needs approval."""

    PURE = "pure"
    READ_LOCAL = "read_local"
    WRITE_LOCAL = "write_local"
    READ_NETWORK = "read_network"
    EXTERNAL_ACTION = "external_action"
    SENSITIVE = "sensitive"


class SideEffectLevel(enum.StrEnum):
    """Whether what a tool does can be taken back."""

    NONE = "none"
    REVERSIBLE = "reversible"
    IRREVERSIBLE = "irreversible"


class CallableTool(Protocol):
    name: str
    category: str
    permission: ToolPermission
    side_effect: SideEffectLevel
    builtin: bool  # only these are given the call's context, and so the plan

    def prepare(self, arguments: object) -> tuple[dict[str, Any], list[str]]: ...

    def run(self, arguments: dict[str, Any], context: Any) -> Any: ...


class Toolbox(Protocol):
    def find(self, name: object, policy: Policy) -> CallableTool: ...


def stages(tool: CallableTool) -> bool:
    """Whether what it does goes into the plan."""
    return tool.builtin and tool.permission == ToolPermission.WRITE_LOCAL
