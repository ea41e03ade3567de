"""What `agentguard doctor` reports."""

import os
import platform
from contextlib import closing
from typing import Any

from agentguard.core import git
from agentguard.core.display import some
from agentguard.core.files import View, Workspace
from agentguard.core.policy.load import load_policy
from agentguard.core.policy.model import Policy
from agentguard.errors import GuardError
from agentguard.sandbox.backends import AUTOMATIC
from agentguard.sandbox.checkup import check_up


def examine(path: str, policy_name: str | None, state: str) -> tuple[dict[str, Any], bool]:
    """The report, and whether the policy loads and commands can run confined."""
    warnings = []
    try:
        policy, loaded = load_policy(path, policy_name, state), True
    except GuardError as error:
        policy, loaded = Policy(), False
        warnings.append(f"every call is refused: {error.message}; {error.hint}")
    named = policy.sandbox.backend
    names = dict.fromkeys(AUTOMATIC if named == "auto" else (named, *AUTOMATIC))
    checkups = [check_up(name, policy, path, state) for name in names]
    chosen = next((each.name for each in checkups if each.available and named in ("auto", each.name)), None)
    with closing(Workspace(path, policy, state, git.outside_folder(path))) as workspace:
        view, hidden = View(workspace), sorted(workspace.hidden())
        tracked = [name for name in hidden if git.tracks(view, name, os.path.isdir(f"{path}/{name}"))]
    if tracked:
        warnings.append(
            f"git tracks hidden files ({some(tracked)}), so commands can read them from its history;"
            " remove them from history, and replace the secrets."
        )
    if policy.sandbox.host_loopback and chosen == "landlock":
        warnings.append("`host_loopback` is set: commands have this machine's whole network.")
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "workspace": path,
        "state": state,
        "backend": chosen,
        "unsandboxed": policy.approvals.unsandboxed,
        "backends": [each._asdict() for each in checkups],
        "warnings": warnings,
    }, bool(chosen and loaded)
