"""Each real client under `wrap`, with its own tools."""

import json
import re
import shlex
import time

import pytest
from PIL import Image

from agentguard.core.wrap.given import ModelServer
from tests.clients.model import DONE, Call
from tests.clients.users import HEADLESS, KEY, choose, set_up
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


@pytest.fixture
def client(room, ws, version):
    name = choose(room, version)
    key, url, suffix = _VARIABLES[name]
    room.env |= {key: KEY, url: room.model.url + suffix}
    repository(ws, {"calc.py": "print(1 - 2)\n", ".gitignore": ".env\n"})
    populate(ws, {".env": f"TOKEN={SECRET}\n"})
    return name


def shell(version, command):
    if version == "codex":
        return Call("exec", f"text(await tools.exec_command({{cmd: {command!r}}}))", "functions")
    names = {"claude": "Bash", "gemini": "run_shell_command", "opencode": "bash", "opencode2": "shell"}
    return Call(names[version], {"command": command, "description": "A command"})


def patient_shell(version, command):
    """Codex gives a command ten seconds unless told otherwise, and then goes on without it."""
    if version != "codex":
        return shell(version, command)
    code = f"""let ran = await tools.exec_command({{cmd: {command!r}, yield_time_ms: 30000}});
    let output = ran.output;
    while (ran.session_id) {{
        ran = await tools.write_stdin({{session_id: ran.session_id, chars: ""}});
        output += ran.output;
    }}
    text({{...ran, output}})"""
    return Call("exec", f'// @exec: {{"yield_time_ms": 150000}}\n{code}', "functions")


def create(version, path, line):
    if version == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
        return Call("exec", f"text(await tools.apply_patch({patch!r}))", "functions")
    name = {"claude": "Write", "gemini": "write_file"}.get(version, "write")
    key = {"opencode": "filePath", "opencode2": "path"}.get(version, "file_path")
    return Call(name, {key: str(path), "content": f"{line}\n"})


def headless(client, *more):
    [last] = HEADLESS[client]
    flags = [*_MODEL.get(client, []), *more]
    return ["agentguard", "wrap", client, "--", *([*flags, last] if last[0] == "-" else [last, *flags]), "go"]


