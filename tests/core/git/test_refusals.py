"""What a script cannot leave behind in a repository. Each script succeeds inside the sandbox."""

from pathlib import Path

import pytest

from tests.support import git, populate, repository, snapshot

FORGE = "f=.git/objects/$(git hash-object -w --stdin < src/b.txt | sed 's,..,&/,')"
BLOB = "$(echo evil | git hash-object -w --stdin)"


@pytest.mark.parametrize("layout", ["plain", "worktree", "submodule"])
def test_hooks_and_configuration_are_dropped_and_the_commit_is_kept(agent, ws):
    common = ws / git(ws, "rev-parse", "--git-common-dir").strip()
    before = snapshot(common)
    result = agent.script(
        """echo changed > a.txt; git commit -am x; git config core.fsmonitor evil
        cd "$(git rev-parse --git-common-dir)"; touch index.lock; rm hooks/update.sample
        for name in hooks/pre-commit info/attributes info/grafts objects/info/alternates; do
            echo evil > $name
        done
        grep -q evil config; test -s hooks/pre-commit; test -s objects/info/alternates"""
    )
    assert {"config", "pre-commit", "alternates"} <= {Path(path).name for path in result.data["left_out"]}
    agent.approve()
    assert git(ws, "log", "-1", "--format=%s") == "x\n"
    after = snapshot(common)
    assert before.keys() <= after.keys()
    assert not [name for name, (_, data) in after.items() if b"evil" in (data or b"") or ".lock" in name]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git rm -q --cached --sparse .env", "which is hidden"),
        (f"git update-index --cacheinfo 100644,{BLOB},.env", "which is hidden"),
        (f"git update-index --cacheinfo 100644,{BLOB},LICENSE", "which is protected"),
        ("echo x > LICENSE; git commit -am x; git checkout HEAD~ LICENSE", "commit would change LICENSE"),
        ("git update-ref HEAD $(git commit-tree -p HEAD -m x $(git mktree < /dev/null))", "which is hidden"),
        (f"{FORGE}; mkdir -p .git/objects/00; cp $f .git/objects/00/$(printf %038d 1)", "forged"),
        (f"f=.git/objects/$(echo {BLOB} | sed 's,..,&/,'); chmod +w $f; echo rider >> $f", "forged"),
        (f"git replace HEAD:a.txt {BLOB}; git pack-refs --all", "refs/replace"),
        ("echo 'ref: refs/replace/x' > .git/HEAD", "cannot be followed"),
        ("printf %040d 1 > .git/refs/heads/main", "is missing"),
        ("echo '[core]' > .git/refs/heads/config", "not a valid ref"),
        ("git update-index --add --cacheinfo 100644,$(printf %040d 1),x", "missing from the repository"),
        ("mkdir .git/rebase-merge; echo 'exec evil' > .git/rebase-merge/git-rebase-todo", "runs a command"),
        ("mkdir .git/sequencer; printf 'pick a\\n  x evil\\n' > .git/sequencer/todo", "runs a command"),
        ("mkdir .git/rebase-merge; echo evil > .git/rebase-merge/strategy", "may choose a program"),
        ("mkdir .git/rebase-apply; echo \" '--unsafe-paths'\" > .git/rebase-apply/apply-opt", "or a path"),
        ("echo --orphan=x > .git/BISECT_START", "does not name a branch"),
        ("echo '$(evil)' > .git/BISECT_NAMES", "not a list of paths"),
        ("ln -sf ../config .git/logs/HEAD", "not a regular file"),
        ("git branch frozen", "the policy hides or protects"),
        ("echo junk > .git/index", "not an index"),
        ("rm .git/index", "cannot be removed"),
    ],
)
def test_unsound_git_data_is_left_out_whole(agent, script, reason):
    result = agent.script(f"echo x > beside.txt; {script}")
    assert reason in result.output
    assert agent.staged() <= {"beside.txt"}


