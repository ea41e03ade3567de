"""Undo of git data, after the person has used git."""

import subprocess

import pytest

from agentguard.core import git as core_git
from tests.cli.sessions import AGENTGUARD, Terminal, agentguard
from tests.core.git.conftest import POLICY, Agent, use_current_git
from tests.core.git.people import commit, subjects
from tests.support import approve, git, populate, snapshot, write

COMMIT = "echo two > a.txt; git commit -qam second"
WORK = {
    "commit": COMMIT,
    "new branch": f"git switch -qc topic/x; {COMMIT}; git tag -am note v1",
    "deleted branch": "git branch -qD old",
    "renamed branch": "git branch -m trunk",
    "reset": "git reset -q --hard HEAD~",
    "detached": f"git switch -q --detach; {COMMIT}",
    "stash": "echo three > a.txt; git stash -q",
    "dropped stash": "git stash drop -q 1",
    "stopped merge": "git merge -q --no-commit --no-ff old",
    "staged": "echo two > a.txt; git add a.txt",
}
HARMLESS = {
    "nothing": "true",
    "gc": "git gc -q",
    "packed and loose": "git pack-refs --all --no-prune",
    "refresh": "touch -d 2001-01-01 LICENSE; git status",
    "other branch": "git update-ref refs/heads/mine $(git commit-tree -m mine HEAD^{tree})",
}
STATE = """
git for-each-ref | grep -v mine; git symbolic-ref -q HEAD; git rev-parse HEAD
git rev-parse -q --verify MERGE_HEAD
git ls-files --stage; git status --short; git stash list; git fsck --full --no-dangling 2>&1
"""


def shell(ws, text):
    return subprocess.run(["sh", "-c", text], cwd=ws, capture_output=True, text=True, check=True).stdout


@pytest.mark.sweep(10)
@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("then", HARMLESS)
@pytest.mark.parametrize("work", WORK)
def test_git_says_after_undo_and_redo_what_it_said_before(agent, ws, monkeypatch, work, then, refs):
    if refs == "reftable":
        use_current_git(monkeypatch)
        git(ws, "refs", "migrate", "--ref-format=reftable")
    git(ws, "switch", "-qc", "old")
    commit(ws, "on old", {"o": "o\n"})
    git(ws, "switch", "-q", "main")
    commit(ws, "on main", {"m": "m\n"})
    shell(ws, "for n in 1 2 3; do echo $n > a.txt; git stash push -qm $n; done")
    question = STATE + (
        "git reflog --all --format='%gd %H %gs' | sort" if (then, refs) == ("nothing", "files") else ""
    )
    before = shell(ws, question)
    agent.script(WORK[work])
    agent.approve()
    after = shell(ws, question)
    assert after != before
    for redo, expected in [(False, before), (True, after), (False, before)]:
        shell(ws, HARMLESS[then])
        result = agent.guard.undo(redo=redo)
        assert result.status == "ok", result.output
        assert shell(ws, question) == expected


@pytest.mark.sweep(2)
@pytest.mark.parametrize("layout", ["plain", "worktree", "bare", "submodule"])
def test_the_persons_commit_elsewhere_and_what_they_staged_stay(agent, ws):
    agent.script(COMMIT)
    agent.approve()
    git(ws, "switch", "-qc", "mine")
    commit(ws, "mine", {"f": "x"})
    assert agent.guard.undo().status == "conflict"
    git(ws, "switch", "-q", "main")
    populate(ws, {"staged": "x"})
    git(ws, "add", "staged")
    assert agent.guard.undo().status == "ok"
    assert (subjects(ws), subjects(ws, "mine")) == (["start"], ["mine", "second", "start"])
    assert git(ws, "status", "--short") == "A  staged\n"


@pytest.mark.parametrize(
    "then",
    ["git commit -q --allow-empty -m mine", "git merge -q --no-ff --no-commit old", "git switch -q topic"],
)
def test_newer_work_in_git_is_never_overwritten(agent, ws, then):
    shell(ws, "git branch old $(git commit-tree -p HEAD -m old HEAD^{tree})")
    agent.script("git branch topic" if "topic" in then else COMMIT)
    agent.approve()
    shell(ws, then)
    before = snapshot(ws)
    assert agent.guard.undo().error.code == "changed_on_disk" and snapshot(ws) == before


@pytest.mark.parametrize(
    ("later", "branch", "is_free"),
    [
        ("echo x > f; git add f; git commit -qm third", None, False),
        ("git tag v1", None, False),
        ("echo x > f", "ready", False),
        ("git tag v0 HEAD~; echo x > f; git add f", None, True),
    ],
)
def test_a_later_plan_that_builds_on_its_commits_stops_it(agent, make_guard, ws, later, branch, is_free):
    agent.script(COMMIT)
    agent.approve()
    other = Agent(make_guard(POLICY, plan="later"))
    other.script(later)
    assert approve(other.guard, branch=branch).status == "ok"
    if not is_free:
        assert agent.guard.undo(plan="default").error.code == "plan_overlaps"
        assert other.guard.undo().status == "ok"
    assert agent.guard.undo(plan="default").status == "ok" and subjects(ws) == ["start"]
    assert git(ws, "status", "--short") == ("A  f\n" if is_free else "")


