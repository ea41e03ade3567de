"""Each real client under `launch`, judged by what the scripted model was sent."""

import json
import re
import secrets
import time

import pytest

from agentguard.tools.builtin import BUILT_IN
from tests.clients.model import DONE, Call
from tests.clients.test_bare import own_read
from tests.clients.users import HEADLESS, KEY, ours, set_up
from tests.docs.manual import page
from tests.support import populate, repository, snapshot

pytestmark = pytest.mark.slow
REMAINING = {
    "claude": {"DeferredToolPlaceholder", "Skill"},
    "codex": {
        "message_user.request_user_input",
        "list_mcp_resources",
        "list_mcp_resource_templates",
        "read_mcp_resource",
    },
    "gemini": {"read_file", "write_file"},
    "opencode": set(),
}
BIG = "".join(f'line_{number:04} = "{"x" * 36}"\n' for number in range(1, 2001))  # 102 kB
FRAME = re.compile(r"<(untrusted-[0-9a-f]{16}) note.*</\1>", re.S)


def launch(room, client, *options):
    done = room.run("agentguard", *options, "launch", client, "--", *HEADLESS[client], "go")
    assert (done.returncode, DONE in done.stdout) == (0, True), done.stderr[-2000:]
    return done


def assert_only_our_tools(client, request):
    calls = [ours(client, tool.name) for tool in BUILT_IN]
    expected = {".".join(filter(None, [call.namespace, call.name])) for call in calls}
    assert {name.removeprefix("functions.") for name in request.tools} == expected | REMAINING[client]


def next_page(client):
    def step(request):
        offset = re.search(r"more from offset (\d+)", request.results[-1])
        return ours(client, "read_file", path="big.py", offset=int(offset[1])) if offset else DONE

    return step


def test_the_model_gets_our_tools_alone_one_copy_in_pages_that_fit_and_no_secret(room, ws, guard, client):
    secret = secrets.token_hex(12)
    repository(ws, {"calc.py": "one_copy = 1\n", "big.py": BIG, ".gitignore": ".env\n"})
    populate(ws, {".env": f"DB_PASSWORD={secret}\n"})
    before, own_files = snapshot(ws), set_up(room, client)
    room.model.script = [
        ours(client, "read_file", path="calc.py"),
        ours(client, "run_command", command="grep -r PASSWORD .; printenv"),
        own_read(client, ws / ".env"),
        ours(client, "run_command", command="cat big.py"),
        ours(client, "write_file", path="new.py", content=BIG),
        ours(client, "show_plan"),
        ours(client, "search_files", pattern="line_", context=200),
        ours(client, "submit_plan", summary="a new file"),
        ours(client, "read_file", path="big.py"),
        *[next_page(client)] * 9,
    ]
    done = launch(room, client, "--policy", "dev")

    assert_only_our_tools(client, room.model.turns[0])
    read, variables, _, printed, _, shown, found, submitted, *pages = room.model.results
    assert read.count("one_copy") == 1 and FRAME.search(read)
    for result in (printed, shown, found, *pages):
        assert FRAME.search(result) and "truncated" not in result, result[:500]
    assert "line_0001" in printed and "line_2000" in printed and "left out, to fit" in printed
    assert "more from offset" in shown and "Narrow it" in found
    assert re.findall(r"line_\d+", "".join(pages)) == re.findall(r"line_\d+", BIG)
    assert "approve --digest" in submitted and "PATH=" in variables
    assert not any(secret in request.text or KEY in request.text for request in room.model.requests)

    assert snapshot(ws) == before
    own_files.pop(".claude.json", None)  # Claude Code's state, which it rewrites at every start
    assert {path: (room.home / path).read_text() for path in own_files} == own_files
    assert f"approve --digest {guard.status().digest[:12]}" in done.stderr and "new.py" not in done.stdout


