import json
import os
import shlex
import shutil
import subprocess

import psutil
import pytest

from tests.cli.sessions import AGENTGUARD, CHECKOUT, agentguard, transcript, wrapper
from tests.support import populate, snapshot

pytestmark = pytest.mark.usefixtures("project")


def test_each_tool_has_a_command_and_none_touches_the_workspace(project):
    before = snapshot(project)
    transcript("""
        $ agentguard list --glob '*.md' --depth 2
        ...docs/c.md...
        $ agentguard read a.txt --offset 2 --limit 1
        ...two...
        $ agentguard search 'se.' docs --glob '*.md'
        ...docs/c.md...sea...
        $ agentguard write new.txt <<< fresh
        ...not been applied...
        $ agentguard edit a.txt one uno
        ...not been applied...
        $ agentguard move b.txt bee.txt
        ...
        $ agentguard delete --recursive docs
        ...
        $ agentguard discard docs
        ...
        $ agentguard run -- cat new.txt a.txt bee.txt docs/c.md
        ...fresh
        uno
        two
        bee
        sea...
        $ agentguard submit -m 'Translate a word'
        ...
        $ agentguard status
        ...  > Translate a word
    """)
    assert snapshot(project) == before


def test_refusals_have_their_exit_status():
    transcript("""
        $ agentguard read .env
        denied: .env is hidden...
        [2]
        $ agentguard read ../elsewhere
        denied: ...outside the workspace...
        [3]
        $ agentguard read a.txt --limit many
        ...'many' is not a valid integer.
        [2]
        $ agentguard edit a.txt one
        ...Give the old text and the new text...
        [2]
        $ agentguard submit
        ...Give one summary...
        [2]
        $ agentguard -C nowhere list
        invalid: the workspace 'nowhere' is not a folder...
        [2]
        $ agentguard run rm a.txt
        denied: ...
        [2]
    """)


def test_a_refusal_goes_to_standard_error():
    done = agentguard("read", ".env")
    assert (done.stdout, done.stderr[:7]) == ("", "denied:")
    assert ".env is hidden" in done.stderr


def test_edit_takes_empty_text_and_text_that_starts_with_a_dash():
    transcript("""
        $ agentguard edit a.txt one --new '- item'
        ...
        $ agentguard edit -- a.txt '- item' --x
        ...
        $ agentguard edit a.txt --old - --new '' --replace-all
        ...
        $ agentguard diff
        ...
        -one
        +x
         two
    """)


def test_write_takes_exact_bytes(project):
    content = b"\xef\xbb\xbfcaf\xe9\r\n\0\xff no newline"
    assert agentguard("write", "raw.bin", stdin=content).exit_code == 0
    agentguard("approve", "--digest", json.loads(agentguard("status", "--json").stdout)["digest"])
    assert (project / "raw.bin").read_bytes() == content


def test_run_takes_argv_or_one_string_and_exits_as_the_command_did(slow_command):
    transcript(f"""
        $ agentguard run grep -c absent a.txt
        ...
        [1]
        $ agentguard run --cwd docs 'cat c.md ../b.txt | grep -n bee'
        ...2:bee...
        $ agentguard run --timeout 0.3 -- {slow_command}
        ...
        [124]
    """)


@pytest.mark.parametrize(
    ("argv", "code", "status"),
    [
        (["call", "read_file", '{"path": '], "invalid_arguments", 2),
        (["call", "read_file", '["a.txt"]'], "invalid_arguments", 2),
        (["call", "read_file", '{"path": "a.txt", "path": ".env"}'], "invalid_arguments", 2),
        (["call", "read_file", '{"path": "a\\u0000"}'], "invalid_arguments", 2),
        (["call", "read_file", "[" * 100_000], "limit_exceeded", 2),
        (["call", "read_file", '{"path": "../\\udcff"}'], "outside_workspace", 3),
        (["call", "approve"], "unknown_tool", 2),
        (["--policy", "a.txt", "call", "list_files"], "invalid_policy", 2),
        (["-C", "nowhere", "call", "list_files"], "invalid_arguments", 2),
        (["--plan", "../x", "call", "list_files"], "invalid_arguments", 2),
    ],
)
def test_call_prints_one_result_whatever_is_wrong(argv, code, status):
    done = agentguard(*argv)
    result = json.loads(done.stdout)
    assert list(result) == ["status", "output", "data", "plan", "notices", "error"]
    assert (result["error"]["code"], done.exit_code) == (code, status)


