"""For a person who stands in a subfolder: which project that is, and what the paths that they type mean."""

import os
from contextlib import suppress

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within, upward
from agentguard.core.policy.load import WORKSPACE_POLICY
from agentguard.core.policy.paths import escape
from agentguard.core.state import has_been_used

FROM_TOP = ":/"  # starts a path from the project's top, as it does for git
_GIT_DATA = ".git"  # as a pattern, the plan's commits, wherever the person stands


def project_of(folder: str) -> str:
    """The nearest with a policy or state, else the repository's top, else the folder itself."""
    too_wide = (os.path.realpath(os.path.expanduser("~")), state_home())
    candidates = [above for above in upward(folder) if not any(is_within(wide, above) for wide in too_wide)]
    # Anybody can leave a `.git` in a shared folder such as /tmp.
    owners = (os.geteuid(), os.stat(folder).st_uid)

    def holds(above: str, name: str) -> bool:
        with suppress(OSError):
            return os.lstat(os.path.join(above, name)).st_uid in owners
        return False

    for above in candidates:
        if holds(above, WORKSPACE_POLICY) or has_been_used(above):
            return above
    return next((above for above in candidates if holds(above, ".git")), folder)


def path_from_top(typed: str, below: str, workspace: str) -> str:
    """`below` is where the person stands. A path that leads outside comes back absolute."""
    if typed.startswith(FROM_TOP):
        typed, below = typed.removeprefix(FROM_TOP), "."
    spelt = os.path.normpath(os.path.join(workspace, below, typed))
    # The project may have been reached through a link. A link inside it is a path like any other.
    for above in reversed(upward(spelt)):
        if os.path.realpath(above) == workspace:
            return os.path.relpath(spelt, above)
    return spelt


def pattern_from_top(typed: str, below: str, workspace: str) -> str:
    """For a pattern in gitignore syntax. One with a wildcard and no folder matches at any depth below."""
    sign = "!" if typed.startswith("!") else ""
    body = typed.removeprefix(sign)
    is_absolute = os.path.isabs(body) and not os.path.isabs(path_from_top(body, ".", workspace))
    if body.startswith(FROM_TOP):
        body, below = body.removeprefix(FROM_TOP) or ".", "."
    elif body in ("", _GIT_DATA) or (below == "." and not (is_absolute or body == ".")):
        return typed
    end = "/" if body.endswith("/") else ""
    if ("*" in body or "?" in body) and "/" not in body.removesuffix("/"):
        body = f"**/{body}"
    body = body if is_absolute else body.lstrip("/")
    # Brackets may be a class or part of a name. The plan's paths settle that, unless the folder has some too.
    if any(mark in body for mark in "*?\\"):
        path = path_from_top(body, escape(below), workspace)
    elif "[" in body and "[" not in below and not is_absolute:
        path = path_from_top(body, below, workspace)
    else:
        path = escape(path_from_top(body, below, workspace))
    return f"{sign}*" if path == "." else f"{sign}/{path}{end}"