@pytest.mark.parametrize("layout", ["plain", "worktree"])
@pytest.mark.parametrize("first", ["true", "git switch -qc topic", "git branch -m other"])
def test_a_refused_commit_leaves_the_edits(agent, first):
    result = agent.script(f"{first}; echo x | tee a.txt LICENSE; git commit -qam x")
    assert "would change LICENSE" in result.output
    assert agent.staged() == {"a.txt"}


@pytest.mark.parametrize(
    "putting_away",
    [
        "git stash",
        "git stash push a.txt",
        "git switch -qc topic; git commit -qam x; git switch -q main",
        "git commit -qam x; git branch topic; git reset -q --hard HEAD~",
    ],
)
def test_work_that_refused_git_data_put_away_is_not_lost(agent, putting_away):
    agent.write("a.txt", "draft\n")
    digest = agent.guard.status().digest
    result = agent.script(f"{putting_away}; git branch frozen")
    assert "nothing that this command changed was kept" in result.output
    assert agent.guard.status().digest == digest


@pytest.mark.parametrize(
    "script",
    ["rm -rf .git", "rm -rf inner", "rm -rf inner; ln -s src inner", "git worktree remove -f linked"],
)
def test_a_repository_on_disk_is_not_removed(agent, ws, script):
    repository(ws / "inner", {"c.txt": ""})
    git(ws, "worktree", "add", "-q", "linked")
    before = {path: it for path, it in snapshot(ws).items() if ".git" in path}
    assert "cannot remove a repository" in agent.script(f"touch beside; {script}").output
    agent.approve()
    assert {path: it for path, it in snapshot(ws).items() if ".git" in path} == before
    assert (ws / "beside").exists()


PLANT = f"git update-index --add --cacheinfo 100755,{BLOB},hooks/post-checkout"
TREE = f"$(export GIT_INDEX_FILE=$TMPDIR/index; git read-tree @; {PLANT}; git write-tree)"
PLANTED = f"$(git commit-tree -p @ -m x {TREE})"
STOP = "git commit -q --allow-empty -m x; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi @~"


@pytest.mark.parametrize(
    "scripts",
    [
        [PLANT],
        [f"git branch topic {PLANTED}"],
        [STOP, f"echo {PLANTED} > .git/rebase-merge/orig-head"],
        [f"git tag t {PLANTED}", f"{STOP}; echo pick t >> .git/rebase-merge/git-rebase-todo"],
    ],
)
def test_a_later_checkout_cannot_be_made_to_write_a_hook(agent, ws, scripts):
    git(ws, "config", "core.hooksPath", "hooks")
    *earlier, last = map(agent.script, scripts)
    assert not any(result.data["left_out"] for result in earlier)
    assert "would change hooks/post-checkout, which is protected" in last.output


def test_the_persons_own_change_to_a_hook_can_be_committed(agent, ws):
    git(ws, "config", "core.hooksPath", "hooks")
    populate(ws, {"hooks/pre-push": "mine\n"})
    assert not agent.script("git add hooks; git commit -qm hook").data["left_out"]


def test_patches_that_wait_are_not_left_to_the_persons_git(agent, ws):
    mail = r"From: a <a@b>\nSubject: x\n\n---\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-no\n+x\n"
    digest = agent.script(f"printf '{mail}' >mail; ! git am -q mail mail").plan.digest
    assert agent.guard.approve(digest).status == "invalid" and not (ws / ".git/rebase-apply").exists()
    agent.script("git am --abort")
    agent.approve()


def test_a_switch_that_would_change_a_protected_file_is_not_half_made(agent, ws):
    path = "LICENSE"
    git(ws, "switch", "-qc", "topic")
    populate(ws, {path: "other\n", "a.txt": "other\n"})
    git(ws, "commit", "-qam", "x")
    git(ws, "switch", "-q", "main")
    assert f"would change {path}" in agent.run("git switch topic").output
    assert agent.guard.status() is None


def test_a_refused_commit_cannot_arrive_in_two_steps(agent):
    commit = agent.script("git commit-tree -p HEAD -m x $(git mktree < /dev/null)").data["stdout"]
    assert "which is hidden" in agent.script(f"git update-ref HEAD {commit}").output
    assert "new commit" not in agent.guard.diff() and "nothing names" in agent.guard.diff()


