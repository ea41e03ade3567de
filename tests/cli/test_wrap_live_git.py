"""The person and a wrapped client both use git, while the reviewer decides."""

# ruff: noqa: F811

import random

import pytest

from tests.cli.test_wrap_live import bash, ok
from tests.cli.wrapped import TURN, no_keys, running  # noqa: F401
from tests.core.git.conftest import use_current_git
from tests.support import approve, eventually, git, repository

LOOK = "git log --format=%s; git status -s; git fsck --no-dangling"


def commit(name):
    return f"echo {name} > {name}; git add {name}; git commit -qm {name}"


def begin_commit(client, options):
    """It waits in its editor. With `-a`, git holds the index's lock meanwhile."""
    editor = "touch /tmp/in; until test -e /tmp/go; do sleep 0.02; done; echo slow >"
    client.do(f"GIT_EDITOR='{editor}' git commit -q {options} > /tmp/said 2>&1 &")
    client.do("until test -e /tmp/in; do sleep 0.02; done")


def end_commit(client):
    return client.do("touch /tmp/go; wait; cat /tmp/said")


def both_come_to(project, guard, client, subjects, status=""):
    log = "".join(f"{it}\n" for it in subjects.split())
    eventually(lambda: client.do(LOOK) == log + status, 20)
    ok(approve(guard))
    assert git(project, "log", "--format=%s") + git(project, "status", "-s") == log + status
    assert client.do(LOOK) == log + status and guard.status() is None


@pytest.fixture(params=["files"])
def repo(request, project, monkeypatch):
    if request.param == "reftable":
        use_current_git(monkeypatch)
    repository(project.parent if request.param == "subfolder" else project, {".gitignore": ".env\n"})
    git(project, "branch", "side")
    bash(commit("base"), project)
    if request.param == "reftable":
        git(project, "refs", "migrate", "--ref-format=reftable")
    if request.param == "packed":
        git(project, "gc", "-q")


ALL_KINDS = pytest.mark.parametrize("repo", ["files", "packed", "reftable", "subfolder"], indirect=True)


@ALL_KINDS
@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("git commit -q --amend -m amended; git gc -q", "amended start"),
        ("git reset -q --hard HEAD~", "start"),
        (f"git switch -q side; {commit('mine')}; git rebase -q side main", "base mine start"),
    ],
    ids=["amend", "reset", "rebase"],
)
def test_a_commit_within_a_turn_takes_back_nothing_of_the_persons(
    project, repo, guard, running, script, left
):
    client = running()
    client.do(commit("theirs"))
    bash(script, project)
    both_come_to(project, guard, client, f"theirs {left}")


@ALL_KINDS
def test_its_repository_stays_whole_after_its_gc(project, repo, guard, running):
    client = running()
    client.do(f"{commit('first')}; git gc -q")
    bash(commit("mine"), project)
    eventually(lambda: client.do("git log -2 --format=%s") == "first\nmine\n", 20)
    client.do(commit("second"))
    both_come_to(project, guard, client, "second first mine base start")


def test_its_gc_keeps_no_rejected_commit(project, repo, guard, running):
    client = running()
    bad = client.do(f"{commit('good')}; {commit('bad')}; {TURN}; git gc -q; git rev-parse HEAD").split()[-1]
    ok(guard.reject(only=["bad"]))
    client.do(f"! git cat-file -e {bad}")
    both_come_to(project, guard, client, "good base start")


def test_its_gc_loses_no_history_that_has_a_hidden_file(project, repo, guard, running):
    bash("echo KEY=kept-at-home > .env; git add -f .env; git commit -qm env; git gc -q", project)
    client = running()
    client.do(f"{commit('first')}; git gc -q; {TURN}")
    bash(commit("mine"), project)
    eventually(lambda: client.do("git log -2 --format=%s") == "first\nmine\n", 20)
    assert client.do("git log --format=%s") == "first\nmine\nenv\nbase\nstart\n"
    client.do("! git cat-file --batch-all-objects --batch | grep -a kept-at-home")


