"""What the proxy is given for a wrapped client: its models, the terms, and the words for each refusal."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from agentguard.core.policy import always, machine
from agentguard.core.policy.model import Policy
from agentguard.core.wrap.given import ModelServer, has_model_tools


class HostLimit(NamedTuple):
    """Where a base URL may lead, besides the maker's own host."""

    allow: tuple[str, ...]
    title: str  # of the policy that says so


class Models(NamedTuple):
    servers: Sequence[ModelServer]
    limit: HostLimit | None
    tools_off: str  # why a provider may not search and fetch, and who can change that; empty if it may
    why_unlisted: Callable[[str], str]  # of any other HOST:PORT that is refused
    record: Callable[..., object]  # logs a request, before it goes out
    sending: Callable[[bytearray], None] = lambda body: None  # is shown each body, once its server is reached


def models_for(servers: Sequence[ModelServer], policy: Policy, record: Callable[..., object]) -> Models:
    return Models(
        servers=servers,
        limit=_host_limit(policy),
        tools_off=_why_tools_are_off(policy),
        why_unlisted=partial(_why_unlisted, policy),
        record=record,
    )


def _host_limit(policy: Policy) -> HostLimit | None:
    """A person's variable outranks a project's list of hosts, but not the machine's."""
    if policy.machine is None:
        return None
    own, keys = policy.machine.policy, policy.machine.keys
    is_denied = "approvals.network" in keys and own.approvals.network == "deny"
    if not (is_denied or "network.allow" in keys):
        return None
    ports = [f"{host}:{port}" for port in own.network.host_ports for host in ("127.0.0.1", "localhost")]
    return HostLimit((*own.network.allow, *ports), policy.machine.title)


def _why_tools_are_off(policy: Policy) -> str:
    if has_model_tools(policy):
        return ""
    if policy.approvals.network == "deny":
        key, cause = "approvals.network", machine.setting(policy, "approvals.network")
    else:
        key, cause = "network.model_tools", "network.model_tools = false"
    return f"{cause} forbids that. Work without it. {machine.who_can_change(policy, key).removesuffix('.')}"


def _why_unlisted(policy: Policy, authority: str) -> str:
    remedy = "the person can run `agentguard policy always --host HOST`, or add to network.allow"
    return always.why_barred(policy, authority) or f"not listed; {remedy}"
