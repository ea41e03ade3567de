"""The rules' words hold when the command really runs."""

import secrets

from agentguard.core.log.mask import MASK
from agentguard.core.log.read import events
from agentguard.core.state import state_folder
from tests.support import populate

ANY = "decision = 'allow'\nany_args = true\n"


def run(guard, command):
    return guard.call("run_command", {"command": command})


def log(ws):
    return str(list(events(state_folder(str(ws)) + "/audit")))


def test_a_checked_command_line_runs_as_written(guard, ws):
    populate(ws, {"sub/a.py": "TODO 1\nx\nTODO 2\n", "sub/b c.py": "TODO 3\n"})
    result = run(guard, "cd sub && grep -h TODO *.py | sort -r | head -2 > ../out || echo no; cat ../out")
    assert result.data["stdout"] == "TODO 3\nTODO 2\n"
    assert [change.path for change in result.plan.changes] == ["out"]


def test_a_read_only_rule_cannot_write(make_guard):
    assert run(make_guard(f"[commands.touch]\n{ANY}", plan="free"), "touch a").status == "pending"
    result = run(make_guard(f"[commands.touch]\n{ANY}read_only = true"), "touch a")
    assert result.data["exit_code"] == 1 and result.plan is None
    assert "cannot touch" in result.data["stderr"]


def test_a_secret_reaches_only_its_rule_and_is_masked(make_guard, ws, monkeypatch):
    value = secrets.token_hex(12)
    monkeypatch.setenv("DEPLOY_PHRASE", value)
    guard = make_guard(f"[commands.printenv]\n{ANY}secrets = ['DEPLOY_PHRASE']\n[commands.sh]\n{ANY}")
    assert run(guard, "printenv DEPLOY_PHRASE | wc -c").data["stdout"].strip() == "25"
    assert run(guard, "sh -c 'printenv DEPLOY_PHRASE'").data["exit_code"] == 1
    printed = run(guard, "printenv DEPLOY_PHRASE")
    assert printed.data["stdout"] == f"{MASK}\n"
    assert "printenv DEPLOY_PHRASE" in log(ws)
    assert value not in str(printed) + log(ws)


def test_the_log_says_that_a_denial_was_lifted(make_guard, ws):
    result = run(make_guard(f"[commands.sh]\n{ANY}"), "sh -c 'echo ran'")
    assert (result.data["exit_code"], result.data["stdout"]) == (0, "ran\n")
    assert "lifts a denial in policies/commands/sh.toml" in log(ws)
