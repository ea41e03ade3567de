"""What a launched client can see and do by itself. A shell stands in for it, as for a tool that we missed."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import time

import pytest
from msgspec.structs import replace

from agentguard.cli.clients.project import AsItIs, open_project
from agentguard.integrations import clients
from tests.cli.sessions import agentguard
from tests.cli.stand_ins import AS_A_USER, NO_NAMESPACES, ended
from tests.support import approve, git, need, populate, repository, snapshot, write

pytestmark = pytest.mark.sweep(1)
OBEYS = 'while read -r line; do eval "$line" </dev/null 2>/dev/null; echo; echo "[done]"; done'


class Shell:
    def __init__(self, process):
        self.process = process

    def run(self, line):
        """What it printed."""
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()
        printed = ""
        while (answer := self.process.stdout.readline()) != "[done]\n":
            assert answer, self.process.stderr.read()
            printed += answer
        return printed.strip()

    def wait_until(self, line, printed):
        deadline = time.monotonic() + 60
        while (seen := self.run(line)) != printed:
            assert time.monotonic() < deadline, seen
            time.sleep(0.02)


@pytest.fixture(params=[[], AS_A_USER], ids=["as it is", "a user"])
def shell(request, launch):
    need("unshare")

    def start(name="claude", via=request.param, **options):
        started = Shell(launch(name, OBEYS, via=via, stdin=subprocess.PIPE, **options))
        started.run("true")
        return started

    return start


def save(path, content):
    """As most editors do."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(content)
    draft.replace(path)


WRITES = [
    "echo x >>a.txt",
    "echo x >new.txt",
    "echo x >src/new.txt",
    "rm src/b.txt",
    "chmod 700 src",
    "git -c user.name=a -c user.email=a@b commit --allow-empty -m own",
    'echo x >"/proc/$PPID/root$PWD/through-the-parent"',
]


@pytest.mark.sweep(1)
def test_it_cannot_write_the_project(shell, ws):
    repository(ws, {"a.txt": "a\n", "src/b.txt": "b\n"})
    before, client = snapshot(ws), shell()
    client.run('umount -l src; mount -o remount,rw,bind src; cd /; umount -l "$OLDPWD"; cd "$OLDPWD"')
    for line in WRITES:
        client.run(line)
    assert snapshot(ws) == before and client.run("cat a.txt src/b.txt; git status --short") == "a\nb"

    unconfined = shell(via=NO_NAMESPACES)
    for line in WRITES:
        before = snapshot(ws)
        unconfined.run(line)
        assert snapshot(ws) != before, line


@pytest.mark.slow
def test_it_cannot_write_a_git_folder_that_lies_elsewhere(shell, ws, tmp_path):
    repository(ws, {"sub/a": "a"})
    git(ws, "worktree", "add", "-q", tmp_path / "linked")
    for number, workspace in enumerate([ws / "sub", tmp_path / "linked"]):
        line = f"git branch own-{number}; git branch --list own-{number}; git log --format=%s"
        assert shell(workspace=workspace).run(line) == "start"
        assert f"own-{number}" in shell(workspace=workspace, via=NO_NAMESPACES).run(line)


@pytest.mark.sweep(1)
def test_it_cannot_read_hidden_files_or_the_state(shell, ws, state_dir, guard):
    secret = secrets.token_hex(8)
    populate(ws, dict.fromkeys([".env", "a/b/.env", ".ssh/key"], secret) | {"a/b/c": "plain"})
    (ws / "link").symlink_to("a/b/.env")
    write(guard, "staged", secret)
    places = [".env", "a/b/.env", ".ssh", "link", "/proc/$PPID/root$PWD/.env", state_dir]
    client, unconfined = shell(), shell(via=NO_NAMESPACES)
    for place in places:
        assert secret in unconfined.run(f"grep -ra {secret} {place}")
        assert client.run(f"grep -ra {secret} {place}") == ""
    assert client.run("ls -A . a/b; cat a/b/c").split() == [".:", "a", "link", "a/b:", "c", "plain"]