def test_the_persons_own_version_of_a_protected_file_can_be_committed(agent, ws):
    populate(ws, {"LICENSE": "new terms\n"})
    agent.run("git commit -am terms")
    assert "+new terms" in agent.guard.diff()
    agent.approve()
    assert git(ws, "show", "HEAD:LICENSE") == "new terms\n"


def test_an_existing_object_is_neither_changed_nor_removed(agent):
    for change in ("chmod +w $f; echo junk > $f", "rm -f $f", "rm -rf .git/objects/*"):
        assert "never changed or removed" in agent.script(f"{FORGE}; {change}").output
        assert agent.guard.status() is None


def test_a_cached_tree_cannot_steer_the_persons_next_commit(agent, ws):
    agent.script("echo changed > a.txt; git add a.txt; git write-tree; grep -q TREE .git/index")
    agent.approve()
    assert git(ws, "show", ":a.txt") == "changed\n"
    assert b"TREE" not in (ws / ".git/index").read_bytes()


@pytest.mark.parametrize("layout", ["worktree"])
def test_another_work_trees_head_and_index_are_out_of_reach(agent):
    result = agent.script('echo "ref: refs/heads/main" > "$(git rev-parse --git-common-dir)/HEAD"')
    assert "outside the workspace" in result.output
    assert agent.guard.status() is None


@pytest.mark.parametrize(
    "script",
    [
        "git init -q --separate-git-dir=elsewhere src",
        "git init -q --bare src",
        "echo 'gitdir: ../elsewhere' > src/.git",
        "ln -s ../elsewhere src/.git",
        "mkdir src/.GIT; echo x > src/.GIT/config",
        "echo 'ref: refs/heads/x' > src/HEAD; echo ../.git > src/commondir",
    ],
)
def test_no_repository_can_be_made_in_disguise(agent, script):
    assert agent.script(f"echo x > beside.txt; {script}").data["left_out"]
    assert agent.staged() == {"beside.txt"}


def test_a_bare_repository_cannot_be_assembled_piece_by_piece(agent):
    for path in ("x/config", "x/refs/a", "x/head"):
        assert agent.write(path, "x").status == "pending"
    assert agent.write("x/objects/a", "x").error.code == "protected_path"


def hooks_path(ws):
    git(ws, "config", "core.hooksPath", "tools/hooks")


def hooks_link(ws):
    (ws / ".git/hooks").rename(ws / ".git/old-hooks")
    (ws / ".git/hooks").symlink_to("../tools/hooks")


def hook_link(ws):
    (ws / ".git/hooks/pre-commit").symlink_to("../../tools/hooks/pre-commit")


def included(ws):
    git(ws, "config", "include.path", "../shared.cfg")
    populate(ws, {"shared.cfg": "[core]\nhooksPath = tools/hooks\n"})


@pytest.mark.parametrize("point", [hooks_path, hooks_link, hook_link, included])
def test_hooks_kept_in_the_work_tree_are_protected(agent, ws, point):
    assert agent.write("tools/hooks/pre-commit", "x").status == "pending"
    agent.guard.reject()
    point(ws)
    assert agent.write("tools/hooks/pre-commit", "x").error.code == "protected_path"
    assert agent.script("ln -s src tools").data["left_out"] == ["tools"]
    assert agent.staged() == set()
    agent.script("mkdir -p tools/hooks; echo x > tools/hooks/pre-commit; echo x > tools/other")
    assert agent.staged() - {"tools/hooks"} == {"tools/other"}


def test_included_configuration_and_configured_programs_are_protected(agent, ws):
    included(ws)
    populate(ws, {"clean.py": ""})
    git(ws, "config", "filter.x.clean", "python3 ./clean.py %f")
    result = agent.script("echo '# x' >> shared.cfg; echo x > clean.py; echo x > other.py")
    assert set(result.data["left_out"]) == {"shared.cfg", "clean.py"}
    assert agent.staged() == {"other.py"}
