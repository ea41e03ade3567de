import os
import pty
import subprocess
import sys

from tests.agent.server import model_server, says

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
