"""Of two values of a setting, the one that allows no more than either."""

import os
from collections.abc import Callable
from typing import Any

from agentguard.base.storage import is_within
from agentguard.core.policy.model import Limits, Policy, Table, Verdict

_VERDICTS = ("allow", "plan", "ask", "deny")


def verdict(*values: Any) -> Any:
    return max(values, key=_VERDICTS.index)


def _by_tool(ours: dict[str, Verdict], theirs: dict[str, Verdict]) -> dict[str, Verdict]:
    """An `allow` that only the other side has would lift the usual question."""
    limits = {name: limit for name, limit in theirs.items() if limit != "allow"}
    return ours | {name: verdict(limit, ours.get(name, limit)) for name, limit in limits.items()}


def _common(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(item for item in ours if item in theirs)


def _common_patterns(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    """Each side's exceptions stay, and come last."""
    listed = [pattern for pattern in _common(ours, theirs) if not pattern.startswith("!")]
    exceptions = dict.fromkeys(pattern for pattern in (*ours, *theirs) if pattern.startswith("!"))
    return (*listed, *exceptions) if listed else ()


def _folders_within(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    def real(path: str) -> str:
        return os.path.realpath(os.path.expanduser(path))

    def is_listed(path: str) -> bool:
        if not path.startswith(("/", "~")):  # it starts at the workspace
            return path in theirs
        return any(is_within(real(path), real(folder)) for folder in theirs if folder.startswith(("/", "~")))

    return tuple(filter(is_listed, ours))


def hosts(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    from agentguard.core.policy.hosts import shared  # late: `ipaddress` would slow every shell call

    return shared(ours, theirs)


# Path rules are not here, since layers.py keeps each policy's list apart.
BY_KEY: dict[str, Callable[[Any, Any], Any]] = {
    **{f"approvals.{key}": verdict for key in Policy().approvals.__struct_fields__},
    **{f"limits.{key}": min for key in Limits.__struct_fields__},
    "paths.readable": _folders_within,
    "effects.auto_apply": _common_patterns,
    "effects.max_files_deleted": min,
    "effects.max_bytes_written": min,
    "undo.keep": max,
    "network.allow": hosts,
    "network.host_ports": _common,
    "network.model_tools": min,
    "sandbox.read": _folders_within,
    "sandbox.env": _common,
    "sandbox.host_loopback": min,
    "sandbox.keep_tmp": min,
    "tools.toolsets": _common,
    "tools.approvals": _by_tool,
    "tools.modules": _common,
    "tools.folders": _folders_within,
}
# These say where and how commands run. No value is the stricter one.
UNORDERED = ("sandbox.backend", "sandbox.image", "sandbox.engine_args", "sandbox.run_args", "sandbox.ssh")


def value_of(policy: Table, key: str) -> Any:
    section, _, name = key.partition(".")
    return getattr(getattr(policy, section), name)
