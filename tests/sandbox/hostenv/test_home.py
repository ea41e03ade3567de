"""What a command's home folder gets of the user's."""

import os

from agentguard.core.git import settings_for
from agentguard.sandbox.hostenv import home as private_home
from agentguard.sandbox.hostenv.settings import UserSettings
from tests.support import populate, repository


def home_files(workspace):
    return UserSettings(workspace).files | private_home.git_files(workspace, settings_for(workspace))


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


def test_a_repositorys_settings_cannot_name_a_file_to_pass_on(home, ws):
    repository(ws, {"a": ""})
    with open(ws / ".git/config", "a") as config:
        config.write("[core]\nexcludesFile = ~/.ssh/key\nattributesFile = ~/.ssh/key\n")
    assert b"decoy" not in home_files(str(ws)).values()
