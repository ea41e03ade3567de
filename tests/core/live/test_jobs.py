"""A job follows the plan and the workspace while it runs."""

import os
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard
from agentguard.core.apply import swap
from agentguard.core.call.jobs import find
from agentguard.core.live.check_out import CheckOut
from tests.core.apply.test_read_only import AS_ANYONE
from tests.support import approve, eventually, git, populate, repository, run, session_of, snapshot, write

# Runs each line that reaches it on the job's loopback, and answers with what that printed.
SERVER = """
import socket, subprocess
with socket.create_server(("127.0.0.1", 4000)) as server:
    print("ready", flush=True)
    while True:
        with server.accept()[0] as asker:
            line = asker.recv(4096)
            asker.sendall(subprocess.run(line, shell=True, stdout=-1, stderr=-2).stdout)
"""
ASK = """
import socket, sys
with socket.create_connection(("127.0.0.1", 4000)) as server:
    server.sendall(sys.argv[1].encode())
    print(server.makefile().read(), end="")
"""
TREE = "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\n' | sort;"
TREE += " grep -r --exclude-dir=.git '' | sort"


class Served:
    """A job, and a way to run a shell's line inside it."""

    def __init__(self, guard):
        self.guard = guard
        job = guard.call("run_command", {"command": ["python3", "-Sc", SERVER], "background": True}).data[
            "job"
        ]
        self.run = find(session_of(guard), job).run
        eventually(lambda: "ready" in guard.call("check_job", {"job": job}).data["stdout"])

    def __call__(self, line):
        return run(self.guard, ["python3", "-Sc", ASK, line]).data["stdout"]


@pytest.fixture
def guard(make_guard, ws):
    populate(ws, {"a": "old\n", "dir/b": "b\n", ".env": "KEY=hidden-value\n"})
    return make_guard("", "dev")


def save_by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


def test_each_change_to_the_plan_is_there_when_its_call_returns(guard, ws, make_guard):
    before, inside, person = snapshot(ws), Served(guard), make_guard("", "dev")
    run(guard, "echo new > a; rm -r dir; mkdir made; ln -s a made/link")
    assert inside(TREE) == run(guard, TREE).data["stdout"] and inside("cat a") == "new\n"
    write(guard, "a", "newer\n")
    assert inside("cat a") == "newer\n" and not inside.run.is_behind()
    person.rewind(1)
    assert inside("cat a") == "new\n"
    person.reject()
    assert inside("cat a dir/b; ls -A") == "old\nb\na\ndir\n" and snapshot(ws) == before
    person.restore()
    approve(person)
    person.undo()
    assert inside("cat a dir/b; ls -A") == "old\nb\na\ndir\n"


PERSON = {
    "a save": "echo mine >a",
    "a save by rename": "echo mine >a.new; mv a.new a",
    "a new file": "echo mine >absent",
    "a deletion": "rm a",
    "a file moved": "mv a moved",
    "two files exchanged": "mv a c; mv dir/b a; mv c dir/b",
    "a new mode": "chmod +x a",
    "a new folder": "mkdir -p new/deep; echo mine >new/deep/x",
    "a folder removed": "rm -r dir",
    "a folder made anew": "rm -r dir; mkdir dir; echo mine >dir/c",
    "a folder moved": "mv dir moved",
    "a folder for a file": "rm a; mkdir a; echo mine >a/x",
    "a file for a folder": "rm -r dir; echo mine >dir",
    "what git ignores": "cd out; for n in $(seq 150); do echo mine >new; mv new $n; done",
}


@pytest.mark.parametrize("script", PERSON.values(), ids=PERSON)
def test_it_follows_the_person(guard, ws, script):
    populate(ws, {".gitignore": "out/\n", **{f"out/{number}": "old\n" for number in range(151)}})
    inside = Served(guard)
    inside(f"{TREE}; cat absent")  # so that the kernel has it all cached
    subprocess.run(["sh", "-ec", script], cwd=ws, check=True)
    wanted = run(guard, TREE).data["stdout"]
    eventually(lambda: inside(TREE) == wanted)
    append = "for f in $(find . -type f); do echo $f >>$f; done"
    assert inside(f"{append}; {TREE}") == run(guard, f"{append}; {TREE}").data["stdout"]


def test_a_save_is_merged_with_the_plans_change(guard, ws):
    populate(ws, {"a": "1\n2\n3\n"})
    inside = Served(guard)
    write(guard, "a", "plan\n2\n3\n")
    save_by_rename(ws / "a", "1\n2\nmine\n")
    eventually(lambda: inside("cat a") == "plan\n2\nmine\n")
    save_by_rename(ws / "a", "mine\n2\nmine\n")
    eventually(lambda: inside("cat a") == "<<<<<<< mine\nmine\n=======\nplan\n>>>>>>> plan\n2\nmine\n")


