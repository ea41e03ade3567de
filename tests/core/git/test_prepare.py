import pytest

from agentguard.core.files.view import View
from agentguard.core.files.workspace import Workspace
from agentguard.core.git.formats.index import SKIP_WORKTREE, parse
from agentguard.core.git.stand_ins import prepare
from agentguard.core.policy.model import Paths, Policy
from tests.support import git, populate, repository


@pytest.fixture
def view(ws, state_dir):
    workspace = Workspace(str(ws), Policy(paths=Paths(hidden=(".env", "keys/"))), str(state_dir))
    yield View(workspace)
    workspace.close()


def skipped(view):
    return [item.path for item in parse(view.read(".git/index"), "sha1").items if item.flags & SKIP_WORKTREE]


def test_an_untracked_hidden_file_needs_no_stand_in(ws, view):
    repository(ws, {"a": "a"})
    populate(ws, {".env": "x"})
    assert prepare(view) is view


def test_the_stand_in_is_reused_until_the_index_changes(ws, view):
    repository(ws, {"keys/a": "a", "keys.txt": "", "keys0": ""})
    first = prepare(view)
    assert skipped(first) == [b"keys/a"]
    assert prepare(view).staged is first.staged
    populate(ws, {".env": "x"})
    git(ws, "add", ".env")
    assert skipped(prepare(view)) == [b".env", b"keys/a"]
    assert prepare(view).staged.revision != first.staged.revision
