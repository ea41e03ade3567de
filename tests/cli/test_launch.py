"""`launch` around a script that stands in for the client. tests/clients runs the real ones."""

import json
import os
import signal
import subprocess
import sys

import pytest

from agentguard.core.state import state_folder
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.cli.stand_ins import ended, install
from tests.support import populate, repository, snapshot, write


def test_a_missing_client_is_named_with_the_way_to_install_it(launch):
    status, _, errors = ended(launch("codex", None))
    assert status == 1 and "codex is not on PATH" in errors and "npm install -g @openai/codex" in errors


@pytest.mark.sweep(1)
@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_print_shows_the_command_and_the_server_and_starts_no_session(launch, ws, tmp_path, name):
    status, output, errors = ended(launch(name, f"touch {tmp_path}/started", "--print", "--", "a $prompt"))
    assert (status, snapshot(ws)) == (0, {}) and not (tmp_path / "started").exists()
    assert "'a $prompt'" in output and "server.sh" in output
    assert "could not be removed" in errors


def test_a_broken_policy_is_reported_before_the_client_starts(launch, ws):
    populate(ws, {"agentguard.toml": "[aprovals]"})
    status, output, errors = ended(launch("claude", "echo started"))
    assert (status, output) == (2, "") and "agentguard.toml" in errors


@pytest.mark.sweep(1)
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
    # `launch` sets its handlers once the client has started, and only then waits.
    until_attended = "until grep -q '^State:.S' /proc/$PPID/status; do :; done"
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        process = launch("claude", f"{until_attended}; kill -HUP $PPID")
    finally:
        signal.signal(signal.SIGHUP, before)
    status, _, errors = ended(process)
    assert status == 0 and "approve --digest" in errors


@pytest.mark.sweep(1)
@pytest.mark.parametrize("listing", ["{}", "[1]", '{"models": [1]}', '{"models": []}'])
def test_a_listing_of_another_shape_stops_codex(launch, listing):
    status, _, errors = ended(launch("codex", f"echo '{listing}'"))
    assert status == 1 and "update the client" in errors


@pytest.mark.sweep(1)
@pytest.mark.parametrize("name", ['a "b"', "it's", "a,b", "a\\b", "ws/tmp", "long" * 30])
def test_no_temporary_folder_spoils_the_settings_or_puts_them_in_the_workspace(launch, tmp_path, ws, name):
    (tmp_path / name).mkdir()
    script = 'for word; do case $word in --mcp-config=*) cat "${word#*=}";; esac; done'
    output = ended(launch("claude", script, TMPDIR=str(tmp_path / name)))[1]
    [server] = json.loads(output)["mcpServers"]["agentguard"]["args"]
    assert not server.startswith(str(tmp_path)) and not os.path.exists(os.path.dirname(server))


@pytest.mark.slow
def test_variables_that_the_client_adds_load_no_workspace_code_into_the_server(launch, ws, tmp_path):
    populate(ws, {"sitecustomize.py": f"open('{tmp_path}/ran', 'w')"})
    subprocess.run([sys.executable, "-Bc", ""], env={"PYTHONPATH": ws}, check=True)
    (tmp_path / "ran").unlink()
    script = 'for word; do case $word in --settings=*) folder=$(dirname "${word#*=}");; esac; done\n'
    assert ended(launch("claude", script + 'PYTHONPATH=. sh "$folder/server.sh"'))[0] == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.sweep(1)
@pytest.mark.parametrize("version", ["3.0.0", "0.9.1", "", "a nightly build", "2.1.358 needs 22.0.0"])
def test_an_untested_or_unreadable_version_is_refused_with_wrap_as_the_way_forward(launch, version):
    status, output, errors = ended(launch("claude", "echo started", version=version))
    assert (status, output) == (2, "") and "agentguard wrap claude" in errors
    assert "could not be removed" not in errors


@pytest.mark.slow
def test_of_another_minor_version_nothing_is_claimed(launch):
    status, output, errors = ended(launch("opencode", "echo started", version="1.99.0"))
    assert (status, output) == (0, "started\n") and "Yours is 1.99.0, which may have more" in errors


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("version", "words"), [("1.19.5", "run"), ("opencode v2.2.5", "--standalone run")])
def test_each_major_version_gets_its_own_settings(launch, version, words):
    assert ended(launch("opencode", 'echo "$@"', "--", "run", version=version))[1] == f"{words}\n"


@pytest.mark.sweep(1)
@pytest.mark.parametrize("folder", [".", "sub"])
def test_the_projects_own_file_is_not_taken_for_the_client(launch, ws, folder):
    repository(ws, {"bin/claude": "#!/bin/sh\necho 2.1.358", "sub/a": "a"})
    (ws / "bin/claude").chmod(0o755)
    status, output, errors = ended(launch("claude", None, workspace=ws / folder, PATH=f"{ws}/bin"))
    assert (status, output) == (1, "") and "not on PATH" in errors


@pytest.fixture
def at_a_terminal(terminal, tmp_path, ws):
    install(tmp_path, "claude", "echo the client ran")

    def start(*options):
        return terminal([*AGENTGUARD, "-C", ws, *options, "launch", "claude"], PATH=f"{tmp_path}/bin")

    return start


def allows_any_program(ws):
    return agentguard("-C", ws, "check", "--", "awk", "1").exit_code == 0


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("answer", "files"), [("y", ["agentguard.toml"]), ("n", [])])
def test_with_no_policy_it_asks_once_about_dev(at_a_terminal, ws, answer, files):
    assert not allows_any_program(ws)
    first = at_a_terminal()
    first.answer("Yes writes agentguard.toml", "")
    first.answer("Use dev?", answer)
    assert first.finish() == 0 and "the client ran" in first.screen
    assert (os.listdir(ws), allows_any_program(ws)) == (files, answer == "y")
    second = at_a_terminal()
    assert second.finish() == 0 and "Use dev?" not in second.screen


@pytest.mark.slow
def test_with_a_named_policy_or_no_terminal_it_does_not_ask(at_a_terminal, launch, ws):
    named = at_a_terminal("--policy", "default")
    assert named.finish() == 0 and "Use dev?" not in named.screen
    assert "Use dev?" not in ended(launch("claude", "true"))[2] and snapshot(ws) == {}
    at_a_terminal().wait_for("Use dev?")  # neither counted as an answer


@pytest.mark.slow
def test_beneath_a_projects_policy_it_does_not_ask_and_says_which_one_applies(at_a_terminal, ws):
    populate(ws, {"agentguard.toml": 'extends = ["readonly"]', "sub/a": "a"})
    started = at_a_terminal("-C", ws / "sub")
    started.wait_for(f"--policy {ws}/agentguard.toml")
    assert started.finish() == 0 and "Use dev?" not in started.screen


@pytest.mark.slow
def test_the_end_of_input_is_no_answer_and_starts_no_client(at_a_terminal, ws):
    first = at_a_terminal()
    first.answer("Use dev?", "\x04")
    assert first.finish() == 130 and "the client ran" not in first.screen and snapshot(ws) == {}
    at_a_terminal().wait_for("Use dev?")


def test_a_no_that_was_stored_in_the_first_format_still_counts(at_a_terminal, ws):
    populate(state_folder(str(ws)), {"launch.json": '{"v":1,"declined_dev":true}\n'})
    started = at_a_terminal()
    assert started.finish() == 0 and "Use dev?" not in started.screen
