"""The machine's policy, for a team. It only narrows, and no project, flag or variable loosens it."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.core.policy import stricter
from agentguard.core.policy.load import BASE, merge, read_sources, settings_in
from agentguard.core.policy.model import SERVICES, Machine, Policy, Source
from agentguard.core.policy.schema import invalid
from agentguard.core.policy.stricter import value_of
from agentguard.errors import Invalid

PATH = "/etc/agentguard/policy.toml"

# With any of these, a project would get round whatever the file says. So they keep their defaults, unless
# the file gives them other values.
_WAYS_ROUND = (
    *("approvals.unsandboxed", "tools.modules", "tools.folders"),
    *("sandbox.engine_args", "sandbox.run_args", "sandbox.ssh"),
)
_WAYS_ROUND_HOSTS = ("network.host_ports", "network.model_tools", "sandbox.host_loopback")


def read() -> list[Source]:
    """Empty only if there is no such file. It starts from `base` only if it says so."""
    try:
        os.lstat(PATH)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError:
        pass  # reading it gives the cause
    try:
        return read_sources(PATH, from_base=False)
    except Invalid as error:
        why = f"Nothing runs until whoever manages this machine has mended {PATH}."
        raise Invalid(error.code, error.message, f"{error.hint} {why}") from None


def narrow(policy: Policy, sources: list[Source]) -> Policy:
    """All but the path rules, which are a layer's."""
    own, stated = merge(sources), settings_in(sources)
    keys = {f"{section}.{key}" for section, table in stated.items() for key in table}
    if keys or own.commands:
        keys.update(_WAYS_ROUND)
        if policy.sandbox.backend in SERVICES:  # as with sandbox.ssh, the files would leave the machine
            keys.add("sandbox.backend")
    if "network.allow" in keys or ("approvals.network" in keys and own.approvals.network != "allow"):
        keys.update(_WAYS_ROUND_HOSTS)
    if own.paths.hidden:  # nothing is hidden in those folders
        keys.add("sandbox.read")
    if "approvals.write" in keys and own.approvals.write != "allow":
        keys.add("effects.auto_apply")
    machine = Machine(sources[-1].name, own, any(source.name == BASE for source in sources), frozenset(keys))
    return bound(replace(policy, machine=machine))


def bound(policy: Policy) -> Policy:
    """With each setting no looser than the machine's."""
    if not (machine := policy.machine):
        return policy
    overruled = []
    for key in sorted(machine.keys):
        ours, theirs = value_of(policy, key), value_of(machine.policy, key)
        if key in stricter.BY_KEY:
            value = stricter.BY_KEY[key](ours, theirs)
        elif key in stricter.UNORDERED:
            value = _the_same(key, ours, theirs, machine)
        else:
            continue
        if value != ours:
            overruled.append(key)
            policy = _with(policy, key, value)
    if "limits.max_timeout_seconds" in machine.keys:  # the timeout that a call gets without asking
        limits = policy.limits
        policy = _with(
            policy, "limits.timeout_seconds", min(limits.timeout_seconds, limits.max_timeout_seconds)
        )
    return replace(policy, machine=replace(machine, overruled=tuple(overruled)))


def _the_same(key: str, ours: Any, theirs: Any, machine: Machine) -> Any:
    """Going on without the project's value could lower its isolation, and in silence."""
    if ours not in (theirs, value_of(Policy(), key)):
        problem = f"the machine's policy does not allow {key} = {msgspec.to_builtins(ours)!r}"
        raise invalid(
            machine.source, problem, "take that key out of your policy, or have it put in this one."
        )
    return theirs if key in ("sandbox.backend", "sandbox.image") else ours


def _with(policy: Policy, key: str, value: object) -> Policy:
    section, _, name = key.partition(".")
    return replace(policy, **{section: replace(getattr(policy, section), **{name: value})})


def decides(policy: Policy, key: str) -> bool:
    """Whether the setting could be no looser than it is, whatever the chosen policy said."""
    machine = policy.machine
    if machine is None or key not in machine.keys or value_of(policy, key) == "allow":
        return False
    return key in machine.overruled or value_of(policy, key) == value_of(machine.policy, key)


def setting(policy: Policy, key: str) -> str:
    """A setting as a refusal quotes it: with the machine's policy, if that is where it comes from."""
    value = value_of(policy, key)
    text = f'"{value}"' if isinstance(value, str) else f"{value:,}".removesuffix(".0")
    origin = f" in {policy.machine.title}" if policy.machine and decides(policy, key) else ""
    return f"{key.partition('.')[2]} = {text}{origin}"


def who_can_change(policy: Policy, key: str) -> str:
    """The last sentence of a refusal's hint."""
    section, _, name = key.partition(".")
    if policy.machine and decides(policy, key):
        return f"Only {policy.machine.title} can change `{name}` under [{section}]."
    return f"An operator can change `{name}` under [{section}]."


def barred_variables(policy: Policy, names: Iterable[str]) -> list[str]:
    """Of variables that a person would give a command, those that the machine's own list leaves out."""
    machine = policy.machine
    if machine is None or "sandbox.env" not in machine.keys:
        return []
    return [name for name in names if name not in machine.policy.sandbox.env]


def permitted_hosts(policy: Policy, hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Of hosts that a person would allow beyond the list, those that the machine leaves to them."""
    machine = policy.machine
    if machine is None or "network.allow" not in machine.keys:
        return hosts
    return stricter.hosts(hosts, machine.policy.network.allow)
