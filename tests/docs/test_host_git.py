"""What the security page says of git on the host, against a git that notes how it is started."""

import os
import shutil
import subprocess

from tests.docs.manual import page
from tests.support import approve, need, populate, repository, write


def test_git_never_runs_on_the_host(ws, make_guard, tmp_path, monkeypatch):
    need("git")
    repository(ws, {"a.txt": "one\n", ".gitignore": "*.log\n"})
    settings, included, noted = (tmp_path / name for name in ("settings", "included", "noted"))
    settings.write_text(f'[includeIf "gitdir:{ws}/"]\npath = included\n')
    included.write_text("[user]\nname = Someone\n")
    spy = f'#!/bin/sh\necho "$PWD git $*" >>"{noted}"\nexec "{shutil.which("git")}" "$@"\n'
    populate(tmp_path, {"spy/git": spy})
    (tmp_path / "spy/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/spy:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))

    guard = make_guard()
    write(guard, "a.txt", "two\n")
    assert guard.call("search_files", {"pattern": "two"}).data["matches"]
    assert not noted.exists()
    # The agent's own git is confined, so it cannot reach the notes.
    assert guard.call("run_command", {"command": "git commit -qam two"}).data["exit_code"] == 0
    assert "1 new commit" in guard.diff()
    assert approve(guard).status == guard.undo().status == "ok"

    assert not noted.exists()
    assert "agentguard never runs git on the host" in page("security.md")
    subprocess.run(["git", "version"], check=True)
    assert noted.exists()
