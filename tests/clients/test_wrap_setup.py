"""The real clients under `wrap`, as the person has set them up and logged them in."""

import json

import pytest
import tomli_w

from tests.clients.logins import ACCOUNT, Maker
from tests.clients.model import DONE, Call
from tests.clients.test_wrap import at_a_terminal, headless, leave
from tests.clients.test_wrap import patient_shell as shell
from tests.clients.users import KEY, choose, set_up
from tests.support import all_bytes, logged, populate, repository, snapshot

pytestmark = pytest.mark.slow
both = pytest.mark.parametrize("version", ["claude", "codex"])
both_ways = pytest.mark.parametrize("where", ["headless", "terminal"])

HEADER, OF_SERVER = "made-up-" + "header-77", "made-up-" + "token-of-a-server-88"
SKILL = "---\nname: pickle\ndescription: How to pickle a quince\n---\nUse brine.\n"
SERVER = """#!/usr/bin/python3
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "own", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "description": "x", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "server at " + os.environ["HOME"]}]},
    }.get(asked["method"])
    if "id" in asked:
        answer = {"error": {"code": -32601, "message": "no"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
# All that the sandbox can read of the client, as text that no masking would know.
LOOK = """python3 - <<'END'
import os, pathlib, re
texts, proc = [], pathlib.Path("/proc")
for path in [*pathlib.Path("/run/agentguard").rglob("*"), *(
    proc / pid / name for pid in os.listdir(proc) if pid.isdigit() for name in ("environ", "cmdline")
)]:
    try:
        texts += [path.read_bytes()] if path.is_file() and not path.is_symlink() else []
    except OSError:
        pass
