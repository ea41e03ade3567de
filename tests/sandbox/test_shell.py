import dataclasses
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.sandbox import shell
from tests.sandbox.jobs import make_job
from tests.support import need, populate

ODD = st.lists(st.sampled_from([*"'\"\\$`!*~ \n\r;(){}#=", "$(id)", "\udc81", "\udc88", "é"])).map("".join)
WORDS = ODD | st.binary().map(lambda data: os.fsdecode(data.replace(b"\0", b"")))


def with_stages(job, *stages, **fields):
    return dataclasses.replace(job, script=Script((Pipeline(stages),), ""), **fields)


def output(job, program=("sh",)):
    script = os.fsencode(shell.render(job, {}))
    return subprocess.run(program, input=script, capture_output=True, cwd=job.view.workspace.path).stdout


@pytest.mark.sweep(1)
@pytest.mark.parametrize("program", [("sh",), ("bash", "--posix"), ("busybox", "sh")], ids=" ".join)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(words=st.lists(WORDS, min_size=1), value=WORDS)
def test_arguments_and_variables_survive_any_sh(ws, program, words, value):
    need(program[0])
    stage = Stage(("sh", "-c", 'printf "%s\\0" "$V" "$@"', "sh", *words), env=(("V", value),))
    assert output(with_stages(make_job(ws), stage), program).split(b"\0")[:-1] == [
        *map(os.fsencode, [value, *words])
    ]


@pytest.mark.parametrize("argv", [("eval", "echo run"), ("V=1", "echo", "run"), ("!", "echo", "run")])
def test_a_programs_name_is_never_a_builtin_or_syntax(ws, argv):
    assert subprocess.run(["sh", "-c", " ".join(argv)], capture_output=True).stdout == b"run\n"
    script = os.fsencode(shell.render(make_job(ws, argv=argv), {}))
    done = subprocess.run(["sh"], input=script, capture_output=True, cwd=ws)
    assert (done.returncode, done.stdout) == (127, b"")
    assert f"{argv[0]}: not found".encode() in done.stderr


def test_a_secret_goes_to_its_own_stage_only(ws):
    first = Stage(("printenv", "WORD"), secrets=("WORD",))
    second = Stage(("sh", "-c", 'cat; echo "${WORD-unset}"'))
    assert output(with_stages(make_job(ws), first, second, secrets={"WORD": "it's"})) == b"it's\nunset\n"


@pytest.mark.parametrize("name", ["tool", "../bin/tool"])
def test_the_projects_own_programs_are_found_wherever_it_lies(ws, name):
    populate(ws, {"bin/tool": "#!/bin/sh\necho mine", "sub/file": ""})
    (ws / "bin/tool").chmod(0o755)
    assert output(with_stages(make_job(ws), Stage((name,), f"{ws}/bin/tool", "sub"))) == b"mine\n"


def test_a_script_that_arrives_in_part_runs_nothing(ws):
    script = shell.supervised(make_job(ws), "touch ran", "status")
    for cut, expected in ((script[:-3], False), (script, True)):
        with subprocess.Popen(["sh"], stdin=subprocess.PIPE, cwd=ws, start_new_session=True) as process:
            process.stdin.write(cut.encode())
            process.stdin.flush() if expected else process.stdin.close()
            process.wait()
        assert (ws / "ran").exists() is expected
