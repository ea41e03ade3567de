"""What keeps the namespaces backend from starting on a machine, and what lifts that."""

import os
from contextlib import suppress

_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
# A setting, the value at which it stands in the way, and one at which it does not.
_SETTINGS = (("user.max_user_namespaces", "0", "15000"), ("kernel.unprivileged_userns_clone", "0", "1"))
# The file that marks an engine's containers, and the options that lift what its defaults forbid.
_CONTAINERS = {
    "/run/.containerenv": ("'unmask=/proc/*'",),
    "/.dockerenv": ("seccomp=unconfined", "systempaths=unconfined", "apparmor=unconfined"),
}


def remedy() -> str:
    steps = [f"run `sysctl {name}={good}`" for name, bad, good in _SETTINGS if _setting(name) == bad]
    if flags := _container_flags():
        steps.append(f"start this container with `{flags}` (docs/remote.md says what that gives up)")
    if needs_profile():
        steps.append(
            "AppArmor restricts user namespaces: install the profile that `agentguard doctor` prints,"
            " and do so again after an upgrade"
        )
    elif _setting(_APPARMOR) == "1":
        steps.append(f"on the container's host, run `sysctl {_APPARMOR}=0`")
    return "; ".join(steps) or "it needs Linux 5.12 and user namespaces, which containers often forbid"


def needs_profile() -> bool:
    """From inside a container none can be loaded."""
    return _setting(_APPARMOR) == "1" and not _container_flags()


def _container_flags() -> str:
    options = next((options for mark, options in _CONTAINERS.items() if os.path.exists(mark)), ())
    return " ".join(f"--security-opt {option}" for option in options)


def _setting(name: str) -> str | None:
    with suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}") as file:
        return file.read().strip()
    return None
