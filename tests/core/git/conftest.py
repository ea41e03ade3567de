import os

import pytest

from tests.support import git, need, repository

TOOLS = "/opt/agentguard-ci"  # where .ci/install puts programs

FILES = {"a.txt": "one\n", "src/b.txt": "two\n", "LICENSE": "terms\n", ".env": "KEY=kept-at-home\n"}
POLICY = """
[paths]
protected = ["LICENSE", "frozen"]
scratch = ["logs/"]  # must not catch .git/logs
[commands.sh]
decision = "allow"
any_args = true
"""


class Agent:
    """Calls through a guard on a repository that tracks a hidden and a protected file."""

    def __init__(self, guard):
        self.guard = guard

    def run(self, command):
        result = self.guard.call("run_command", {"command": command})
        assert result.data.get("exit_code") == 0, result.output
        return result

    def script(self, text):
        result = self.run(["sh", "-ec", f"echo started >&2; {text}"])
        assert result.data["stderr"].startswith("started\n"), result.output
        return result

    def write(self, path, content):
        return self.guard.call("write_file", {"path": path, "content": content})

    def staged(self):
        plan = self.guard.status()
        return {change.path for change in plan.changes} if plan else set()

    def approve(self):
        result = self.guard.approve(self.guard.status().digest)
        assert result.status == "ok", result.output


def use_git(monkeypatch, folder):
    need(f"{TOOLS}/{folder}/bin/git")
    monkeypatch.setenv("PATH", f"{TOOLS}/{folder}/bin:{os.environ['PATH']}")


def use_current_git(monkeypatch):
    use_git(monkeypatch, "git")


def use_lfs(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{TOOLS}/bin")
    need("git-lfs")


def add_submodule(root, source, path):
    repository(source, FILES)
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source), path)
    git(root, "commit", "-qm", "add a submodule")
    git(root / path, "config", "user.name", "Test")
    git(root / path, "config", "user.email", "test@example.org")


@pytest.fixture
def layout():
    return "plain"


@pytest.fixture
def backend():
    return "auto"


@pytest.fixture
def agent(ws, tmp_path, make_guard, layout, backend):
    """On `main`, in the kind of checkout that `layout` names."""
    outer = tmp_path / "outer"
    if layout == "worktree":
        repository(outer, FILES)
        git(outer, "branch", "-m", "trunk")
        git(outer, "worktree", "add", "-q", "-b", "main", str(ws))
    elif layout == "bare":
        repository(outer, FILES)
        identity = "-cuser.name=Test", "-cuser.email=test@example.org"
        git(tmp_path, "clone", "-q", "--bare", *identity, "outer", "bare.git")
        git(tmp_path / "bare.git", "worktree", "add", "-q", str(ws), "main")
    elif layout == "submodule":
        ws.rmdir()
        repository(outer, {"readme": ""})
        add_submodule(outer, tmp_path / "source", "libs/one")
        (outer / "libs/one").rename(ws)
        (ws / ".git").write_text(f"gitdir: {outer}/.git/modules/libs/one\n")
        git(outer, "config", "-f", ".git/modules/libs/one/config", "core.worktree", str(ws))
    else:
        if layout == "sha256":
            git(ws, "init", "-q", "-b", "main", "--object-format=sha256")
        repository(ws, FILES)
    if layout == "packed":
        git(ws, "gc", "-q")
        git(ws, "update-index", "--index-version=4")
    if layout == "superproject":
        add_submodule(ws, tmp_path / "source", "libs/one")
    return Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\n'))
