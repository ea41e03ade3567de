import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.cli.sessions import AGENTGUARD, agentguard, wrapper
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import PYTHON, VIA_PROXY, logged, script, session_of, snapshot


@pytest.fixture(params=["namespaces", "landlock"])
def staged(request, project, tmp_path, monkeypatch):
    (tmp_path / "try.toml").write_text(f'extends = ["default"]\nsandbox.backend = "{request.param}"')
    monkeypatch.setenv("AGENTGUARD_POLICY", str(tmp_path / "try.toml"))
    agentguard("edit", "a.txt", "one", "uno")


def test_any_program_sees_the_plan_and_keeps_nothing(project, staged, guard, tmp_path):
    before, digest, decoy = snapshot(project), guard.status().digest, tmp_path / "decoy"
    decoy.write_text("outside")
    command = f"head -1 a.txt; rm b.txt; cat .env {decoy}; exit 7"
    done = agentguard("try", command)
    assert (done.exit_code, done.stdout) == (7, "uno\n") and "1 path were dropped" in done.stderr
    assert (snapshot(project), guard.status().digest, guard.status().evidence) == (before, digest, [])
    assert logged(guard, "plan_tried")[0]["digest"] == digest
    assert subprocess.run(command, shell=True, capture_output=True).stdout == b"one\nCOLOUR=green\noutside"


@pytest.mark.sweep(1)
def test_the_shell_has_a_terminal_of_its_own_with_job_control(project, staged, terminal, guard):
    shell = terminal([*AGENTGUARD, "try"], rows=33, SHELL="/bin/bash")
    shell.wait_for("`exit` leaves")
    shell.type("stty size; echo $TERM $(head -1 a.txt); stat -Lc device-%d-%t-%T /dev/stdin\n")
    shell.wait_for("33 100")
    shell.wait_for("xterm uno")
    shell.wait_for("device-")
    with open(f"/proc/{shell.process.pid}/fd/0", "rb") as own:
        found = os.fstat(own.fileno())
    assert agentguard("edit", "b.txt", "bee", "wasp").exit_code == 0  # the agent is not held up
    fcntl.ioctl(shell.master, termios.TIOCSWINSZ, struct.pack("HHHH", 44, 90, 0, 0))
    # The program itself says that it runs: bash loses a Ctrl-C that comes just before its exec.
    shell.type("PS1=ready:; until [ \"$(stty size)\" = '44 90' ]; do :; done; cat b.txt -\n")
    shell.wait_for("bee")
    shell.type("\x03")
    shell.wait_for("^C")
    shell.wait_for("ready:")  # or `cat`, as it ends, can still take the next line
    shell.type("exit 5\n")
    assert shell.finish() == 5 and "no job control" not in shell.screen
    persons = f"device-{found.st_dev}-{os.major(found.st_rdev):x}-{os.minor(found.st_rdev):x}\n"
    assert persons not in shell.screen


def test_an_editable_install_runs_the_plans_code(project, staged):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (project / "src").mkdir()
    (project / "src/shop.py").write_text("print('old')\n")
    (next(project.glob(".venv/lib/*/site-packages")) / "shop.pth").write_text(f"{project}/src\n")
    agentguard("edit", "src/shop.py", "old", "new")
    assert agentguard("try", "--", "python", "-c", "import shop").stdout == "new\n"


def test_no_wrapper_reaches_the_persons_commands(project):
    for name in ("try", "rewind", "comment", "steps", "wait"):
        assert subprocess.run(wrapper(name), capture_output=True).returncode == 2


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("reply", "connections"), [("o", [2, 2]), ("a", [2, 4]), ("", [0, 0])])
@pytest.mark.slow
def test_a_person_is_asked_about_an_unlisted_host(
    project, make_guard, terminal, monkeypatch, reply, connections
):
    clear_proxies(monkeypatch)
    guard, seen = make_guard(PYTHON + VIA_PROXY), []
    with web_server() as server:
        code = f"import os; os.system('curl -s http://127.0.0.1:{server.port}/[1-2]')"
        script(guard, code)
        shell = terminal([*AGENTGUARD, "approve", "--actions"])
        shell.answer("and apply nothing?", "y")
        shell.answer(f"reaches for 127.0.0.1:{server.port}, which the policy does not list", reply)
        assert shell.finish() == 0
        seen.append(server.connections)
        guard.approve(script(guard, code).plan.digest)  # with nobody there
        seen.append(server.connections)
    assert seen == connections and len(logged(guard, "host_approved")) == bool(reply)
    rule = f"host 127.0.0.1:{server.port}"
    assert agentguard("policy", "always", "--forget", rule).exit_code == (0 if reply == "a" else 2)


def leftovers(guard):
    return list(Path(session_of(guard).plan.folder).glob("try*/*"))


@pytest.mark.sweep(1)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_try_that_is_killed_leaves_nothing_behind(project, staged, terminal, guard, number):
    shell = terminal([*AGENTGUARD, "try", "touch made; echo st''arted; cat"])
    shell.wait_for("started")
    assert leftovers(guard) and not termios.tcgetattr(shell.master)[3] & termios.ICANON
    assert agentguard("try", "true").exit_code == 0 and leftovers(guard)
    shell.process.send_signal(number)
    shell.finish()
    if number == signal.SIGKILL:
        agentguard("try", "true")
    else:
        assert termios.tcgetattr(shell.master)[3] & termios.ICANON
    assert not leftovers(guard)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["ctrl-c", "timeout"])
def test_a_question_about_a_host_ends_with_its_action(project, make_guard, terminal, monkeypatch, ending):
    clear_proxies(monkeypatch)
    guard = make_guard(PYTHON + VIA_PROXY)
    with web_server() as server:
        code = f"import os; os.system('curl -s http://127.0.0.1:{server.port}/')"
        seconds = 2 if ending == "timeout" else 60
        guard.call("run_command", {"command": ["python3", "-c", code], "timeout_seconds": seconds})
        shell = terminal([*AGENTGUARD, "approve", "--actions"])
        shell.answer("and apply nothing?", "y\ny")  # the second is typed too early to count
        shell.wait_for("[o/a/N]")
        shell.type("\x03" if ending == "ctrl-c" else "")
        assert shell.finish() == (130 if ending == "ctrl-c" else 0) and server.connections == 0


def test_the_persons_commands_work_from_a_subfolder(project, guard, monkeypatch):
    agentguard("edit", "docs/c.md", "sea", "two")
    guard.call("submit_plan", {"summary": "Done"})
    monkeypatch.chdir(project / "docs")
    assert agentguard("wait", "--timeout", "0").exit_code == 0
    assert agentguard("try", "cat c.md").stdout.startswith("two")
    assert agentguard("comment", "c.md:1", "Why?").exit_code == 0
    assert "edit_file" in agentguard("steps").stdout and agentguard("rewind", "0").exit_code == 0