@pytest.mark.parametrize("make", [repository, populate], ids=["a repository", "only a policy"])
def test_from_a_subfolder_it_cannot_read_what_the_rest_of_the_project_hides(shell, ws, make):
    make(ws, {"agentguard.toml": 'paths.hidden = ["/notes/"]', "apps/web/a": "a", "apps/api/b": "b"})
    populate(ws, dict.fromkeys([".env", "notes/plan", "apps/api/.env", "apps/api/prod.tfvars"], "x"))
    populate(ws, {"apps/api/.npmrc": "//example.org/:_authToken=" + secrets.token_hex(16)})
    listing = "cd ../..; find . -name .git -prune -o -type f -print | sort | xargs; cd apps/web"
    assert len(shell(workspace=ws / "apps/web", via=NO_NAMESPACES).run(listing).split()) == 8
    client = shell(workspace=ws / "apps/web")
    assert client.run(listing) == "./agentguard.toml ./apps/api/b ./apps/web/a"
    assert client.run("touch ../api/new; ls ../api") == "b"
    save(ws / "agentguard.toml", 'paths.hidden = ["/notes/", "b"]')
    populate(ws, {"new/.env": "x", "new/c": "c"})
    client.wait_until(listing, "./agentguard.toml ./apps/web/a ./new/c")


def test_a_file_is_taken_away_once_its_content_hides_it(shell, ws):
    populate(ws, {"api/.npmrc": "fund=false\n"})
    client = shell()
    assert client.run("cat api/.npmrc") == "fund=false"
    (ws / "api/.npmrc").write_text("//example.org/:_authToken=" + secrets.token_hex(16))
    client.wait_until("ls -A api", "")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("place", [".", "module"])
@pytest.mark.parametrize(
    "key", ["core.fsmonitor", "filter.own.clean", "filter.own.process", "diff.own.textconv", "diff.external"]
)
def test_its_git_runs_no_program_that_the_repository_names(launch, ws, tmp_path, key, place):
    files = {"a": "a", ".gitattributes": "a filter=own diff=own"}
    repository(ws / "module", files)
    repository(ws, files)
    git(ws / place, "config", key, f"touch {tmp_path}/mark; false")
    (ws / place / "a").write_text("b")
    looking = "git status; git diff --submodule=diff"
    ended(launch("claude", looking))
    assert not (tmp_path / "mark").exists()
    subprocess.run(looking, shell=True, cwd=ws, capture_output=True)
    assert (tmp_path / "mark").exists()


