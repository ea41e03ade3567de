"""Which folders of the host `paths.readable` names just now, and which of its entries cannot count."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core.files.entries import parent
from agentguard.core.files.links import Trail, trace
from agentguard.core.policy.layers import LayeredRules

# /proc has the guard's own variables, and a sandbox makes its own of each.
_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/tmp")


class Survey(NamedTuple):
    folders: list[str]  # real paths, none within another
    links: dict[str, str]  # on the way to them
    unusable: dict[str, str]  # entries, each with the reason


def survey(entries: Iterable[str], workspace: str, hidden: LayeredRules) -> Survey:
    found = Survey([], {}, {})
    trails = {entry: trace(os.path.join(workspace, os.path.expanduser(entry))) for entry in entries}
    for entry, trail in sorted(trails.items(), key=lambda item: item[1].real or ""):
        if fault := _fault(trail, workspace, hidden):
            found.unusable[entry] = fault
        elif trail.real:
            found.links.update(trail.links)
            if not any(is_within(trail.real, folder) for folder in (workspace, *found.folders)):
                found.folders.append(trail.real)
    return found


def _fault(trail: Trail, workspace: str, hidden: LayeredRules) -> str | None:
    real = trail.real
    if real and is_within(real, workspace):
        return None
    if any(is_within(link, workspace) for link in trail.links):
        return "a link in the workspace decides where it leads"
    if not (real and os.path.isdir(real) and os.access(real, os.R_OK | os.X_OK)):
        return "it is not a folder that can be read"
    if any(is_within(step, state_home()) for step in (real, *trail.links)):
        return "it is in agentguard's state folder"
    if any(is_within(it, real) for it in _SYSTEM) or real.startswith(("/proc/", "/sys/")):
        return "it is, or holds, a folder of the system's own"
    shared = os.path.commonpath([real, workspace])
    # After a name that none spells, no pattern that is anchored at the workspace matches.
    if real != shared and hidden.matches(f"\0/{os.path.relpath(real, shared)}", True):
        return "it is hidden"
    if real == shared and hidden.matches(parent(os.path.relpath(workspace, real)), True):
        return "a hidden folder lies between it and the workspace"
    return None
