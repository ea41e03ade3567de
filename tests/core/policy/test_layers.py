"""What a project hides or protects holds from any subfolder, and under any other policy."""

import json
import os
import subprocess
import sys

import pytest

from agentguard import Guard
from tests.support import git, populate, repository, run, write

WORD = "mauve" + "heron"
POLICY = """extends = ["default"]
[paths]
hidden = ["/data/private.txt", "vault/"]
protected = ["/data/terms.txt"]
"""


@pytest.fixture
def project(ws):
    populate(ws, {"data/private.txt": WORD, "data/terms.txt": "terms", "data/deep/private.txt": "plain"})
    return ws


def read(guard, path):
    result = guard.call("read_file", {"path": path})
    return result.error.code if result.error else "read"


@pytest.mark.parametrize(
    ("folder", "policy"),
    [
        ("data", None),
        ("data", "dev"),
        ("", "dev"),
        ("", "namespaces"),
        ("data", "landlock"),
        ("", "landlock"),
    ],
)
@pytest.mark.slow
def test_with_no_trust(project, tmp_path, folder, policy):
    if policy in ("namespaces", "landlock"):  # a file that tries to lift the rules, on that backend
        backend, policy = policy, tmp_path / "opening.toml"
        lines = '[paths]\nhidden = ["!private.txt"]\nprotected = ["!terms.txt"]'
        policy.write_text(f'extends = ["dev"]\n{lines}\n[sandbox]\nbackend = "{backend}"')
    inner = "" if folder else "data/"
    with Guard(project / folder, policy) as guard:
        assert read(guard, f"{inner}private.txt") == "read"
        assert WORD in run(guard, "grep -r mauve .").data["stdout"]

        populate(project, {"agentguard.toml": POLICY})
        refusal = guard.call("read_file", {"path": f"{inner}private.txt"}).error
        assert refusal.code == "hidden_path" and f"{project}/agentguard.toml" in refusal.message
        assert run(guard, "grep -rl mauve .").data["stdout"] == ""
        assert read(guard, f"{inner}deep/private.txt") == "read"
        assert read(guard, f"{inner}terms.txt") == "read"
        refusal = write(guard, f"{inner}terms.txt", "mine").error
        assert refusal.code == "protected_path" and f"{project}/agentguard.toml" in refusal.message
        run(guard, f"cp {inner}deep/private.txt {inner}terms.txt")
        assert guard.status() is None


