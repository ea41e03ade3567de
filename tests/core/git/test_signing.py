"""Where the person signs, approval does, outside the sandbox. Real git verifies the result."""

import subprocess
import tempfile

import pytest

from tests.core.git.conftest import POLICY, Agent
from tests.core.git.people import check_sound, commit, refreshed, subjects
from tests.support import approve, git, need, populate, repository, snapshot

TWO = "echo 1 > a.txt; git commit -qam one; echo 2 > a.txt; git commit -qam two; git tag -am v1 v1"


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Sets one of the person's own."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return lambda key, value: run("git", "config", "--global", key, str(value))


@pytest.fixture
def key():
    return "ssh"


@pytest.fixture
def signing(key, settings, tmp_path, monkeypatch):
    settings("commit.gpgSign", "true")
    settings("tag.gpgSign", "true")
    if key == "ssh":
        need("ssh-keygen")
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
        (tmp_path / "signers").write_text(f"test@example.org {(tmp_path / 'key.pub').read_text()}")
        settings("gpg.format", "ssh")
        settings("user.signingKey", tmp_path / "key")
        settings("gpg.ssh.allowedSignersFile", tmp_path / "signers")
        yield
        return
    need("gpg", "gpg-agent")
    with tempfile.TemporaryDirectory() as home:  # a socket's path has to be short
        monkeypatch.setenv("GNUPGHOME", home)
        run("gpg", "--batch", "--passphrase", "", "--quick-gen-key", "Test <test@example.org>", "ed25519")
        yield
        run("gpgconf", "--kill", "gpg-agent")


def verdicts(ws, revisions):
    return git(ws, "log", "--format=%G?", revisions).split()


@pytest.mark.sweep(2)
@pytest.mark.parametrize("key", ["ssh", "openpgp"])
@pytest.mark.parametrize("layout", ["plain", "sha256", "worktree"])
def test_commits_and_tags_are_signed_at_approval(agent, signing, ws):
    agent.script(f"{TWO}; echo wip > a.txt; git stash -q")
    assert "approval signs 2 commits and 1 tag" in agent.guard.diff()
    before = agent.run("git log '--format=%T %an %ad %B'").data["stdout"]
    agent.approve()
    assert verdicts(ws, "HEAD") == ["G", "G", "N"] and git(ws, "log", "--format=%T %an %ad %B") == before
    git(ws, "verify-tag", "v1")
    assert git(ws, "rev-parse", "v1^{}") == git(ws, "rev-parse", "HEAD") == git(ws, "rev-parse", "stash^")
    check_sound(ws)
    assert agent.guard.undo().status == "ok" and subjects(ws) == ["start"]


def test_replayed_commits_and_a_new_branch_are_signed_too(agent, signing, ws):
    agent.script(f"{TWO}; echo 3 > a.txt")
    mine = commit(ws, "hotfix", {"hot": "fix\n"})
    refreshed(agent)
    assert approve(agent.guard, branch="ready").status == "ok"
    assert verdicts(ws, "main..ready") == ["G"] * 3 and git(ws, "rev-parse", "ready~3").strip() == mine
    check_sound(ws)


def test_a_new_branch_is_signed_by_the_settings_for_it(agent, signing, settings, ws, tmp_path):
    settings("commit.gpgSign", "false")
    populate(tmp_path, {"release": "[commit]\ngpgSign = true\n"})
    settings("includeIf.onbranch:ready.path", "release")
    agent.write("a.txt", "1\n")
    assert approve(agent.guard, branch="ready").status == "ok" and verdicts(ws, "main..ready") == ["G"]


@pytest.mark.parametrize("command", ["'", " "])
def test_a_malformed_command_for_the_key_is_a_failure_to_sign(agent, signing, settings, command):
    settings("user.signingKey", "")
    settings("gpg.ssh.defaultKeyCommand", command)
    agent.script(TWO)
    assert approve(agent.guard).error.code == "signing_failed"


def test_what_was_fetched_is_not_signed_on_a_new_branch(signing, ws, tmp_path, make_guard):
    repository(ws, {"a": "1\n"})
    git(tmp_path, "clone", "-q", "-cuser.name=Other", "-cuser.email=other@example.org", str(ws), "fork")
    git(tmp_path / "fork", "commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "theirs")
    agent = Agent(make_guard(f'{POLICY}[sandbox]\nread = ["{tmp_path}/fork"]\n'))
    agent.script(f"git pull -q {tmp_path}/fork; echo 2 > a")
    assert approve(agent.guard, branch="ready").status == "ok"
    assert verdicts(ws, "main..ready") == ["G", "N"]


@pytest.mark.parametrize("layout", ["superproject"])
def test_a_project_names_its_submodules_signed_commit(agent, signing, ws):
    agent.script(f"(cd libs/one; {TWO}); git commit -qam bump")
    agent.approve()
    assert verdicts(ws / "libs/one", "-1") == verdicts(ws, "-1") == ["G"]
    check_sound(ws)


@pytest.mark.parametrize("branch", [None, "ready"])
@pytest.mark.parametrize(
    "fault", [("user.signingKey", "/no/such/key"), ("gpg.ssh.program", "no-such-program")]
)
def test_if_signing_fails_nothing_lands(agent, signing, settings, ws, fault, branch):
    digest = agent.script(TWO).plan.digest
    settings(*fault)
    before = snapshot(ws)
    result = agent.guard.approve(digest, branch=branch)
    assert (result.error.code, result.plan.digest) == ("signing_failed", digest) and snapshot(ws) == before


def test_the_program_is_never_the_repositorys(agent, signing, settings, ws, tmp_path):
    program = tmp_path / "program"
    populate(tmp_path, {"program": f'#!/bin/sh\ntouch {tmp_path}/ran\nexec ssh-keygen "$@"\n'})
    program.chmod(0o755)
    git(ws, "config", "gpg.ssh.program", str(program))
    commit(ws, "bare git runs it", {"f": "x"})
    (tmp_path / "ran").unlink()
    agent.script("git commit -q --allow-empty -m one")
    agent.approve()
    assert not (tmp_path / "ran").exists()
    settings("gpg.ssh.program", program)
    agent.script("git commit -q --allow-empty -m two")
    agent.approve()
    assert (tmp_path / "ran").exists() and verdicts(ws, "-2") == ["G", "G"]
