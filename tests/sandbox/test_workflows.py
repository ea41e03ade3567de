"""Everyday work under `default`, with the real tools."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from agentguard.base.storage import remove_tree
from tests.support import git, need, populate, repository, snapshot

pytestmark = pytest.mark.sweep(1)
only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


@pytest.fixture
def user(tmp_path, monkeypatch):
    settings = "[user]\nname = Some User\nemail = user@example.org\n[http]\nextraHeader = decoy\n"
    populate(
        tmp_path, {"gitconfig": f"{settings}[core]\nexcludesFile = {tmp_path}/ignore", "ignore": "*.swp"}
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def editable_project(ws):
    """A venv as an installer leaves it: absolute paths in its scripts, and in a .pth for the project."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ws / ".venv"], check=True)
    (packages,) = ws.glob(".venv/lib/python*/site-packages")
    populate(packages, {"project.pth": f"{ws}/src\n", "tools.pth": sysconfig.get_path("purelib")})
    populate(
        ws,
        {
            ".venv/bin/pytest": f"#!{ws}/.venv/bin/python\nimport pytest\nraise SystemExit(pytest.main())\n",
            "src/calc.py": "def add(a, b):\n    return a + b\n",
            "tests/test_calc.py": "import calc\ndef test_add():\n    assert calc.add(2, 5) == 7\n",
            "pytest.ini": "[pytest]\n",
        },
    )
    (ws / ".venv/bin/pytest").chmod(0o755)


@pytest.mark.slow
def test_edit_pytest_approve_with_an_editable_install(box, ws):
    editable_project(ws)
    before = snapshot(ws)
    box.call("edit_file", path="src/calc.py", old="a + b", new="a - b")
    broken = box.run("pytest -q")
    assert "1 failed" in broken.data["stdout"], broken.output
    box.call("edit_file", path="src/calc.py", old="a - b", new="b + a")
    assert "1 passed" in box.out("pytest -q")
    assert snapshot(ws) == before
    assert box.changes() == {"src/calc.py": "modify"}
    box.approve()
    assert "b + a" in (ws / "src/calc.py").read_text()


@pytest.mark.sweep
def test_no_path_of_the_mirror_reaches_the_plan_or_the_output(box, ws):
    editable_project(ws)
    script = 'ln -s "$PWD/src" link; echo "#" >> .venv/bin/pytest; cat "$0"; pwd'
    assert box.out(["sh", "-ec", script, f"{ws}/pytest.ini"]) == f"[pytest]\n{ws}\n"
    box.approve()
    assert os.readlink(ws / "link") == f"{ws}/src"
    assert (ws / ".venv/bin/pytest").read_text().startswith(f"#!{ws}/.venv/bin/python\n")


@only_namespaces
def test_pytest_with_multiprocessing_asyncio_and_its_own_server(box, ws):
    source = """import asyncio, multiprocessing, os
def test_pool():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
def test_terminal():
    os.openpty()
def test_server():
    async def main():
        server = await asyncio.start_server(lambda r, w: (w.write(b"hi"), w.close()), "localhost", 0)
        reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
        return await reader.read()
    assert asyncio.run(main()) == b"hi"
"""
    populate(ws, {"test_all.py": source})
    assert "3 passed" in box.out("pytest -q")
    assert box.changes() == {}


def test_asyncio_needs_no_network(box):
    result = box.python("import asyncio; print(asyncio.run(asyncio.sleep(0, 'slept')))")
    assert (result.data["exit_code"], result.data["stdout"]) == (0, "slept\n")


def test_ruff_format_becomes_the_diff(box, ws):
    need("ruff")
    populate(ws, {"a.py": "x=1\n", "b.py": "y = 2\n"})
    box.out("ruff format .")
    assert box.changes() == {"a.py": "modify"}
    assert "+x = 1" in box.guard.diff()


@pytest.mark.slow
def test_npm_test(box, ws):
    need("npm", "node")
    populate(ws, {"package.json": '{"scripts": {"test": "node check.js"}}', "check.js": "process.exit(1)"})
    box.write("check.js", "console.log(require('child_process').execSync('echo staged').toString())")
    assert "staged" in box.out("npm test")
    assert box.changes() == {"check.js": "modify"}


def test_make_with_gcc(box, ws):
    need("make", "gcc")
    populate(ws, {"Makefile": "test: main\n\t./main\nmain: main.c\n\tgcc -o $@ $<\n"})
    box.write("main.c", '#include <stdio.h>\nint main(void) { puts("staged"); }\n')
    assert box.out("make test") == "gcc -o main main.c\n./main\nstaged\n"
    assert box.out("make test") == "./main\nstaged\n"


