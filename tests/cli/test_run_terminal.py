"""`agentguard run` at an interactive shell's terminal, beside `env`."""

import os
import shlex
import signal
import termios
import time
from contextlib import suppress

import psutil
import pytest

from tests.cli.sessions import AGENTGUARD
from tests.support import eventually, populate

RUN = shlex.join([*AGENTGUARD, "run"])
PROMPT = "ready> "
SCRIPTS = {
    "getpass.sh": 'python3 -c \'import getpass; print("got", len(getpass.getpass("Password: ")))\'',
    "read.sh": 'read -s -p "Password: " word; echo got ${#word}',
    "keys.sh": 'read -s -n 7 -p "Password: " word; echo got ${#word}',
}
both = pytest.mark.parametrize("run", ["env", RUN], ids=["bare", "guarded"])


@pytest.fixture(autouse=True)
def policy(project, tmp_path, monkeypatch):
    def use(toml="", preset="dev"):
        (tmp_path / "policy.toml").write_text(f'extends = ["{preset}"]\n{toml}')

    use()
    populate(project, SCRIPTS)
    monkeypatch.setenv("AGENTGUARD_POLICY", str(tmp_path / "policy.toml"))
    return use


@pytest.fixture
def shell(terminal):
    """Dash, since bash would mend the terminal's modes itself."""
    shell = terminal(["dash", "-i"], PS1=PROMPT, ENV="")
    shell.wait_for(PROMPT)
    yield shell
    for process in family(shell):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def family(shell):
    return psutil.Process(shell.process.pid).children(recursive=True)


def running(shell, name):
    with suppress(psutil.NoSuchProcess):
        return next((process for process in family(shell) if process.name() == name), None)


def modes(shell):
    return termios.tcgetattr(shell.master)


def echoes(shell):
    return bool(modes(shell)[3] & termios.ECHO)


def status(shell):
    shell.answer(PROMPT, "echo status=$?.")
    shell.wait_for(PROMPT)
    return int(shell.screen.rpartition("status=")[2].partition(".")[0])


@both
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_password_is_not_shown(shell, run, script):
    before = modes(shell)
    shell.type(f"{run} bash {script}\n")
    shell.answer("Password: ", "hunter2")
    shell.wait_for("got 7")
    shell.wait_for(PROMPT)
    assert "hunter2" not in shell.screen and modes(shell) == before


def test_typing_is_hidden_with_no_prompt_and_shown_again_afterwards(shell, project):
    populate(project, {"ask.sh": 'read -s word; read -p "Name: " name; echo got ${#word} ${#name}'})
    shell.type(f"{RUN} bash ask.sh\n")
    eventually(lambda: not echoes(shell))
    shell.type("hunter2\n")
    shell.answer("Name: ", "Ada")
    shell.wait_for("got 7 3")
    assert "hunter2" not in shell.screen and shell.screen.count("Ada") == 1


@both
def test_a_program_that_edits_its_own_line_shows_each_key(shell, project, run):
    populate(project, {"edit.sh": 'read -e -p "Name: " name; echo got $name'})
    shell.type(f"{run} bash edit.sh\n")
    shell.wait_for("Name: ")
    shell.type("Adx")
    shell.wait_for("Adx")
    shell.type("\x7fa\n")
    shell.wait_for("got Ada")
    assert shell.screen.count("Adx") == 1 and "\\x08" not in shell.screen


@pytest.mark.parametrize(("end", "code"), [("ctrl-c", 130), ("sigterm", 143), ("timeout", 124)])
def test_the_modes_come_back_and_half_a_password_is_dropped(shell, end, code):
    before = modes(shell)
    shell.type(f"{RUN} --timeout {4 if end == 'timeout' else 100} bash read.sh\n")
    shell.wait_for("Password: ")
    assert not echoes(shell)
    shell.type("hunt\x03" if end == "ctrl-c" else "hunt")
    if end == "sigterm":
        os.killpg(os.tcgetpgrp(shell.master), signal.SIGTERM)
    assert status(shell) == code and modes(shell) == before and "hunt" not in shell.screen


