"""A repository that a plan creates, and what is said of the git commands whose work a plan cannot keep."""

import pytest

from tests.core.git.conftest import FILES, POLICY, Agent, use_current_git, use_lfs
from tests.support import git, populate, snapshot

COMMIT = "git add -A; git commit -qm first"


@pytest.fixture
def gitconfig(tmp_path, monkeypatch):
    path = tmp_path / "gitconfig"
    path.write_text("[user]\nname = Test\nemail = test@example.org\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    return path


@pytest.fixture
def fresh(ws, make_guard, backend, gitconfig):
    """In a folder that is no repository."""
    populate(ws, FILES)
    return Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\n'))


@pytest.mark.sweep(1)
@pytest.mark.parametrize("backend", ["auto", "landlock"])
@pytest.mark.parametrize("option", ["-q", "--object-format=sha256", "--ref-format=reftable"])
def test_a_new_repository_is_committed_to_applied_and_undone(fresh, ws, option, monkeypatch):
    if "reftable" in option:
        use_current_git(monkeypatch)
    before = snapshot(ws)
    fresh.run(f"git init {option} && git add -A && git commit -qm first")
    assert not fresh.script("git config user.name Other; echo two > a.txt; git commit -qam next").data[
        "left_out"
    ]
    review = fresh.guard.diff()
    assert "new repository, on main" in review and "2 new commits on main" in review
    assert "+\tname = Other" in review and "NOT shown" not in review
    assert snapshot(ws) == before
    fresh.approve()
    assert git(ws, "log", "--format=%s %an") == "next Other\nfirst Test\n"
    assert git(ws, "status", "--short") == "?? .env\n"
    git(ws, "fsck", "--strict")
    assert fresh.guard.undo().status == "ok"
    assert snapshot(ws) == before
    assert fresh.guard.undo(redo=True).status == "ok"
    git(ws, "fsck", "--strict")


def test_a_large_file_is_committed_to_it(fresh, ws, monkeypatch):
    use_lfs(monkeypatch)
    git(ws, "lfs", "install", "--skip-repo")
    fresh.script(f"git init; git lfs track '*.psd'; echo big > logo.psd; {COMMIT}")
    fresh.approve()
    assert "logo.psd" in git(ws, "lfs", "ls-files")
    git(ws, "lfs", "fsck")


def test_undo_keeps_a_repository_that_has_gained_something(fresh, ws):
    fresh.script(f"git init; {COMMIT}")
    fresh.approve()
    git(ws, "branch", "mine")
    assert fresh.guard.undo().error.code == "changed_on_disk"
    git(ws, "fsck", "--strict")


def test_once_applied_its_configuration_is_protected(fresh):
    fresh.run("git init")
    fresh.approve()
    assert fresh.script("git config user.name Other").data["left_out"] == [".git/config"]
    assert fresh.staged() == set()


def test_a_file_tool_cannot_write_its_configuration(fresh):
    assert fresh.write(".git/config", "[core]\n").error.code == "protected_path"
    fresh.run("git init")
    assert fresh.guard.call("read_file", {"path": ".git/config"}).status == "ok"
    assert fresh.write(".git/config", "[core]\n").error.code == "protected_path"


NOT_INERT = [
    ("git config core.fsmonitor ./watch", "core.fsmonitor"),
    ("git config core.hooksPath hooks", "core.hookspath"),
    ("git config merge.x.driver ./drive", "merge.x.driver"),
    ("git config include.path ../more", "include.path"),
    ("git config filter.lfs.clean 'git-lfs clean -- %f'", "filter.lfs.clean"),
    ("git remote add origin ../other", "remote.origin.url"),
]


@pytest.mark.parametrize(("script", "says"), NOT_INERT)
def test_it_is_kept_without_what_is_not_inert(fresh, ws, script, says):
    assert says in fresh.script(f"git init; {COMMIT}; {script}").output
    assert f"git config --file {ws}/.git/config {says}" in fresh.guard.diff()
    fresh.approve()
    assert says not in git(ws, "config", "--list", "--local")
    assert git(ws, "log", "--format=%s") == "first\n"


def test_one_with_its_work_tree_elsewhere_is_left_out(fresh):
    assert "core.worktree" in fresh.script("git init; touch beside; git config core.worktree ..").output
    assert fresh.staged() == {"beside"}


@pytest.mark.parametrize(("script", "says"), NOT_INERT)
def test_a_later_command_cannot_add_to_it_what_is_not_inert(fresh, script, says):
    fresh.run("git init")
    digest = fresh.guard.status().digest
    assert says in fresh.script(script).output
    assert fresh.guard.status().digest == digest


def test_no_hook_comes_with_it(fresh, ws):
    result = fresh.script("git init; echo true > .git/hooks/pre-commit")
    assert ".git/hooks/pre-commit" in result.data["left_out"]
    assert ".git/hooks/pre-commit" in fresh.guard.diff() and "sample hooks" in fresh.guard.diff()
    fresh.approve()
    assert not list((ws / ".git/hooks").iterdir())


def test_it_borrows_no_objects(fresh):
    result = fresh.script("git init; echo ../../o > .git/objects/info/alternates")
    assert ".git/objects/info/alternates" in set(result.data["left_out"]) - fresh.staged()


def test_the_users_folder_of_hooks_is_protected_in_it(fresh, gitconfig):
    git(gitconfig.parent, "config", "--global", "core.hooksPath", "hooks")
    result = fresh.script("git init; mkdir hooks; echo true > hooks/pre-commit")
    assert "hooks/pre-commit" in result.data["left_out"]


def test_the_users_template_is_said_to_be_missing(fresh, gitconfig):
    git(gitconfig.parent, "config", "--global", "init.templateDir", "~/template")
    assert "init.templatedir was not honoured" in fresh.run("git init").output


def test_its_commits_are_checked_as_any_others(fresh):
    assert (
        "would change LICENSE" in fresh.script(f"git init; echo x > LICENSE; {COMMIT}; touch beside").output
    )
    assert fresh.staged() == {"beside"}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("backend", ["auto", "landlock"])
def test_one_inside_another_can_be_moved_and_removed_again(agent, gitconfig):
    agent.script(f"git init one; cd one; touch x; {COMMIT}")
    assert not agent.script("mv one two").data["left_out"]
    assert "in two: 1 new commit on main" in agent.guard.diff()
    assert not agent.script("rm -rf two").data["left_out"]
    assert agent.staged() == set()


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("git config pull.rebase true", ".git/config"),
        ("git remote add origin ../other", ".git/config"),
        ("echo '*.o' >> .git/info/exclude", ".git/info/exclude"),
        ("git worktree add -q second", "cannot add a worktree"),
        ("git clone -q --no-hardlinks . copy", "files are kept, but the content of .env"),
        ("git gc -q", "never changed or removed"),
    ],
)
def test_what_cannot_be_kept_is_said_to_the_agent_and_the_reviewer(agent, ws, command, says):
    assert says in agent.script(command).output
    agent.write("later.txt", "x")
    assert says in agent.guard.diff()
    agent.approve()
    git(ws, "fsck", "--strict")
    agent.write("next.txt", "x")
    assert says not in agent.guard.diff()


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_what_it_tracks_is_not_scratch(fresh, ws, algorithm):
    populate(ws, {"logs/kept.txt": "one\n"})
    fresh.script(f"git init -q --object-format={algorithm}; git add -f logs")
    fresh.script("echo two > logs/kept.txt; touch logs/other.txt")
    assert {"logs/kept.txt", "logs/other.txt"} <= fresh.staged()


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_scratch_that_a_command_commits_lands_with_the_commit(agent, ws):
    agent.script("mkdir logs; echo one > logs/a.txt; chmod +x logs/a.txt")
    agent.script("ln -s a.txt logs/b; git add -f logs; git commit -qm logs")
    agent.approve()
    assert (ws / "logs/b").read_text() == "one\n"
    assert git(ws, "status", "--short") == ""
    assert git(ws, "ls-files", "logs").split() == ["logs/a.txt", "logs/b"]