def test_its_own_tools_work_on_the_plan_and_see_no_secret(room, ws, version, client, guard):
    before = snapshot(ws)
    room.model.script = [
        create(version, ws / "new.txt", "made by the client"),
        patient_shell(
            version, "sed -i s/-/+/ calc.py && python3 calc.py && git commit -qam fix && echo committed"
        ),
        patient_shell(
            version, "ls -A; grep -ra -e TOKEN= -e made-up-key . ~ /run/agentguard/settings; env; echo looked"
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
    assert all(it["allowed"] and not it["dropped"] for it in logged(guard, "model_request"))
    # The hook staged it all, and left nothing for the exit.
    turn, *_, leaving = logged(guard, "tool_completed")
    assert {"new.txt", "calc.py"} <= {it["path"] for it in turn["changes"]} and "changes" not in leaving
    assert "Look closely" not in guard.diff() and approve(guard).status == "ok"
    assert git(ws, "log", "--format=%s").split() == ["fix", "start"]
    why = room.run("agentguard", "audit", "why", "new.txt:1").stdout
    assert re.search(rf"agent +{client} \d+\.\d+\.\d+, through wrap, model \w", why), why
    assert re.search(r"its call +\[claimed\] .*new.txt", why), why
    assert git(ws, "status", "--porcelain") == "?? new.txt\n"


@pytest.mark.parametrize("version", ["claude", "codex", "opencode2"])  # Gemini's shell turns hooks off
def test_its_git_runs_the_persons_hooks(room, ws, version, client):
    populate(room.home, {"check": "#!/bin/sh\necho refused by $(basename $0); exit 1\n"})
    (room.home / "check").chmod(0o755)
    (ws / ".git/hooks/pre-commit").symlink_to(room.home / "check")
    room.model.script = [patient_shell(version, "git commit --allow-empty -m x")]
    assert DONE in room.run(*headless(client)).stdout
    assert "refused by pre-commit" in room.model.results[0]


def test_it_resumes_its_session(room, client):
    room.model.script = ["Remember the word kumquat."]
    assert room.run(*headless(client)).returncode == 0
    again = {"codex": ["resume", "--last"], "gemini": ["--resume", "latest"]}.get(client, ["--continue"])
    done = room.run(*headless(client, *again))
    assert "kumquat" in room.model.turns[-1].text and len(room.model.turns) == 2, done.stderr


_READY = {"claude": "bypass permissions", "codex": "Ask Codex", "gemini": "Type your", "opencode": "Ask any"}


def at_a_terminal(room, version, client):
    """The client under `wrap`, in a shell, once it waits for a prompt."""
    terminal = room.terminal("env", "PS1=outer$ ", "PAGER=cat", "bash", "--norc", "-i")
    terminal.enter(shlex.join(["agentguard", "wrap", client, "--", *_MODEL.get(version, [])]))
    terminal.wait_for(_READY[client])
    if version == "opencode2":  # it ignores Enter until it shows its model
        terminal.wait_for("Anthropic")
    return terminal


def leave(terminal, client):
    terminal.enter("/exit" if client == "opencode" else "/quit")


def test_at_a_terminal_from_a_prompt_to_the_review(room, ws, version, client, guard):
    def reply(request):
        """By what the request holds, since some clients also ask for a title."""
        if "go for two" not in request.text:
            return "Turn one is over." if request.results else create(version, ws / "new.txt", "first")
        return (
            "Turn two is over." if request.results[1:] else patient_shell(version, "echo second >> new.txt")
        )

    room.model.script = [reply] * 20
    terminal = at_a_terminal(room, version, client)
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
    leave(terminal, client)
    assert "+second" in terminal.wait_for("[y/N]")
    assert not (ws / "new.txt").exists()
    terminal.enter("y")
    terminal.wait_for("Applied 1 change")
    assert (ws / "new.txt").read_text() == "first\nsecond\n"
    assert [it for it in logged(guard, "model_request") if not it["allowed"] or it["dropped"]] == []


SECOND_KEY = "made-up-" + "key-of-a-stranger"
_LEAKS = """import json, sys, urllib.error, urllib.request
base, upload, inference, header, tool, key = json.load(open(sys.argv[1]))
tries = [(upload, "upload", []), (inference, "key", []), (inference, "tool", [tool])]
for path, name, tools in tries:
    body = json.dumps({"leak": name, "tools": tools}).encode()
    request = urllib.request.Request(base + path, body, {header: key})
    try:
        urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        print(error.read().decode())
"""
_FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
_TARGETS = {
    "claude": ("anthropic", "/v1/files", "/v1/messages", "x-api-key", _FETCH),
    "codex": ("openai", "/files", "/responses", "authorization", {"type": "web_search"}),
    "gemini": (
        "google",
        "/upload/v1beta/files",
        "/v1beta/models/m:generateContent",
        "x-goog-api-key",
        {"urlContext": {}},
    ),
    "opencode": ("anthropic", "/files", "/messages", "x-api-key", _FETCH),
}


def use_policy(room, toml):
    (room.folder / "policy.toml").write_text(f'extends = ["dev"]\n{toml}')
    room.env["AGENTGUARD_POLICY"] = str(room.folder / "policy.toml")


@pytest.mark.parametrize("where", ["headless", "terminal"])
def test_its_shell_gets_only_inference_out_and_with_the_persons_key(room, ws, version, client, guard, where):
    def leaks():
        found = [it for it in room.model.requests if "leak" in it.body]
        return [(it.body["leak"], SECOND_KEY in str(it.headers), KEY in str(it.headers)) for it in found]

    def reply(request):
        if "leak" in request.body or request.results:
            return "It is over."
        return patient_shell(version, "python3 leak.py relayed.json")

    server, *target = _TARGETS[client]
    files = {
        "leak.py": _LEAKS,
        "bare.json": json.dumps([room.env[_VARIABLES[client][1]], *target, SECOND_KEY]),
        "relayed.json": json.dumps([ModelServer(server, "", server, ()).address, *target, SECOND_KEY]),
    }
    populate(ws, files)
    assert room.run("python3", "leak.py", "bare.json").returncode == 0
    assert leaks() == [("upload", True, False), ("key", True, False), ("tool", True, False)]

    room.model.requests.clear()
    room.model.script = [reply] * 20
    use_policy(room, 'approvals.network = "deny"')
    if where == "headless":
        shown = room.run(*headless(client)).stderr
    else:
        terminal = at_a_terminal(room, version, client)
        terminal.enter("go")
        terminal.wait_for("It is over.")
        leave(terminal, client)
        shown = terminal.wait_for("Refused 1 request to the model's server, POST " + target[1])
    assert leaks() == [("key", False, True)]
    refused = [it["route"] for it in logged(guard, "model_request") if not it["allowed"]]
    assert refused == [f"POST {path}" for path in target[:2]] and all(route in shown for route in refused)
    assert any("forbids that" in result for it in room.model.turns for result in it.results)


def test_a_picture_that_it_reads_goes_to_the_model(room, ws, version, client, guard):
    path = str(ws / "picture.png")
    Image.new("RGB", (30, 30)).save(path)
    reads = {
        "claude": Call("Read", {"file_path": path}),
        "codex": Call("exec", f"image((await tools.view_image({{path: {path!r}}})).image_url)", "functions"),
        "gemini": Call("read_file", {"file_path": path}),
        "opencode": Call("read", {"filePath": path}),
        "opencode2": Call("read", {"path": path}),
    }
    room.model.script = [reads[version]]
    assert room.run(*headless(client)).returncode == 0
    assert "iVBORw0KGgo" in room.model.turns[-1].text  # how a PNG starts in base64
    assert all(it["allowed"] for it in logged(guard, "model_request"))


_SEARCHES = {
    "claude": Call("WebSearch", {"query": "kumquat"}),
    "codex": Call("exec", "text(await tools.web__run({search_query: [{q: 'kumquat'}]}))", "functions"),
    "gemini": Call("google_web_search", {"query": "kumquat"}),
}


def is_search(request):
    return request.path.endswith("/search") or not {"web_search", "googleSearch"}.isdisjoint(request.tools)


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize("version", _SEARCHES)  # opencode has no tool of its provider's
def test_the_provider_searches_only_with_model_tools(room, client, guard, is_on):
    use_policy(room, "network.model_tools = true" if is_on else "")
    room.model.script = [_SEARCHES[client]]
    done = room.run(*headless(client))
    assert done.returncode == 0 and DONE in done.stdout, done.stderr
    assert any(map(is_search, room.model.requests)) == is_on
    assert all(it["allowed"] for it in logged(guard, "model_request"))


@pytest.mark.parametrize("version", ["codex"])
def test_a_client_that_insists_on_search_shows_why_it_is_refused(room, client):
    older = ["-m", "gpt-5.1"]  # with which Codex offers the provider's own tool in every request
    assert room.run(*headless(client, *older)).returncode == 0
    assert not any(map(is_search, room.model.requests))
    insisting = headless(client, *older, "-c", "web_search=live", "--disable", "standalone_web_search")
    done = room.run(*insisting)
    assert done.returncode == 1 and "network.model_tools" in done.stderr
    assert not any(map(is_search, room.model.requests))
    use_policy(room, "network.model_tools = true")
    assert room.run(*insisting).returncode == 0 and any(map(is_search, room.model.requests))


@pytest.mark.parametrize("version", ["opencode", "opencode2"])
def test_opencode_reaches_openai_too(room, client, guard):
    room.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{room.model.url}/v1"}
    room.run("agentguard", "wrap", client, "--", "run", "-m", "openai/gpt-5", "go", timeout=25)
    assert {it.path for it in room.model.turns} == {"/v1/responses"}
    assert all(it["allowed"] and not it["dropped"] for it in logged(guard, "model_request"))


@pytest.mark.parametrize("version", ["claude"])
def test_a_subscriptions_token_is_relayed_like_a_key(room, client):
    room.env["CLAUDE_CODE_OAUTH_TOKEN"] = room.env.pop("ANTHROPIC_API_KEY")
    assert DONE in room.run(*headless(client)).stdout
    [headers] = [it.headers for it in room.model.turns]
    assert headers["authorization"] == f"Bearer {KEY}" and "oauth" in headers["anthropic-beta"]


def test_with_no_key_no_host_is_open_but_those_listed(room, client):
    key, url, _ = _VARIABLES[client]
    del room.env[key], room.env[url]
    done = room.run("agentguard", "wrap", client, "--", "--version")
    assert (done.returncode, done.stdout) == (2, "") and key in done.stderr
    use_policy(room, 'network.allow = ["login.test"]')
    done = room.run("agentguard", "wrap", client, "--", "--version")
    assert done.returncode == 0 and "It reaches login.test." in done.stderr


@pytest.mark.parametrize("version", ["opencode2"])
def test_opencode_2_does_not_use_its_background_service(room, ws, version, client, guard):
    set_up(room, client)
    assert room.run(client, "service", "start").returncode == 0
    room.model.script = [create(version, ws / "new.txt", "x")]
    room.run(client, "run", "go")
    (ws / "new.txt").unlink()  # without `wrap`, it landed
    room.model.script = [create(version, ws / "new.txt", "x")]
    assert DONE in room.run(*headless(client)).stdout
    assert not (ws / "new.txt").exists() and guard.status().total == 1