def test_a_question_is_answered_with_the_usual_modes(policy, shell):
    policy('[approvals]\nwrite = "ask"')
    before = modes(shell)
    shell.type(f"{RUN} bash -c 'stty -echo -icanon; echo new | tee new'\n")
    shell.wait_for("Apply the plan")
    assert modes(shell) == before


def test_the_modes_come_back_at_ctrl_z_and_the_password_stays_hidden_after_fg(shell):
    before = modes(shell)
    shell.type(f"{RUN} bash read.sh\n")
    shell.wait_for("Password: ")
    shell.type("\x1a")
    shell.wait_for(PROMPT)
    assert modes(shell) == before
    shell.type("fg\n")
    eventually(lambda: not echoes(shell))
    shell.type("hunter2\n")
    assert status(shell) == 0 and modes(shell) == before
    assert "got 7" in shell.screen and "hunter2" not in shell.screen


@both
@pytest.mark.parametrize("argv", [["dash", "-i"], ["bash", "--norc", "-i"]], ids=["dash", "bash"])
def test_pasted_commands_all_run(terminal, run, argv):
    shell = terminal(argv, PS1=PROMPT, ENV="", HISTFILE="")
    shell.wait_for(PROMPT)
    shell.type("".join(f"{run} expr {number} + 7000\n" for number in (1, 2, 3)))
    for number in (1, 2, 3):
        shell.wait_for(f"700{number}\r\n")


@both
def test_a_command_takes_of_pasted_lines_only_those_that_it_reads(shell, run):
    shell.type(f"{run} bash -c 'read a; read b; echo got $a$b'\none\ntwo\nexpr 1 + 7000\n")
    shell.wait_for("got onetwo")
    shell.wait_for("7001")


@both
def test_a_command_that_polls_gets_what_is_typed(shell, project, run):
    polling = 'import select; print("asking"); select.select([0], [], []); print("got", input())'
    populate(project, {"polling.py": polling})
    shell.type(f"{run} python3 polling.py\n")
    shell.answer("asking", "this")
    shell.wait_for("got this")


def test_a_pasted_line_answers_no_question(policy, shell, project):
    policy('[approvals]\nwrite = "ask"')
    shell.type(f"{RUN} touch new\ny\n")
    shell.answer("Apply the plan", "n")
    assert status(shell) == 2 and not (project / "new").exists()


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_ctrl_z_stops_the_command_and_its_clock(policy, shell, backend):
    policy(f'[sandbox]\nbackend = "{backend}"')
    shell.type(f"{RUN} --timeout 5 bash -c 'head -1 | setsid -w rev'\n")
    reader = eventually(lambda: running(shell, "rev"))  # a grandchild, in a group of its own
    began = time.monotonic()
    shell.type("\x1a")
    shell.wait_for(PROMPT)
    eventually(lambda: reader.status() == psutil.STATUS_STOPPED)
    eventually(lambda: time.monotonic() > began + 5)
    shell.type("fg\n")
    eventually(lambda: reader.status() != psutil.STATUS_STOPPED)
    shell.type("stressed\n")
    assert status(shell) == 0 and "desserts" in shell.screen


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_nothing_is_left_of_a_stopped_run_that_is_killed(policy, shell, backend):
    policy(f'[sandbox]\nbackend = "{backend}"')
    shell.type(f"{RUN} sleep 300\n")
    sleeper = eventually(lambda: running(shell, "sleep"))
    shell.type("\x1a")
    eventually(lambda: sleeper.status() == psutil.STATUS_STOPPED)
    shell.answer(PROMPT, "kill -9 %1")
    eventually(lambda: not sleeper.is_running())


@pytest.mark.parametrize(
    "words", ["run awk 'BEGIN { print 7001 }'", """call run_command '{"command": "awk 1 /dev/null"}'"""]
)
def test_the_persons_own_command_is_not_put_down_to_an_agent(policy, shell, words):
    policy('[commands.awk]\ndecision = "ask"\nany_args = true\n', "default")
    shell.type(f"{shlex.join(AGENTGUARD)} {words}\n")
    shell.answer("N] ", "y")
    assert status(shell) == 0 and "\nRun awk " in shell.screen and "the agent" not in shell.screen
