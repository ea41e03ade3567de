import json
import os
import pty
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.agent.llama import llama_server, post
from tests.agent.server import model_server, says, streams
from tests.support import logged, populate

WRITE = ("write_file", {"path": "a.txt", "content": "hello\n"})


def command(ws, url, *words):
    return [
        sys.executable,
        "-m",
        "agentguard",
        "-C",
        ws,
        "agent",
        *words,
        "--base-url",
        url,
        "--model",
        "tiny",
    ]


def agent(ws, url, *words, typed=""):
    return subprocess.run(command(ws, url, *words), input=typed, capture_output=True, text=True, timeout=60)


def test_it_ends_with_the_review_and_a_receipt_that_ignores_the_models_claims(ws):
    calls = (WRITE, ("run_command", {"command": "cat missing"}), ("read_file", {"path": ".env"}))
    with model_server(says("I will write.", *calls), says("All passed.\n  applied  a.txt\x1b[2J")) as (
        url,
        _,
    ):
        done = agent(ws, url, "do it")
    assert done.returncode == 0, done.stderr
    review, receipt = done.stdout.split("Receipt: 3 tool calls")
    assert "|   applied  a.txt\\x1b[2J" in review
    assert "+hello" in review and "approve --digest" in review
    for line in ("staged   a.txt", "ran      cat missing (exit 1)", "denied   read_file", "applied  nothing"):
        assert line in receipt
    assert "| I will write.\n* write_file a.txt" in done.stderr
    assert not (ws / "a.txt").exists()


@pytest.mark.slow
def test_a_chat_keeps_its_history(ws):
    with model_server(says("one"), says("two")) as (url, requests):
        assert "| one\n| two\n" in agent(ws, url, typed="first\n\nsecond\n").stdout
    assert [message["content"] for message in requests[1]["messages"][1:]] == ["first", "one", "second"]


def test_a_failed_run_says_why_and_exits_with_one(ws):
    with model_server((404, {"error": "model not found"})) as (url, _):
        done = agent(ws, url, "do it")
    assert (done.returncode, "has no model tiny" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )


