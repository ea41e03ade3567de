"""A workspace that is one package of a monorepo."""

import pytest

from tests.core.git.conftest import POLICY, Agent
from tests.support import git, populate, repository, snapshot

pytestmark = pytest.mark.sweep(1)
FILES = {
    ".gitignore": "*.log\n",
    "top.txt": "top\n",
    "packages/other/o.txt": "other\n",
    "packages/app/a.txt": "one\n",
    "packages/app/LICENSE": "terms\n",
    "packages/app/.env": "KEY=kept-at-home\n",
}


@pytest.fixture(params=["plain", "worktree"])
def top(request, tmp_path):
    repository(tmp_path / "repo", FILES)
    if request.param == "plain":
        return tmp_path / "repo"
    git(tmp_path / "repo", "worktree", "add", "-q", "-b", "topic", str(tmp_path / "linked"))
    return tmp_path / "linked"


@pytest.fixture
def ws(top):
    return top / "packages/app"


@pytest.fixture(params=["namespaces", "landlock"])
def agent(request, make_guard):
    return Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{request.param}"\n'))


@pytest.mark.sweep(1)
def test_status_and_commit_work_and_nothing_outside_looks_deleted(agent, top):
    populate(top, {"top.txt": "the person's own edit\n"})
    before = snapshot(top)
    assert agent.run("git status --short").data["stdout"] == ""
    agent.script("echo two > a.txt; echo new > b.txt; touch run.log")
    assert agent.run("git status --short").data["stdout"] == " M a.txt\n?? b.txt\n"
    agent.script("rm run.log; git add -A; git commit -qm both")
    review = agent.guard.diff()
    assert "1 new commit" in review and "top.txt" not in review and "(in commit" not in review
    assert snapshot(top) == before
    agent.approve()
    changed = git(top, "show", "--name-only", "--format=").split()
    assert changed == ["packages/app/a.txt", "packages/app/b.txt"]
    assert git(top, "status", "--short") == " M top.txt\n"
    assert set(git(top, "ls-files", "-t").split()[::2]) == {"H"}
    git(top, "fsck", "--strict")
    assert agent.guard.undo().status == "ok"
    assert git(top, "log", "--format=%s") == "start\n"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("git update-index --force-remove ../../top.txt", "top.txt, which is outside the workspace"),
        ("git switch -q elsewhere", "top.txt, which is outside the workspace"),
        ("git rm -q --cached LICENSE; git commit -qm x", "LICENSE, which is protected"),
    ],
)
def test_what_changes_a_file_outside_is_left_out_whole(agent, top, script, says):
    branch = git(top, "branch", "--show-current").strip()
    git(top, "switch", "-qc", "elsewhere")
    populate(top, {"top.txt": "changed\n"})
    git(top, "commit", "-qam", "outside")
    git(top, "switch", "-q", branch)
    assert says in agent.script(f"touch made; {script}").output
    assert agent.staged() <= {"made"}


def test_a_commit_does_not_take_along_what_the_person_staged_outside(agent, top):
    populate(top, {"top.txt": "staged\n"})
    git(top, "add", "top.txt")
    assert "outside the workspace" in agent.script("echo two > a.txt; git commit -qam x").output
    agent.script("echo two > a.txt; git commit -qm x a.txt")
    agent.approve()
    assert git(top, "status", "--short") == "M  top.txt\n"


def test_a_rejected_file_leaves_its_commit(agent, ws):
    agent.script("echo two > a.txt; echo new > b.txt; git add -A; git commit -qm both")
    agent.guard.reject(only="b.txt")
    agent.approve()
    assert git(ws, "show", "--name-only", "--relative", "--format=%s").split() == ["both", "a.txt"]


@pytest.mark.sweep
def test_files_outside_cannot_be_read_or_written(agent, top):
    assert agent.script("cat a.txt; cat ../../top.txt || true").data["stdout"] == "one\n"
    agent.script("touch ../../made ../made || true")
    assert agent.staged() == set() and not list(top.rglob("made"))


def test_a_repository_above_that_tracks_nothing_here_is_not_opened(agent, top):
    git(top, "rm", "-rq", "--cached", "packages/app")
    assert git(top / "packages/app", "log", "--format=%s") == "start\n"
    result = agent.guard.call("run_command", {"command": "git log"})
    assert "not a git repository" in result.data["stderr"]


def test_no_repository_is_made_in_its_place(agent):
    assert "already a folder of a repository" in agent.run("git init").output
    assert agent.staged() == set()


def commit_a_secret(top):
    populate(top, {"packages/other/.env": "KEY=not-for-this-package\n"})
    git(top, "add", "-A")
    git(top, "commit", "-qm", "more")


SECRETS = {
    "tracked": commit_a_secret,
    "url": lambda top: git(top, "remote", "add", "origin", "https://me:not-for-this-package@example.org/r"),
    "header": lambda top: git(top, "config", "http.extraHeader", "Authorization: not-for-this-package"),
    "key": lambda top: git(top, "config", "forge.token", "not-for-this-package"),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_elsewhere_in_the_repository_is_withheld(agent, top, secret):
    SECRETS[secret](top)
    assert "not-for-this-package" in git(top, "log", "-p") + git(top, "config", "-l")
    seen = agent.script("{ git log -p; git config -l; } | tr a-z A-Z").output
    assert "START" in seen and "NOT-FOR-THIS-PACKAGE" not in seen
    agent.script("echo two > a.txt; git commit -qam two")
    agent.approve()
    assert git(top, "status", "--short") == "" and git(top, "log", "-1", "--format=%s") == "two\n"


def test_a_remote_with_a_user_name_is_no_secret(agent, top):
    git(top, "remote", "add", "origin", "https://me@example.org/r")
    git(top, "config", "credential.helper", "store")
    agent.run("git status")
