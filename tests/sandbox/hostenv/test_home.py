"""What a command's home folder gets of the user's."""

import os
import shutil
import subprocess

import pytest

from agentguard.sandbox.hostenv.home import git_config, home_files
from tests.support import git, populate


def test_git_identity_follows_conditional_includes(home):
    main = '[user]\nname = A \\"B\\"\nemail = own@example.org\n[includeIf "gitdir:~/job/"]\npath = .job\n'
    populate(home, {".gitconfig": main, ".job": "[user]\nemail = job@example.org\n[credential]\nhelper = x"})
    expected = b'[user]\n\tname = "A \\"B\\""\n[user]\n\temail = "%s@example.org"\n'
    assert git_config(f"{home}/job/project") == expected % b"job"
    assert git_config(f"{home}/hobby") == expected % b"own"


@pytest.mark.parametrize(
    ("condition", "applies"),
    [
        *((f"gitdir:{it}", True) for it in ("~/job/", "job/", "~/job/**", "~/*/*/app/.git", "**/app/.git")),
        *((f"gitdir:{it}", True) for it in ("~/job/**/team/", "~/j[[:alpha:]]b/", "~/job/**/")),
        *((f"gitdir:{it}", False) for it in ("~/job", "~/job/*", "~/*/app/", "ob/", "~/JOB/", "app/.git/")),
        ("gitdir/i:~/JOB/", True),
    ],
)
def test_a_conditional_include_applies_exactly_where_git_says(home, condition, applies):
    project = home / "job/team/app"
    populate(home, {".gitconfig": f'[includeIf "{condition}"]\npath = .job\n', ".job": "[user]\nname = Job"})
    project.mkdir(parents=True)
    git(project, "init", "-q")
    assert ("user.name=Job" in git(project, "config", "--list")) == applies
    assert (b"Job" in git_config(str(project))) == applies


def test_cargos_settings_are_passed_on_only_when_they_hold_no_credential(home):
    for text, passed in (("[build]\njobs = 1", True), ("[registry]\ntoken = 'x'", False)):
        populate(home, {".cargo/config.toml": text})
        assert (".cargo/config.toml" in home_files(os.fspath(home / "ws"))) == passed


def test_the_workspace_cannot_choose_the_file_passed_on_as_gits_ignore_list(home, ws, monkeypatch):
    monkeypatch.chdir(ws)
    (ws / ".gitignore").symlink_to(home / ".ssh/key")
    (home / "ignore").symlink_to(ws / ".gitignore")
    for name, passed in (("~/.ssh/key", True), (".gitignore", False), ("~/ignore", False)):
        populate(home, {".gitconfig": f"[core]\nexcludesfile = {name}\n"})
        assert (b"decoy" in home_files(str(ws)).values()) == passed


def test_a_git_in_the_workspace_is_not_run_to_read_the_users_settings(home, ws, monkeypatch):
    populate(home, {".gitconfig": "[user]\nname = A\n"})
    populate(ws, {"bin/git": f"#!/bin/sh\n: > {ws}/ran"})
    (ws / "bin/git").chmod(0o755)
    which = shutil.which  # as on a system that keeps git in no standard folder
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None if path else which(name))
    monkeypatch.setenv("PATH", f"{ws}/bin:{os.environ['PATH']}")
    subprocess.run(["git"], check=True)
    (ws / "ran").unlink()
    settings = git_config(str(ws))
    assert not (ws / "ran").exists()
    assert b'"A"' in settings