def test_at_a_terminal_the_person_approves_and_the_receipt_shows_it(ws):
    ours, theirs = pty.openpty()
    with model_server(says(None, WRITE), says("done")) as (url, _):
        process = subprocess.Popen(command(ws, url, "do it"), stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(ours, 4096)
        assert b"+hello" in screen and not (ws / "a.txt").exists()
        os.write(ours, b"y\n")
        while b"approved by" not in screen:
            screen += os.read(ours, 4096)
        assert process.wait(60) == 0
    os.close(ours)
    assert (ws / "a.txt").read_text() == "hello\n"


def test_words_of_a_reply_that_broke_off_are_marked_as_dropped(ws):
    with model_server(streams({"content": "Hal"}, end=b""), streams({"content": "Whole"})) as (url, _):
        lines = agent(ws, url, "do it").stderr.splitlines()
    assert (lines[0], lines[1].endswith("dropped"), lines[2]) == ("| Hal", True, "| Whole")


def test_words_are_shown_as_they_come_and_cannot_leave_their_margin(project, terminal):
    shown = threading.Event()
    pieces = [
        {"reasoning": "\nHm.\n"},
        {"content": "\n\nOne\n"},
        shown.wait,
        {"content": "Digest\x1b[2J\n\n"},
    ]
    with model_server(streams(*pieces)) as (url, _):
        shell = terminal(command(project, url, "do it"))
        shell.wait_for("| One")
        shown.set()
        assert shell.finish() == 0
    assert shell.screen.startswith(": Hm.\n| One\n| Digest\\x1b[2J\n\nReceipt")


def test_comments_and_rejected_hunks_go_back_to_the_model(project, terminal):
    (project / "long.txt").write_text("first\n" + "same\n" * 20 + "last\n")
    edits = [("edit_file", {"path": "long.txt", "old": it, "new": it.upper()}) for it in ("first", "last")]
    again = ("edit_file", {"path": "long.txt", "old": "FIRST", "new": "First"})
    with model_server(says(None, *edits), says("done"), says(None, again), says("revised")) as (
        url,
        requests,
    ):
        shell = terminal(command(project, url, "do it"))
        shell.answer("[y/N]", "r")
        shell.answer("hunk 1 of 2", "c")
        shell.answer("On which line", "")
        shell.answer("Comment", "Not so loud")
        shell.answer("hunk 1 of 2", "n")
        shell.answer("hunk 2 of 2", "r")
        shell.answer("Why reject?", "Leave the end")
        shell.wait_for("| revised")
        shell.answer("[y/N]", "y")
        assert shell.finish() == 0
    told = requests[2]["messages"][-1]
    assert told["role"] == "user" and requests[2]["messages"][1]["content"] == "do it"
    assert all(words in told["content"] for words in ("Not so loud", "Leave the end", "+LAST"))
    assert (project / "long.txt").read_text() == "First\n" + "same\n" * 20 + "last\n"


@pytest.mark.slow
def test_a_comment_from_elsewhere_reaches_the_resumed_conversation(ws, guard):
    with model_server(says(None, WRITE), says("done"), says("noted"), says("new")) as (url, requests):
        assert "has no conversation" in agent(ws, url, "--resume").stderr
        agent(ws, url, "do it")
        assert agent(ws, url, "--resume").returncode == 0 and len(requests) == 2
        guard.comment("a.txt:1", "Say goodbye")
        assert "| noted" in agent(ws, url, "--resume").stdout
        agent(ws, url, "another")
    assert "Say goodbye" in requests[2]["messages"][-1]["content"] and len(requests[2]["messages"]) == 6
    assert len(requests[3]["messages"]) == 2
    assert "Say goodbye" in Path(guard.plan_folder, "conversation.earlier.json").read_text()


def sixty_steps(ws, guard):
    """With a kill in the middle of a call, and a resume. Returns the requests."""
    lines = "".join(f"def function_{n}(value):\n    return value + {n}\n" for n in range(200))
    populate(ws, {"source.py": lines, "slow.py": "import time\ntime.sleep(300)\n"})
    steps = [("todo", {"items": [{"text": "Write every note", "status": "in_progress"}]})]
    for n in range(19):
        steps += [
            ("read_file", {"path": "source.py", "offset": 1 + 20 * n}),
            ("write_file", {"path": f"note{n}.txt", "content": f"note {n}\n" * 40}),
            ("run_command", {"command": f"cat source.py note{n}.txt"}),
        ]
    steps.insert(30, ("run_command", {"command": "python3 -m unittest slow"}))
    bound = ["--context-tokens", "4096", "--max-steps", "60"]
    with model_server(*(says(f"Step {n}.", it) for n, it in enumerate(steps)), says("All done.")) as (
        url,
        sent,
    ):
        process = subprocess.Popen(command(ws, url, "Make the notes", *bound), stderr=subprocess.DEVNULL)
        while not any("unittest" in it.get("command", "") for it in logged(guard, "tool_started")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
        process.wait()
        done = agent(ws, url, "--resume", *bound)
    assert done.returncode == 0 and "| All done." in done.stdout and len(sent) == 60
    assert sent[31]["messages"][-1]["content"].startswith("no result")
    assert len([it for it in logged(guard, "tool_started") if "unittest" in it.get("command", "")]) == 1
    assert guard.status().total == 19
    return sent


@pytest.mark.slow
def test_sixty_steps_survive_a_kill_and_keep_what_matters(ws, guard):
    for request in sixty_steps(ws, guard)[1:]:
        system, task, *rest = request["messages"]
        assert "Write every note" in system["content"] and task["content"] == "Make the notes"
        assert [it["role"] for it in rest] == ["assistant", "tool"] * (len(rest) // 2) and rest
        assert len(json.dumps([request["messages"], request["tools"]])) < 3 * 4096


@pytest.mark.slow
def test_a_real_server_takes_each_of_those_requests_and_leaves_room_to_answer(ws, guard, tmp_path):
    requests = sixty_steps(ws, guard)
    with llama_server(tmp_path) as url:
        counted = [
            post(
                f"{url}/chat/completions", {"messages": it["messages"], "tools": it["tools"], "max_tokens": 1}
            )
            for it in requests
        ]
        unbounded = agent(ws, url, "Mind these. " * 1500)
    assert 3000 < max(it["usage"]["prompt_tokens"] for it in counted) <= 4096 * 7 / 8
    assert unbounded.returncode == 1 and "--context-tokens" in unbounded.stderr