def test_a_file_that_grows_while_it_is_pushed_does_not_become_the_jobs_own(guard, ws, monkeypatch):
    inside, rest = Served(guard), ["3\n", "2\n"]

    def as_the_person_writes_on(step, *args, **options):
        step(*args, **options)
        with open(ws / "new", "a") as file:
            file.write(rest.pop() if rest else "")

    for name in ("prepare", "clean"):
        monkeypatch.setattr(swap, name, partial(as_the_person_writes_on, getattr(swap, name)))
    (ws.parent / "new").write_text("1\n")
    (ws.parent / "new").rename(ws / "new")
    eventually(lambda: inside("cat new") == "1\n2\n3\n", 20)


def test_a_name_that_comes_and_goes_between_two_looks_does_not_stay(guard, ws, monkeypatch):
    inside, show, shown = Served(guard), CheckOut.show, []

    def while_it_is_back(*args, **options):
        monkeypatch.setattr(CheckOut, "show", show)
        (ws / "a").write_text("briefly\n")
        shown.append(show(*args, **options))
        (ws / "a").unlink()
        return shown[0]

    monkeypatch.setattr(CheckOut, "show", while_it_is_back)
    (ws / "a").unlink()
    eventually(lambda: shown and inside("ls") == "dir\n", 15)


def test_it_follows_by_scanning_where_there_are_no_watches(guard, ws):
    guard.status()
    session_of(guard).workspace.drift.close()
    inside = Served(guard)
    inside("cat dir/b")
    save_by_rename(ws / "dir/b", "mine\n")
    eventually(lambda: inside("cat dir/b") == "mine\n")


WATCH = """
import ctypes, os
c = ctypes.CDLL(None)
fd = c.inotify_init()
c.inotify_add_watch(fd, b".", 0x3c0)
print("ready", flush=True)
while b"a\\0" not in os.read(fd, 4096)[16:]:
    pass
"""


@pytest.mark.parametrize("change", ["edit", "save", "deletion"])
def test_a_watcher_inside_hears_of_it(guard, ws, change):
    job = guard.call("run_command", {"command": ["python3", "-Sc", WATCH], "background": True}).data["job"]
    eventually(lambda: "ready" in guard.call("check_job", {"job": job}).data["stdout"])
    acts = {"edit": lambda: write(guard, "a", "new\n"), "save": lambda: save_by_rename(ws / "a", "mine\n")}
    acts.get(change, (ws / "a").unlink)()
    ended = guard.call("check_job", {"job": job, "wait_seconds": 60})
    assert ended.data["exit_code"] == 0 and "did not join" not in ended.output


def test_a_file_stays_the_same_file_unless_it_is_open_or_has_another_name(guard, ws):
    inside = Served(guard)
    run(guard, "echo 1 > a")
    inode = inside("stat -c %i a")
    run(guard, "echo 2 > a; chmod +x a")
    assert inside("stat -c %i a; test -x a && cat a") == f"{inode}2\n"
    inside("mkfifo /tmp/go /tmp/got; exec 3< a; (read _ < /tmp/go; cat <&3 > /tmp/got) >/dev/null 2>&1 &")
    run(guard, "echo 3 > a")
    assert inside("echo > /tmp/go; cat /tmp/got a; ln a twin") == "2\n3\n"
    run(guard, "echo 4 > a")
    assert inside("cat twin a") == "3\n4\n"


@pytest.mark.parametrize("name", ["a", "moved"])
def test_a_save_that_goes_on_during_its_push_is_not_taken_for_the_jobs_own(guard, ws, monkeypatch, name):
    inside, forward, rest = Served(guard), swap.forward, ["rest\n"]

    def meanwhile(*arguments, **options):
        if rest:
            (ws / "a").write_text(f"start\n{rest.pop()}")
            (ws / "a").rename(ws / name)
        return forward(*arguments, **options)

    monkeypatch.setattr(swap, "forward", meanwhile)
    (ws / "a").write_text("start\n")
    eventually(lambda: not rest)
    write(guard, "other", "x\n")  # which returns once the push is over
    (ws / "a").write_text("later\n")
    eventually(lambda: inside("cat a") == "later\n")


