"""What a person rejects does not land: not as a file, nor in a commit, a stash or the index."""

import pytest

from tests.support import git, populate

BOTH = "echo wanted > a.txt; echo unwanted > src/b.txt"
DROPS = {
    "reject": lambda guard, path: guard.reject(only=path),
    "discard": lambda guard, path: guard.call("discard_changes", {"path": path}),
}


def everything_in_git(ws):
    return git(ws, "log", "--all", "--reflog", "--patch", "-m") + git(ws, "diff", "--cached")


@pytest.mark.sweep(4)
@pytest.mark.parametrize("layout", ["plain", "worktree"])
@pytest.mark.parametrize("drop", DROPS)
@pytest.mark.parametrize(
    "script",
    [
        "git commit -qam both",
        "git add -u",
        "git stash -q; git stash apply -q",
        "git commit -qam both; echo later > src/b.txt",
        "git commit -qam both; git reset -q HEAD~",
        "git stash -q; echo wanted > a.txt",
    ],
)
def test_git_data_that_holds_a_dropped_change_goes_with_it(agent, ws, drop, script):
    agent.script(f"{BOTH}; {script}")
    digest = agent.guard.status().digest
    assert DROPS[drop](agent.guard, "src/b.txt").status == "ok"
    assert agent.staged() == {"a.txt"}
    assert "these changes are not committed" in agent.guard.diff()

    assert agent.guard.restore().plan.digest == digest
    assert "not committed" not in agent.guard.diff()
    DROPS[drop](agent.guard, "src/b.txt")
    agent.approve()
    assert "unwanted" not in everything_in_git(ws)
    assert git(ws, "status", "--short") == " M a.txt\n"


def test_with_no_rejection_the_same_commit_lands(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    agent.approve()
    assert "unwanted" in everything_in_git(ws)


def test_git_data_that_does_not_hold_it_stays(agent, ws):
    agent.script(f"{BOTH}; git commit -qm one a.txt")
    assert agent.guard.reject(only="src/b.txt").data["paths"] == ["src/b.txt"]
    agent.approve()
    assert (git(ws, "log", "-1", "--format=%s"), git(ws, "status", "--short")) == ("one\n", "")


def test_both_sides_are_told_to_commit_again_until_that_is_done(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    assert "commit again" in agent.guard.reject(only="src/b.txt").output
    assert "Commit again" in " ".join(agent.run("git commit -qam again").notices)
    assert "not committed" not in agent.guard.diff()
    assert "commit again" in DROPS["discard"](agent.guard, "a.txt").output


@pytest.mark.sweep(1)
@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_the_advice_to_refresh_works_for_a_conflict_on_the_index(agent, ws):
    agent.script("echo changed > a.txt; git commit -qam first")
    populate(ws, {"theirs": "x"})
    git(ws, "add", "theirs")
    refused = agent.guard.approve(agent.guard.status().digest)
    assert "index" in refused.error.message and "agentguard refresh" in refused.error.hint
    assert agent.guard.refresh().plan.conflicts == []
    assert "Commit again" in " ".join(agent.run("git commit -qm second a.txt").notices)
    agent.approve()
    assert (git(ws, "log", "-1", "--format=%s"), git(ws, "status", "--short")) == ("second\n", "A  theirs\n")


def test_a_rejected_file_does_not_land_as_an_object_that_nothing_names(agent, ws):
    agent.script(f"{BOTH}; git add src/b.txt; git reset -q")
    agent.guard.reject(only="src/b.txt")
    agent.approve()
    assert "dangling" not in git(ws, "fsck")
