"""The state folder stays bounded, and `gc` frees nothing that is needed."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from agentguard.core.files.blobs import Blobs
from agentguard.core.plan import garbage
from tests.cli.sessions import agentguard
from tests.support import approve, git, logged, populate, repository, run, session_of, write

MB = 1 << 20
DEV = """
[approvals]
shell = "allow"
unlisted = "allow"
[paths]
scratch = ["build/"]
[commands."cat|ls"]
any_args = true
"""


@pytest.fixture
def guard(make_guard):
    return make_guard(DEV)


def state(guard):
    return Path(session_of(guard).state)


def megabytes(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file()) // MB


def rebuild(guard, name="out"):
    result = run(guard, f"head -c 1M /dev/urandom > {name}")
    assert result.status == "pending", result.output


def test_old_builds_give_way_and_the_steps_stay(guard, monkeypatch, ws):
    monkeypatch.setattr("agentguard.core.plan.garbage.MOST_FOR_STEPS", 2.5 * MB)
    for number in range(5):
        write(guard, "source", f"version {number}")
        rebuild(guard)
    assert megabytes(state(guard) / "blobs") == 3
    steps = guard.steps()
    assert guard.rewind(6).plan.digest == steps[5].digest
    assert "that version of out is no longer kept" in guard.rewind(2).output
    assert "out is no longer kept" in guard.call("list_files").notices[-1]
    assert approve(guard).error is None
    assert [(path.name, path.read_text()) for path in ws.iterdir()] == [("source", "version 0")]


def test_a_rewind_can_be_taken_back_whatever_the_size(guard, monkeypatch):
    monkeypatch.setattr("agentguard.core.plan.garbage.MOST_FOR_STEPS", 0)
    rebuild(guard)
    digest = write(guard, "source", "text").plan.digest
    guard.rewind(0)
    guard.gc()
    assert guard.rewind(2).plan.digest == digest


def test_what_a_refused_command_wrote_is_not_kept(make_guard):
    guard = make_guard(f"{DEV}[effects]\nmax_bytes_written = 1000")
    assert run(guard, "head -c 2M /dev/urandom > out").error.code == "limit_exceeded"
    assert megabytes(state(guard)) == 0


def test_undo_and_redo_need_no_copy_of_what_the_workspace_holds(guard, ws):
    populate(ws, {"out": (old := os.urandom(MB))})
    rebuild(guard)
    approve(guard)
    new = (ws / "out").read_bytes()
    for redo, wanted in [(False, old), (True, new), (False, old)]:
        assert megabytes(state(guard) / "blobs") == 1
        assert guard.gc().error is None and guard.undo(redo=redo).error is None
        assert (ws / "out").read_bytes() == wanted


def test_only_the_latest_large_rejections_are_kept(guard, monkeypatch):
    monkeypatch.setattr("agentguard.core.plan.history.MOST_REJECTED", 2 * MB)
    for name in "abcd":
        rebuild(guard, name)
        guard.reject()
    assert megabytes(state(guard)) == 2
    assert [guard.restore().data.get("paths") for _ in range(3)] == [["d"], ["c"], None]


def test_the_end_of_a_plan_takes_the_mirrors_of_plans_that_ended_earlier(make_guard):
    toml = f'{DEV}[sandbox]\nbackend = "landlock"'
    guards = {name: make_guard(toml, plan=name) for name in ("testing", "forgotten", "served", "one", "two")}
    guards["served"].hold_plan()
    plans = state(guards["one"]) / "plans"
    for name, guard in guards.items():
        if name in ("testing", "forgotten"):
            run(guard, "mkdir build")
            os.utime(plans / name, (1e9, 1e9) if name == "forgotten" else None)
        else:
            run(guard, f"touch {name}")
            approve(guard)
    assert sorted(path.parent.name for path in plans.glob("*/sandbox")) == ["served", "testing", "two"]
    assert sorted(path.parent.name for path in plans.glob("*/caches")) == ["one", "served", "testing", "two"]
    assert run(guards["one"], "ls").data["stdout"] == "one\nserved\ntwo\n"


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_gc_frees_what_finished_plans_left_and_all_still_works(make_guard, ws, backend):
    guard = make_guard(f'{DEV}[sandbox]\nbackend = "{backend}"')
    populate(ws, {"a": "old"})
    write(guard, "a", "applied")
    approve(guard)
    rebuild(guard)
    run(guard, "echo small > out")
    guard.reject()
    run(guard, 'mkdir build; head -c 1M /dev/urandom | tee build/x > "$XDG_CACHE_HOME/x"; chmod 0 build')
    events = logged(guard)
    assert megabytes(state(guard) / "plans/default/caches") == megabytes(state(guard) / "blobs") == 1
    result = guard.gc()
    assert megabytes(state(guard)) == 0 and result.data["freed"] >= 2 * MB
    assert logged(guard) == events
    assert guard.restore().error is None and guard.steps() == []
    assert run(guard, 'touch "$XDG_CACHE_HOME/y" && cat a out').data["stdout"] == "appliedsmall\n"
    assert guard.undo().error is None and (ws / "a").read_text() == "old"


def test_gc_leaves_a_plan_in_the_making_and_what_it_does_not_know(guard, make_guard, ws):
    run(guard, 'mkdir build; echo built > build/x; echo fetched > "$XDG_CACHE_HOME/x"')
    rebuild(guard)
    rebuild(guard)
    unknown = [
        "unknown/x",
        "homes/client/x",
        "plans/default/conversation.json",
        "plans/w/wrap/x",
        "plans/w/sandbox/x",
    ]
    populate(state(guard), dict.fromkeys(unknown, os.urandom(MB)))
    said = agentguard("-C", ws, "gc").stdout
    assert (
        "3.0 MB  agents" in said
        and "1.0 MB  other" in said
        and "unknown" in said
        and "1.0 MB  steps" in said
        and "1.0 MB  plans" in said
    )
    assert all((state(guard) / path).exists() for path in unknown)
    shutil.rmtree(state(guard) / "plans/w")
    assert run(guard, 'cat build/x "$XDG_CACHE_HOME/x"').data["stdout"] == "built\nfetched\n"
    assert guard.rewind(1).plan.digest == guard.steps()[0].digest


@pytest.mark.parametrize("background", [False, True])
def test_gc_is_safe_beside_a_running_command(make_guard, background):
    guard = make_guard(f"{DEV}[sandbox]\nkeep_tmp = true")
    run(guard, 'mkdir build; echo built > build/x; touch "$XDG_CACHE_HOME/earlier"')
    tmp, results = state(guard) / "plans/default/sandbox/tmp", []
    command = (
        'touch "$XDG_CACHE_HOME/x" /tmp/started; until [ -e /tmp/go ]; do sleep 0.02; done;'
        ' cat build/x && ls "$XDG_CACHE_HOME" && touch made'
    )
    arguments = {"command": command, "background": background, "timeout_seconds": 60}
    thread = threading.Thread(target=lambda: results.append(guard.call("run_command", arguments)))
    thread.start()
    while not (tmp / "started").exists():
        assert thread.is_alive() or (background and results[0].error is None)
        time.sleep(0.02)
    said = make_guard(DEV).gc()
    (tmp / "go").touch()
    thread.join()
    assert said.error is None and (background or "A command is running" in said.output)
    if background:
        results = [guard.call("check_job", {"job": results[0].data["job"], "wait_seconds": 60})]
    assert (results[0].data["exit_code"], results[0].data["stdout"]) == (0, "built\nearlier\nx\n")


def test_gc_frees_no_content_while_a_plan_is_damaged(guard):
    write(guard, "a", "precious")
    (state(guard) / "plans/default/plan.jsonl").write_text("damaged\n")
    assert guard.gc().error.code == "invalid_state"
    assert [path.read_text() for path in (state(guard) / "blobs").iterdir()] == ["precious"]


def test_gc_needs_no_policy_and_no_tool_reaches_it(make_guard, guard):
    assert make_guard("broken").gc().status == "ok"
    assert guard.call("gc").error.code == "unknown_tool"


@pytest.mark.sweep(1)
@pytest.mark.parametrize("runs_gc", [False, True])
def test_a_no_finds_the_content_that_it_puts_back(make_guard, monkeypatch, ws, runs_gc):
    """While the person is asked, only an earlier step names it, and it is too large to be kept for that."""
    monkeypatch.setattr("agentguard.core.plan.garbage.MOST_FOR_STEPS", 0)
    toml = '[approvals]\nwrite = "ask"'
    guard = make_guard(toml)
    write(guard, "a", "1" * MB)

    def say_no(request):
        assert not runs_gc or guard.gc().status == "ok"
        return False

    asking = make_guard(toml, approver=say_no)
    assert asking.call("write_file", {"path": "a", "content": "2" * MB}).error.code == "declined"
    assert approve(guard).error is None
    assert (ws / "a").read_text() == "1" * MB


def replace_and_collect(make_guard):
    """What another process may do at any moment. Returns whether the plan's first content went."""
    other = make_guard()
    other.call("discard_changes", {"path": "a"})
    write(other, "b", "later")
    approve(other)
    assert other.gc().error is None
    return all("first" not in path.read_text() for path in (state(other) / "blobs").iterdir())


