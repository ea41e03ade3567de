"""State belongs to a folder, not to its path."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from agentguard import Guard
from agentguard.cli.main import cli
from agentguard.core.state import _identity, set_aside, state_folder
from tests.support import PYTHON, approve, git, logged, repository, script, write


@pytest.fixture
def renamed(ws, tmp_path):
    """A project with something applied and something staged, at its new path."""
    if not _identity(str(ws)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a file system with inode generations")
    with Guard(ws) as guard:
        write(guard, "applied", "x")
        approve(guard)
        write(guard, "staged", "x")
    return ws.rename(tmp_path / "renamed")


def shell(*argv):
    return CliRunner().invoke(cli, list(map(str, argv)), catch_exceptions=False)


@pytest.mark.parametrize("first", ["the new one", "the renamed one"])
def test_a_renamed_project_keeps_its_state_and_a_new_one_gets_none(ws, renamed, first):
    ws.mkdir()
    if first == "the new one":
        assert "another folder was at this path" in shell("-C", ws, "status").stderr
    with Guard(renamed) as guard:
        assert [change.path for change in guard.status().changes] == ["staged"]
        assert guard.undo().data["paths"] == ["applied"]
        assert len(logged(guard, "plan_applied")) == 1
    with Guard(ws) as guard:
        assert (guard.status(), guard.undo().error.code) == (None, "nothing_to_undo")


def test_a_project_that_goes_back_finds_what_was_set_aside(ws, renamed):
    ws.mkdir()
    assert "is empty" in shell("-C", ws, "status").stdout
    ws.rmdir()
    renamed.rename(ws)
    assert "staged" in shell("-C", ws, "status").stdout


def test_a_copy_can_be_given_the_state_as_the_manual_says(ws, renamed):
    shutil.copytree(renamed, ws)
    fresh = state_folder(str(ws))
    [earlier] = set_aside(str(ws))
    Path(earlier, "workspace.json").unlink()
    shutil.rmtree(fresh)
    os.rename(earlier, fresh)
    assert "staged" in shell("-C", ws, "status").stdout


def test_an_open_guard_does_not_give_its_plan_to_a_new_folder(ws, renamed):
    with Guard(renamed) as guard:
        assert guard.status().total == 1
        renamed.rename(ws)
        renamed.mkdir()
        assert write(guard, "new", "x").plan.total == 1
    with Guard(ws) as guard:
        assert [change.path for change in guard.status().changes] == ["staged"]


def test_the_person_finds_the_workspace_from_a_subfolder_and_the_tools_do_not(ws, guard, monkeypatch):
    (ws / "src/deep").mkdir(parents=True)
    write(guard, "top.txt", "x")
    monkeypatch.chdir(ws / "src/deep")
    for _ in range(2):  # looking leaves no state there
        result = shell("status")
        assert "top.txt" in result.stdout and result.stderr == f"workspace: {ws}\n"
    assert "write_file" in shell("audit", "show").stdout
    assert "is empty" in shell("-C", ".", "status").stdout
    assert shell("read", "../../top.txt").exit_code == 3
    assert "is empty" in shell("status").stdout  # now it is a workspace of its own


def test_a_changed_policy_leaves_no_launcher_behind(tmp_path, make_guard):
    guard = make_guard(PYTHON)
    launchers = []
    for number in range(4):
        with open(tmp_path / "policy-0.toml", "a") as policy:
            policy.write(f"# {number}\n")
        assert script(guard, "print('ran')").data["stdout"] == "ran\n"
        launchers.append((len(psutil.Process().children()), psutil.Process().num_fds()))
    assert launchers[-1] <= launchers[0] and launchers[-1][1] <= launchers[0][1]


def test_a_guard_that_starts_before_its_worktree_is_made_finds_the_repository(ws, tmp_path, guard):
    repository(tmp_path / "main", {"a": ""})
    guard.tools()
    git(tmp_path / "main", "worktree", "add", "-q", "-b", "topic", str(ws))
    result = guard.call("run_command", {"command": "git branch --show-current"})
    assert result.data["stdout"] == "topic\n"


def test_a_folder_that_holds_the_state_is_no_workspace_and_the_hint_says_where_to_go(state_dir):
    done = CliRunner().invoke(cli, ["-C", str(state_dir.parent), "status"])
    assert done.exit_code and "run this in a project's folder" in done.stderr