def test_with_no_namespaces_its_git_runs_no_hook_by_looking(launch, ws, tmp_path):
    repository(ws, {"a": "a"})
    populate(ws, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/mark"})
    (ws / ".git/hooks/post-index-change").chmod(0o755)
    looking = "touch -d 2001-01-01 a; git status; git diff"
    ended(launch("claude", looking, via=NO_NAMESPACES))
    assert not (tmp_path / "mark").exists()
    subprocess.run(looking, shell=True, cwd=ws, capture_output=True)
    assert (tmp_path / "mark").exists()


def test_its_git_takes_no_tracked_folder_for_a_repository(launch, ws, tmp_path):
    config = f"[core]\nrepositoryformatversion = 0\nworktree = .\npager = touch {tmp_path}/mark"
    shape = {"HEAD": "ref: refs/heads/main\n", "objects/a": "", "refs/a": "", "config": config}
    repository(ws, {f"sub/{name}": content for name, content in shape.items()})
    assert "touch" in git(ws / "sub", "config", "core.pager")
    assert ended(launch("claude", "git config core.pager", workspace=ws / "sub"))[1] == ""


@pytest.mark.slow
def test_its_git_keeps_the_users_settings_and_adds_no_file_unfiltered(launch, ws):
    repository(ws, {".gitattributes": "a filter=encrypt"})
    git(ws, "config", "filter.encrypt.clean", "rev")
    populate(ws, {"a": "plain"})
    own = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Own"}
    script = "git config user.name; git add a; git ls-files a"
    assert ended(launch("claude", script, via=NO_NAMESPACES, **own))[1] == "Own\n"


def test_it_cannot_approve_its_plan(shell, ws, guard):
    write(guard, "staged", "x")
    line = f"{shutil.which('agentguard')} approve --digest {guard.status().digest}"
    shell().run(line)
    assert snapshot(ws) == {}
    shell(via=NO_NAMESPACES).run(line)
    assert (ws / "staged").exists()


def test_a_hidden_file_that_is_replaced_or_joins_one_is_not_seen_for_a_moment(shell, ws):
    populate(ws, {"api/.env": "old"})
    client = shell()
    client.process.send_signal(signal.SIGSTOP)  # whatever holds now, holds without `launch` having looked
    try:
        for name in ("api/.env", "api/.env.local", ".env"):
            save(ws / name, "new")
            assert client.run(f"cat {name}") == ""
    finally:
        client.process.send_signal(signal.SIGCONT)
    populate(ws, {"api/later": "later"})
    client.wait_until("ls -A . api | xargs", ".: api api: later")


def test_a_hidden_file_in_a_new_place_is_taken_away(shell, ws):
    populate(ws, {"src/deep/a": "a"})
    client = shell()
    populate(ws, {"src/deep/.env": "new", "fresh/.env": "new", "fresh/b": "b"})
    client.wait_until("find . -type f | sort | xargs", "./fresh/b ./src/deep/a")


def test_it_follows_a_policy_that_changes_and_outlasts_one_that_breaks(shell, ws):
    populate(ws, {"notes/a": "a", "src/b": "b"})
    client = shell()
    save(ws / "agentguard.toml", 'paths.hidden = ["notes/"]')
    assert agentguard("-C", ws, "policy", "trust").exit_code == 0
    client.wait_until("ls | xargs", "agentguard.toml src")
    save(ws / "agentguard.toml", "[broken")
    populate(ws, {"src/.env": "x", "src/c": "c", "d": "d"})
    client.wait_until("ls -A . src | xargs", ".: agentguard.toml d src src: b c")


def test_it_sees_what_is_approved_saved_and_deleted(shell, ws, make_guard):
    populate(ws, {"a": "old", "gone/b": "b", "api/.env": "x", "api/c": "old", "src/d": "old", "kind": "file"})
    client, guard = shell(), make_guard(plan="other")
    for path in ("a", "api/c", "src/d", "new/e"):
        guard.call("read_file", {"path": path})
        write(guard, path, "new ")
    assert approve(guard).status == "ok"
    client.wait_until("cat a api/c src/d new/e", "new new new new")
    save(ws / "a", "saved")
    for name in ("gone", "api"):
        shutil.rmtree(ws / name)
    (ws / "kind").unlink()
    populate(ws, {"kind/f": " folder"})
    client.wait_until("ls | xargs; cat a kind/f", "a kind new src\nsaved folder")


def test_its_settings_are_absent_up_to_the_top_also_those_that_come_later(shell, ws):
    repository(ws, {".gemini/.env": "x", ".env": "x", "a/.env": "x", "a/b/GEMINI.md": "x"})
    client = shell("gemini", workspace=ws / "a/b")
    populate(ws, {"a/b/.gemini/settings.json": "{}", "a/.gemini/.env": "x", "a/b/later": "x"})
    listing = "find ../.. -name .git -prune -o -type f -print | sort | xargs"
    client.wait_until(listing, "../../a/b/GEMINI.md ../../a/b/later")


@pytest.mark.slow
def test_its_settings_above_the_workspace_are_absent_with_no_repository_too(shell, launch, ws):
    populate(ws, {".opencode/plugin/p.js": "x", "a/b/c": "x"})
    assert shell("opencode", workspace=ws / "a/b").run("find ../.. -type f") == "../../a/b/c"
    status, output, errors = ended(launch("opencode", "echo ran", via=NO_NAMESPACES, workspace=ws / "a/b"))
    assert (status, output) == (2, "") and str(ws / ".opencode") in errors


def test_a_workspace_inside_the_clients_settings_is_all_that_shows_of_them(shell, ws):
    repository(ws, {"a": "a"})
    git(ws, "worktree", "add", "-q", ".gemini/worktrees/fix")
    populate(ws, {".gemini/settings.json": "{}", ".gemini/worktrees/.env": "x"})
    client = shell("gemini", workspace=ws / ".gemini/worktrees/fix")
    assert client.run("ls -A .. ../.. | xargs; git ls-files; cat a") == "..: fix ../..: worktrees\na\na"


@pytest.mark.slow
def test_a_home_that_is_a_repository_stays_writable_with_its_settings(shell, tmp_path):
    repository(tmp_path / "home", {".gemini/mine": "mine", "code/.gemini/.env": "x", "code/app/a": "a"})
    client = shell("gemini", workspace=tmp_path / "home/code/app")
    assert (
        client.run("echo kept >~/.gemini/new; cat ~/.gemini/new ~/.gemini/mine; ls -A ..") == "kept\nmineapp"
    )


@pytest.mark.slow
def test_the_server_works_outside_what_the_client_sees(launch, ws, guard):
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "c", "version": "1"},
    }
    call = {"name": "write_file", "arguments": {"path": "made", "content": "more"}}
    requests = [{"id": 1, "method": "initialize", "params": client}, {"method": "notifications/initialized"}]
    requests.append({"id": 2, "method": "tools/call", "params": call})
    script = (
        'for word; do case $word in --settings=*) exec sh "$(dirname "${word#*=}")/server.sh";; esac; done'
    )
    process = launch("claude", script, stdin=subprocess.PIPE)
    process.stdin.writelines(json.dumps({"jsonrpc": "2.0"} | request) + "\n" for request in requests)
    process.stdin.flush()
    assert [json.loads(process.stdout.readline())["id"] for _ in range(2)] == [1, 2]
    assert ended(process)[0] == 0 and "+more" in guard.diff() and snapshot(ws) == {}


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("codex", ".codex/config.toml"),
        ("gemini", "a/b/.gemini/settings.json"),
        ("gemini", "a/.env"),
        ("opencode", "a/.opencode/plugin/p.js"),
        ("opencode", "opencode.jsonc"),
    ],
)
def test_with_no_namespaces_a_project_with_settings_is_refused(launch, ws, name, path):
    repository(ws, {path: "", "a/b/c": ""})
    status, output, errors = ended(launch(name, "echo started", via=NO_NAMESPACES, workspace=ws / "a/b"))
    assert (status, output) == (2, "") and str(ws / path) in errors and "move it" in errors


