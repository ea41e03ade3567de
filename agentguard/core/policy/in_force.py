"""The policy that is in force in a workspace: the chosen one, narrowed by the layers around it."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.policy import layers, machine
from agentguard.core.policy.load import WORKSPACE_POLICY, files_of, hash_of, merge, read_sources
from agentguard.core.policy.model import Policy, Source
from agentguard.core.policy.trust import require_trust
from agentguard.errors import Denied

Worktrees = Callable[[str], dict[str, str]]  # the same folder in its repository's other worktrees, by top


def load_policy(workspace: str, named: str | None, state: str, worktrees: Worktrees = lambda _: {}) -> Policy:
    """The policy that is named, else the workspace's own while it is trusted, else `default`."""
    of_machine = machine.read()
    own = os.path.join(workspace, WORKSPACE_POLICY)
    if named or not os.path.lexists(own):
        chosen = read_sources(os.fspath(named or "default"))
    else:
        chosen = read_sources(own)
        require_trust(chosen, state, lambda: worktrees(workspace).values())
    return _narrowed(chosen, workspace, of_machine, worktrees)


def _narrowed(chosen: list[Source], workspace: str, of_machine: list[Source], worktrees: Worktrees) -> Policy:
    policy = merge(chosen)
    of_projects = layers.read_projects(workspace, but=chosen[-1].name)
    others = worktrees(workspace) if of_projects or of_machine else {}
    # In a worktree that lies inside another, that one's patterns mean the same paths as they do there.
    around = {top: folder for top, folder in others.items() if is_within(workspace, top)}
    found = [layers.of_project(sources, workspace, around) for sources in of_projects]
    if of_machine:
        policy = machine.narrow(policy, of_machine)
    if policy.machine:
        found.insert(0, layers.of_machine(policy.machine, workspace, around))
    if not found:
        return policy
    if hiding := layers.LayeredRules("hidden", (), found, fold=False).layer_for("", is_dir=True):
        message = visible_line(f"the workspace {workspace} is hidden by {hiding.title}")
        raise Denied(
            "hidden_path", message, "work in another folder, or change `hidden` under [paths] there."
        )
    everything = [source for sources in (chosen, of_machine, *of_projects) for source in sources]
    # Where the layers' patterns start decides as much as their text.
    starts = [Source("", prefix) for layer in found for prefix in layer.prefixes]
    return replace(policy, layers=tuple(found), hash=hash_of(everything + starts), files=files_of(everything))


def places(workspace: str) -> list[str]:
    """Where a new file would change the policy."""
    return [machine.PATH, *layers.project_files(workspace)]
