"""The manual's TOML, JSON and sample output, against the program. The Python blocks are in test_examples."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import pytest

from tests.agent.server import model_server, says
from tests.cli.sessions import agentguard
from tests.docs.manual import PAGES, blocks, exchanges, page, spans, table
from tests.support import need, populate, repository

CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}
EDIT = {"path": "calc.py", "old": "a - b", "new": "a + b"}
# A key of each TOML block that is no policy: two clients' settings, a plan file, a package's entry point.
OTHER_TOML = {"mcp_servers", "rule", "steps", "project"}
POLICIES = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page.read_text(), "toml"))
    if not OTHER_TOML & tomllib.loads(block).keys()
]


@pytest.fixture(autouse=True)
def project(ws, monkeypatch):
    monkeypatch.chdir(ws)
    populate(ws, CALC)


def printed(*argv, stdin=None):
    done = agentguard(*argv, stdin=stdin)
    assert done.exit_code == 0, done.output
    return done.stdout


def without_hashes(text):
    return re.sub(r"\b[0-9a-f]{10,64}\b", "HASH", text)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_policy_loads_and_its_examples_hold(policy, ws):
    populate(ws, {"policy.toml": policy, "agent_tools/none.py": "", "company/agent_tools.py": ""})
    printed("--policy", "policy.toml", "policy", "test")
    printed("--policy", "policy.toml", "tools")


def test_the_defaults_are_the_programs():
    policy = tomllib.loads(printed("policy", "show"))
    limits = {spans(key)[0]: value for key, value, _ in table(page("policy.md"), "| key under `[limits]`")}
    units = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
    for key, value in limits.items():
        number, _, unit = value.partition(" ")
        assert policy["limits"][key] == int(number) * units[unit], key
    assert policy["limits"].keys() == limits.keys()


@pytest.mark.slow
def test_the_clients_settings_start_the_server():
    text = page("clients.md")
    settings = [*map(json.loads, blocks(text, "json")), *map(tomllib.loads, blocks(text, "toml"))]
    servers = [it[key]["agentguard"] for it in settings for key in ("mcpServers", "mcp_servers") if key in it]
    assert len(servers) == 1
    (argv,) = {(server["command"], *server["args"]) for server in servers}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    argv = [sys.executable, "-m", *(word.replace("/path/to/project", ".") for word in argv)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(request, file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "agentguard"


@pytest.mark.parametrize("language", ["json", "toml"])
def test_a_plan_file_runs(language, ws):
    (steps,) = blocks(page("cli.md"), language)
    populate(ws, {f"steps.{language}": steps})
    assert "+    return a + b" in printed("plan", f"steps.{language}")


def test_the_result_has_the_shape_shown(ws):
    (shown,) = map(json.loads, blocks(page("tools.md"), "json"))
    populate(ws, {"a.py": "old\n"})
    printed("edit", "a.py", "old", "other")
    printed("reject", "-m", "keep the old name")
    result = json.loads(printed("call", "edit_file", '{"path": "a.py", "old": "old", "new": "new"}'))
    result["output"], result["plan"]["digest"] = shown["output"], shown["plan"]["digest"]
    assert result == shown


def test_check_prints_what_is_shown():
    need("git")
    (block,) = blocks(page("policy.md"), "console")
    ((command, shown),) = exchanges(block)
    assert re.sub(r"program: .*/", "program: /usr/bin/", printed(*shlex.split(command)[1:])) == shown


def test_the_summary_is_as_shown(ws):
    need("git")
    repository(ws, {"old.py": "pass\n"})
    printed("edit", *EDIT.values())
    printed("write", "Makefile", stdin="all:\n")
    printed("delete", "old.py")
    printed("run", "git commit -qam fix")
    printed("submit", "Fix add")
    (shown,) = blocks(page("guide.md"), "text")
    assert without_hashes(printed("status")) == without_hashes(shown)


def test_the_receipt_is_as_shown():
    pytest_q = ("run_command", {"command": "pytest -q"})
    calls = [("read_file", {"path": "calc.py"}), pytest_q, ("edit_file", EDIT), pytest_q, ("show_plan", {})]
    with model_server(*(says(None, call) for call in calls), says("Fixed.")) as (url, _):
        output = printed("agent", "fix the failing test", "--base-url", url, "--model", "scripted")
    shown = textwrap.dedent(re.search(r"(?m)^    Receipt: (.+\n)+", page("local-model.md"))[0])
    assert output[output.index("Receipt: ") :] == shown
