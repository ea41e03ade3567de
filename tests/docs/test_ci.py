"""The workflow in docs/ci.md is valid, and its scripts lead from a task to a pull request."""

import re
import subprocess
import sys
import textwrap

import pytest

from tests.agent.server import model_server, says
from tests.docs.manual import ROOT, blocks, page
from tests.support import all_bytes, git, need, populate, repository

LINTERS = "/opt/agentguard-ci/actionlint/bin"  # .ci/install fills it
(WORKFLOW,) = blocks(page("ci.md"), "yaml")
KEY, TOKEN = "made-up-" + "key-of-the-model", "made-up-" + "token-of-the-run"
TASK = "--fix it; $(touch injected)"


def lint(workflow):
    need(f"{LINTERS}/actionlint", f"{LINTERS}/shellcheck")
    argv = [f"{LINTERS}/actionlint", f"-shellcheck={LINTERS}/shellcheck", "-"]
    return subprocess.run(argv, input=workflow, capture_output=True, text=True, check=False)


def test_actionlint_accepts_it():
    done = lint(WORKFLOW)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("right", "wrong", "rule"),
    [
        ("inputs.task", "inputs.tusk", "[expression]"),
        ('"$TASK"', "$TASK", "[shellcheck]"),
        ("contents: write", "content: write", "[permissions]"),
    ],
)
def test_actionlint_rejects_a_broken_copy(right, wrong, rule):
    done = lint(WORKFLOW.replace(right, wrong))
    assert done.returncode == 1 and rule in done.stdout


def scripts():
    """Each step that has one: its variables, whether it always runs, and its text."""
    for step in WORKFLOW.split("\n      - ")[1:]:
        keys, _, script = step.partition("        run: |\n")
        if script:
            variables = dict(re.findall(r"(?m)^ +([A-Z_]+): \$\{\{ (\S+) }}$", keys))
            yield variables, "if: always()" in keys, textwrap.dedent(script)


def test_no_expression_is_put_into_a_script():
    texts = [text for _, _, text in scripts()]
    assert len(texts) == WORKFLOW.count(" run:") and not any("${{" in text for text in texts)


@pytest.fixture
def run_job(tmp_path):
    """On a shallow clone in `tmp_path/checkout`. Returns whether the job passed, and what it printed."""
    need("jq")
    repository(tmp_path / "source", {"calc.py": "print(1 - 2)\n"})
    git(tmp_path, "clone", "-q", "--bare", "source", "remote.git")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{tmp_path}/remote.git", "checkout")
    stand_ins = {"pipx": "", "sudo": "", "gh": f'printf "%s\\n" "$GH_TOKEN" "$@" >{tmp_path}/asked'}
    stand_ins["agentguard"] = f'exec {sys.executable} -m agentguard "$@"'
    for name, text in stand_ins.items():
        populate(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{text}\n"})
        (tmp_path / "bin" / name).chmod(0o755)
    populate(tmp_path, {"home/.gitconfig": "", "temp/.keep": ""})
    runner = {
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        "PYTHONPATH": str(ROOT),
        "HOME": str(tmp_path / "home"),
        "RUNNER_TEMP": str(tmp_path / "temp"),
        "GITHUB_RUN_ID": "7",
        "GITHUB_RUN_ATTEMPT": "1",
        "GITHUB_REF_NAME": "main",
        **dict(re.findall(r"(?m)^      ([A-Z_]+): (\w+)$", WORKFLOW)),
    }

    def run(*answers):
        has_passed, printed = True, ""
        with model_server(*answers) as (url, requests):
            context = {"vars.MODEL_BASE_URL": url, "vars.MODEL": "m", "vars.AGENTGUARD_SOURCE": "source"}
            context |= {"inputs.task": TASK, "secrets.MODEL_API_KEY": KEY, "github.token": TOKEN}
            for variables, is_always, script in scripts():
                if has_passed or is_always:
                    environment = runner | {name: context[value] for name, value in variables.items()}
                    options = {"cwd": tmp_path / "checkout", "env": environment, "stdin": subprocess.DEVNULL}
                    done = subprocess.run(
                        ["bash", "-ec", script], capture_output=True, check=False, **options
                    )
                    has_passed &= done.returncode == 0
                    printed += (done.stdout + done.stderr).decode()
        assert TASK in str(requests[0]["messages"]) and requests[0]["key"] == f"Bearer {KEY}", printed
        assert KEY not in str([request["messages"] for request in requests])
        assert git(tmp_path / "checkout", "status", "--porcelain") == ""
        assert_log_is_kept(tmp_path / "temp/log", printed)
        return has_passed, printed

    return run


def assert_log_is_kept(folder, printed):
    checkpoint = printed.splitlines()[-1]
    argv = [sys.executable, "-m", "agentguard", "audit", "verify", folder, "--head", checkpoint]
    assert subprocess.run(argv, capture_output=True, check=False).returncode == 0, printed
    kept = all_bytes(folder)
    assert (folder / "report.html").exists() and KEY.encode() not in kept and TOKEN.encode() not in kept


def commands(*lines):
    return says(None, *(("run_command", {"command": line}) for line in lines))


@pytest.mark.slow
def test_a_task_becomes_a_branch_and_a_pull_request(run_job, tmp_path):
    work = commands("sed -i s/-/+/ calc.py && git commit -qam 'Add, not subtract'", "env; echo note > notes")
    has_passed, printed = run_job(
        work, says(None, ("submit_plan", {"summary": "Leave a note"})), says("Done.")
    )
    assert has_passed, printed
    remote = tmp_path / "remote.git"
    assert git(remote, "log", "--format=%an: %s", "main..agent/7-1").splitlines() == [
        "agent: Leave a note",
        "agent: Add, not subtract",
    ]
    assert git(remote, "show", "agent/7-1:calc.py") == "print(1 + 2)\n"
    *asked, body = (tmp_path / "asked").read_text().splitlines()
    options = ["--base", "main", "--head", "agent/7-1", "--title", "Leave a note", "--body-file"]
    assert asked == [TOKEN, "pr", "create", *options]
    assert "calc.py" in (tmp_path / body).read_text()
    assert TOKEN.encode() not in all_bytes(tmp_path / "checkout")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "passes"), [("cat calc.py", True), ("git fetch origin", False)])
def test_an_empty_plan_or_a_waiting_action_opens_nothing(run_job, tmp_path, command, passes):
    has_passed, printed = run_job(commands(command), says("Done."), says("Done."))
    assert has_passed == passes, printed
    assert passes or "the plan has actions" in printed
    assert git(tmp_path / "remote.git", "branch") == "* main\n" and not (tmp_path / "asked").exists()
