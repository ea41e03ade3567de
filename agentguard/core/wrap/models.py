"""What the relay is given: the models that a wrapped client reaches, and on what terms."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentguard.core.policy import machine
from agentguard.core.policy.model import Policy
from agentguard.core.wrap.given import ModelServer, has_model_tools


class Models(NamedTuple):
    servers: Sequence[ModelServer]
    tools_off: str  # why a provider may not search and fetch, and who can change that; empty if it may
    record: Callable[..., object]  # logs a request, before it goes out


def why_tools_are_off(policy: Policy) -> str:
    if has_model_tools(policy):
        return ""
    if policy.approvals.network == "deny":
        key, cause = "approvals.network", machine.setting(policy, "approvals.network")
    else:
        key, cause = "network.model_tools", "network.model_tools = false"
    return f"{cause} forbids that. Work without it. {machine.who_can_change(policy, key).removesuffix('.')}"