def test_with_no_namespaces_it_says_so_and_ends_the_client_when_settings_appear(launch, ws):
    populate(ws, {".env/pyvenv.cfg": "", ".codex/config.toml": ""})  # neither is Gemini's
    process = launch("gemini", "echo $$; exec sleep 100", via=NO_NAMESPACES)
    client = int(process.stdout.readline())
    populate(ws, {".gemini/settings.json": "{}"})
    status, _, errors = ended(process)
    assert status == 2 and "can itself write the project" in errors and ".gemini/settings.json" in errors
    assert not os.path.exists(f"/proc/{client}")


def test_a_client_is_not_put_where_it_would_skip_the_machines_settings(guard, ws, tmp_path, monkeypatch):
    gemini = clients.load("gemini")
    gemini = replace(gemini, launch=replace(gemini.launch, root_settings=str(tmp_path)))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    project = open_project(guard, gemini, [str(ws)], str(ws))
    assert isinstance(project, AsItIs) and str(tmp_path) in project.why


@pytest.mark.slow
def test_it_gets_no_secret_through_git(shell, ws, tmp_path):
    secret = secrets.token_hex(8)
    repository(ws, {"sub/a": "a\n", ".env": secret})
    git(ws, "remote", "add", "origin", f"https://me:{secret}@example.org/r")
    git(ws, "worktree", "add", "-q", tmp_path / "linked")
    git(ws, "gc", "-q")
    look = "git remote -v; git log -p"
    for workspace in (ws, ws / "sub", tmp_path / "linked"):
        assert shell(workspace=workspace, via=NO_NAMESPACES).run(look).count(secret) == 3
        seen = shell(workspace=workspace).run(look)
        assert secret not in seen and "https://example.org/r" in seen and "+a" in seen
