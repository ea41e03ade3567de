"""Everyday git through a guard, checked afterwards by real git on the host."""

import os

import pytest

from tests.support import git, populate, snapshot

pytestmark = pytest.mark.sweep(1)
every_layout = pytest.mark.parametrize("layout", ["plain", "worktree", "submodule", "packed", "sha256"])
both_sandboxes = pytest.mark.parametrize("backend", ["auto", "landlock"])


def assert_sound(root, status=""):
    git(root, "fsck", "--strict", "--full")
    assert git(root, "status", "--porcelain") == status
    assert {line[0] for line in git(root, "ls-files", "-v").splitlines()} == {"H"}
    assert git(root, "show", "HEAD:.env") == (root / ".env").read_text()


@pytest.mark.sweep(2)
@every_layout
@both_sandboxes
def test_a_commit_waits_in_the_plan_applies_and_is_undone(agent, ws, tmp_path):
    start, before = git(ws, "rev-parse", "HEAD"), snapshot(tmp_path)
    agent.write("new/c.txt", "three\n")
    assert agent.run("git status --porcelain").data["stdout"] == "?? new/\n"
    agent.run("git add -A && git commit -m 'Add three'")
    assert "Add three" in agent.run("git log --oneline").data["stdout"]
    assert snapshot(tmp_path) == before
    review = agent.guard.diff()
    assert "1 new commit on main: " in review
    assert review.count("+three") == 1
    assert "changes, as shown above: new/c.txt" in review
    agent.approve()
    assert_sound(ws)
    assert git(ws, "show", "--name-status", "--format=%s").split() == ["Add", "three", "A", "new/c.txt"]
    assert agent.guard.undo().status == "ok"
    assert git(ws, "rev-parse", "HEAD") == start
    assert_sound(ws)
    assert agent.guard.undo(redo=True).status == "ok"
    assert_sound(ws)
    assert git(ws, "show", "HEAD:new/c.txt") == "three\n"


@every_layout
@both_sandboxes
def test_stash_switch_and_move(agent, ws):
    populate(ws, {"a.txt": "the person's draft\n"})
    agent.run("git stash && git switch -c topic/x && git mv src/b.txt src/c.txt && git commit -m move")
    review = agent.guard.diff()
    for line in (
        "new stash",
        "switches from main to topic/x",
        "1 new commit on topic/x",
        "+the person's draft",
    ):
        assert line in review
    agent.approve()
    assert_sound(ws)
    assert git(ws, "branch", "--show-current") == "topic/x\n"
    assert git(ws, "stash", "show", "--name-only") == "a.txt\n"
    agent.run("git switch main && git stash pop")
    assert "drops the stash" in agent.guard.diff()
    agent.approve()
    assert_sound(ws, " M a.txt\n")
    assert sorted(os.listdir(ws / "src")) == ["b.txt"]


@pytest.mark.parametrize("layout", ["plain", "worktree", "bare"])
def test_a_folder_is_moved(agent, ws):
    agent.run("git mv src lib")
    agent.run("git commit -m move")
    agent.approve()
    assert_sound(ws)
    assert git(ws, "ls-files", "lib") == "lib/b.txt\n"


@pytest.mark.parametrize("layout", ["superproject"])
@both_sandboxes
def test_a_commit_in_a_submodule_and_its_pointer_apply_together(agent, ws):
    agent.write("libs/one/c.txt", "three\n")
    agent.run("cd libs/one && git add -A && git commit -m inner")
    agent.run("git commit -am outer")
    review = agent.guard.diff()
    assert "in libs/one: 1 new commit on main" in review
    assert "+Subproject commit" in review
    assert review.count("+three") == 1
    agent.approve()
    assert_sound(ws)
    assert_sound(ws / "libs/one")


@pytest.mark.parametrize(
    "commands",
    [
        "git commit -am x",
        "git commit -m x .",
        "git add -u; git reset -q; git add .; git commit -m x",
        "git stash -u; git stash pop; git commit -a --amend -m x",
        "git add a.txt; git commit -m x; git reset --hard; git checkout -- .",
    ],
)
def test_a_tracked_hidden_file_is_never_recorded_as_deleted(agent, ws, commands):
    agent.script(f"echo changed > a.txt; {commands}; test ! -e .env")
    agent.approve()
    assert_sound(ws)
    assert git(ws, "show", "HEAD:a.txt") == "changed\n"


def test_the_persons_edit_of_a_hidden_file_stays_theirs(agent, ws):
    populate(ws, {".env": "KEY=kept-at-work\n"})
    agent.script("echo changed > a.txt; git commit -am x")
    agent.approve()
    assert git(ws, "status", "--porcelain") == " M .env\n"


def test_looking_stages_nothing(agent, ws):
    os.utime(ws / "a.txt", (1, 1))
    look = "unset GIT_OPTIONAL_LOCKS; git status; git update-index --refresh; git diff; git add -A"
    agent.script(f'old=$(cksum .git/index); {look}; test "$old" != "$(cksum .git/index)"')
    assert agent.guard.status() is None


