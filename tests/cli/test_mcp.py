import json
import subprocess
import sys

import pytest

from agentguard.cli.options import Options
from tests.support import populate

TOOLS = '''
from agentguard import tool
print("loading")

@tool(requires_env=["AGENTGUARD_TEST_KEY"])
def search_web(query: str):
    """Search."""

@tool
def add(a: int, b: int):
    """Add."""
'''


@pytest.fixture
def cli(ws, tmp_path):
    policy = tmp_path / "policy.toml"
    populate(
        tmp_path, {"ws/tools/t.py": TOOLS, policy: 'extends = ["default"]\n[tools]\nfolders = ["ws/tools"]'}
    )
    start = [sys.executable, "-m", "agentguard", "-C", ws, "--policy", policy]
    return lambda *words: subprocess.run(
        [*start, *words], input="", capture_output=True, text=True, timeout=60
    )


def test_the_list_says_why_a_tool_is_left_out(cli):
    rows = {line.split()[0]: line for line in cli("tools").stdout.splitlines()}
    assert "left out: it needs the environment variable AGENTGUARD_TEST_KEY" in rows["search_web"]
    assert rows["add"].split() == ["add", "custom", "pure", "Add"]


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("form", "key"), [("openai", "parameters"), ("anthropic", "input_schema"), ("mcp", "inputSchema")]
)
def test_each_format_is_clean_json_of_the_exposed_tools(cli, form, key):
    definitions = [each.get("function", each) for each in json.loads(cli("tools", "--format", form).stdout)]
    schemas = {each["name"]: each[key] for each in definitions}
    assert schemas["add"]["required"] == ["a", "b"]
    assert "read_file" in schemas and "search_web" not in schemas


@pytest.mark.slow
def test_the_server_keeps_its_output_clean_and_ends_with_its_input(cli):
    done = cli("mcp")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "loading\n")


def test_the_server_does_not_start_on_a_broken_policy(cli, tmp_path):
    (tmp_path / "policy.toml").write_text("[aprovals]")
    done = cli("mcp")
    assert (done.returncode, done.stdout, "aprovals" in done.stderr) == (2, "", True)


def test_the_printed_command_names_the_state_folder_even_when_no_variable_did(ws, tmp_path, monkeypatch):
    monkeypatch.delenv("AGENTGUARD_STATE_DIR")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    command = Options(str(ws), None, None).command_for("default")
    assert command.startswith(f"AGENTGUARD_STATE_DIR={tmp_path}/.local/state/agentguard agentguard ")