def test_both_keep_their_stash(project, repo, guard, running):
    client = running()
    client.do("echo 1 >> a.txt; git stash -qm theirs")
    bash("echo 2 >> b.txt; git stash -qm mine", project)
    both = "On main: theirs\nOn main: mine\n"
    eventually(lambda: client.do("git stash list --format=%s") == both, 20)
    ok(approve(guard))
    assert git(project, "stash", "list", "--format=%s") == both


@ALL_KINDS
@pytest.mark.parametrize("earlier", ["", "first"])
def test_a_slow_commit_goes_on_top_of_the_persons(project, repo, guard, running, earlier):
    client = running()
    client.do(f"{commit(earlier) if earlier else ':'}; echo 3 >> a.txt")
    begin_commit(client, "-a")
    bash(commit("mine"), project)
    guard.status()
    assert end_commit(client) == ""
    both_come_to(project, guard, client, f"slow {earlier} mine base start")


@pytest.mark.parametrize("options", ["", "-a"])
def test_an_approval_does_not_break_a_slow_commit(project, repo, guard, running, options):
    client = running()
    client.do(f"{commit('first')}; echo 3 >> a.txt; {':' if options else 'git add a.txt'}")
    begin_commit(client, options)
    ok(approve(guard))
    assert end_commit(client) == ""
    both_come_to(project, guard, client, "slow first base start")


def test_a_rejection_is_not_undone_by_a_slow_commit(project, repo, guard, running):
    client = running()
    client.do(f"{commit('good')}; {commit('bad')}; echo 3 >> a.txt")
    begin_commit(client, "-a")
    ok(guard.reject(only=["bad"]))
    assert "cannot lock ref" in end_commit(client)
    client.do("git commit -qam slow")
    both_come_to(project, guard, client, "slow good base start")


def test_a_branch_does_not_land_from_under_a_later_commit(project, repo, guard, running):
    client = running()
    client.do(commit("first"))
    reviewed = guard.status().digest
    client.do(commit("second"))
    assert guard.approve(reviewed, branch="landed").error.code == "stale_digest"
    both_come_to(project, guard, client, "second first base start")


def test_the_replay_follows_once_its_rebase_has_ended(project, repo, guard, running):
    client = running()
    client.do(f"{commit('first')}; GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~")
    bash(commit("mine"), project)
    guard.status()
    client.do("git rebase --continue")
    both_come_to(project, guard, client, "first mine base start")


def test_a_rejected_commit_cannot_be_had_by_its_id_from_before_a_replay(project, repo, guard, running):
    client = running()
    before = client.do(f"{commit('bad')}; git rev-parse HEAD").split()[-1]
    bash(commit("mine"), project)
    eventually(lambda: client.do("git log -2 --format=%s") == "bad\nmine\n")
    ok(guard.reject())
    client.do(f"! git cat-file -e {before}")


@ALL_KINDS
@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(3))
def test_each_commit_lands_once_unless_it_is_rejected(project, repo, guard, running, seed):
    choose, client, kept, rejected = random.Random(seed), running(), {"base"}, set()
    acts = ["theirs"] * 4 + ["mine"] * 2 + ["amend", "gc", "turn", "approve", "reject"]
    client.do("env true")
    for number in range(16):
        act = choose.choice(acts)
        name, planned = f"{act}{number}", sorted(it for it in kept if not (project / it).exists())
        if act == "theirs":
            client.do(commit(name))
            kept.add(name)
        elif act == "mine":
            bash(commit(name), project)
            kept.add(name)
        elif act == "amend":
            bash(f"git commit -q --amend --no-edit --date=@{10**9 + number}", project)
        elif act == "gc":
            git(project, "gc", "-q")
        elif act == "turn":
            client.do(TURN)
        elif act == "approve" and planned:
            ok(approve(guard))
        elif act == "reject" and planned:
            ok(guard.reject(only=planned[:1]))
            kept.remove(planned[0])
            rejected.add(planned[0])
    assert "left out" not in client.end()
    if guard.status():
        ok(approve(guard))
    assert sorted(git(project, "log", "--format=%s").split()) == sorted([*kept, "start"])
    assert git(project, "status", "-s") + git(project, "fsck", "--no-dangling") == ""
    assert kept == (kept | rejected) & set(git(project, "ls-files").split())
