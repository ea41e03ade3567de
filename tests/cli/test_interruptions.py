"""An approval that a signal cuts short, or that has to wait."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cli.sessions import AGENTGUARD, agentguard
from tests.support import approve, eventually, populate, run, session_of, snapshot, waits_for_a_lock, write

# The real program, which sends itself a signal each time that it is about to take this step for the file b.
SIGNALLED = """
import os, sys
from agentguard.cli.main import main
from agentguard.core.apply import swap
number, names = int(sys.argv.pop(1)), sys.argv.pop(1).split()
def signalling(real):
    def act(workspace, step):
        if step.change.path == "b":
            os.kill(os.getpid(), number)
        return real(workspace, step)
    return act
for name in names:
    setattr(swap, name, signalling(getattr(swap, name)))
main()
"""


@pytest.fixture
def planned(guard, ws, monkeypatch):
    monkeypatch.chdir(ws)
    populate(ws, dict.fromkeys("abc", "old"))
    for name in "abc":
        write(guard, name, "new")
    return ["approve", "--digest", guard.status().digest]


def signalled(number, steps, words, before=()):
    argv = [*before, sys.executable, "-c", SIGNALLED, str(int(number)), steps, *words]
    return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL).returncode


def contents(ws):
    return {name: content for name, (_, content) in snapshot(ws).items()}


@pytest.mark.parametrize(
    ("number", "steps", "left", "told"),
    [
        (signal.SIGHUP, "forward backward", b"old", "rolled back"),
        (signal.SIGTERM, "forward backward", b"old", "rolled back"),
        (signal.SIGTERM, "clean", b"new", "has been finished"),
    ],
)
def test_a_signal_leaves_the_tree_whole_and_the_next_command_says_which(
    planned, ws, number, steps, left, told
):
    assert signalled(number, steps, planned) == 128 + number
    assert contents(ws) == dict.fromkeys("abc", left)
    assert told in agentguard("status").stderr


def test_nohup_holds(planned, ws):
    assert signalled(signal.SIGHUP, "forward", planned, ["nohup"]) == 0
    assert contents(ws) == dict.fromkeys("abc", b"new")


def test_a_killed_approval_is_told_once_to_the_agent_and_once_to_the_person(planned, ws):
    assert signalled(signal.SIGKILL, "forward", planned) == -signal.SIGKILL
    assert contents(ws)["a"] == b"new"
    told = f"applying the plan default ({planned[2][:12]}) was interrupted, and has been rolled back"
    assert [told in agentguard("read", "a").stderr for _ in range(2)] == [True, False]
    assert [told in agentguard("steps").stderr for _ in range(2)] == [True, False]
    assert "! an earlier approval was interrupted" in agentguard("diff").stdout
    assert agentguard(*planned).exit_code == 0


def test_a_killed_undo_is_told(planned, guard):
    approve(guard)
    signalled(signal.SIGKILL, "forward", ["undo"])
    assert "the undo of the plan default" in agentguard("status").stderr


def test_actions_that_a_killed_approval_did_not_run_are_told(planned, make_guard, tmp_path):
    guard = make_guard('[approvals]\ncommand = "ask"')
    digest = run(guard, "true").plan.digest
    signalled(signal.SIGKILL, "clean", ["approve", "--digest", digest])
    assert "finished. Its actions did not run" in agentguard("status").stderr


@pytest.mark.slow
def test_an_mcp_server_ends_only_between_applies(guard, ws):
    argv, pipe = [*AGENTGUARD, "-C", ws, "mcp"], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as server:
        os.write(server.stdin.fileno(), b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert server.stdout.readline()
        with guard.between_applies():
            server.terminate()
            eventually(lambda: waits_for_a_lock(server.pid) or server.poll() is not None)
            assert server.poll() is None
        assert server.wait(60) == 128 + signal.SIGTERM


def test_approve_says_that_it_waits_for_a_command(planned, guard, terminal):
    with session_of(guard).writing():
        person = terminal([*AGENTGUARD, *planned])
        person.wait_for("waiting for a command")
        assert "applying" not in person.screen
    assert person.finish() == 0
