"""A run that lasts can be shown another version, and its changes can be read while it runs."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard, GuardError
from agentguard.core.call.jobs import find
from tests.core.apply.test_read_only import AS_ANYONE
from tests.support import approve, eventually, git, populate, repository, run, session_of, snapshot, write

ROOM = 1 << 30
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

    def follow(self):
        return self.run.check_out(session_of(self.guard).plan.version())

    def changes(self):
        blobs, effects = session_of(self.guard).workspace.blobs, self.run.snapshot(ROOM).effects
        return {
            path: it.entry and it.entry.hash and blobs.read(it.entry.hash) for path, it in effects.items()
        }


@pytest.fixture
def guard(make_guard, ws):
    populate(ws, {"a": "old\n", "dir/b": "b\n", ".env": "KEY=hidden-value\n"})
    return make_guard("", "dev")


@pytest.mark.slow
def test_a_job_inside_a_bare_repository_keeps_a_file_that_the_person_adds(tmp_path):
    repository(tmp_path / "origin", {"a": "old\n"})
    git(tmp_path, "clone", "-q", "--bare", "origin", "store")
    git(tmp_path / "store", "worktree", "add", "-q", "main")
    with Guard(tmp_path / "store/main", "dev") as guard:
        inside = Served(guard)
        populate(tmp_path / "store/main", {"mine": "saved\n"})
        run(guard, "echo new > a")
        assert inside.follow() == []
        assert inside("cat a mine") == "new\nsaved\n" and inside.changes() == {}


def test_a_job_follows_the_plan_only_when_it_is_shown_it(guard, ws):
    before, inside = snapshot(ws), Served(guard)
    run(guard, "echo new > a; rm -r dir; mkdir made; ln -s a made/link")
    assert inside("cat a dir/b") == "old\nb\n" and inside.run.is_behind()
    assert inside.follow() == []
    assert inside(TREE) == run(guard, TREE).data["stdout"] and inside("cat a") == "new\n"
    assert inside.changes() == {} and not inside.run.is_behind()
    guard.reject()
    assert inside.follow() == []
    assert (inside("cat a dir/b; ls -A"), inside.changes()) == ("old\nb\na\ndir\n", {})
    assert snapshot(ws) == before


def test_a_watcher_inside_sees_the_change(guard):
    watch = (
        "import ctypes, os; c = ctypes.CDLL(None); fd = c.inotify_init();"
        "c.inotify_add_watch(fd, b'.', 0x80);"
        "print('ready', flush=True); os.read(fd, 4096); print(open('a').read())"
    )
    job = guard.call("run_command", {"command": ["python3", "-Sc", watch], "background": True}).data["job"]
    eventually(lambda: "ready" in guard.call("check_job", {"job": job}).data["stdout"])
    run(guard, "echo new > a")
    find(session_of(guard), job).run.check_out(session_of(guard).plan.version())
    assert guard.call("check_job", {"job": job, "wait_seconds": 60}).data["stdout"] == "new\n\n"


def test_a_snapshot_has_the_runs_own_changes_against_what_it_was_last_shown(guard):
    inside = Served(guard)
    for name in ("edited", "deleted", "untouched"):
        write(guard, name, "plan\n")
    inside.follow()
    inside("echo job >> edited; rm deleted dir/b; echo job > own")
    assert inside.changes() == {"edited": b"plan\njob\n", "deleted": None, "dir/b": None, "own": b"job\n"}


def test_what_the_run_has_changed_itself_is_never_overwritten(guard):
    inside = Served(guard)
    inside("echo job > a; echo job > dir/own; echo job > both")
    run(guard, "echo plan > a; rm -r dir; echo plan > both; echo plan > other")
    assert inside.follow() == ["a", "both", "dir"]
    assert inside("cat a both dir/* other; ls -A | wc -l") == "job\njob\njob\nplan\n4\n"


def test_a_link_that_the_run_plants_leads_no_write_anywhere(guard, tmp_path):
    (decoy := tmp_path / "decoy").mkdir()
    inside = Served(guard)
    assert inside(f"rm -r dir; ln -s {decoy} dir; readlink dir") == f"{decoy}\n"
    write(guard, "dir/new", "x")
    assert inside.follow() == ["dir/new"] and not list(decoy.iterdir())


def test_a_hidden_file_is_never_pushed(guard, ws):
    inside, token = Served(guard), os.urandom(16).hex()
    for name in ("plain", ".npmrc"):
        assert write(guard, name, "fund=false\n").error is None
    inside.follow()
    guard.reject()
    populate(ws, dict.fromkeys(("plain", ".npmrc"), f"//registry.example/:_authToken={token}\n"))
    inside.follow()
    assert inside(f"grep -rl {token} .") == "./plain\n"


def test_a_commit_is_shown_too(make_guard, ws):
    repository(ws, {"a": "old\n"})
    guard = make_guard("", "dev")
    inside = Served(guard)
    run(guard, "echo new > a; git commit -qam second")
    assert inside.follow() == []
    assert inside("git log -1 --format=%s; git status --short") == "second\n"


def test_a_linked_worktrees_commit_is_shown_too(make_guard, ws, tmp_path):
    repository(ws, {"a": "old\n"})
    git(ws, "worktree", "add", "-q", tmp_path / "linked")
    guard = make_guard("", "dev", folder=tmp_path / "linked")
    inside = Served(guard)
    run(guard, "echo new > a; git commit -qam second")
    assert (inside.follow(), inside.changes()) == ([], {})
    assert inside("git log -1 --format=%s; git status --short") == "second\n"


def test_what_it_was_shown_is_not_needed_again_and_is_not_its_own_change(make_guard, ws):
    repository(ws, {"a": "old\n", ".env": "KEY=hidden-value\n"})  # so that it gets an index of its own
    guard = make_guard("", "dev")
    inside = Served(guard)
    run(guard, "echo 2 > a; git commit -qam second")
    assert (inside.follow(), inside.changes()) == ([], {})
    run(guard, "echo 3 > a; git commit -qam third")
    approve(guard)
    guard.gc()
    assert inside.follow() == [] and inside("cat a") == "3\n"


@pytest.mark.parametrize("end", [Guard.reject, approve])
def test_a_persons_save_of_a_path_that_it_was_shown_is_not_its_own_change(guard, ws, end):
    inside = Served(guard)
    run(guard, "echo plan > a")
    inside.follow()
    end(guard)
    inside.follow()
    populate(ws, {"a": "saved\n"})
    assert inside.changes() == {}
    assert inside.follow() == [] and inside("cat a") == "saved\n"


def test_a_run_that_saw_two_versions_is_evidence_for_neither_and_leaves_no_scratch(guard):
    line = "mkdir __pycache__; cp a __pycache__/built; echo ready; until test -e go; do sleep 0.01; done"
    job = guard.call("run_command", {"command": line, "background": True}).data["job"]
    eventually(lambda: "ready" in guard.call("check_job", {"job": job}).data["stdout"])
    run(guard, "echo new > a; touch go")
    find(session_of(guard), job).run.check_out(session_of(guard).plan.version())
    assert guard.call("check_job", {"job": job, "wait_seconds": 60}).data["exit_code"] == 0
    assert [it.current for it in guard.status().evidence] == [True, False]
    assert run(guard, "cat __pycache__/built").data["exit_code"] == 1


@pytest.mark.slow
def test_a_run_that_writes_meanwhile_loses_none_of_it(guard):
    inside = Served(guard)
    inside(
        "(n=0; until test -e stop; do n=$((n+1)); echo $n >> a; echo $n > n; done; touch ended) >&- 2>&- &"
    )
    eventually(lambda: inside("cat n"))
    for number in range(10):
        run(guard, f"echo {number} | tee a > dir/b")
        assert inside.follow() == ["a"]
        assert inside.changes().keys() <= {"a", "n"} and inside("cat dir/b") == f"{number}\n"
    inside("touch stop; until test -e ended; do sleep 0.01; done")
    assert inside("cat a").split() == ["old", *map(str, range(1, int(inside("cat n")) + 1))]


def follow_into_read_only_folders(ws):
    assert not os.access(f"{ws}/dir", os.W_OK)
    with Guard(ws, "dev") as guard:
        inside = Served(guard)
        run(guard, "chmod u+w dir; echo new > dir/b; mkdir made; touch made/c; chmod 555 dir made")
        for _ in range(2):
            assert (inside.follow(), inside.changes()) == ([], {})
            assert inside(TREE) == run(guard, TREE).data["stdout"]
            guard.reject()


@pytest.mark.slow
def test_a_read_only_folder_is_no_clash(ws):
    populate(ws, {"dir/b": "b\n"})
    (ws / "dir").chmod(0o555)
    code = f"from {__name__} import follow_into_read_only_folders as check; check({str(ws)!r})"
    subprocess.run([*AS_ANYONE, sys.executable, "-c", code], check=True)


def test_a_run_that_has_ended_says_so(guard):
    inside = Served(guard)
    inside.run.stop()
    assert inside.run.wait(0) and inside.run.outcome.stopped == "cancelled"
    for act in (inside.follow, inside.changes):
        with pytest.raises(GuardError) as refusal:
            act()
        assert refusal.value.code == "sandbox_unavailable"


paths = st.sampled_from(["a", "dir", "dir/b", "new", "new/deep"])
edits = st.sampled_from(
    ["echo $RANDOM > {}", "rm -r {}", "rm -rf {0}; mkdir -p {0}", "chmod 750 {}", "ln -sfT a {}"]
)
lines = st.lists(st.builds(str.format, edits, paths), min_size=1, max_size=3).map("; ".join)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(lines | st.none(), min_size=2, max_size=5))
def test_after_each_check_out_the_job_sees_what_a_new_command_sees(tmp_path_factory, rounds):
    top = tmp_path_factory.mktemp("live")
    populate(top, {"ws/a": "old\n", "ws/dir/b": "b\n"})
    with Guard(top / "ws", "dev") as guard:
        inside = Served(guard)
        for line in rounds:
            if line:
                assert run(guard, line).error is None
            else:
                guard.reject()
            assert inside.follow() == []
            assert inside(TREE) == run(guard, TREE).data["stdout"]
            assert inside.changes() == {}