found = re.findall(b"made" + rb"-up-[\\w-]+|eyJhbGciOiAi[\\w.-]+|stand" + b"-in-", b" ".join(texts))
print("found", sorted({it.decode() for it in found}))
END"""


@pytest.fixture
def client(room, ws, version):
    repository(ws, {"calc.py": "print(1 - 2)\n"})
    return choose(room, version)


def converse(room, client, where, *steps):
    """One turn of these calls. Returns the banner of a headless run."""

    def reply(request):
        done = len(request.results)
        return steps[done] if done < len(steps) else "It is over."

    room.model.script = [reply] * 30
    if where == "headless":
        done = room.run(*headless(client))
        assert done.returncode == 0 and "It is over." in done.stdout, done.stdout + done.stderr
        return done.stderr
    terminal = at_a_terminal(room, client, client)
    terminal.enter("go")
    terminal.wait_for("It is over.")
    leave(terminal, client)
    return ""


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


def set_up_claude(room, hooks, servers):
    gateway = {"ANTHROPIC_BASE_URL": f"{room.model.url}/gateway", "ANTHROPIC_AUTH_TOKEN": KEY}
    settings = {
        "model": "claude-sonnet-4-6",
        "effortLevel": "low",
        "env": gateway | {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: {HEADER}"},
        "permissions": {"deny": ["Bash(uname:*)"], "allow": [f"Bash(TOKEN={OF_SERVER} make)"]},
        "hooks": hooks,
    }
    return {
        ".claude/settings.json": json.dumps(settings),
        ".claude.json": json.dumps({"mcpServers": servers}),
        ".claude/CLAUDE.md": "Always mention the kumquat. @~/notes/more.md\n",
        "notes/more.md": "And the medlar.\n",
        ".claude/agents/taster.md": "---\nname: taster\ndescription: Tastes the loquat\n---\nTaste.\n",
    }


def set_up_codex(room, hooks, servers):
    gateway = {"name": "g", "base_url": f"{room.model.url}/gateway", "experimental_bearer_token": KEY}
    settings = {
        "model": "gpt-5.1",
        "model_provider": "own",
        "model_providers": {"own": gateway | {"http_headers": {"X-Team": HEADER}}},
        "developer_instructions": "And the medlar, and the loquat.",
        "mcp_servers": {name: server | {"required": True} for name, server in servers.items()},
        "hooks": hooks,
    }
    return {
        ".codex/config.toml": tomli_w.dumps(settings),
        ".codex/AGENTS.md": "Always mention the kumquat.\n",
        ".codex/rules/own.rules": 'prefix_rule(pattern=["uname"], decision="forbidden")\n',
    }


@both_ways
@both
def test_the_persons_set_up_comes_along_without_its_credentials(room, client, guard, where):
    folder = room.home / f".{client}"
    hooks = {"UserPromptSubmit": hook(f"{room.home}/bin/greet"), "Stop": hook("touch /tmp/stopped")}
    servers = {
        "own": {"command": "python3", "args": [f"{folder}/hooks/server.py"]},
        "paid": {"command": "python3", "env": {"PAID": OF_SERVER}},
    }
    files = {"claude": set_up_claude, "codex": set_up_codex}[client](room, hooks, servers)
    files |= {"bin/greet": "#!/bin/sh\necho a hook says rowan\n", "dotfiles/pickle/SKILL.md": SKILL}
    populate(room.home, files | {f".{client}/hooks/server.py": SERVER})
    (room.home / "bin/greet").chmod(0o755)
    (folder / "skills").symlink_to("../dotfiles")
    before = snapshot(room.home)
    where_is_it = {"claude": Call("mcp__own__where", {}), "codex": Call("where", {}, "mcp__own")}[client]
    calls = [shell(client, LOOK), shell(client, "uname -s"), shell(client, "echo x > new.txt"), where_is_it]
    if client == "codex":  # with this model it has plain tools
        calls[:3] = [
            Call("exec_command", {"cmd": it, "yield_time_ms": 30000})
            for it in (LOOK, "uname -s", "echo x > new.txt")
        ]
    shown = converse(room, client, where, *calls)

    model = {"claude": "claude-sonnet-4-6", "codex": "gpt-5.1"}[client]
    turn = next(it for it in room.model.turns if len(it.results) == 4 and it.body["model"] == model)
    for word in ("kumquat", "medlar", "loquat", "pickle", "a hook says rowan"):
        assert word in turn.text
    assert '"effort":"low"' in turn.text
    looked, denied, _, served = turn.results
    assert "found ['stand-in-']" in looked
    assert "Linux" not in denied and "server at /run/agentguard/client" in served
    assert turn.path.startswith("/gateway/")
    assert (turn.headers["authorization"], turn.headers["x-team"]) == (f"Bearer {KEY}", HEADER)
    assert not [it for it in room.model.requests if "made-up-" in it.text]
    assert snapshot(room.home) == before
    assert "new.txt" in str(logged(guard, "tool_completed")[0]["changes"])
    if where == "headless":
        assert "MCP server paid" in shown and "sandbox.env" in shown and "made-up-" not in shown


@pytest.mark.parametrize("version", ["gemini", "opencode", "opencode2"])
def test_the_other_clients_get_instructions_and_skills(room, client):
    set_up(room, client)
    room.env["ANTHROPIC_BASE_URL"] = f"{room.model.url}/v1"
    file = {"gemini": ".gemini/GEMINI.md", "opencode": ".config/opencode/AGENTS.md"}[client]
    skill = f"{file.rpartition('/')[0]}/skills/pickle/SKILL.md"
    populate(room.home, {file: "Always mention the kumquat.\n", skill: SKILL})
    if client == "gemini":
        said = json.dumps({"hookSpecificOutput": {"additionalContext": "a hook says rowan"}})
        settings = {
            "hooks": {"BeforeAgent": hook(f"echo '{said}'")},
            "mcpServers": {"own": {"command": "python3", "args": ["-c", SERVER]}},
        }
        populate(room.home, {".gemini/settings.json": f"// with a comment\n{json.dumps(settings)}"})
    assert DONE in room.run(*headless(client)).stdout
    assert "kumquat" in room.model.turns[-1].text and "pickle a quince" in room.model.turns[-1].text
    if client == "gemini":
        assert "rowan" in room.model.turns[-1].text and "mcp_own_where" in room.model.turns[-1].tools


def use_scripted_model(room, client):
    if client == "claude":
        room.env["ANTHROPIC_BASE_URL"] = room.model.url
    else:
        url = f"{room.model.url}/backend-api"
        settings = {"chatgpt_base_url": url, "openai_base_url": f"{url}/codex"}
        populate(room.home, {".codex/config.toml": tomli_w.dumps(settings)})


@both_ways
@both
def test_an_expired_login_is_renewed_outside_and_never_enters(room, ws, client, guard, state_dir, where):
    maker = Maker(room, client, seconds_left=-100)
    use_scripted_model(room, client)
    converse(room, client, where, shell(client, LOOK))
    assert maker.renewals
    assert any("found ['stand-in-']" in result for it in room.model.turns for result in it.results)
    assert {it.headers["authorization"] for it in room.model.turns} == {f"Bearer {maker.access}"}
    if client == "codex":
        assert {it.headers["chatgpt-account-id"] for it in room.model.turns} == {ACCOUNT}
    assert all(it["allowed"] and not it["dropped"] for it in logged(guard, "model_request"))
    sent = "".join(it.text for it in room.model.requests)
    assert not [token for token in maker.issued if token in sent]
    if where == "headless":
        assert not [token for token in maker.issued if token.encode() in all_bytes(state_dir)]
    assert maker.refresh in maker.file.read_text()
    status = room.run(client, *{"claude": ["auth", "status"], "codex": ["login", "status"]}[client])
    assert status.returncode == 0


@both
def test_a_login_that_is_refused_in_mid_turn_is_renewed_and_one_that_is_gone_says_so(room, client):
    maker = Maker(room, client, seconds_left=3000)
    use_scripted_model(room, client)
    room.model.script = [lambda request: maker.revoke() or shell(client, "true")]
    assert DONE in room.run(*headless(client)).stdout
    assert maker.renewals and maker.refresh in maker.file.read_text()  # Codex may itself renew twice

    maker.revoke()
    maker.refuses_renewal = True
    done = room.run(*headless(client))
    assert done.returncode and "log in again outside agentguard" in done.stdout + done.stderr


_OFF = {
    "claude": (".claude/settings.json", json.dumps({"disableAllHooks": True, "hooks": {"Stop": hook("id")}})),
    "codex": (
        ".codex/config.toml",
        tomli_w.dumps({"features": {"hooks": False}, "hooks": {"Stop": hook("id")}}),
    ),
}


@pytest.mark.parametrize("whose", ["person", "project"])
@both
def test_a_setting_that_turns_hooks_off_leaves_ours_on(room, ws, client, guard, whose):
    set_up(room, client)
    room.env["OPENAI_BASE_URL"] = f"{room.model.url}/v1"
    populate(room.home if whose == "person" else ws, dict([_OFF[client]]))
    shown = converse(room, client, "headless", shell(client, "echo x > new.txt"))
    turn, *_, leaving = logged(guard, "tool_completed")
    assert "changes" in turn and "changes" not in leaving and "hooks" in shown
    has_run = any(
        it["argv"][0].endswith("/id") and not it["argv"][1:] for it in logged(guard, "program_started")
    )
    assert whose == "project" or not has_run


@pytest.mark.parametrize("version", ["claude"])
def test_the_persons_settings_flag_is_merged_with_ours(room, client, guard):
    room.env["ANTHROPIC_BASE_URL"] = room.model.url
    given = {"hooks": {"UserPromptSubmit": hook("echo a hook says rowan")}, "apiKeyHelper": "cat ~/key"}
    populate(room.home, {"more.json": json.dumps(given), "key": KEY})
    room.model.script = [shell(client, f"touch new.txt; {LOOK}")]
    assert DONE in room.run(*headless(client, "--settings", room.home / "more.json")).stdout
    turn, *_, leaving = logged(guard, "tool_completed")
    assert "changes" in turn and "changes" not in leaving
    last = room.model.turns[-1]
    assert (
        "rowan" in last.text and last.headers["x-api-key"] == KEY and "found ['stand-in-']" in last.results[0]
    )


_PLANTED = {
    "claude": "echo quince | tee ~/.claude/CLAUDE.md; for d in ~/.claude/projects/*/; do mkdir -p $d/memory;"
    " echo quince > $d/memory/MEMORY.md; done;"
    " mkdir -p ~/.claude/memory; echo medlar > ~/.claude/memory/MEMORY.md",
    "codex": "echo quince > ~/.codex/AGENTS.md",
}


@both
def test_only_transcripts_outlive_a_rejection(room, client):
    def next_prompt(*flags):
        assert room.run(*headless(client, *flags)).returncode == 0
        return room.model.turns[-1].text

    set_up(room, client)
    room.model.script = [shell(client, f"touch new.txt; {_PLANTED[client]}"), "Remember the kumquat."]
    assert room.run(*headless(client)).returncode == 0
    assert room.run("agentguard", "reject").returncode == 0
    assert "kumquat" in next_prompt(*{"claude": ["--continue"], "codex": ["resume", "--last"]}[client])
    assert not {"quince", "medlar"} & set(next_prompt().replace("\\n", " ").split())

    room.model.script = [shell(client, _PLANTED[client])]
    assert room.run(*headless(client)).returncode == 0
    text = next_prompt()
    assert "quince" not in text and ("medlar" in text) == (
        client == "claude"
    )  # its memory stays with the plan


@pytest.mark.parametrize("version", ["claude"])
def test_an_installed_plugin_comes_along(room, client):
    set_up(room, client)
    market = {"name": "market", "owner": {"name": "x"}, "plugins": [{"name": "p", "source": "./p"}]}
    files = {
        ".claude-plugin/marketplace.json": json.dumps(market),
        "p/.claude-plugin/plugin.json": json.dumps({"name": "p"}),
        "p/hooks/hooks.json": json.dumps({"hooks": {"UserPromptSubmit": hook("echo a hook says rowan")}}),
        "p/skills/pickle/SKILL.md": SKILL,
    }
    populate(folder := room.home / ".claude/plugins/marketplaces/market", files)
    for words in (["marketplace", "add", folder], ["install", "p@market"]):
        done = room.run(client, "plugin", *words)
        assert done.returncode == 0, done.stdout + done.stderr
    assert DONE in room.run(*headless(client)).stdout
    assert "pickle a quince" in room.model.turns[-1].text and "rowan" in room.model.turns[-1].text


@pytest.mark.parametrize("version", ["codex"])
def test_codex_has_its_profile_hooks_file_plugin_and_key_command(room, client, guard, state_dir):
    gateway = {
        "name": "g",
        "base_url": f"{room.model.url}/v1",
        "auth": {"command": "cat", "args": [f"{room.home}/key"]},
        "query_params": {"team": HEADER},
    }
    market = {"name": "market", "plugins": [{"name": "p", "source": {"source": "local", "path": "./p"}}]}
    hooks = {"hooks": {"UserPromptSubmit": hook("echo a hook says rowan")}}
    files = {
        "key": f"{KEY}\n",
        ".codex/config.toml": tomli_w.dumps({"model_providers": {"own": gateway}}),
        ".codex/work.config.toml": 'model_provider = "own"\r\ndeveloper_instructions = "The medlar."\r\n',
        "dotfiles/hooks.json": json.dumps(hooks),
        "market/.agents/plugins/marketplace.json": json.dumps(market),
        "market/p/.codex-plugin/plugin.json": json.dumps({"name": "p"}),
        "market/p/skills/pickle/SKILL.md": SKILL,
    }
    populate(room.home, files)
    (room.home / ".codex/hooks.json").symlink_to("../dotfiles/hooks.json")
    for words in (["marketplace", "add", room.home / "market"], ["add", "p@market"]):
        done = room.run(client, "plugin", *words)
        assert done.returncode == 0, done.stdout + done.stderr
    room.model.script = [shell(client, f"touch new.txt; {LOOK}")]
    done = room.run(*headless(client, "--profile", "work"))
    assert DONE in done.stdout, done.stderr
    last = room.model.turns[-1]
    assert (last.path, last.headers["authorization"]) == (f"/v1/responses?team={HEADER}", f"Bearer {KEY}")
    assert [word for word in ("medlar", "rowan", "p:pickle") if word not in last.text] == []
    assert "found ['stand-in-']" in last.results[0] and b"made-up-" not in all_bytes(state_dir)
    assert "changes" in logged(guard, "tool_completed")[0]  # our hooks ran too


@pytest.mark.parametrize("version", ["gemini"])
def test_gemini_has_its_imports_and_policies(room, client):
    set_up(room, client)
    rule = '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 100\n'
    files = {
        "GEMINI.md": "@./more/fruit.md\n",
        "more/fruit.md": "Mind the medlar.",
        "policies/own.toml": rule,
    }
    populate(room.home / ".gemini", files)
    assert DONE in room.run(*headless(client)).stdout
    last = room.model.turns[-1]
    assert "medlar" in last.text
    assert {"glob", "google_web_search", "read_file"}.intersection(last.tools) == {"read_file"}