@pytest.mark.parametrize("is_staged", [False, True])
@pytest.mark.parametrize("name", ["0", "z", "dir/z"])
def test_a_file_that_was_pushed_can_be_moved_and_replaced(guard, ws, name, is_staged):
    inside = Served(guard)
    write(guard, "a", "old\nmore\n") if is_staged else (ws / "a").write_text("1\n")
    eventually(lambda: inside("cat a") != "old\n")
    for number in range(2):
        (ws / "a").rename(ws / name)
        (ws / "a").write_text(f"new{number}\n")
        eventually(lambda: inside(TREE) == run(guard, TREE).data["stdout"], 10)
        (ws / name).write_text(f"moved{number}\n")
        eventually(lambda: inside(TREE) == run(guard, TREE).data["stdout"], 10)


def test_what_the_job_has_changed_itself_is_never_overwritten(guard):
    inside = Served(guard)
    inside("echo job > a; echo job > dir/own; echo job > both")
    run(guard, "echo plan > a; rm -r dir; echo plan > both; echo plan > other")
    assert inside("cat a both dir/* other; ls -A | wc -l") == "job\njob\njob\nplan\n4\n"


def test_a_link_that_the_job_plants_leads_no_write_anywhere(guard, tmp_path):
    (decoy := tmp_path / "decoy").mkdir()
    inside = Served(guard)
    assert inside(f"rm -r dir; ln -s {decoy} dir; readlink dir") == f"{decoy}\n"
    write(guard, "dir/new", "x")
    write(guard, "other", "x")
    assert inside("cat other") == "x" and not list(decoy.iterdir())


def test_a_hidden_file_is_never_pushed(guard, ws):
    inside, token = Served(guard), os.urandom(16).hex()
    for name in ("plain", ".npmrc"):
        assert write(guard, name, "fund=false\n").error is None
    guard.reject()
    populate(
        ws, dict.fromkeys((".npmrc", "dir/late.tfvars", "plain"), f"//registry.example/:_authToken={token}\n")
    )
    eventually(lambda: inside(f"grep -rl {token} .") == "./plain\n")


def test_a_job_with_a_secret_keeps_the_code_that_was_allowed(make_guard, ws, monkeypatch):
    monkeypatch.setenv("DEPLOY_WORD", "made-up")
    populate(
        ws,
        {
            "a": "old\n",
            "wait.py": "import time\nwhile True: print(open('a').read(), flush=True); time.sleep(.02)",
        },
    )
    guard = make_guard('[commands.python3]\nany_args = true\nsecrets = ["DEPLOY_WORD"]\n', "dev")
    job = guard.call("run_command", {"command": ["python3", "wait.py"], "background": True}).data["job"]
    write(guard, "a", "new\n")
    eventually(lambda: guard.call("check_job", {"job": job}).data["stdout"])
    checked = guard.call("check_job", {"job": job, "wait_seconds": 0.2})
    assert "new" not in checked.data["stdout"] and "has not seen that" in checked.output


@pytest.mark.parametrize("layout", ["plain", "linked", pytest.param("inside", marks=pytest.mark.slow)])
def test_commits_of_both_sides_are_shown(make_guard, ws, tmp_path, layout):
    repository(ws, {"a": "old\n", ".env": "KEY=hidden-value\n"})  # so that it gets an index of its own
    folder = {"plain": ws, "linked": tmp_path / "linked", "inside": tmp_path / "store/main"}[layout]
    if layout == "inside":
        git(tmp_path, "clone", "-q", "--bare", "-cuser.name=T", "-cuser.email=t@example.org", ws, "store")
    if layout != "plain":
        git(folder.parent if layout == "inside" else ws, "worktree", "add", "-q", folder)
    guard = make_guard("", "dev", folder=folder)
    inside, look = Served(guard), "git log -2 --format=%s; git status --short"
    run(guard, "echo new > a; git commit -qam second")
    assert inside(look) == "second\nstart\n"
    populate(folder, {"mine": "x\n"})
    git(folder, "add", "mine")
    git(folder, "commit", "-qm", "mine")
    eventually(lambda: inside(look) == "second\nmine\n")
    approve(guard)
    guard.gc()
    run(guard, "echo 3 > a; git commit -qam third")
    assert inside(look) == "third\nsecond\n"


def test_a_job_that_saw_two_versions_is_evidence_for_neither_and_leaves_no_scratch(guard):
    line = "mkdir __pycache__; cp a __pycache__/built; echo ready; until test -e go; do sleep 0.01; done"
    job = guard.call("run_command", {"command": line, "background": True}).data["job"]
    eventually(lambda: "ready" in guard.call("check_job", {"job": job}).data["stdout"])
    run(guard, "echo new > a; touch go")
    assert guard.call("check_job", {"job": job, "wait_seconds": 60}).data["exit_code"] == 0
    assert sorted(it.current for it in guard.status().evidence) == [False, True]
    assert run(guard, "cat __pycache__/built").data["exit_code"] == 1