READERS = {
    "diff": lambda guard, ws: guard.diff(),
    "patch": lambda guard, ws: guard.diff(patch=True),
    "the command diff": lambda guard, ws: agentguard("-C", ws, "diff").output,
    "the command status": lambda guard, ws: agentguard("-C", ws, "status").output.replace("+1 -0", "first"),
    "read_file": lambda guard, ws: guard.call("read_file", {"path": "a"}).output,
    "search": lambda guard, ws: guard.call("search_files", {"pattern": "fir"}).output,
    "show_plan": lambda guard, ws: guard.call("show_plan").output,
}


@pytest.mark.parametrize("reader", READERS)
def test_gc_frees_nothing_that_a_reader_is_about_to_read(make_guard, ws, monkeypatch, reader):
    guard, unpatched, went = make_guard(), Blobs.path, []
    write(guard, "a", "draft")  # so that the diff in the log is not the plan's, which would then be cached
    write(guard, "a", f"first, for {reader}\n")

    def collect_first(blobs, hash):
        monkeypatch.setattr(Blobs, "path", unpatched)
        went.append(replace_and_collect(make_guard))
        return unpatched(blobs, hash)

    monkeypatch.setattr(Blobs, "path", collect_first)
    assert "first" in READERS[reader](guard, ws) and went == [False]


@pytest.mark.parametrize(
    "words",
    ["status --json", "diff", "check cat link", "policy test", "export ../out", "plan ../steps"],
)
def test_no_content_is_touched_while_gc_could_free_it(make_guard, ws, monkeypatch, words):
    repository(ws, {"a": "1\n", "b": "1\n"})
    guard, unpatched, unguarded = make_guard(policy="dev"), Blobs.path, []
    run(guard, "echo 2 > a; git add a; ln -s a link; ln -s a README.md")
    populate(ws, {"b": "2\n", "../steps": '{"tool": "list_files"}'})
    git(ws, "add", "b")  # so that looking for conflicts reads the stored indexes

    def watched(blobs, hash):
        with suppress(BlockingIOError), garbage.alone_with_blobs(state(guard)):
            unguarded.append(hash)
        return unpatched(blobs, hash)

    monkeypatch.setattr(Blobs, "path", watched)
    monkeypatch.chdir(ws)
    assert (agentguard(*words.split()).exit_code, guard.status().conflicts, unguarded) == (0, [], [])


def test_with_no_reader_that_content_does_go(make_guard):
    write(make_guard(), "a", "first\n")
    assert replace_and_collect(make_guard)
