"""The person stands in a subfolder of their project."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agentguard.cli.subfolder import pattern_from_top, project_of
from tests.cli.sessions import AGENTGUARD, agentguard, transcript, wrapper
from tests.support import need, populate, repository, write

FILES = {"top.txt": "top\n", "a.txt": "outer\n", "pkg/a.txt": "inner\n", "pkg/deep/b.py": "b\n"}


@pytest.fixture
def pkg(ws, monkeypatch):
    repository(ws, FILES)
    monkeypatch.chdir(ws / "pkg")
    return ws / "pkg"


def pending():
    plan = json.loads(agentguard("status", "--json").stdout)
    return [change["path"] for change in plan["changes"]] if plan else []


def test_the_project_is_the_nearest_policy_or_state_else_the_repositorys_top(ws, pkg, make_guard):
    deep = str(pkg / "deep")
    assert project_of(deep) == str(ws)
    (pkg / "agentguard.toml").write_text("")
    assert project_of(deep) == str(pkg)
    write(make_guard(folder=deep), "new", "")
    assert project_of(deep) == deep


def test_the_home_folder_is_never_found(ws, pkg, monkeypatch):
    (ws / "agentguard.toml").write_text("")
    monkeypatch.setenv("HOME", str(ws))
    assert project_of(str(pkg)) == str(pkg)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_repository_above_is_not_the_project(ws, pkg):
    os.chown(ws / ".git", 12345, 12345)
    assert project_of(str(pkg)) == str(pkg)


def test_what_an_agent_is_given_stays_in_its_folder(pkg):
    assert agentguard("run", "cat ../top.txt").stdout == "top\n"
    assert subprocess.run([*wrapper("run"), "cat ../top.txt"], capture_output=True).returncode == 3
    assert agentguard("call", "read_file", '{"path": "../top.txt"}').exit_code == 3


def test_commands_run_here_and_take_their_paths_from_here(ws, pkg):
    edit = "sed -i s/^/x/ a.txt deep/b.py ../a.txt ../top.txt"
    assert agentguard("--policy", "dev", "run", edit).exit_code == 0
    assert agentguard("run", "--cwd", "deep", "cat b.py").stdout == "xb\n"
    assert agentguard("check", "cat ../top.txt").exit_code == 0
    for typed, shown in [
        ("a.txt", "+xinner"),
        ("../a.txt", "+xouter"),
        (":/a.txt", "+xouter"),
        ("*.py", "+xb"),
    ]:
        assert [it for it in agentguard("diff", typed).stdout.split() if it[:2] == "+x"] == [shown]
    assert agentguard("comment", f"{pkg}/a.txt:1", "Why?").exit_code == 0
    transcript("""
        $ agentguard diff pkg/a.txt
        ...no change in the plan matches...`:/`.
        [2]
        $ agentguard diff
        ...
        $ agentguard reject --hunk ../top.txt:1 --digest $DIGEST
        ...
        $ agentguard diff
        ...
        $ agentguard approve --digest $DIGEST --only . --only !deep
        ...Applied 1 change...
    """)
    assert (pkg / "a.txt").read_text() == "xinner\n" and pending() == ["a.txt", "pkg/deep/b.py"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("*.ts", r"/app/\[id\]/**/*.ts"),
        ("!../*.ts", "!/app/*.ts"),
        ("[slug].ts", r"/app/\[id\]/\[slug\].ts"),
        ("/out/", r"/app/\[id\]/out/"),
        (":/*.ts", "/**/*.ts"),
        (":/[ab].ts", "/[ab].ts"),
        ("../..", "*"),
    ],
)
def test_a_pattern_starts_where_the_person_stands(ws, typed, meant):
    assert pattern_from_top(typed, "app/[id]", str(ws)) == meant


@pytest.mark.parametrize("name", ["[id]", "[[...slug]]"])
def test_the_current_folders_name_is_no_pattern(pkg, guard, monkeypatch, name):
    (pkg / name).mkdir()
    monkeypatch.chdir(pkg / name)
    write(guard, "pkg/d/page.ts", "")
    assert agentguard("diff", "--exit-code", ".").exit_code == 0
    write(guard, f"pkg/{name}/other.ts", "")
    assert agentguard("reject", "--only", "page.ts").exit_code == 2
    assert agentguard("reject", "--only", ".").exit_code == 0
    assert pending() == ["pkg/d/page.ts"]


def test_the_commands_in_hints_work_from_here(ws, pkg):
    edit = "sed -i s/^/x/ a.txt ../a.txt && git -c user.name=a -c user.email=a@example.com commit -qam x"
    assert agentguard("--policy", "dev", "run", edit).exit_code == 0
    assert agentguard("reject", "--only", ".git").exit_code == 0
    digest = json.loads(agentguard("status", "--json").stdout)["digest"]
    with open(ws / "a.txt", "a") as held, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=held):
        refusal = agentguard("approve", "--digest", digest).stderr
    (command,) = re.findall(r"leave that out with `agentguard (.*?)`", refusal)
    assert agentguard(*shlex.split(command)).exit_code == 0
    assert pending() == ["pkg/a.txt"]


def test_a_plan_file_takes_its_paths_from_here(pkg):
    steps = [
        {"tool": "move_file", "arguments": {"source": "a.txt", "destination": "moved.txt"}},
        {"tool": "run_command", "arguments": {"command": "cp moved.txt copy.txt"}},
    ]
    assert agentguard("plan", "-", stdin=json.dumps(steps)).exit_code == 0
    assert pending() == ["pkg/a.txt", "pkg/copy.txt", "pkg/moved.txt"]


def test_the_shell_completes_the_plans_paths_from_here(pkg, guard):
    for path in ("pkg/deep/new.py", "deep.txt"):
        write(guard, path, "")
    request = {"_AGENTGUARD_COMPLETE": "bash_complete", "COMP_WORDS": "agentguard diff ", "COMP_CWORD": "2"}
    done = subprocess.run(AGENTGUARD, env=os.environ | request, capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr) == (["plain,deep/new.py"], "")


def test_exit_code_tells_whether_this_plan_changes_anything(pkg, make_guard):
    write(make_guard(plan="agents"), "theirs.txt", "")
    assert agentguard("diff", "--exit-code").exit_code == 0
    agentguard("run", "mkdir empty")
    checks = [[], ["--patch"], ["."], ["a.txt"], ["*.py"], ["misspelt.txt"]]
    assert [agentguard("diff", "--exit-code", *words).exit_code for words in checks] == [1, 1, 1, 0, 0, 2]


@pytest.mark.slow
def test_a_formatter_a_migration_and_a_makefiles_check(ws, pkg, monkeypatch):
    need("make")
    command = shlex.join(AGENTGUARD)
    formatter = "import sys; print(sys.stdin.read().expandtabs(int(open('../width').read())), end='')"
    recipe = f"check:\n\t{command} run 'python3 ../tidy.py < a.txt > new && mv new a.txt'\n"
    recipe += f"\t{command} diff --exit-code\n"
    populate(ws, {"width": "2", "tidy.py": formatter, "pkg/Makefile": recipe, "pkg/a.txt": "\tx\n"})
    monkeypatch.setenv("AGENTGUARD_POLICY", "dev")
    assert subprocess.run(["make", "check"], capture_output=True).returncode != 0
    migrate = "import sqlite3, sys; sqlite3.connect('app.db').executescript(sys.stdin.read())"
    argv = [*AGENTGUARD, "run", "--", os.path.realpath(sys.executable), "-Sc", migrate]
    subprocess.run(argv, input=b"create table u (n); insert into u values (7);", check=True)
    assert not (pkg / "app.db").exists()
    transcript("""
        $ agentguard diff
        ...
        $ agentguard approve --digest $DIGEST
        ...Applied 2 changes...
    """)
    assert (pkg / "a.txt").read_text() == "  x\n"
    with closing(sqlite3.connect(pkg / "app.db")) as database:
        assert database.execute("select n from u").fetchall() == [(7,)]
    assert subprocess.run(["make", "check"], capture_output=True).returncode == 0
