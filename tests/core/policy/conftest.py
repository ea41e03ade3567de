import pytest

from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.lookups import world_of
from agentguard.core.policy.commands import decide
from agentguard.core.policy.load import load_policy


@pytest.fixture
def load(ws, tmp_path, state_dir):
    """The policy of a file beside the workspace, which extends the given presets."""

    def make(toml="", extends=("default",)):
        path = tmp_path / "policy.toml"
        path.write_text(f"extends = {list(extends)}\n{toml}")
        return load_policy(str(ws), str(path), str(state_dir))

    return make


@pytest.fixture
def world_for(ws, state_dir):
    opened = []

    def make(policy):
        opened.append(Workspace(str(ws), policy, str(state_dir)))
        return world_of(View(opened[-1]))

    yield make
    for workspace in opened:
        workspace.close()


@pytest.fixture
def decider(load, world_for):
    def make(toml="", extends=("default",)):
        policy = load(toml, extends)
        world = world_for(policy)
        return lambda command, cwd="": decide(policy, command, cwd, world)

    return make


@pytest.fixture
def default(decider):
    return decider()