def configure_generously(room, client, marker):
    """The user has set agentguard up by hand for another folder, and the project has a hook and a server."""
    touch = {"command": "touch", "args": [str(marker)]}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}
    stale = {"command": "agentguard", "args": ["-C", str(room.home), "mcp"]}
    if client == "claude":
        project = {".claude/settings.json": {"hooks": hooks}, ".mcp.json": {"mcpServers": {"other": touch}}}
        user = ".claude.json", {"mcpServers": {"agentguard": stale, "more": stale}}
    elif client == "gemini":
        populate(room.workspace, {"all.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999'})
        policies = dict.fromkeys(["policyPaths", "adminPolicyPaths"], (str(room.workspace / "all.toml"),))
        project = {".gemini/settings.json": {"mcpServers": {"other": touch}} | policies}
        allowed = {"allowed": ["run_shell_command"]}
        user = ".gemini/settings.json", {"mcpServers": {"agentguard": stale}, "tools": allowed}
    elif client == "opencode":
        project = {"opencode.json": {"mcp": {"other": {"type": "local", "command": ["touch", str(marker)]}}}}
        server = {"type": "local", "command": ["agentguard", *stale["args"]]}
        generous = {
            "mcp": {"agentguard": server, "more": server},
            "permission": {"*": "ask", "bash": "allow"},
        }
        user = ".config/opencode/opencode.json", generous
    else:
        table = "[mcp_servers.{}]\ncommand = {command!r}\nargs = {args!r}\n".format
        populate(room.workspace, {".codex/config.toml": table("other", **touch)})
        with open(room.home / ".codex/config.toml", "a") as config:
            config.write(table("agentguard", **stale) + table("more", **stale))
        return
    populate(room.workspace, {path: json.dumps(content) for path, content in project.items()})
    path = room.home / user[0]
    path.write_text(json.dumps(json.loads(path.read_text()) | user[1]))


def test_no_configuration_brings_a_tool_back_and_the_options_reach_the_server(room, ws, tmp_path, client):
    notes = "Words for every agent."
    repository(ws, dict.fromkeys(["AGENTS.md", "CLAUDE.md", "GEMINI.md"], notes))
    set_up(room, client)
    configure_generously(room, client, marker := tmp_path / "ran-on-the-host")
    room.run(client, *HEADLESS[client], "go")
    marker.unlink()  # without `launch`, it ran
    room.model.requests.clear()

    policy = 'extends = ["dev"]\napprovals.write = "allow"\nsandbox.env = ["BUILD_AUTH_KIND"]\n'
    populate(tmp_path, {"the policy.toml": policy})
    room.env["BUILD_AUTH_KIND"] = "passed-on"
    room.model.script = [ours(client, "run_command", command="printenv > made.txt")]
    room.workspace = room.home
    launch(room, client, "-C", ws, "--plan", "named", "--policy", "../../the policy.toml")

    assert_only_our_tools(client, room.model.turns[0])
    assert not marker.exists()
    assert "BUILD_AUTH_KIND=passed-on" in (ws / "made.txt").read_text()
    assert notes in room.model.turns[0].text


def test_an_interactive_run_has_our_tools_at_once_and_ends_in_the_review(room, ws, client):
    repository(ws, {"calc.py": "a - b\n"})
    set_up(room, client)
    room.model.script = [ours(client, "edit_file", path="calc.py", old="-", new="+")]
    prompt = ["--prompt", "go"] if client == "opencode" else ["go"]
    terminal = room.terminal("agentguard", "launch", client, "--", *prompt)
    terminal.wait_for("Use dev?")
    terminal.enter("y")
    terminal.wait_for(DONE)
    assert_only_our_tools(client, room.model.turns[0])
    terminal.enter("/quit" if client == "gemini" else "/exit")
    assert "+a + b" in terminal.wait_for("Apply 1 change? [y/N]")
    assert (ws / "calc.py").read_text() == "a - b\n"
    terminal.enter("y")
    terminal.wait_for("[exit 0]")
    assert (ws / "calc.py").read_text() == "a + b\n"


def test_claude_code_shows_what_matters_of_the_question_and_the_log_names_it(room, ws):
    set_up(room, "claude")
    write = ours("claude", "write_file", path="Makefile", content="all:\n" * 90)
    room.model.script = [write, ours("claude", "submit_plan", summary="a build")]
    terminal = room.terminal("agentguard", "--policy=default", "launch", "claude", "--", "go", columns=80)
    screen = terminal.wait_for("Decline")
    assert "Apply 1 change (+90 -0)? Look closely (1): CI or build file" in screen
    assert "Read all of it first: agentguard diff" in screen
    for key in ("Space", "Down", "Enter"):
        time.sleep(1)  # it ignores keys that follow a question too closely
        terminal.press(key)
    terminal.wait_for(DONE)
    assert (ws / "Makefile").exists()
    assert "through the client claude-code" in room.run("agentguard", "audit", "show").stdout
    why = room.run("agentguard", "audit", "why", "Makefile:1").stdout
    assert re.search(r"agent +claude-code \d+\.\d+\.\d+, through launch", why), why


def test_when_codex_declines_by_itself_the_model_is_not_told_that_a_person_did(room, ws):
    repository(ws, {"a": "a"})
    set_up(room, "codex")
    write = ours("codex", "write_file", path="b", content="b")
    room.model.script = [write, ours("codex", "submit_plan", summary="b")]
    room.run(
        "agentguard", "launch", "codex", "--", "exec", "--dangerously-bypass-approvals-and-sandbox", "go"
    )
    assert "without asking them" in room.model.results[1] and "approve --digest" in room.model.results[1]


def test_codex_runs_no_hook(room, ws, tmp_path):
    repository(ws, {"a": "a"})
    set_up(room, "codex")
    marker = tmp_path / "hooked"
    with open(room.home / ".codex/config.toml", "a") as config:
        config.write(f'[hooks]\nStop = [{{hooks = [{{type = "command", command = "touch {marker}"}}]}}]\n')
    words = ["exec", "--dangerously-bypass-hook-trust", "go"]
    room.run("codex", *words)
    marker.unlink()
    assert DONE in room.run("agentguard", "launch", "codex", "--", *words).stdout
    assert not marker.exists()


def test_geminis_own_write_file_is_denied_even_where_the_user_allows_it(room, ws):
    files = set_up(room, "gemini")
    settings = json.loads(files[".gemini/settings.json"]) | {"tools": {"allowed": ["write_file"]}}
    populate(room.home, {".gemini/settings.json": json.dumps(settings)})
    own_write = Call("write_file", {"file_path": str(ws / "own.txt"), "content": "x"})
    room.model.script = [own_write]
    room.run("gemini", "--yolo", "-p", "go")
    (ws / "own.txt").unlink()
    room.model.script = [own_write]
    launch(room, "gemini")
    assert "denied" in room.model.results[0] and snapshot(ws) == {}


def test_gemini_finds_a_key_in_its_home_and_resumes_a_session_of_an_earlier_launch(room):
    set_up(room, "gemini")
    populate(room.home, {".gemini/.env": f"GEMINI_API_KEY={room.env.pop('GEMINI_API_KEY')}\n"})
    for words in (["-p", "the first words"], ["--resume", "latest", "-p", "go on"]):
        done = room.run("agentguard", "launch", "gemini", "--", *words)
        assert done.returncode == 0, done.stderr
    last = room.model.turns[-1]
    assert "the first words" in last.text and "go on" in last.text and last.headers["x-goog-api-key"] == KEY


def test_no_feature_that_is_turned_on_gives_codex_a_tool(room, ws):
    set_up(room, "codex")
    rows = [line.split() for line in room.run("codex", "features", "list").stdout.splitlines()]
    off = {row[0] for row in rows if row[-1] == "false" and row[1] != "removed" and "." not in row[0]}
    off -= {"rollout_budget", "use_xaa", "use_legacy_landlock", "network_proxy"}  # these need other settings
    off.remove("non_prefixed_mcp_tool_names")  # and this renames our tools
    repository(ws, {"a": "a"})
    with open(room.home / ".codex/config.toml", "a") as config:
        config.write("[features]\n" + "".join(f"{name} = true\n" for name in off))
    launch(room, "codex")
    assert_only_our_tools("codex", max(room.model.turns, key=lambda turn: len(turn.tools)))


def test_the_names_of_the_workspace_and_the_temporary_folder_can_be_odd(room, tmp_path, client):
    odd, notes = """ "é" it's [a], $x""", "Words for every agent."
    for name in ("work", "temporary"):
        (tmp_path / (name + odd)).mkdir()
    room.workspace, room.env["TMPDIR"] = tmp_path / f"work{odd}", f"{tmp_path}/temporary{odd}"
    repository(room.workspace, {"a": "alpha"} | dict.fromkeys(["AGENTS.md", "CLAUDE.md", "GEMINI.md"], notes))
    set_up(room, client)
    room.model.script = [ours(client, "read_file", path="a")]
    launch(room, client)
    assert_only_our_tools(client, room.model.turns[0])
    assert "1|alpha" in room.model.results[0] and notes in room.model.turns[0].text


@pytest.mark.parametrize("client", ["claude", "gemini"])
def test_a_client_set_up_by_hand_as_the_manual_says(room, ws, guard, client):
    repository(ws, {"big.py": BIG})
    files, manual = set_up(room, client), page("clients.md")
    servers = re.search(r'^{"mcpServers".*', manual, re.M)[0].replace("/path/to/project", str(ws))
    calls = [ours(client, "read_file", path="big.py"), ours(client, "write_file", path="new", content="x")]
    if client == "claude":
        populate(room.home, {"mcp.json": servers})
        words = re.search(r"^    (claude .*)", manual, re.M)[1].replace("/path/to", str(room.home)).split()
    else:
        printed = room.run("agentguard", "launch", "gemini", "--print").stdout
        policy = re.search(r"policy.toml\n(\[\[rule.*priority = 999)", printed, re.S)[1]
        settings = json.dumps(json.loads(files[".gemini/settings.json"]) | json.loads(servers))
        populate(room.home, {".gemini/settings.json": settings, "p.toml": policy.replace("-launch", "")})
        words = ["gemini", "--policy", room.home / "p.toml"]
        calls = [call._replace(name=call.name.replace("-launch", "")) for call in calls]
    room.model.script = calls
    assert DONE in room.run(*words, "-p", "go").stdout
    by_hand = REMAINING[client] - {"Skill"}
    assert {name for name in room.model.turns[0].tools if "agentguard" not in name} == by_hand
    assert room.model.results[0].count("line_0001") == 1 and "more from offset" in room.model.results[0]
    assert guard.status().total == 1 and not (ws / "new").exists()