@pytest.mark.slow
def test_a_job_that_writes_meanwhile_loses_none_of_it(guard):
    inside = Served(guard)
    inside(
        "(n=0; until test -e stop; do n=$((n+1)); echo $n >> a; echo $n > n; done; touch ended) >&- 2>&- &"
    )
    eventually(lambda: inside("cat n"))
    for number in range(10):
        run(guard, f"echo {number} | tee a > dir/b")
        assert inside("cat dir/b") == f"{number}\n"
    inside("touch stop; until test -e ended; do sleep 0.01; done")
    assert inside("cat a").split() == ["old", *map(str, range(1, int(inside("cat n")) + 1))]


def follow_into_read_only_folders(ws):
    assert not os.access(f"{ws}/dir", os.W_OK)
    with Guard(ws, "dev") as guard:
        inside = Served(guard)
        run(guard, "chmod u+w dir; echo new > dir/b; mkdir made; touch made/c; chmod 555 dir made")
        for _ in range(2):
            assert inside(TREE) == run(guard, TREE).data["stdout"]
            guard.reject()
        subprocess.run(["sh", "-ec", "mkdir e; echo decoy > e/.env.x; chmod 555 e; echo new > a"], cwd=ws)
        eventually(lambda: inside("cat a; grep -rs decoy .; stat -c %a e") == "new\n555\n")


@pytest.mark.slow
def test_a_read_only_folder_is_no_clash(ws):
    populate(ws, {"dir/b": "b\n"})
    (ws / "dir").chmod(0o555)
    code = f"from {__name__} import follow_into_read_only_folders as check; check({str(ws)!r})"
    subprocess.run([*AS_ANYONE, sys.executable, "-c", code], check=True)


paths = st.sampled_from(["a", "dir", "dir/b", "new", "new/deep"])
edits = st.sampled_from(
    ["echo $RANDOM > {}", "rm -r {}", "rm -rf {0}; mkdir -p {0}", "chmod 750 {}", "ln -sfT a {}"]
)
lines = st.lists(st.builds(str.format, edits, paths), min_size=1, max_size=3).map("; ".join)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(lines | st.none(), min_size=2, max_size=5))
def test_after_each_call_the_job_sees_what_a_new_command_sees(tmp_path_factory, rounds):
    top = tmp_path_factory.mktemp("live")
    populate(top, {"ws/a": "old\n", "ws/dir/b": "b\n"})
    with Guard(top / "ws", "dev") as guard:
        inside = Served(guard)
        for line in rounds:
            if line:
                assert run(guard, line).error is None
            else:
                guard.reject()
            assert inside(TREE) == run(guard, TREE).data["stdout"]


def test_a_name_that_is_back_when_its_old_file_turns_up_elsewhere_does_not_stay(guard, ws, monkeypatch):
    """As in a loop of saves by rename, which all use one temporary name."""
    populate(ws, {".gitignore": "out/\n", "out/new": "old\n"})
    inside, part = Served(guard), CheckOut._part_from_moved
    inside("cat out/new")
    save_by_rename(ws / "out/new", "first\n")
    eventually(lambda: inside("cat out/new") == "first\n")
    rounds = []

    def while_it_is_back(check_out, view):
        if (ws / "out/moved").exists() and not rounds:
            (ws / "out/new").write_text("passing\n")
            check_out._copied_up[(ws / "out/moved").stat().st_ino] = "out/new"
            check_out.saved.add("out/moved")
            view.renew()
            part(check_out, view)
            (ws / "out/new").unlink()
            rounds.append(view.written.stat("out/new"))
        part(check_out, view)

    monkeypatch.setattr(CheckOut, "_part_from_moved", while_it_is_back)
    (ws / "out/new").rename(ws / "out/moved")
    eventually(lambda: rounds and inside("ls out") == "moved\n")


def test_a_save_that_overtakes_its_push_does_not_read_as_a_deletion(guard, ws, monkeypatch):
    inside, prepare, show, rest, lacking = Served(guard), swap.prepare, CheckOut.show, ["rest\n"], []

    def meanwhile(*arguments, **options):
        if rest:
            (ws / "a").write_text(f"start\n{rest.pop()}")
        return prepare(*arguments, **options)

    def checked(check_out, view, **options):
        in_the_way = show(check_out, view, **options)
        lacking.append(bool(check_out.basis.entries.get("a") and not view.written.stat("a")))
        return in_the_way

    monkeypatch.setattr(swap, "prepare", meanwhile)
    monkeypatch.setattr(CheckOut, "show", checked)
    (ws / "a").write_text("start\n")
    eventually(lambda: lacking and inside("cat a") == "start\nrest\n")
    assert not any(lacking)