@pytest.mark.parametrize(
    ("folder", "argv", "variables"),
    [
        ("data", ["ag-read", "private.txt"], {}),
        ("data", ["agentguard", "run", "--", "cat", "private.txt"], {}),
        (".", ["ag-read", "data/private.txt"], {"AGENTGUARD_POLICY": "dev"}),
        (".", ["agentguard", "--policy", "dev", "run", "--", "grep", "-r", "mauve", "."], {}),
        ("data", ["agentguard", "--policy", "dev", "wrap", "grep", "-r", "mauve", "."], {}),
        ("data", ["agentguard", "try", "--", "grep", "-r", "mauve", "."], {}),
    ],
)
def test_in_each_front_end(project, folder, argv, variables):
    def printed():
        environment = os.environ | variables
        done = subprocess.run(
            argv, cwd=project / folder, env=environment, input="", capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr
        return done.stdout

    assert WORD in printed()
    populate(project, {"agentguard.toml": POLICY})
    assert WORD not in printed()


def test_a_workspace_in_a_hidden_folder_is_refused(project):
    populate(project, {"agentguard.toml": POLICY, "vault/inner/a.txt": WORD})
    with Guard(project / "vault/inner") as guard:
        assert read(guard, "a.txt") == run(guard, "ls").error.code == "hidden_path"


@pytest.mark.parametrize("readable", ["../data", "..", "../.."])
def test_a_readable_folder_is_no_way_round(project, tmp_path, readable):
    populate(tmp_path, {"p.toml": f'extends = ["dev"]\n[paths]\nreadable = ["{readable}"]', "ws/app/a": ""})
    with Guard(project / "app", tmp_path / "p.toml") as guard:
        assert WORD in run(guard, "grep -r mauve ../data").data["stdout"]
        populate(project, {"agentguard.toml": POLICY})
        assert read(guard, "../data/private.txt") == "hidden_path"
        assert read(guard, "../data/terms.txt") == "read"
        assert WORD not in run(guard, "grep -r mauve ../data").data["stdout"]


def test_another_project_that_is_readable_keeps_its_own_files_hidden(project, tmp_path):
    populate(tmp_path, {"p.toml": '[paths]\nreadable = ["../ws"]', "other/a": ""})
    with Guard(tmp_path / "other", tmp_path / "p.toml") as guard:
        assert read(guard, "../ws/data/private.txt") == "read"
        populate(project, {"agentguard.toml": POLICY})
        assert read(guard, "../ws/data/private.txt") == "hidden_path"


def test_the_repository_above_withholds_what_its_project_hides(project):
    repository(project, {"app/a": ""})
    with Guard(project / "app", "dev") as guard:
        assert WORD in run(guard, "git log -p").data["stdout"]
    populate(project, {"agentguard.toml": POLICY})
    with Guard(project / "app", "dev") as guard:
        seen = run(guard, "git log -p | rev").data["stdout"]
        assert "data/private.txt"[::-1] in seen and WORD[::-1] not in seen


def test_in_a_worktree_inside_the_project_its_patterns_mean_the_same_paths(project):
    repository(project, {"a": ""})
    git(project, "worktree", "add", "-q", ".client/trees/one")
    populate(project, {"agentguard.toml": POLICY.replace("protected = [", 'protected = [".client/", ')})
    for folder, inner in (("", "data/"), ("data", "")):
        with Guard(project / ".client/trees/one" / folder) as guard:
            assert read(guard, f"{inner}private.txt") == "hidden_path"
            assert write(guard, "new", "").status == "pending"


def test_a_layer_allows_nothing(project):
    opening = 'extends = ["dev"]\n[approvals]\nwrite = "allow"\n[paths]\nhidden = ["!.env", "!prod.env"]'
    populate(project, {"agentguard.toml": opening, "data/.env": WORD, "data/prod.env": WORD})
    with Guard(project / "data") as guard:
        assert read(guard, ".env") == read(guard, "prod.env") == "hidden_path"
        assert run(guard, "rm terms.txt").error.code == "command_denied"
        assert write(guard, "a", "a").status == "pending"


def test_a_file_that_a_layer_extends_is_protected(project):
    populate(project, {"agentguard.toml": 'extends = ["data/team.toml"]', "data/team.toml": POLICY})
    with Guard(project / "data", "dev") as guard:
        assert write(guard, "team.toml", "").error.code == "protected_path"


def test_what_a_layer_comes_to_protect_is_not_applied(project):
    with Guard(project / "data") as guard:
        write(guard, "terms.txt", "mine")
        digest = guard.status().digest
        populate(project, {"agentguard.toml": POLICY})
        assert guard.approve(digest).error.code == "protected_path"


def test_a_broken_layer_stops_everything_and_is_named(project):
    populate(project, {"agentguard.toml": POLICY + "hiden = 1"})
    with Guard(project / "data", "dev") as guard:
        error = guard.call("read_file", {"path": "private.txt"}).error
        assert error.code == "invalid_policy" and f"{project}/agentguard.toml" in error.message


def agentguard(folder, *argv):
    command = [sys.executable, "-m", "agentguard", "-C", folder, *argv]
    return subprocess.run(command, capture_output=True, text=True, input="")


def is_trusted(folder):
    error = json.loads(agentguard(folder, "call", "list_files", "{}").stdout)["error"]
    assert error is None or error["code"] == "untrusted_policy"
    return error is None


def test_the_first_trust_shows_what_goes_beyond_default(ws):
    populate(
        ws,
        {
            "agentguard.toml": 'extends = ["dev", "team.toml"]\n[approvals]\nread = "ask"\n'
            '[paths]\nhidden = ["/mine", "!.env"]\n[commands.terraform]\ndecision = "deny"\n'
            '[commands.git.subcommands.push]\nsecrets = ["GIT_LOGIN"]\n[commands.make]\nunsandboxed = true',
            "team.toml": '[network]\nallow = ["example.org"]\n[tools]\nmodules = ["our_tools"]'
            "\n[limits]\njobs = 1",
        },
    )
    shown = agentguard(ws, "policy", "trust").stdout
    wider = ("dev.toml", "approvals.shell", "!.env", "GIT_LOGIN", "unsandboxed", "example.org", "our_tools")
    assert [word for word in wider if word not in shown] == []
    assert [word for word in ("approvals.read", "/mine", "terraform", "jobs") if word in shown] == []


@pytest.mark.slow
def test_worktrees_share_trust_in_the_same_content(ws, tmp_path):
    repository(ws, {"agentguard.toml": POLICY})
    one, two, clone = (tmp_path / name for name in ("one", "two", "clone"))
    for tree in (one, two):
        git(ws, "worktree", "add", "-q", tree)
    git(ws, "clone", "-q", ws, clone)
    assert not is_trusted(ws)
    agentguard(one, "policy", "trust")
    assert is_trusted(ws) and not is_trusted(clone)
    git(ws, "worktree", "remove", one)
    assert is_trusted(ws) and is_trusted(two)
    populate(two, {"agentguard.toml": 'extends = ["dev"]'})
    assert not is_trusted(two)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("claim", ["to be its worktree", "to have it as a worktree"])
def test_an_archive_cannot_claim_another_folders_trust(ws, tmp_path, claim):
    repository(ws, {"agentguard.toml": POLICY})
    agentguard(ws, "policy", "trust")
    forged = {".git": f"gitdir: {ws}/.git\n"}
    if claim == "to have it as a worktree":
        forged = {".git/worktrees/a/gitdir": f"{ws}/.git\n", ".git/worktrees/a/commondir": "../..\n"}
    populate(tmp_path / "archive", forged | {"agentguard.toml": POLICY})
    assert is_trusted(ws) and not is_trusted(tmp_path / "archive")