def test_a_merge_that_stops_is_finished_in_a_later_call(agent, ws):
    agent.script(
        "git switch -c topic; echo x > a.txt; git commit -am x; git switch main;"
        "echo y > a.txt; git commit -am y; ! git merge topic"
    )
    assert "leaves an unfinished merge" in agent.guard.diff()
    agent.script("echo z > a.txt; git commit -am merged")
    agent.approve()
    assert_sound(ws)
    assert len(git(ws, "show", "-s", "--format=%p").split()) == 2


def test_a_rebase_that_stops_is_finished_by_the_person(agent, ws):
    agent.script(
        "git branch topic; echo x > a.txt; git commit -am x; git switch topic;"
        "echo y > a.txt; git commit -am y; ! git rebase main"
    )
    assert "leaves an unfinished rebase" in agent.guard.diff()
    agent.approve()
    populate(ws, {"a.txt": "z\n"})
    git(ws, "add", "a.txt")
    git(ws, "-c", "core.editor=true", "rebase", "--continue")
    assert_sound(ws)
    assert git(ws, "log", "--format=%s").split() == ["y", "x", "start"]


def test_fetched_history_arrives_as_a_pack_and_may_touch_protected_paths(agent, ws, tmp_path):
    other = tmp_path / "other"
    git(ws, "clone", "-q", ".", str(other))
    populate(other, {"LICENSE": "their terms\n"})
    git(other, "-c", "user.name=T", "-c", "user.email=t@example.org", "commit", "-qam", "theirs")
    git(other, "bundle", "create", str(ws / "bundle"), "origin/main..main")
    agent.script("git fetch bundle main:refs/remotes/origin/main; rm bundle")
    assert any(path.endswith(".pack") for path in agent.staged())
    assert "+their terms" in agent.guard.diff()
    agent.approve()
    assert_sound(ws)
    assert git(ws, "show", "origin/main:LICENSE") == "their terms\n"


def test_repacking_keeps_the_repository_whole(agent, ws):
    agent.script("echo changed > a.txt; git commit -am x; git tag -am note v1; git gc -q")
    review = agent.guard.diff()
    assert "1 new commit on main" in review
    assert "new tag v1" in review
    agent.approve()
    assert_sound(ws)


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_an_editors_refresh_of_the_index_is_no_conflict(agent, ws):
    agent.script("echo changed > a.txt; git commit -am x")
    index = ws / git(ws, "rev-parse", "--git-path", "index").strip()
    before = index.read_bytes()
    os.utime(ws / "src/b.txt", (1, 1))
    git(ws, "status")
    assert index.read_bytes() != before
    agent.approve()
    assert_sound(ws)


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_the_persons_switch_of_branch_conflicts_until_refresh(agent, ws):
    agent.write("c.txt", "three\n")
    git(ws, "switch", "-qc", "other")
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    assert agent.guard.refresh().status in ("ok", "pending")
    agent.approve()
    assert_sound(ws, "?? c.txt\n")


def test_apply_waits_for_a_lock_that_git_holds(agent, ws):
    agent.script("echo changed > a.txt; git commit -am x")
    (ws / ".git/index.lock").touch()
    before = snapshot(ws)
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    assert snapshot(ws) == before
    (ws / ".git/index.lock").unlink()
    agent.approve()


def test_a_tracked_file_is_never_scratch(agent, ws):
    populate(ws, {"__pycache__/kept.txt": "old\n"})
    git(ws, "add", "-f", "__pycache__")
    agent.script("echo new > __pycache__/kept.txt; echo junk > __pycache__/junk.pyc")
    assert agent.staged() == {"__pycache__/kept.txt"}


def test_the_first_commit_of_an_empty_repository(guard, ws):
    git(ws, "init", "-q", "-b", "main")
    git(ws, "config", "user.name", "Test")
    git(ws, "config", "user.email", "test@example.org")
    populate(ws, {"a.txt": "one\n", ".env": "KEY=x\n"})
    result = guard.call("run_command", {"command": "git add -A && git commit -m first"})
    assert "+one" in guard.diff()
    assert guard.approve(result.plan.digest).status == "ok"
    git(ws, "fsck", "--strict")
    assert git(ws, "status", "--porcelain") == "?? .env\n"


def test_a_sparse_checkout_stays_sparse(agent, ws):
    git(ws, "sparse-checkout", "set", "--cone", "--sparse-index")
    agent.script("echo changed > a.txt; git commit -am x")
    agent.approve()
    assert git(ws, "status", "--porcelain") == ""
    assert git(ws, "ls-files", "-v", "--sparse") == "H .env\nH LICENSE\nH a.txt\nS src/\n"


def test_a_linked_worktree_inside_the_workspace(agent, ws):
    git(ws, "worktree", "add", "-q", "-b", "topic", "trees/topic")
    agent.script("cd trees/topic; echo changed > a.txt; git commit -am x")
    assert "1 new commit on topic" in agent.guard.diff()
    agent.approve()
    assert_sound(ws / "trees/topic")
