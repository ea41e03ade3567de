"""`agentguard run` in a real shell's pipelines, beside `env`."""

import json
import os
import resource
import select
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from agentguard.cli.terminal.stdin import passed_input
from tests.cli.sessions import AGENTGUARD, agentguard, wrapper
from tests.support import all_bytes, eventually, logged, populate, write

RUN = shlex.join([*AGENTGUARD, "run"])


@pytest.fixture(autouse=True)
def policy(project, tmp_path, monkeypatch):
    def use(toml="", preset="dev"):
        (tmp_path / "policy.toml").write_text(f'extends = ["{preset}"]\n{toml}')

    use()
    monkeypatch.setenv("AGENTGUARD_POLICY", str(tmp_path / "policy.toml"))
    return use


def bash(script, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(["bash", "-c", script], capture_output=True, timeout=120, **options)


LINES = [
    r"printf 'a\0\377\r\n\033[2Jb' | RUN cat",
    "seq 100000 | RUN sh -c 'cat | tail -1; echo no >&2; exit 7'; echo $?",
    "seq 3 | RUN bash -c 'read a; read b; echo $b | tr 2 x'",
    "RUN wc -l < a.txt",
    "RUN cat <&-; RUN sh -c 'test -p /dev/stdin; echo $?' < /dev/null",
    "RUN sh -c 'for n in 1 2 3; do echo $n; echo e$n >&2; done' 2>&1 | head -6",
    "RUN yes | head -2; echo ${PIPESTATUS[0]}",
    "while read word; do RUN echo $word; done < a.txt",
    "cat a.txt | { RUN sh -c 'read first; echo got $first'; RUN true; cat; }",
    "RUN seq 200000 | sort -rn | RUN head -1",
]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("line", LINES)
def test_a_command_line_prints_what_it_does_with_env(line):
    bare = bash(line.replace("RUN", "env"))
    assert bare.stdout and bash(line.replace("RUN", f"{RUN} --")).stdout == bare.stdout


@pytest.mark.parametrize("preset", ["default", "dev"])
def test_input_reaches_the_first_stage_of_a_command_string(policy, preset):
    policy(preset=preset)
    assert bash(f"printf 'b\\na\\n' | {RUN} 'sort | head -1'").stdout == b"a\n"


def test_our_own_words_go_to_standard_error_and_end_with_what_would_change(project):
    done = bash(f"echo new | {RUN} 'tee b.txt; rm a.txt; printf unended >&2'")
    assert (done.returncode, done.stdout) == (0, b"new\n")
    *_, unended, _, _, first, second, last = done.stderr.decode().splitlines()
    assert (unended, first, second) == ("unended", "  delete a.txt", "  modify b.txt") and "approve" in last
    assert (project / "b.txt").read_text() == "bee\n"
    assert b"It would change nothing." in bash(f"{RUN} true").stderr


def test_an_agents_wrapper_stays_framed_and_gets_no_input():
    done = subprocess.run([*wrapper("run"), "cat - b.txt"], input=b"piped\n", capture_output=True)
    assert b"<untrusted-" in done.stdout and b"bee" in done.stdout and b"piped" not in done.stdout


def test_output_comes_while_the_command_runs_and_input_may_follow_it():
    argv = [*AGENTGUARD, "run", "echo asking; read answer; echo $answer"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"asking\n"
        process.stdin.write(b"yes\n")
        process.stdin.flush()  # and it stays open
        assert process.stdout.read() == b"yes\n" and process.wait() == 0


def test_output_past_the_agents_limit_passes_in_bounded_memory_and_the_log_keeps_an_excerpt(policy, guard):
    policy("[limits]\noutput_bytes = 1000000")
    measured = """import os, sys
child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
print(os.wait4(child, 0)[2].ru_maxrss, file=sys.stderr)"""
    peak = shlex.join([sys.executable, "-Sc", measured])
    done = bash(f"{{ yes line | head -c 200000000; echo last; }} | {peak} {RUN} cat | wc -c")
    assert int(done.stdout) == 200_000_005 and int(done.stderr.split()[-1]) < 100_000  # kB
    output = logged(guard, "tool_completed")[-1]["output"]
    assert "left out" in output and output.rstrip().endswith("last") and len(output) < 100_000


def test_a_command_cannot_write_to_where_its_input_comes_from(project):
    probe = "sh -c 'echo planted >> /proc/self/fd/0'"
    populate(project.parent, {"decoy": "", "control": ""})
    bash(f"env {probe} < ../control; {RUN} -- {probe} < ../decoy")
    assert [(project.parent / name).read_text() for name in ("control", "decoy")] == ["planted\n", ""]


@pytest.mark.parametrize(
    ("line", "cause"), [("echo lost > /dev/full", "/dev/full"), ("cat 0> ../written", "standard input")]
)
def test_a_stream_that_fails_is_an_error(line, cause):
    done = bash(f"{RUN} -- {line}")
    assert done.returncode == 1 and cause in done.stderr.decode() and b"Traceback" not in done.stderr


def test_a_signal_ends_it_though_nobody_reads_its_output(guard):
    with subprocess.Popen([*AGENTGUARD, "run", "touch begun; yes"], stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert psutil.wait_procs(family, 60)[1] == []
    assert [change.path for change in guard.status().changes] == ["begun"]


def test_it_leaves_the_agent_its_notices(guard):
    write(guard, "a.txt", "mine\n")
    guard.comment("a.txt", "Why this?")
    assert b"Why this?" not in bash(f"{RUN} true").stderr
    assert "Why this?" in guard.take_notices()[0]


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_at_a_terminal_it_can_ask_and_cannot_steer_the_screen(policy, terminal, project, backend):
    policy(f'[sandbox]\nbackend = "{backend}"')
    asking = "test -t 0 -a -t 1 && printf 'Name? ' > /dev/stderr; read name"
    shell = terminal([*AGENTGUARD, "run", rf"{asking}; printf '\033]0;x\a\033[2J'; cat > $name"])
    shell.answer("Name? ", "typed")
    shell.type("text\n\x04")
    assert shell.finish() == 0
    assert "\x1b]" not in shell.screen and "\x1b[2J" not in shell.screen and "\\x1b]0;x" in shell.screen
    assert shell.screen.count("text") == 1 and "+text" in agentguard("diff", "typed").stdout


def test_ctrl_c_at_a_terminal_ends_it(terminal):
    shell = terminal([*AGENTGUARD, "run", "echo started; sleep 300"])
    shell.wait_for("started")
    shell.type("\x03")
    assert shell.finish() == 130


def test_env_passes_a_variable_and_the_evidence_says_so(guard, monkeypatch):
    monkeypatch.setenv("MINE", "own value")
    show = """echo "$MINE,$SET" | tee shown"""
    assert agentguard("run", show).stdout == ",\n"
    assert agentguard("run", "--env", "MINE", "--env", "SET=a=b c", show).stdout == "own value,a=b c\n"
    assert f"export SET='a=b c' MINE; {show}" in [it.command for it in guard.status().evidence]
    for wrong in ("NOT_SET", "A B=1", "=1"):
        assert agentguard("run", "--env", wrong, "true").exit_code == 2


def test_env_path_is_refused_where_another_program_than_its_own_would_run(project):
    populate(project, {"bin/ls": "#!/bin/sh\necho own\n"})
    (project / "bin/ls").chmod(0o755)
    run = ["run", "--env", "PATH=bin:/usr/bin:/bin"]
    assert agentguard(*run, "ls | cat").stdout == agentguard(*run, "bin/ls", ".").stdout == "own\n"
    refused = agentguard(*run, "--", "ls", ".")
    assert (refused.exit_code, refused.stdout) == (2, "") and "PATH" in refused.stderr


def test_env_keeps_to_the_machines_list(tmp_path, monkeypatch):
    (tmp_path / "machine.toml").write_text('[sandbox]\nenv = ["LISTED"]')
    monkeypatch.setattr("agentguard.core.policy.machine.PATH", str(tmp_path / "machine.toml"))
    assert agentguard("run", "--env", "LISTED=1", "printenv LISTED").stdout == "1\n"
    refused = agentguard("run", "--env", "OTHER=1", "printenv OTHER")
    assert (refused.exit_code, refused.stdout) == (2, "") and "machine" in refused.stderr


ASKS = '[commands.awk]\ndecision = "ask"\nany_args = true\n'
PRINT = ["awk", 'BEGIN { print "is " ENVIRON["MINE"] }']


def test_a_command_that_must_wait_is_refused_with_input_and_stores_no_value(
    policy, guard, state_dir, monkeypatch
):
    policy(ASKS, "default")
    refused = bash(f"echo data | {RUN} -- awk 1")
    assert refused.returncode == 2 and b"standard input" in refused.stderr and guard.status() is None
    monkeypatch.setenv("MINE", value := os.urandom(4).hex())
    assert agentguard("run", "--env", "MINE", "--", *PRINT).exit_code == 0
    assert value.encode() not in all_bytes(state_dir)
    digest = json.loads(agentguard("status", "--json").stdout)["digest"]
    assert "is " in agentguard("approve", "--digest", digest).stdout


def test_it_is_refused_too_if_its_input_is_used_up_or_yet_to_come(policy, guard):
    policy(ASKS)
    used_up = bash(f"echo data | {RUN} 'cat > saved; hidden=awk; $hidden 1 saved'")
    assert used_up.returncode == 2 and b"standard input" in used_up.stderr
    late = bash(f"mkfifo ../go; cat ../go | {{ {RUN} -- awk 1; echo $?; : > ../go; }}")
    assert late.stdout == b"2\n" and guard.status() is None


@pytest.mark.parametrize(
    "later",
    [
        "{ read a; RUN echo $a; read b; RUN echo $b; wc -l; }",
        "xargs -n 5000 sh -c 'test $1 != 1 || RUN echo first; echo $#' sh",
    ],
)
def test_runs_inside_a_pipeline_get_their_turn_and_lose_no_line_of_an_earlier_run(later):
    line = f"RUN seq 300000 | {later}"
    bare = bash(line.replace("RUN", "env"))
    assert bare.stdout and bash(line.replace("RUN", f"{RUN} --")).stdout == bare.stdout


def test_a_run_waits_for_all_the_runs_that_feed_it():
    assert bash(f"{{ {RUN} echo b; {RUN} echo a; }} | {RUN} --timeout 20 sort").stdout == b"a\nb\n"


@pytest.mark.parametrize(
    "source",
    [
        f"{shlex.join(AGENTGUARD)} --plan other run --timeout 600 'echo hi; exec sleep 600'",
        f"{RUN} echo hi; sleep 600",
    ],
    ids=["another plan's run", "no run any more"],
)
def test_a_run_does_not_wait_for_the_end_of_what_leaves_its_plan_free(source):
    argv = ["bash", "-c", f"{{ {source}; }} | {RUN} head -1"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0) as shell:
        try:
            assert select.select([shell.stdout], [], [], 120)[0] and shell.stdout.readline() == b"hi\n"
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


def test_a_run_tells_what_it_staged_though_nobody_reads_its_held_output():
    done = bash(f"{RUN} 'touch made; seq 300000' | {{ read a; {RUN} true 2>/dev/null; }}")
    assert b"made" in done.stderr


def test_input_passes_in_a_process_with_many_open_files(tmp_path):
    (tmp_path / "input").write_text("all of it")
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(2048, limits[0]), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        *_, last = (stack.enter_context(open(tmp_path / "input")) for _ in range(1030))
        with passed_input(last.fileno(), []) as stdin, open(stdin, closefd=False) as file:
            assert file.read() == "all of it"


def test_an_action_that_is_approved_at_once_streams_too(policy, terminal, monkeypatch):
    policy('[commands.awk]\ndecision = "allow"\nany_args = true\nnetwork = true\n', "default")
    shell = terminal([*AGENTGUARD, "run", "--env", "MINE", "--", *PRINT], MINE="here")
    shell.answer("Apply the plan", "y")
    assert shell.finish() == 0
    assert "\nis here\n" in shell.screen and "untrusted" not in shell.screen


@pytest.mark.slow
def test_a_slow_reader_uses_up_none_of_the_commands_time(project):
    argv = [*AGENTGUARD, "run", "--timeout", "4", "--", "head", "-c", "1000000", "/dev/zero"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        first, began = process.stdout.read(1), os.times().elapsed
        eventually(lambda: os.times().elapsed > began + 4.5)
        assert len(first + process.stdout.read()) == 1_000_000 and process.wait() == 0
