"""`launch` around a script that stands in for the client. tests/clients runs the real ones."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import populate, snapshot, write


@pytest.fixture
def launch(tmp_path, ws, state_dir):
    def launch(name, script, *words, **variables):
        """Only the stand-in can be found as a client, since nothing else is on PATH."""
        if script:
            populate(tmp_path, {f"bin/{name}": f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"})
            (tmp_path / "bin" / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}/bin", "HOME": f"{tmp_path}/home", "AGENTGUARD_STATE_DIR": str(state_dir)}
        argv = [Path(sys.executable).with_name("agentguard"), "-C", ws, "launch", name, *words]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, env=env | variables, text=True, **pipes)

    return launch


def ended(process):
    output, errors = process.communicate(timeout=60)
    assert "Traceback" not in errors
    return process.returncode, output, errors


def test_a_missing_client_is_named_with_the_way_to_install_it(launch):
    status, _, errors = ended(launch("codex", None))
    assert status == 1 and "codex is not on PATH" in errors and "npm install -g @openai/codex" in errors


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_print_shows_the_command_and_the_server_and_starts_nothing(launch, ws, name):
    status, output, errors = ended(launch(name, "touch started", "--print", "--", "a $prompt"))
    assert (status, snapshot(ws)) == (0, {})
    assert "'a $prompt'" in output and f"-m agentguard -C {ws} --plan default mcp" in output
    assert "could not be removed" in errors


def test_a_broken_policy_is_reported_before_the_client_starts(launch, ws):
    populate(ws, {"agentguard.toml": "[aprovals]"})
    status, output, errors = ended(launch("claude", "echo started"))
    assert (status, output) == (2, "") and "agentguard.toml" in errors


@pytest.mark.parametrize(("ending", "expected"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_status_and_the_output_are_the_clients_and_the_review_follows(launch, guard, ending, expected):
    write(guard, "long.txt", "a line\n" * 20_000)
    unblock = f"{sys.executable} -c 'import os; os.set_blocking(2, False)'"
    status, output, errors = ended(launch("claude", f"echo words; {unblock}; {ending}"))
    assert (status, output) == (expected, "words\n")
    assert errors.count("+a line") == 20_000 and f"approve --digest {guard.status().digest[:12]}" in errors


def test_a_second_launch_gets_its_own_plan_and_a_signal_reaches_the_client(launch):
    first = launch("claude", "echo $$; exec sleep 100")
    client = int(first.stdout.readline())
    assert "in the plan default-2." in ended(launch("opencode", "true"))[2]
    first.send_signal(signal.SIGTERM)
    assert ended(first)[0] == 143 and not os.path.exists(f"/proc/{client}")


def test_codex_is_not_started_if_its_tools_cannot_be_turned_off(launch):
    status, _, errors = ended(launch("codex", "echo no such command >&2; exit 2"))
    assert status == 1 and "`codex debug models` failed: no such command" in errors


def test_a_configuration_in_a_variable_keeps_its_other_keys(launch):
    users = {"OPENCODE_CONFIG_CONTENT": '{"model": "mine"}'}
    output = ended(launch("opencode", 'echo "$OPENCODE_CONFIG_CONTENT"', **users))[1]
    assert '"model": "mine"' in output and '"default_agent": "agentguard"' in output


def test_gemini_sees_the_users_home_and_what_it_saves_there_is_kept(launch, tmp_path):
    home = tmp_path / "home"
    populate(home, {".gemini/login": "old", ".gemini/extensions/mine/file": "mine"})
    script = """cd "$GEMINI_CLI_HOME/.gemini"; cat login extensions/mine/file
    printf new >login.tmp; mv login.tmp login; mkdir chats; printf hello >chats/1"""
    assert ended(launch("gemini", script))[1] == "oldmine"
    files = {path: content for path, (_, content) in snapshot(home / ".gemini").items() if content}
    assert files == {"login": b"new", "chats/1": b"hello", "extensions/mine/file": b"mine"}


def test_under_nohup_a_hang_up_ends_nothing(launch, guard):
    write(guard, "f", "x\n")
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        process = launch("claude", "sleep 0.5; kill -HUP $PPID; sleep 0.5")
    finally:
        signal.signal(signal.SIGHUP, before)
    status, _, errors = ended(process)
    assert status == 0 and "approve --digest" in errors


@pytest.mark.parametrize("listing", ["{}", "[1]", '{"models": [1]}', '{"models": []}'])
def test_a_listing_of_another_shape_stops_codex(launch, listing):
    status, _, errors = ended(launch("codex", f"echo '{listing}'"))
    assert status == 1 and "update the client" in errors


@pytest.mark.parametrize("name", ['a "b"', "it's", "a,b", "a\\b", "ws/tmp"])
def test_no_temporary_folder_spoils_the_settings_or_puts_them_in_the_workspace(launch, tmp_path, ws, name):
    (tmp_path / name).mkdir()
    script = 'for word; do case $word in --mcp-config=*) cat "${word#*=}";; esac; done'
    output = ended(launch("claude", script, TMPDIR=str(tmp_path / name)))[1]
    [server] = json.loads(output)["mcpServers"]["agentguard"]["args"]
    assert not server.startswith(str(tmp_path))


def test_variables_that_the_client_adds_load_no_workspace_code_into_the_server(launch, ws, tmp_path):
    """Gemini and opencode add those of the project's .env."""
    populate(ws, {"sitecustomize.py": f"open('{tmp_path}/ran', 'w')"})
    subprocess.run([sys.executable, "-Bc", ""], env={"PYTHONPATH": ws}, check=True)
    (tmp_path / "ran").unlink()
    script = 'for word; do case $word in --settings=*) folder=$(dirname "${word#*=}");; esac; done\n'
    assert ended(launch("claude", script + 'PYTHONPATH=. sh "$folder/server.sh"'))[0] == 0
    assert not (tmp_path / "ran").exists()