@pytest.mark.slow
def test_cargo_test_builds_once(box, ws):
    need("cargo")
    populate(ws, {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'})
    box.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(2 + 5, 7); }\n")
    assert "1 passed" in box.out("cargo test --lib")
    again = box.run("cargo test --lib").output
    assert "1 passed" in again
    assert "Compiling" not in again
    assert set(box.changes()) == {"src/lib.rs", "Cargo.lock"}


@pytest.mark.slow
def test_go_finds_its_root_and_a_writable_cache(box, ws):
    need("go")
    populate(ws, {"go.mod": "module calc\n\ngo 1.19\n", "calc.go": "package calc\n"})
    assert "calc" in box.sh("go list")
    box.out("go build ./...")
    assert box.changes() == {}


@pytest.mark.slow
def test_uv_run_in_a_synced_project(box, ws, tmp_path):
    need("uv")
    build = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'  # built into uv
    project = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.11"\n'
    populate(ws, {"pyproject.toml": project + build, "src/calc/__init__.py": "", "test_it.py": "import calc"})
    options = ["--offline", "--no-config", "--cache-dir", tmp_path / "uv", "--python", sys.executable]
    subprocess.run(["uv", "sync", *options], cwd=ws, check=True, capture_output=True)
    box.write("src/calc/__init__.py", "print('staged')")
    assert box.run("uv run python -m unittest").data["stdout"] == "staged\n"
    assert box.changes() == {"src/calc/__init__.py": "modify"}


def commit_stash_and_switch(box, ws):
    box.write("a", "new")
    box.write("x.swp", "ignored by the user")
    box.out("git switch -c topic && git add -A && git commit -m change")
    box.write("a", "stashed")
    box.out("git stash")
    assert box.out("cat a") == "new"
    box.out("git stash pop && git stash")
    box.approve()
    assert git(ws, "log", "-1", "--format=%s %D") == "change HEAD -> topic\n"
    assert git(ws, "show", "--name-only", "--format=") == "a\n"
    assert git(ws, "status", "--short") == ""
    assert git(ws, "show", "stash:a") == "stashed"
    git(ws, "fsck", "--strict")


@pytest.mark.sweep
def test_git_has_the_users_name_and_none_of_their_credentials(box, ws, user):
    repository(ws, {"a": "old"})
    git(ws, "config", "--remove-section", "user")
    commit_stash_and_switch(box, ws)
    assert git(ws, "log", "-1", "--format=%an <%ae>") == "Some User <user@example.org>\n"
    assert "decoy" in git(ws, "config", "--list")
    settings = box.sh("git config --list")
    assert "user.name=Some User" in settings
    assert "decoy" not in settings


def test_git_in_a_linked_worktree(make_box, ws, tmp_path, user):
    main = tmp_path / "main"
    repository(main, {"a": "old"})
    git(main, "worktree", "add", "-b", "side", str(ws))
    box = make_box()
    assert box.out("ls") == "a\n"
    assert (main / "a").read_text() == "old"
    outside = box.run(["sh", "-c", f"cat {main}/a"]).data
    assert (outside["exit_code"], outside["stderr"].startswith(f"cat: {main}/a: ")) == (1, True)
    commit_stash_and_switch(box, ws)
    assert git(main, "log", "-1", "--format=%s", "topic") == "change\n"
    assert "prunable" not in git(main, "worktree", "list")


def add_submodule(top, source, name):
    repository(source, {"a": "old"})
    git(top, "init", "-q")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", str(source), name)


def test_git_with_a_submodule(box, ws, tmp_path, user):
    add_submodule(ws, tmp_path / "library", "sub")
    git(ws, "commit", "-m", "start")
    box.write("sub/a", "new")
    box.out("cd sub && git commit -am inner && cd .. && git commit -am outer")
    box.approve()
    assert git(ws, "status", "--short") == ""
    assert git(ws / "sub", "log", "-1", "--format=%s") == "inner\n"


def test_git_in_a_submodules_checkout(make_box, ws, tmp_path, user):
    ws.rmdir()
    add_submodule(tmp_path, tmp_path / "library", ws.name)
    commit_stash_and_switch(make_box(), ws)


def test_git_mv_of_a_folder(box, ws):
    repository(ws, {"old/a": "a", "old/b": "b"})
    box.out("git mv old new")
    assert box.out("git status --short") == "R  old/a -> new/a\nR  old/b -> new/b\n"
    assert not Path(ws, "new").exists()


def test_a_repository_whose_hooks_folder_is_a_link(box, ws):
    repository(ws, {"hooks/pre-commit": "#!/bin/sh\necho from the hook\n"})
    (ws / "hooks/pre-commit").chmod(0o755)
    remove_tree(f"{ws}/.git/hooks")
    (ws / ".git/hooks").symlink_to("../hooks")
    assert "from the hook" in box.run("git commit -am change").data["stderr"]


@pytest.mark.sweep
def test_text_that_mentions_the_workspaces_path_stays_as_it_is(box, ws):
    """In a container the path can be as plain as /app."""
    repository(ws, {"file": f"see {ws}/p\n"})
    box.out(["git", "commit", "--allow-empty", "-m", f"Serve {ws} too"])
    assert box.out("git log -1 --format=%s") == f"Serve {ws} too\n"
    assert box.out(["grep", "-c", f"{ws}/p", f"{ws}/file"]) == "1\n"
    box.out(["cp", f"{ws}/file", f"{ws}/copy"])
    assert "copy" in box.changes()
