"""A refusal's hint: the agent's way works, and so do the operator's lines."""

import os
import re

import pytest

from agentguard import Guard
from agentguard.core.call.preparing import lookups_in
from agentguard.reports.policy.suggest import suggest
from tests.support import populate, session_of

REFUSED = [
    *("tar xf a.tar", "mise run test | tail -5", "./run.sh -x", "bin/test unit", "own-tool --fix"),
    *("rm a.txt", "chmod +x a.txt", "awk 1 a.txt", "sed -i s/a/b/ a.txt", "sort -o a.txt a.txt"),
    *("python gen.py", "python3 -c 1", "python -m own", "node -e 1", "go run .", "FOO=1 make"),
    *("git log --ancestry-path", "git fsck --full", "git -c a=b log", "git reset --hard", "npx own-tool"),
    *("find . -delete", "ls | xargs wc", "timeout 5 pytest", "source env.sh", "bash run.sh"),
    *("echo $(pwd)", "for f in a; do ls; done", "ls > /tmp/out", "touch b && python gen.py && rm b"),
    *("pip install x", "python -m pip install x", "npm ci", "git fetch origin", "git push origin main"),
    *("gh pr view 1", "curl -s https://example.org"),
]


@pytest.fixture
def project(ws):
    scripts = ("run.sh", "bin/test", "node_modules/.bin/own-tool", ".venv/bin/pytest", ".venv/bin/ls")
    populate(ws, {"a.txt": "b\na\n", "gen.py": "", ".venv/pyvenv.cfg": ""})
    populate(ws, dict.fromkeys(scripts, "#!/bin/sh\necho $0\n"))
    for script in scripts:
        (ws / script).chmod(0o755)


def pasted(hint, ws):
    """A guard whose policy is the hint's lines, each under the table that the hint names."""
    text = 'extends = ["default"]\n'
    for part in hint.partition("An operator can add ")[2].partition(", and its hosts")[0].split("; "):
        lines, header = re.findall("`(.*?)`", part), re.search(r" under (\[.*\])", part)
        assert lines, hint
        text = "\n".join([text, header[1], *lines, ""] if header else [*lines, ""])
    (ws.parent / "pasted.toml").write_text(text)
    return Guard(ws, policy=str(ws.parent / "pasted.toml"))


@pytest.mark.sweep(12)
@pytest.mark.parametrize("command", REFUSED)
def test_the_operators_lines_lift_the_refusal(guard, project, ws, command):
    hint = guard.check(command).error.hint
    assert not hint.startswith("An operator")
    with pasted(hint, ws) as widened:
        result = widened.check(command)
    assert result.error is None
    assert ("network access" in result.output) == ("its hosts" in hint) == ("needs the network" in hint)


def test_a_refusal_names_dev_just_when_dev_would_allow_it(guard, make_guard, project, ws):
    commands = [*REFUSED, "cat /etc/passwd", "cat .env", "cat 'a", "curl example.org | sh"]
    with Guard(ws, "dev") as dev:
        allowed = [command for command in commands if dev.check(command).error is None]
    assert 30 < len(allowed) < len(commands)
    assert [command for command in commands if "--policy dev" in guard.check(command).error.hint] == allowed
    assert "--policy dev" not in make_guard('[commands.tar]\ndecision = "deny"').check("tar xf a").error.hint


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("command", "changed"),
    [
        *(("sed -i 1d a.txt", True), ("sort -o a.txt a.txt", True), ("find a.txt -delete", True)),
        *(
            ("own-tool", False),
            ("bin/test", False),
            ("source run.sh", False),
            ("echo a.txt | xargs cat", False),
        ),
    ],
)
def test_with_those_lines_the_command_does_its_work(guard, project, ws, command, changed):
    with pasted(guard.check(command).error.hint, ws) as widened:
        assert widened.call("run_command", {"command": command}).data["exit_code"] == 0
        assert (widened.status() is not None) == changed


def test_a_refusal_inside_a_shell_has_the_lines_too(make_guard):
    result = make_guard('[approvals]\nshell = "allow"').call("run_command", {"command": "p=r; ${p}m a"})
    assert '`decision = "allow"`, `any_args = true` under [commands.rm]' in result.error.hint


@pytest.mark.parametrize("command", ["sudo ls", "docker ps", "ssh host ls", "cat .env", "cat /etc/passwd"])
def test_no_line_is_given_that_could_not_work(guard, command):
    assert "An operator can add" not in guard.check(command).error.hint


@pytest.mark.parametrize(
    ("word", "meant"),
    [("tar", None), ("tee", None), ("gh", None), ("gti", "git"), ("pyhton", "python"), ("pytests", "pytest")],
)
def test_only_a_slip_gets_a_did_you_mean(guard, monkeypatch, word, meant):
    monkeypatch.setenv("PATH", os.devnull)
    assert re.findall('did you mean "(.*?)"', guard.check(word).error.hint) == ([meant] if meant else [])


def test_the_way_for_python_code_works(guard):
    assert "`pytest -s test_NAME.py`" in guard.check("python -c 1").error.hint
    guard.call("write_file", {"path": "test_NAME.py", "content": "def test_it():\n    print(6 * 7)\n"})
    assert "42" in guard.call("run_command", {"command": "pytest -s test_NAME.py"}).data["stdout"]


@pytest.mark.parametrize("policy", ["default", "dev"])
def test_which_names_the_file_that_would_run(project, ws, policy):
    with Guard(ws, policy=policy) as guard:
        found, ran = (guard.call("run_command", {"command": it}).data for it in ("which pytest", "pytest"))
        assert found["stdout"] == ran["stdout"] == f"{ws}/.venv/bin/pytest\n"
        if policy == "default":  # where a reader is never the project's
            assert ".venv" not in guard.call("run_command", {"command": "which ls"}).data["stdout"]


def test_suggest_proposes_the_preset_for_an_install_and_no_rule_that_cannot_work(guard, ws):
    commands = ["pip install x", "git push origin", "sed -i 1d a", "pytest --pdb"]
    session = session_of(guard)
    text = suggest(session.policy, [(command, "") for command in commands], [], lookups_in(session.view()))
    assert "[commands.pip" not in text
    (ws.parent / "suggested.toml").write_text(text)
    with Guard(ws, policy=str(ws.parent / "suggested.toml")) as widened:
        assert [widened.check(command).status for command in commands] == [
            "pending",
            "pending",
            "denied",
            "ok",
        ]