@pytest.fixture
def remote(agent, ws, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(ws, "remote", "add", "origin", str(tmp_path / "remote.git"))
    git(ws, "push", "-q", "origin", "main")


@pytest.mark.parametrize("branch", [None, "ready"])
@pytest.mark.parametrize("pushed", ["{}", "{}~", "$(git commit-tree -p {} -m more HEAD^{{tree}})"])
def test_a_pushed_commit_is_taken_back_only_on_request(agent, make_guard, ws, remote, branch, pushed):
    agent.script(f"{COMMIT}; echo three > a.txt; git commit -qam third")
    approve(agent.guard, branch=branch)
    assert agent.guard.undo().status == agent.guard.undo(redo=True).status == "ok"
    shell(ws, f"git push -q origin {pushed.format(branch or 'main')}:refs/heads/shared")
    for _ in ("loose", "packed"):
        refused = agentguard("-C", ws, "undo")
        assert refused.exit_code == 4 and "origin/shared" in refused.output
        assert subjects(ws, branch or "main")[0] == "third"
        git(ws, "gc", "-q")
    other = make_guard(plan="other")
    assert write(other, "kept", "").plan and approve(other).status == "ok"
    assert agentguard("-C", ws, *refused.output.split("`")[-2].split()[1:]).exit_code == 0
    assert (ws / "kept").exists()
    assert git(ws, "log", "--branches", "--format=%s") == "start\n"


def test_at_a_terminal_the_person_is_asked(agent, ws, remote):
    agent.script(COMMIT)
    agent.approve()
    git(ws, "push", "-q", "origin", "main")
    for answer, status, subject in [("n", 2, "second"), ("y", 0, "start")]:
        terminal = Terminal([*AGENTGUARD, "-C", ws, "undo"])
        try:
            terminal.wait_for("origin/main")
            terminal.answer("[y/N]", answer)
            assert (terminal.finish(), subjects(ws)[0]) == (status, subject)
        finally:
            terminal.close()


def test_a_push_that_still_waits_in_the_next_plan_counts(agent):
    agent.script(COMMIT)
    agent.approve()
    agent.script("git update-ref refs/remotes/origin/main HEAD")
    assert agent.guard.undo().error.code == "already_pushed"


def test_commits_that_came_from_the_remote_need_no_question(agent, ws, remote):
    commit(ws, "theirs", {"f": "x"})
    git(ws, "push", "-q", "origin", "main")
    git(ws, "reset", "-q", "--hard", "HEAD~")
    agent.run("git merge -q origin/main")
    agent.approve()
    assert agent.guard.undo().status == "ok" and subjects(ws) == ["start"]


def approve_as_an_earlier_release(agent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(core_git, "landed", lambda *_: ({}, {}))
        agent.approve()


@pytest.mark.parametrize("earlier", ["true", "git pack-refs --all"])
@pytest.mark.parametrize("work", [COMMIT, f"git switch -qc topic/x; {COMMIT}", "git branch topic"])
def test_an_apply_that_noted_no_moves_is_undone_after_its_refs_were_packed(
    agent, ws, monkeypatch, work, earlier
):
    shell(ws, earlier)
    before = shell(ws, STATE)
    agent.script(work)
    approve_as_an_earlier_release(agent, monkeypatch)
    after = shell(ws, STATE)
    shell(ws, HARMLESS["packed and loose"])
    assert agent.guard.undo().status == "ok" and shell(ws, STATE) == before
    assert agent.guard.undo(redo=True).status == "ok" and shell(ws, STATE) == after


@pytest.mark.sweep(10)
@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize(
    "work", ["commit", "new branch", "renamed branch", "reset", "detached", "stash", "staged"]
)
def test_an_apply_that_noted_no_moves_is_undone_as_any_other(agent, ws, monkeypatch, work, refs):
    if refs == "reftable":
        use_current_git(monkeypatch)
        git(ws, "refs", "migrate", "--ref-format=reftable")
    commit(ws, "on main", {"m": "m\n"})
    before = shell(ws, STATE)
    agent.script(WORK[work])
    approve_as_an_earlier_release(agent, monkeypatch)
    assert agent.guard.undo().status == "ok" and shell(ws, STATE) == before


@pytest.mark.parametrize(
    ("work", "then", "code"),
    [
        (COMMIT, "git push -q origin main", "already_pushed"),
        (COMMIT, "git commit -q --allow-empty -m mine", "changed_on_disk"),
        ("git branch topic", "git switch -q topic", "changed_on_disk"),
        ("git tag v1", HARMLESS["packed and loose"], "changed_on_disk"),
    ],
)
def test_an_apply_that_noted_no_moves_is_not_undone_in_doubt(
    agent, ws, remote, monkeypatch, work, then, code
):
    agent.script(work)
    approve_as_an_earlier_release(agent, monkeypatch)
    shell(ws, then)
    before = snapshot(ws)
    assert agent.guard.undo().error.code == code and snapshot(ws) == before


@pytest.mark.parametrize("switch", ["true", "git switch -qc topic"])
@pytest.mark.parametrize("path", ["src/new", "a.txt"])
def test_a_later_plan_that_commits_its_files_stops_it(agent, make_guard, ws, path, switch):
    agent.script(f"echo x > {path}")
    agent.approve()
    other = Agent(make_guard(POLICY, plan="later"))
    other.script(f"{switch}; git add {path}; git commit -qm second; git commit -qm third --allow-empty")
    other.approve()
    refused = agent.guard.undo(plan="default")
    assert refused.error.code == "plan_overlaps" and path in refused.output
    assert other.guard.undo().status == "ok"
    other.script("echo y > f; git add f; git commit -qm other")
    other.approve()
    assert agent.guard.undo(plan="default").status == "ok" and git(ws, "status", "--short") == ""