def test_call_reads_standard_input_and_keeps_a_commands_status_out_of_its_own():
    done = agentguard("call", "run_command", "-", stdin='{"command": "grep absent a.txt"}'.encode("utf-16"))
    assert (json.loads(done.stdout)["data"]["exit_code"], done.exit_code) == (1, 0)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", sorted(path.name[3:] for path in (CHECKOUT / "wrappers").iterdir()))
def test_a_wrapper_has_an_example_and_no_option_of_the_operators(name, tmp_path):
    script = shutil.copy(CHECKOUT / "wrappers" / f"ag-{name}", tmp_path)
    (tmp_path / "agentguard").write_text(f'#!/bin/sh\nexec {shlex.join(AGENTGUARD)} "$@"\n')
    (tmp_path / "agentguard").chmod(0o755)
    shown = subprocess.run([script, "--help"], capture_output=True, text=True, check=True).stdout
    assert f"Usage: ag-{name}" in shown
    assert f"ag-{name}" in shown.partition("Example")[2]
    assert not any(option in shown for option in (" -C", "--policy", "--plan", "--digest"))


def test_no_command_of_the_operators_can_be_wrapped():
    done = subprocess.run(wrapper("approve"), capture_output=True, text=True)
    assert done.returncode == 2
    assert "No such option" in done.stderr


def test_wrappers_take_their_settings_from_the_environment(project, tmp_path):
    settings = os.environ | {"AGENTGUARD_WORKSPACE": str(project), "AGENTGUARD_PLAN": "side"}
    subprocess.run([*wrapper("delete"), "b.txt"], cwd=tmp_path, env=settings, check=True)
    shown = subprocess.run(wrapper("diff"), cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert "-bee" in shown.stdout
    assert json.loads(agentguard("--plan", "side", "status", "--json").stdout)["total"] == 1


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*AGENTGUARD, "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("closed", "status"), [(">&-", 0), ("2>&-", 0), ("<&-", 2)])
def test_a_stream_that_is_closed_from_the_start_is_no_crash(closed, status):
    argv = ["sh", "-c", f'"$@" {closed}', "sh", *AGENTGUARD, "write", "new.txt"]
    assert subprocess.run(argv, input=b"x", capture_output=True).returncode == status


def test_a_full_disk_behind_standard_output_is_named():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*AGENTGUARD, "list"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("failed: No space left on device\nhint:")
    assert "Exception" not in done.stderr


def test_escape_sequences_reach_a_pipe_but_never_a_terminal(project, terminal):
    populate(project, {"trick.txt": "\x1b]0;title\x07text\n"})
    assert "\x1b]0;title" in agentguard("read", "trick.txt").stdout
    shell = terminal([*AGENTGUARD, "read", "trick.txt"])
    assert shell.finish() == 0
    assert "\\x1b]0;title" in shell.screen
    assert "\x1b]" not in shell.screen


def test_long_work_shows_progress_and_ctrl_c_leaves_no_process_behind(project, terminal, slow_command):
    command = json.dumps({"command": f"cp a.txt copy.txt && {slow_command}"})
    shell = terminal([*AGENTGUARD, "call", "run_command", command])
    own, started = psutil.Process(shell.process.pid), []
    while not started:
        shell.wait_for("working... ")
        family = own.children(recursive=True)
        started = [it for it in psutil.process_iter(["cmdline"]) if it in family]
        started = [it for it in started if "slow" in (it.info["cmdline"] or ())]
    shell.type("\x03")
    assert shell.finish() == 130
    assert shell.screen.endswith("interrupted\n")
    assert psutil.wait_procs(started, 10)[1] == []
    assert not (project / "copy.txt").exists()
    assert "add    copy.txt" in agentguard("status").stdout


def test_several_edits_context_and_file_names():
    transcript("""
        $ agentguard edit a.txt --edit one -1 --edit three 3
        failed: edit 2 of 2: ...
        [1]
        $ agentguard edit a.txt one 1 --edit two 2
        ...once each...
        [2]
        $ agentguard edit a.txt --edit one -1 --edit two 2
        2 replacements...
        $ agentguard search 2 --context 1
        ...a.txt-1--1
        a.txt:2:2...
        $ agentguard search e --files-only
        ...b.txt
        docs/c.md...
    """)
