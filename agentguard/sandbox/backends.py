"""Which backend runs commands. Isolation is never lowered silently: a named one starts, or nothing runs."""

import importlib
from typing import Any

from agentguard.errors import Failed, GuardError, Invalid
from agentguard.sandbox.protocol import Backend, Policy

BUILT_IN = {
    "namespaces": "overlay.backend:NamespacesBackend",
    "landlock": "mirror.backend:LandlockBackend",
    "podman": "remote.container:podman",
    "docker": "remote.container:docker",
    "apptainer": "remote.container:apptainer",
    "ssh": "remote.ssh:SshBackend",
    "modal": "remote.cloud.backend:modal",
    "daytona": "remote.cloud.backend:daytona",
}
AUTOMATIC = ("namespaces", "landlock")  # strongest first
_GROUP = "agentguard.backends"
_HINT = "`agentguard doctor` shows what this machine enforces; `backend` under [sandbox] chooses."


def choose(policy: Policy, workspace: str) -> Backend:
    """The backend is returned running, so the first command reuses the launch that proved it."""
    named = policy.sandbox.backend
    reasons = []
    for name in AUTOMATIC if named == "auto" else (named,):
        backend = make(name, policy)
        reason = backend.unavailable(workspace)
        if reason is None:
            return backend
        backend.close()
        reasons.append(f"{name}: {reason}")
    raise Failed("sandbox_unavailable", f"no sandbox can start here ({'. '.join(reasons)})", _HINT)


def unconfined(policy: Policy) -> Backend:
    """For `approvals.unsandboxed` only: no policy can name it."""
    from agentguard.sandbox.mirror.backend import UnconfinedBackend

    return UnconfinedBackend(policy)


def make(name: str, policy: Policy) -> Backend:
    try:
        backend: Backend = _factory(name)(policy)
    except GuardError:
        raise
    except Exception as error:
        raise Failed("backend_error", f"the backend {name!r} did not load: {error!r}", _HINT) from error
    return backend


def _factory(name: str) -> Any:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        return getattr(importlib.import_module(f"agentguard.sandbox.{module}"), attribute)
    from importlib.metadata import entry_points

    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        known = ", ".join(["auto", *BUILT_IN, *sorted(installed.names)])
        # Not `sandbox_unavailable`: a misspelt name must not lead to running unsandboxed.
        hint = f"set `backend` under [sandbox] to one of {known}."
        raise Invalid("invalid_policy", f"there is no backend {name!r}", hint)
    return installed[name].load()
