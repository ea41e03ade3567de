"""What is left of a command that does not run to its end."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.sessions import AGENTGUARD
from tests.sandbox.engines import running, sleeper
from tests.support import eventually, git, logged, populate, repository, run

BUILD = '[paths]\nscratch = ["build/"]'


def cancelled(guard, script, nap=None):
    """Once the script has come to its end, or to `nap`."""
    cancel, nap = threading.Event(), nap or sleeper()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, guard, ["sh", "-ec", f"{script}; sleep 100 | {nap}"], cancel=cancel)
        eventually(lambda: running(nap) or call.done())
        cancel.set()
    assert call.result().data["stopped"] == "cancelled", call.result().output
    return call.result()


def flagged(guard):
    lines = [line for line in guard.diff().splitlines() if line.startswith("  ! left by a command that was")]
    return lines[0].rpartition(": ")[2] if lines else ""


def test_the_review_marks_what_a_timeout_left_until_it_is_rewritten_or_rewound(box, ws):
    populate(ws, {"a": "1\n"})
    box.write("earlier", "1\n")
    assert box.run(["sh", "-c", "echo 2 > a; echo 2 > b; sleep 999"], timeout_seconds=1).data["timed_out"]
    assert (box.sh("cat a"), flagged(box.guard)) == ("2\n", "a, b")
    box.write("b", "3\n")
    assert flagged(box.guard) == "a"
    assert box.guard.rewind(1).error is None
    assert (box.sh("cat a"), flagged(box.guard), box.changes()) == ("1\n", "", {"earlier": "add"})


def test_a_build_advances_from_one_stop_to_the_next(make_box, ws):
    populate(ws, {"source": ""})
    box = make_box(BUILD)
    for _ in range(2):
        cancelled(box.guard, "echo part >> source; mkdir -p build; echo part >> build/parts")
    assert (box.sh("cat build/parts source"), box.changes()) == ("part\n" * 4, {"source": "modify"})


def test_git_that_is_stopped_holding_its_locks_leaves_a_sound_repository(box, ws):
    repository(ws, {"a": "1\n"})
    nap = sleeper()
    # As after SIGKILL, at which git cannot tidy up.
    script = f"""echo 2 > a; git commit -qam first; echo 3 > a; : > .git/refs/heads/other.lock
        mkdir -p .git/objects/00; echo half > .git/objects/00/tmp_obj_x
        GIT_EDITOR='kill -STOP $PPID; {nap}; :' git commit -a"""
    assert cancelled(box.guard, script, nap).data["left_out"] == []
    box.sh("git commit -qam second")
    box.approve()
    assert git(ws, "log", "--format=%s").split() == ["second", "first", "start"]
    assert git(ws, "status", "--porcelain") + git(ws, "fsck", "--no-dangling") == ""
    assert not [*ws.glob(".git/**/*.lock"), *ws.glob(".git/**/tmp_*")]


def test_half_written_git_data_is_left_out_and_the_edits_stay(box, ws):
    repository(ws, {"a": "1\n"})
    result = cancelled(box.guard, "echo 2 > a; git add a; head -c 20 .git/index > i; mv i .git/index")
    assert ".git/index" in result.data["left_out"]
    assert box.sh("git status --porcelain") == " M a\n"


def test_nobody_is_asked_about_what_a_cancelled_command_left(make_guard):
    asked = []
    guard = make_guard('[approvals]\nwrite = "ask"', preset="dev", approver=asked.append)
    assert (cancelled(guard, "echo 2 > a").status, asked) == ("pending", [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_the_changes_and_still_ends_the_program(guard, ws, number):
    nap = sleeper()
    with subprocess.Popen([*AGENTGUARD, "-C", ws, "--policy=dev", "run", f"echo 2 > a; {nap}; :"]) as process:
        eventually(lambda: running(nap))
        process.send_signal(number)
    assert (process.returncode, flagged(guard), running(nap)) == (128 + number, "a", [])
    assert logged(guard, "tool_completed")[-1]["stopped"] == "cancelled"
