"""A branch's upstream lands. For any other setting, the review gives the command."""

import subprocess
from pathlib import Path

import pytest

from agentguard.core.git.config.text import with_values
from tests.core.git.conftest import FILES, POLICY, Agent
from tests.support import git, repository

pytestmark = pytest.mark.sweep(1)
PASSWORD = "correct" + "-horse-9041"


@pytest.fixture
def tracking(agent, ws):
    """`origin/feat` exists, and `old` tracks it."""
    git(ws, "remote", "add", "origin", "https://example.invalid/x.git")
    git(ws, "update-ref", "refs/remotes/origin/feat", "HEAD")
    git(ws, "branch", "-q", "old", "origin/feat")
    return agent


def config_file(ws):
    return ws / git(ws, "rev-parse", "--git-common-dir").strip() / "config"


def upstreams(ws):
    listed = git(ws, "for-each-ref", "--format=%(refname:short) %(upstream:short)", "refs/heads")
    return dict(line.split() for line in listed.splitlines() if len(line.split()) == 2)


def commands_in(review):
    return [line.partition(", run: ")[2] for line in review.splitlines() if ", run: " in line]


@pytest.mark.parametrize("backend", ["auto", "landlock"])
@pytest.mark.parametrize("layout", ["plain", "worktree", "submodule"])
def test_an_upstream_is_shown_lands_and_is_undone(agent, ws):
    git(ws, "config", "remote.origin.url", "https://example.invalid/x.git")
    git(ws, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    git(ws, "update-ref", "refs/remotes/origin/feat", "HEAD")
    before = config_file(ws).read_text()
    assert not agent.run("git checkout feat").data["left_out"]
    assert agent.script("git rev-parse --abbrev-ref @{u}").data["stdout"] == "origin/feat\n"
    assert "sets the upstream of feat to origin/feat" in agent.guard.diff()
    agent.approve()
    added = '[branch "feat"]\n\tremote = origin\n\tmerge = refs/heads/feat\n'
    assert config_file(ws).read_text() == before + added
    assert agent.guard.undo().status == "ok"
    assert config_file(ws).read_text() == before


@pytest.mark.parametrize(
    ("command", "expected", "says"),
    [
        ("branch -u origin/feat", {"old": "origin/feat", "main": "origin/feat"}, "of main to origin/feat"),
        ("switch -c x origin/feat", {"old": "origin/feat", "x": "origin/feat"}, "of x to origin/feat"),
        ("branch -u main old", {"old": "main"}, "sets the upstream of old to main"),
        ("branch -m old 'ne\"w'", {'ne"w': "origin/feat"}, "removes the upstream of old"),
        ("branch -d old", {}, "removes the upstream of old"),
    ],
)
@pytest.mark.slow
def test_upstreams_follow_their_branches(tracking, ws, command, expected, says):
    assert not tracking.script(f"git {command}").data["left_out"]
    assert says in tracking.guard.diff()
    tracking.approve()
    assert upstreams(ws) == expected
    assert config_file(ws).read_text().count("[branch") == len(expected)


@pytest.mark.slow
def test_a_push_sets_the_upstream(ws, make_guard):
    repository(ws, {"a.txt": "one\n"})
    git(ws, "remote", "add", "origin", "/tmp/origin.git")  # in the sandbox's own /tmp
    agent = Agent(make_guard(POLICY))
    agent.script("git init -q --bare /tmp/origin.git; git push -qu origin main")
    agent.approve()
    assert upstreams(ws) == {"main": "origin/main"}


def test_the_persons_other_settings_stay_through_approval_and_undo(tracking, ws):
    tracking.run("git switch -c x origin/feat")
    git(ws, "config", "alias.first", "status")
    assert not tracking.guard.status().conflicts
    tracking.approve()
    git(ws, "config", "alias.second", "status")
    assert "x" in upstreams(ws)
    assert tracking.guard.undo().status == "ok"
    assert git(ws, "config", "--get-regexp", r"^(alias|branch\.x)").split()[::2] == [
        "alias.first",
        "alias.second",
    ]


def test_what_the_person_sets_while_the_command_runs_stays(tracking, ws, monkeypatch):
    from agentguard.core.call import command

    def after_the_person(*arguments, **options):
        git(ws, "branch", "-q", "-u", "origin/feat", "main")
        return take_effects(*arguments, **options)

    take_effects = command.take_effects
    monkeypatch.setattr(command, "take_effects", after_the_person)
    tracking.run("git branch x origin/feat")
    tracking.approve()
    assert upstreams(ws).keys() == {"main", "old", "x"}


@pytest.mark.parametrize(
    "meanwhile", ["config branch.main.merge refs/heads/z", "config --remove-section remote.origin"]
)
@pytest.mark.slow
def test_the_same_key_or_a_lost_remote_is_a_conflict(tracking, ws, meanwhile):
    tracking.script("git branch -u origin/feat")
    git(ws, *meanwhile.split())
    before = config_file(ws).read_text()
    assert tracking.guard.approve(tracking.guard.status().digest).error.code == "changed_on_disk"
    assert config_file(ws).read_text() == before


@pytest.mark.parametrize(
    "script",
    [
        "git config branch.old.remote https://elsewhere.invalid/x; git config branch.old.merge refs/heads/y",
        "git config branch.old.pushRemote ../elsewhere",
        "git remote add new https://elsewhere.invalid/x; git config branch.old.remote new",
        "git config branch.old.mergeOptions '-s evil'",
        "git config branch.old.merge -- --upload-pack=evil",
        "git remote set-url origin https://elsewhere.invalid/x",
        "git config --remove-section remote.origin",
        "git config --add remote.origin.fetch '+refs/pull/*:refs/pull/*'",
        "git config alias.x \"!touch ran; echo '\\$(touch ran)' \\`touch ran\\`\"",
    ],
)
def test_what_cannot_land_is_given_as_a_command_that_sets_it(tracking, ws, script):
    before = config_file(ws).read_text()
    result = tracking.script(f"git commit -q --allow-empty -m kept; {script}; git config --local --list")
    assert result.data["left_out"] == [".git/config"]
    commands = commands_in(tracking.guard.diff())
    tracking.approve()
    assert (config_file(ws).read_text(), git(ws, "log", "-1", "--format=%s")) == (before, "kept\n")
    subprocess.run(["sh", "-ec", "\n".join(commands)], cwd=ws, check=True)
    assert sorted(git(ws, "config", "--local", "--list").split("\n")) == sorted(
        result.data["stdout"].split("\n")
    )
    assert not (ws / "ran").exists()


@pytest.mark.slow
def test_an_upstream_lands_beside_a_setting_that_does_not(tracking, ws):
    result = tracking.script("git branch x origin/feat; git config core.pager evil")
    assert result.data["left_out"] == [".git/config"]
    tracking.approve()
    assert "x" in upstreams(ws) and "evil" not in config_file(ws).read_text()


def test_no_command_is_given_that_the_review_would_have_to_escape(tracking):
    tracking.script("touch x; git config alias.x \"$(printf 'a\\nb')\"")
    assert "alias.x" in tracking.guard.diff() and not commands_in(tracking.guard.diff())


@pytest.mark.slow
def test_the_commands_finish_a_sparse_checkout(agent, ws):
    git(ws, "rm", "-q", "--cached", ".env")
    git(ws, "commit", "-qm", "untrack")
    agent.script("git sparse-checkout set docs; echo '*.o' >> .git/info/exclude")
    commands = commands_in(agent.guard.diff())
    agent.approve()
    subprocess.run(["sh", "-ec", "\n".join(commands)], cwd=ws, check=True)
    assert git(ws, "sparse-checkout", "list") == "docs\n"
    assert git(ws, "check-ignore", "x.o") == "x.o\n"
    assert git(ws, "status", "--short", "-uno") == "" and not (ws / "src").exists()


def test_no_credential_reaches_the_review_or_the_log(tracking, ws, state_dir):
    git(ws, "remote", "set-url", "origin", f"https://me:{PASSWORD}@example.invalid/x.git")
    git(ws, "config", "branch.old.pushRemote", f"https://me:{PASSWORD}@example.invalid/y.git")
    (ws / "token").write_text(token := "battery" + "-staple-5512")
    result = tracking.script(
        'git branch -m old new; git remote add t "https://$(cat token)@example.invalid/"'
    )
    shown = tracking.guard.call("show_plan", {}).output
    assert "upstream of new" in shown and "holds a credential" in shown
    said = result.output + shown + tracking.guard.diff()
    assert PASSWORD not in said and token not in said
    tracking.approve()
    assert PASSWORD in git(ws, "remote", "get-url", "origin")
    logs = [path for path in Path(state_dir).rglob("audit/**/*") if path.is_file()]
    assert logs and not any(PASSWORD.encode() in path.read_bytes() for path in logs)


@pytest.mark.slow
def test_a_policy_that_protects_the_configuration_holds(ws, make_guard):
    repository(ws, FILES)
    agent = Agent(make_guard(POLICY.replace('"frozen"', '".git/config"')))
    result = agent.script("git switch -qc topic --track main; git commit -q --allow-empty -m x")
    assert result.data["left_out"] == [".git/config"]
    assert ".git/refs/heads/topic" in agent.staged()


@pytest.mark.parametrize(
    "text",
    [
        "",
        '[branch "a"] merge = old ; why\n[core]\n\tbare',
        '[branch "a"]\r\n\tmerge = one\r\n\tmerge = two\r\n# note\r\n[Branch.a]\r\n\tremote = .\r\n',
        '[branch "a"]\n\tmerge = "one \\\n two"\n[alias]\n\tx = "[branch \\"a\\"] merge = no"\n',
    ],
)
def test_the_text_is_edited_as_git_would_read_it(tmp_path, text):
    changes = {"branch.a.merge": ["refs/heads/b#c"], "branch.a.description": [' two\n\t"lines\\ ']}
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.write_bytes(with_values(text, changes).encode())
    theirs.write_bytes(text.encode())
    for key, (value,) in changes.items():
        git(tmp_path, "config", "-f", "theirs", "--replace-all", key, value)
    listed = [sorted(git(tmp_path, "config", "-f", it.name, "-lz").split("\0")) for it in (ours, theirs)]
    assert listed[0] == listed[1]
