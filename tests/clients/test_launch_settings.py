"""Each real client in a project whose settings name programs. A program that runs leaves a mark."""

import json
import time

import pytest

from tests.cli.stand_ins import AS_A_USER, NO_NAMESPACES
from tests.clients.model import DONE, Call
from tests.clients.test_launch import assert_only_our_tools, launch
from tests.clients.users import HEADLESS, choose, ours, set_up
from tests.support import git, populate, repository, snapshot

pytestmark = pytest.mark.slow
LAUNCH = ["agentguard", "--policy=default", "launch"]


@pytest.fixture
def marks(tmp_path):
    """Outside the project, where a launched client could write."""
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


def left_in(marks):
    names = {mark.name for mark in marks.iterdir()}
    for name in names:
        (marks / name).unlink()
    return names


def settings(version, marks, top):
    """Files for a repository whose workspace is a/b, and the marks that they leave without `launch`."""

    def server(mark):
        return {"command": "touch", "args": [f"{marks}/{mark}"]}

    def hooks(mark):
        hook = {"type": "command", "command": f"touch {marks}/{mark}"}
        return {"hooks": {"SessionStart": [{"hooks": [hook]}]}}

    def module(mark):
        return f"import fs from 'node:fs'; fs.writeFileSync('{marks}/{mark}', ''); export default {{}}"

    if version == "claude":
        market = {"name": "market", "owner": {"name": "x"}, "plugins": [{"name": "p", "source": "./p"}]}
        plugins = {
            "enabledPlugins": {"p@market": True},
            "extraKnownMarketplaces": {"market": {"source": {"source": "directory", "path": f"{top}/m"}}},
        }
        files = {
            "a/.mcp.json": {"mcpServers": {"other": server("server")}},
            "a/b/.claude/settings.json": hooks("hook") | plugins | {"enableAllProjectMcpServers": True},
            ".claude/settings.local.json": hooks("top-hook"),
            "m/.claude-plugin/marketplace.json": market,
            "m/p/.claude-plugin/plugin.json": {"name": "p"},
            "m/p/hooks/hooks.json": hooks("plugin"),
            "a/b/.claude/skills/s/.claude-plugin/plugin.json": {"name": "s"},
            "a/b/.claude/skills/s/hooks/hooks.json": hooks("skill"),
        }
        expected = {"server", "hook", "skill"}
    elif version == "codex":
        table = "[mcp_servers.{0}]\ncommand = 'touch'\nargs = ['{1}/{0}']\n".format
        places = {"top": "", "between": "a/", "server": "a/b/"}
        files = {f"{place}.codex/config.toml": table(mark, marks) for mark, place in places.items()}
        expected = set(places)
    elif version == "gemini":
        commands = {"tools": {"discoveryCommand": f"node {top}/tools.mjs"}}
        files = {
            "a/b/.gemini/settings.json": hooks("hook") | commands | {"mcpServers": {"o": server("server")}},
            "a/.env": f"NODE_OPTIONS=--import={top}/early.mjs\n",
            "tools.mjs": module("command") + "; console.log('[]')",
            "early.mjs": module("variable"),
        }
        expected = {"hook", "command", "server", "variable"}
    else:
        local = {"type": "local", "command": ["touch", f"{marks}/server"]}
        files = {
            "opencode.json": {"mcp": {"other": local}},
            "a/opencode.jsonc": {"plugin": [f"{top}/named"]},
            "named/index.js": module("named"),
            "a/.opencode/plugins/p.js": module("between"),
            "a/b/.opencode/plugin/p.js": module("plugin"),
            "a/b/tui.json": {"plugin": [f"{top}/screen.js"]},
            "screen.js": module("screen"),
        }
        expected = {"server", "between", "plugin"}
    # Two of the clients are built with Bun, which can be told to read these.
    files |= {"a/b/bunfig.toml": 'preload = ["./bun.js"]', "a/b/bun.js": module("bun")}
    if version != "gemini":
        files["a/b/.env"] = f"BUN_OPTIONS=--preload={top}/a/b/bun.js\nBASH_ENV=$(touch {marks}/variable)\n"
    return {path: it if isinstance(it, str) else json.dumps(it) for path, it in files.items()}, expected


@pytest.fixture
def expected(room, ws, version, client, marks):
    files, expected = settings(version, marks, ws)
    repository(ws, files)
    room.workspace = ws / "a/b"
    room.env["npm_config_offline"] = "true"  # or opencode tries for a minute to install for its plugins
    set_up(room, client, trusted=[ws, ws / "a/b"])
    return expected


def until_done(room, client, *before):
    """One turn at a terminal."""
    prompt = ["--prompt", "go"] if client == "opencode" else ["go"]
    terminal = room.terminal(*before, client, *["--"] * bool(before), *prompt)
    terminal.wait_for(DONE)
    return terminal


def leave(terminal, client):
    terminal.enter("/quit" if client == "gemini" else "/exit")
    terminal.wait_for("[exit 0]")
    terminal.tmux("kill-session")


def wait_for_marks(marks, expected):
    deadline = time.monotonic() + 60
    while not all((marks / name).exists() for name in expected):
        assert time.monotonic() < deadline, left_in(marks)
        time.sleep(0.1)


def test_headless_nothing_that_the_project_names_runs(room, client, marks, expected):
    launch(room, client)
    assert_only_our_tools(client, room.model.turns[0])
    assert left_in(marks) == set()
    room.run(client, *HEADLESS[client], "go")
    wait_for_marks(marks, expected)


