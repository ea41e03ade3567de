"""Each real client under `wrap`, with its own tools."""

import shlex
import time

import pytest

from tests.clients.model import DONE, Call
from tests.clients.users import HEADLESS, KEY, NAMES
from tests.support import approve, git, logged, populate, repository, snapshot

pytestmark = pytest.mark.slow

SECRET = "hunter-" + "of-the-hidden-file"
_VARIABLES = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
    "codex": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
    "opencode": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1"),
}
_MODEL = {
    "codex": ["-c", "model_reasoning_effort=low"],
    "gemini": ["-m", "gemini-2.5-pro"],
    "opencode": ["-m", "anthropic/claude-sonnet-4-5"],
}


@pytest.fixture(params=NAMES)
def client(request, room, ws):
    key, url, suffix = _VARIABLES[request.param]
    room.env |= {key: KEY, url: room.model.url + suffix}
    repository(ws, {"calc.py": "print(1 - 2)\n", ".gitignore": ".env\n"})
    populate(ws, {".env": f"TOKEN={SECRET}\n"})
    return request.param


def shell(client, command):
    if client == "codex":
        return Call("exec", f"text(await tools.exec_command({{cmd: {command!r}}}))", "functions")
    name = {"claude": "Bash", "gemini": "run_shell_command", "opencode": "bash"}[client]
    return Call(name, {"command": command, "description": "A command"})


def create(client, path, line):
    if client == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
        return Call("exec", f"text(await tools.apply_patch({patch!r}))", "functions")
    name, key = {"claude": ("Write", "file_path"), "gemini": ("write_file", "file_path")}.get(
        client, ("write", "filePath")
    )
    return Call(name, {key: str(path), "content": f"{line}\n"})


def headless(client, *more):
    [last] = HEADLESS[client]
    flags = [*_MODEL.get(client, []), *more]
    return ["agentguard", "wrap", client, "--", *([*flags, last] if last[0] == "-" else [last, *flags]), "go"]


def test_its_own_tools_work_on_the_plan_and_see_no_secret(room, ws, client, guard):
    before = snapshot(ws)
    room.model.script = [
        create(client, ws / "new.txt", "made by the client"),
        shell(client, "sed -i s/-/+/ calc.py && python3 calc.py && git commit -qam fix && echo committed"),
        shell(
            client, "ls -A; grep -ra -e TOKEN= -e made-up-key . ~ /run/agentguard/settings; env; echo looked"
        ),
    ]
    done = room.run(*headless(client))
    assert done.returncode == 0 and DONE in done.stdout, done.stderr
    _, ran, looked = room.model.results
    assert (
        "3\ncommitted" in ran.replace("\\n", "\n")
        and "looked" in looked
        and "AGENTGUARD_STATE_DIR" not in looked
    )
    assert not [it for it in room.model.requests if KEY in it.text or SECRET in it.text]
    assert all(any(KEY in value for value in it.headers.values()) for it in room.model.turns)
    assert snapshot(ws) == before and not list(room.home.iterdir())
    starts = logged(guard, "program_started")
    # Codex looks for plugins with `git -c ... ls-remote`.
    assert [it["reason"] for it in starts if not it["allowed"] and "ls-remote" not in it["argv"]] == []
    assert ["-i", "s/-/+/", "calc.py"] in [it["argv"][1:] for it in starts]
    # The hook staged it all, and left nothing for the exit.
    turn, *_, leaving = logged(guard, "tool_completed")
    assert {"new.txt", "calc.py"} <= {it["path"] for it in turn["changes"]} and "changes" not in leaving
    assert "Look closely" not in guard.diff() and approve(guard).status == "ok"
    assert git(ws, "log", "--format=%s").split() == ["fix", "start"]
    assert git(ws, "status", "--porcelain") == "?? new.txt\n"


def test_it_resumes_its_session(room, client):
    room.model.script = ["Remember the word kumquat."]
    assert room.run(*headless(client)).returncode == 0
    again = {"codex": ["resume", "--last"], "gemini": ["--resume", "latest"]}.get(client, ["--continue"])
    done = room.run(*headless(client, *again))
    assert "kumquat" in room.model.turns[-1].text and len(room.model.turns) == 2, done.stderr


_ASKS_FOR_TRUST = {"claude": ["Down", "Enter"], "codex": ["Enter"]}
_READY = {"claude": "bypass permissions", "codex": "Ask Codex", "gemini": "Type your", "opencode": "Ask any"}


def test_at_a_terminal_from_a_prompt_to_the_review(room, ws, client, guard):
    def reply(request):
        """By what the request holds, since some clients also ask for a title."""
        if "go for two" not in request.text:
            return "Turn one is over." if request.results else create(client, ws / "new.txt", "first")
        return "Turn two is over." if request.results[1:] else shell(client, "echo second >> new.txt")

    room.model.script = [reply] * 20
    terminal = room.terminal("env", "PS1=outer$ ", "PAGER=cat", "bash", "--norc", "-i")
    terminal.enter(shlex.join(["agentguard", "wrap", client, "--", *_MODEL.get(client, [])]))
    if client in _ASKS_FOR_TRUST:
        terminal.wait_for("rust this folder")
        time.sleep(1)  # it ignores keys at first
        terminal.press(*_ASKS_FOR_TRUST[client])
    terminal.wait_for(_READY[client])
    for number, word in enumerate(["one", "two"], 1):
        terminal.enter(f"go for {word}")
        terminal.wait_for(f"Turn {word} is over.")
        deadline = time.monotonic() + 60
        while len(guard.steps()) < number:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert "+first" in guard.diff()
        if number == 1 and client != "gemini":  # for which Ctrl-Z is undo
            terminal.press("C-z")
            terminal.wait_for("Stopped")
            terminal.enter("clear; fg")
            terminal.wait_for(_READY[client] if client != "opencode" else "Turn one")
    terminal.enter("/exit" if client == "opencode" else "/quit")
    assert "+second" in terminal.wait_for("[y/N]")
    assert not (ws / "new.txt").exists()
    terminal.enter("y")
    terminal.wait_for("Applied 1 change")
    assert (ws / "new.txt").read_text() == "first\nsecond\n"
