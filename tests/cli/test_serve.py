"""The wrappers behave the same with `serve` and without it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.cli.sessions import AGENTGUARD, agentguard, wrapper
from tests.support import eventually, logged, populate

pytestmark = pytest.mark.usefixtures("project")

CALLS = [
    ("list --glob '*.md' --depth 2", 0),
    ("read a.txt --offset 2", 0),
    ("read odd.txt", 0),
    ("read missing", 1),
    ("read .env", 2),
    ("read ../outside", 3),
    ("search 'se.' docs", 0),
    ("write new.txt < odd.txt", 0),
    ("write closed.txt <&-", 2),
    ("edit a.txt one uno", 0),
    ("edit a.txt one", 2),
    ("edit --help", 0),
    ("move b.txt bee.txt", 0),
    ("delete --recursive docs", 0),
    ("discard docs", 0),
    ("run -- cat new.txt a.txt", 0),
    ("run 'grep absent a.txt'", 1),
    ("run grep -h uno a.txt", 0),
    ("run rm a.txt", 2),
    ("run --timeout 0.1 sleep 9", 124),
    ("job nothing", 1),
    ("call read_file - < request.json", 0),
    ("call read_file '{'", 2),
    ("call approve", 2),
    ("approve", 2),
    ("diff", 0),
    ("submit Done", 0),
    ("list > /dev/full", 1),
    ("list >&-", 0),
]


@contextmanager
def serving(*options):
    with subprocess.Popen([*AGENTGUARD, *options, "serve"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"Serving")
            yield server
        finally:
            server.send_signal(signal.SIGCONT)
            server.terminate()


@pytest.fixture(params=["alone", "served"])
def either_way(request):
    if request.param == "alone":
        yield None
    else:
        with serving() as server:
            yield server


def ag(line, **variables):
    argv = ["sh", "-c", f'"$@" {line}', "sh", *AGENTGUARD, "--wrapper"]
    done = subprocess.run(argv, capture_output=True, env=os.environ | variables, stdin=subprocess.DEVNULL)
    return done.returncode, *(re.sub(rb"untrusted-\w+", b"", it) for it in (done.stdout, done.stderr))


def imports(line):
    return ag(line, PYTHONPROFILEIMPORTTIME="1")[2].decode()


def is_sleep(process):
    with suppress(psutil.NoSuchProcess):  # a probe that has ended since it was listed
        return process.name() == "sleep"
    return False


def sleeper(root):
    return eventually(lambda: [it for it in root.children(recursive=True) if is_sleep(it)])


@pytest.mark.slow
def test_output_and_status_are_the_same_either_way(project, state_dir, monkeypatch, tmp_path):
    populate(project, {"odd.txt": b"caf\xe9 \x1b[1m\n", "request.json": '{"path": "a.txt"}'.encode("utf-16")})
    alone = [ag(line) for line, _ in CALLS]
    assert [it[0] for it in alone] == [status for _, status in CALLS]
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(tmp_path / ("long-" * 30)))
    with serving():
        assert [ag(line) for line, _ in CALLS] == alone
        assert "click" not in imports("run true")
    assert "click" in imports("run true")


@pytest.mark.slow
def test_settings_come_from_the_wrappers_environment(either_way, project, tmp_path):
    populate(project, {"strict.toml": 'extends = ["readonly"]'})
    assert ag("delete b.txt", AGENTGUARD_POLICY="strict.toml")[0] == 2
    assert ag("delete b.txt", AGENTGUARD_POLICY="a.txt")[2].startswith(b"invalid: ")
    assert ag("delete b.txt", AGENTGUARD_PLAN="../x")[0] == 2
    assert ag("delete b.txt", AGENTGUARD_PLAN="side")[0] == 0
    assert json.loads(agentguard("--plan", "side", "status", "--json").stdout)["total"] == 1


def test_a_terminal_gets_no_escape_sequence_and_a_closed_pipe_no_noise(either_way, project, terminal):
    populate(project, {"trick.txt": "\x1b]0;title\x07text\n"})
    shell = terminal([*wrapper("read"), "trick.txt"])
    assert shell.finish() == 0 and "\\x1b]0;title" in shell.screen and "\x1b]" not in shell.screen
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(wrapper("list"), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_the_command_and_keeps_its_changes(either_way, terminal):
    shell = terminal([*wrapper("run"), "cp a.txt copy.txt && sleep 100"])
    started = sleeper(psutil.Process((either_way or shell.process).pid))
    shell.type("\x03")
    assert shell.finish() == 130 and shell.screen.endswith("interrupted\n")
    assert psutil.wait_procs(started, 10)[1] == []
    assert "add    copy.txt" in agentguard("status").stdout


def test_a_call_whose_server_is_killed_is_not_run_again(guard):
    with (
        serving() as server,
        subprocess.Popen([*wrapper("run"), "sleep 100"], stderr=subprocess.PIPE) as call,
    ):
        sleeper(psutil.Process(server.pid))
        server.kill()
        assert call.wait() == 1 and b"may or may not have taken effect" in call.stderr.read()
    assert len(logged(guard, "tool_requested")) == 1
    assert ag("read a.txt")[0] == 0  # with the dead server's socket still there
    with serving():
        assert "click" not in imports("read a.txt")


@pytest.mark.slow
def test_a_call_that_a_suspended_server_never_took_runs_once(guard):
    with serving() as server:
        server.send_signal(signal.SIGSTOP)
        assert ag("edit a.txt one 'one more'")[0] == 0
        server.send_signal(signal.SIGCONT)
        assert b"one more\n" in ag("run cat a.txt")[1]
    assert [it["tool"] for it in logged(guard, "tool_requested")] == ["edit_file", "run_command"]


def test_a_wrapper_of_another_installation_runs_the_call_itself():
    source = (
        "from agentguard.cli import hand_over as it; it.version = list; exit(str(it.hand_over('list', [])))"
    )
    with serving():
        assert subprocess.run([sys.executable, "-c", source], capture_output=True).stderr == b"None\n"


def test_a_signal_that_another_thread_takes_still_ends_the_server():
    with serving() as server:
        assert ag("run --background 'sleep 100'")[0] == 0
        threads = {thread.id for thread in psutil.Process(server.pid).threads()}
        os.kill(min(threads - {server.pid}), signal.SIGTERM)  # the kernel offers it to that thread first
        server.wait(30)


def test_the_wrappers_start_jobs_which_end_with_the_server(guard):
    with serving() as server:
        job = re.search(rb"job (\w+);", ag("run --background 'echo up; sleep 100'")[1])[1].decode()
        started = sleeper(psutil.Process(server.pid))
        assert b"is running" in ag(f"job {job}")[1]
        second = subprocess.run([*AGENTGUARD, "serve"], capture_output=True)
        assert second.returncode == 4 and b"is running" in second.stderr
    assert (server.returncode, psutil.wait_procs(started, 10)[1]) == (0, [])
    assert logged(guard, "job_ended")[0]["stopped"] == "cancelled"