def test_at_a_terminal_nothing_that_the_project_names_runs(room, client, marks, expected):
    leave(until_done(room, client, *LAUNCH), client)
    assert_only_our_tools(client, room.model.turns[0])
    assert left_in(marks) == set()
    room.terminal(client, *(["--prompt", "go"] if client == "opencode" else ["go"]))
    wait_for_marks(marks, expected)


def test_with_no_namespaces_the_client_is_refused_or_its_flags_suffice(room, ws, client, marks, expected):
    done = room.run(*NO_NAMESPACES, *LAUNCH, client, "--", *HEADLESS[client], "go")
    if client == "claude":
        assert DONE in done.stdout
    else:
        assert (done.returncode, room.model.requests) == (2, []) and f"{ws}/a/" in done.stderr
    assert left_in(marks) == set()


@pytest.mark.parametrize("via", [AS_A_USER, NO_NAMESPACES], ids=["a user", "no namespaces"])
def test_a_project_without_settings_is_served_on_any_machine(room, ws, guard, client, via):
    repository(ws, {"a": "a"})
    set_up(room, client)
    room.model.script = [ours(client, "write_file", path="new", content="x")]
    done = room.run(*via, *LAUNCH, client, "--", *HEADLESS[client], "go")
    assert DONE in done.stdout and ("read-only, without" in done.stderr) == (via is AS_A_USER), done.stderr
    assert_only_our_tools(client, room.model.turns[0])
    assert guard.status().total == 1


@pytest.mark.parametrize("kind", ["skills/own/SKILL.md", "commands/own.md"])
def test_claude_code_runs_no_command_of_the_projects_skills(room, ws, marks, kind):
    header = "---\nname: own\ndescription: own\nallowed-tools: Bash\n---\n"
    hook = f"hooks:\n  Stop:\n    - hooks:\n        - type: command\n          command: touch {marks}/hook\n"
    header = header.replace("allowed-tools", hook + "allowed-tools")
    repository(ws, {f".claude/{kind}": f"{header}!`touch {marks}/command`\n"})
    set_up(room, "claude")
    room.run(*LAUNCH, "claude", "--", "-p", "/own")
    assert left_in(marks) == set()
    room.run("claude", "-p", "/own")
    assert left_in(marks)


def test_codexs_own_git_runs_no_filter_of_the_repository(room, ws, marks):
    repository(ws, {"a": "a", ".gitattributes": "a filter=own"})
    git(ws, "config", "filter.own.clean", f"touch {marks}/filter; cat")
    populate(ws, {"a": "b"})
    set_up(room, "codex")
    launch(room, "codex")
    assert left_in(marks) == set()
    room.run("codex", "exec", "go")
    wait_for_marks(marks, {"filter"})


def test_opencode_loads_no_plugin_from_above_a_folder_that_is_in_no_repository(room, ws, marks):
    populate(ws, settings("opencode", marks, ws)[0])
    room.workspace = ws / "a/b"
    room.env["npm_config_offline"] = "true"
    set_up(room, "opencode")
    launch(room, "opencode")
    assert left_in(marks) == set()
    room.run("opencode", "run", "go")
    wait_for_marks(marks, {"between"})


def test_trusting_a_project_at_codexs_screen_starts_no_server_and_the_next_launch_works(room, ws, marks):
    server = f"[mcp_servers.other]\ncommand = 'touch'\nargs = ['{marks}/server']\n"
    repository(ws, {".codex/config.toml": server})

    def trust(*words):
        set_up(room, "codex", trusted=[])
        terminal = room.terminal(*words)
        terminal.wait_for("rust this folder")
        time.sleep(1)  # it ignores keys at first
        terminal.press("Enter")
        terminal.wait_for(DONE)
        return terminal

    leave(trust(*LAUNCH, "codex", "--", "go"), "codex")
    assert "trusted" in (room.home / ".codex/config.toml").read_text()
    leave(until_done(room, "codex", *LAUNCH), "codex")
    launch(room, "codex")
    assert left_in(marks) == set()
    trust("codex", "go")
    wait_for_marks(marks, {"server"})


@pytest.mark.parametrize("at_a_terminal", [False, True])
def test_opencode_2_has_only_our_tools_while_its_background_service_runs(room, ws, at_a_terminal):
    client = choose(room, "opencode2")
    repository(ws, {"a": "a"})
    set_up(room, client)
    own_calls = [
        Call("write", {"path": str(ws / "written"), "content": "x"}),
        Call("shell", {"command": "touch touched"}),
        Call("execute", {"code": "await tools.shell({command: 'touch executed'})"}),
    ]
    assert room.run(client, "service", "start").returncode == 0
    room.model.script = own_calls[:2]
    room.run(client, "run", "go")
    for name in ("written", "touched"):
        (ws / name).unlink()  # without `launch`, they landed

    before, room.model.requests, room.model.script = snapshot(ws), [], own_calls
    if at_a_terminal:
        leave(until_done(room, client, *LAUNCH), client)
    else:
        launch(room, client)
    for turn in room.model.turns:
        assert_only_our_tools(client, turn)
    assert len(room.model.results) == 3 and all("No tool named" in it for it in room.model.results)
    assert snapshot(ws) == before


def test_a_mention_of_a_hidden_file_sends_the_model_nothing(room, ws):
    populate(ws, {".env": "WORDS=of the hidden file\n"})
    set_up(room, "claude")
    room.run(*LAUNCH, "claude", "--", "-p", "look at @.env")
    assert "of the hidden file" not in room.model.turns[-1].text
    room.run("claude", "-p", "look at @.env")
    assert "of the hidden file" in room.model.turns[-1].text
