"""Unusual layouts, and data in a git folder that is not git's own."""

import shlex
import subprocess

import pytest

from agentguard.sandbox.doctor.checkup import examine
from tests.core.git import kinds
from tests.core.git.conftest import FILES, POLICY, Agent, use_current_git
from tests.support import git, populate, repository

pytestmark = pytest.mark.sweep(1)
both_sandboxes = pytest.mark.parametrize("backend", ["auto", "landlock"])
COMMIT = "echo new > a.txt; git commit -qam new"


@pytest.fixture
def ws(tmp_path):
    (tmp_path / "project/ws").mkdir(parents=True)
    return tmp_path / "project/ws"


@pytest.fixture
def origin(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    repository(tmp_path / "origin", {"a.txt": "one\n", "src/b.txt": "two\n", "docs/c.txt": "three\n"})
    return tmp_path / "origin"


@pytest.fixture
def open_agent(make_guard, backend):
    return lambda more="": Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\n{more}'))


def assert_commit_lands(agent, ws):
    assert "NOT shown" not in agent.guard.diff()
    agent.approve()
    assert git(ws, "show", "HEAD:a.txt") == (ws / "a.txt").read_text() == "new\n"
    git(ws, "fsck")


def warnings_of_doctor(ws, tmp_path):
    (tmp_path / "doctor").mkdir()
    return " ".join(examine(str(ws), None, str(tmp_path / "doctor"))[0]["warnings"])


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_a_tools_refs_land_and_its_folder_is_left_out(agent, ws):
    result = agent.script(
        f"""{COMMIT}; git update-ref refs/tool/x HEAD; git update-ref refs/tool/tree HEAD^{{tree}}
        cd "$(git rev-parse --git-common-dir)"; mkdir tool; echo x > tool/db; echo x > A_FUTURE_STATE"""
    )
    assert {path.rpartition("/")[2] for path in result.data["left_out"]} == {"tool", "db", "A_FUTURE_STATE"}
    assert "new refs/tool/x at" in agent.guard.diff()
    assert_commit_lands(agent, ws)
    assert git(ws, "rev-parse", "refs/tool/x") == git(ws, "rev-parse", "HEAD")


@pytest.mark.parametrize(
    "script",
    [
        "git replace HEAD HEAD~",
        "mkdir .git/refs/tool; echo junk > .git/refs/tool/x",
        "git update-ref refs/tool/frozen HEAD",
        "git update-ref refs/notes/textconv/pdf HEAD",
    ],
)
@pytest.mark.slow
def test_a_ref_that_cannot_land_costs_no_commit(agent, ws, script):
    agent.script(f"{COMMIT}; {script}")
    assert_commit_lands(agent, ws)
    assert git(ws, "for-each-ref", "--format=%(refname)") == "refs/heads/main\n"


@both_sandboxes
@pytest.mark.parametrize("layout", ["plain", "worktree"])
@pytest.mark.parametrize("command", ["gc -q", "maintenance run --task=loose-objects; git prune-packed"])
@pytest.mark.slow
def test_housekeeping_costs_no_commit(agent, ws, tmp_path, command):
    git(ws, "update-ref", "refs/prefetch/remotes/origin/main", "HEAD")
    git(ws, "worktree", "add", "-q", str(tmp_path / "elsewhere"))
    agent.script(f"{COMMIT}; git worktree prune; git {command}")
    assert_commit_lands(agent, ws)
    assert git(ws, "rev-parse", "refs/prefetch/remotes/origin/main") == git(ws, "rev-parse", "HEAD~")
    assert git(tmp_path / "elsewhere", "status", "--short") == ""


@pytest.mark.slow
def test_a_pack_with_nothing_new_stays_out_of_the_plan(agent):
    agent.script("git gc -q")
    assert ".git/packed-refs" in agent.staged()
    assert not [path for path in agent.staged() if "/objects/" in path]


@both_sandboxes
@pytest.mark.parametrize("ref_format", ["files", "reftable"])
@pytest.mark.slow
def test_a_bisection_goes_on_over_calls_and_on_the_host(ws, open_agent, monkeypatch, ref_format):
    if ref_format == "reftable":
        use_current_git(monkeypatch)
        monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    repository(ws, FILES)
    for number in range(8):
        populate(ws, {"a.txt": f"{number}\n"})
        git(ws, "commit", "-qam", str(number))
    agent = open_agent()
    for step in ("start HEAD HEAD~8 -- a.txt", "good", "run grep -q '[0-4]' a.txt"):
        assert not agent.script(f"git bisect {step}").data["left_out"]
    assert "leaves an unfinished bisection" in agent.guard.diff()
    agent.approve()
    assert git(ws, "log", "-1", "--format=%s", "refs/bisect/bad") == "5\n"
    assert not agent.script("git bisect reset").data["left_out"]
    agent.approve()
    assert git(ws, "status", "--short", "--branch") == "## main\n"


@pytest.mark.parametrize("ending", ["--abort", "--skip"])
@pytest.mark.slow
def test_a_stopped_am_is_kept_and_can_be_ended(agent, ws, ending):
    populate(ws, {"a.txt": "theirs\n"})
    git(ws, "commit", "-qam", "theirs")
    patch = git(ws, "format-patch", "-1", "--stdout")
    populate(ws, {"a.txt": "ours\n", "fix.patch": patch})
    git(ws, "commit", "-qam", "ours", "--amend")
    assert not agent.script("! git am -3 --whitespace=fix fix.patch").data["left_out"]
    assert "leaves an unfinished am" in agent.guard.diff()
    agent.approve()
    assert "am session" in git(ws, "status")
    assert not agent.script(f"git am {ending}").data["left_out"]
    agent.approve()
    assert git(ws, "status", "--short") == "?? fix.patch\n" and not (ws / ".git/rebase-apply").exists()


@both_sandboxes
def test_a_sparse_partial_clone_switches_and_merges_without_what_it_lacks(origin, ws, open_agent):
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(origin, "switch", "-qc", "docs")
    populate(origin, {"docs/c.txt": "changed\n"})
    git(origin, "commit", "-qam", "docs")
    git(origin, "switch", "-q", "main")
    kinds.sparse_partial(origin, ws)
    agent = open_agent()
    for script in ("git switch docs", "git switch main", COMMIT, "git merge --no-stat --no-edit docs"):
        assert not agent.script(script).data["left_out"]
    assert "--refetch --no-filter" in agent.script("! git show HEAD:docs/c.txt").output
    assert_commit_lands(agent, ws)
    assert git(ws, "show", "HEAD:docs/c.txt") == "changed\n"


@both_sandboxes
@pytest.mark.parametrize("is_packed", [False, True])
def test_borrowed_objects_take_the_setting_that_is_named(origin, ws, tmp_path, open_agent, is_packed):
    if is_packed:
        git(origin, "gc", "-q")
    kinds.borrowing(origin, ws)
    setting = f'read = ["{origin}/.git/objects"]'
    closed = open_agent().guard.call(
        "run_command", {"command": ["sh", "-c", "git commit --allow-empty -m x"]}
    )
    assert closed.data["exit_code"] and setting in closed.output
    assert setting in warnings_of_doctor(ws, tmp_path)
    agent = open_agent(setting)
    agent.script(COMMIT)
    assert_commit_lands(agent, ws)


@pytest.mark.slow
def test_the_review_reads_no_store_that_is_closed_to_commands(origin, ws, open_agent):
    kinds.borrowing(origin, ws)
    script = f"echo {git(origin, 'rev-parse', 'HEAD').strip()} > .git/refs/heads/x"
    assert "is missing" in open_agent().script(script).output
    assert not open_agent(f'read = ["{origin}"]').script(script).data["left_out"]


@both_sandboxes
@pytest.mark.slow
def test_a_separate_git_folder_takes_the_command_that_is_named(origin, ws, tmp_path, open_agent):
    git(tmp_path, "clone", "-q", "--separate-git-dir=store", str(origin), str(ws))
    remedy = shlex.join(["git", "-C", str(ws), "config", "core.worktree", str(ws)])
    assert remedy in open_agent().guard.call("run_command", {"command": "git status"}).output
    assert remedy in warnings_of_doctor(ws, tmp_path)
    subprocess.run(shlex.split(remedy), check=True)
    agent = open_agent()
    agent.script(COMMIT)
    assert_commit_lands(agent, ws)


@both_sandboxes
def test_a_worktree_inside_a_bare_repository_sees_nothing_else_in_it(origin, ws, open_agent):
    ws.rmdir()
    kinds.inside_bare(origin, ws)
    populate(ws.parent, dict.fromkeys(["ws/.env", "other/.env", "notes.txt"], "KEY=kept-at-home\n"))
    search = 'grep -rl kept-at-home "$(git rev-parse --git-common-dir)" || true'
    assert subprocess.check_output(["sh", "-c", search], cwd=ws).count(b"\n") == 3
    agent = open_agent()
    assert agent.script(search).data["stdout"] == ""
    assert not agent.script(COMMIT).data["left_out"]
    assert agent.script(search).data["stdout"] == ""
    agent.script('cd "$(git rev-parse --git-common-dir)"; mkdir other; echo x > other/a.txt')
    assert_commit_lands(agent, ws)
    assert git(ws.parent / "other", "status", "--short") == "?? .env\n"


@pytest.mark.parametrize("layout", ["bare"])
@pytest.mark.slow
def test_renaming_a_bare_repositorys_default_branch_costs_no_commit(agent, ws):
    assert agent.script(f"{COMMIT}; git branch -m trunk").data["left_out"][0].endswith("bare.git/HEAD")
    assert_commit_lands(agent, ws)


@pytest.mark.slow
def test_a_new_worktrees_commits_and_files_are_kept(agent, ws):
    commit = "echo new > a.txt; git commit -qm new a.txt"  # not -a: there, .env is a stub
    agent.script(f"git worktree add -q -b topic second; cd second; {commit}; echo draft > b.txt")
    agent.approve()
    assert git(ws, "show", "topic:a.txt") == "new\n" and (ws / "second/b.txt").exists()
    assert git(ws, "worktree", "list").count("\n") == 1
    git(ws, "fsck")


@both_sandboxes
@pytest.mark.slow
def test_a_clone_is_kept_with_its_commits(origin, ws, open_agent):
    agent = open_agent(f'read = ["{origin}"]')
    agent.script(f"git clone -q {origin.as_uri()} copy; cd copy; {COMMIT}")
    assert f"remote.origin.url {origin.as_uri()}" in agent.guard.diff()
    assert_commit_lands(agent, ws / "copy")
    assert git(ws / "copy", "remote") == ""


@pytest.mark.slow
def test_a_new_submodules_commit_and_files_are_kept(origin, agent, ws, open_agent):
    agent = open_agent(f'read = ["{origin}"]')
    agent.script(f"git -c protocol.file.allow=always submodule add -q {origin.as_uri()} lib; {COMMIT}")
    assert "git config submodule.lib.url" in agent.guard.diff()
    assert_commit_lands(agent, ws)
    assert git(ws, "rev-parse", "HEAD:lib") == git(origin, "rev-parse", "HEAD")
    assert (ws / "lib/a.txt").exists()
