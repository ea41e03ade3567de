import pytest

from agentguard.core.call.preparing import lookups_in
from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.policy.commands import decide
from agentguard.core.policy.in_force import load_policy


@pytest.fixture
def load(ws, tmp_path, state_dir):
    """The policy of a file beside the workspace, which extends the given presets."""

    def make(toml="", extends=("default",)):
        path = tmp_path / "policy.toml"
        path.write_text(f"extends = {list(extends)}\n{toml}")
        return load_policy(str(ws), str(path), str(state_dir))

    return make


@pytest.fixture
def lookups_for(ws, state_dir):
    opened = []

    def make(policy):
        opened.append(Workspace(str(ws), policy, str(state_dir)))
        return lookups_in(View(opened[-1]))

    yield make
    for workspace in opened:
        workspace.close()


@pytest.fixture
def decider(load, lookups_for):
    def make(toml="", extends=("default",)):
        policy = load(toml, extends)
        lookups = lookups_for(policy)
        return lambda command, cwd="": decide(policy, command, cwd, lookups)

    return make


@pytest.fixture
def default(decider):
    return decider()
