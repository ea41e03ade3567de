"""What the second release added to the state folder and the policy. The files in 2/ are never rewritten."""

import shutil
from pathlib import Path

import pytest

from agentguard import Agent, ScriptedAdapter
from agentguard.core.state import set_aside, state_folder
from tests.formats.test_format_1 import shell
from tests.support import approve, logged, need

SAMPLES = Path(__file__).parent / "2"
DIGEST = "76274d07feee8163d983251bfc58af952e289c2afaa46fbd595be6874c45ffa0"


@pytest.fixture(autouse=True)
def stored(ws):
    shutil.copytree(SAMPLES / "workspace", ws, dirs_exist_ok=True)
    shutil.copytree(SAMPLES / "state", state := state_folder(str(ws)), dirs_exist_ok=True)
    for path in (ws / "long.txt", *Path(state).glob("plans/wrapped/wrap/work/*")):
        path.chmod(0o644)
    return Path(state)


def test_the_policy_and_an_always_mean_the_same(guard):
    verdicts = [
        guard.check(it).status for it in ("cut -c2 long.txt", "unheard-of", "for n in 1; do ls; done")
    ]
    assert verdicts == ["ok", "pending", "ok"]
    assert (guard.policy().paths.readable, guard.policy().network.host_ports) == (("../library",), (5432,))


def test_the_plan_has_its_evidence_install_and_comment(ws, guard):
    plan = guard.status()
    assert (plan.digest, plan.submitted) == (DIGEST, True)
    assert [(it.command[:5], it.current) for it in plan.evidence] == [("touch", False), ("for n", True)]
    assert guard.review().view.staged["fetched"].installed
    assert "Why so loud?" in guard.call("list_files").notices[-1]
    assert approve(guard).status == "ok" and (ws / "long.txt").read_text().split()[::21] == ["FIRST", "last"]


def test_the_steps_are_rewound_to(guard):
    assert [it.tool for it in guard.steps()] == ["edit_file", "edit_file", "run_command", "run_command"]
    assert guard.rewind(2).status == "ok" and guard.status().digest == guard.steps()[1].digest


def test_the_rejected_hunk_is_restored(guard):
    assert guard.restore().status == "ok" and "+LAST" in guard.diff()


def test_the_conversation_loads(stored):
    agent = Agent(ScriptedAdapter([]))
    agent.load(stored / "plans/default/conversation.json")
    task, reply, *_, last = agent.history
    assert (task.content, last.content, agent.todo[0]["text"]) == ("Make it louder", "Done.", "Shout")
    assert reply.extra == {"reasoning": "Think first."} and "c2lnbmVk" in str(reply.tool_calls[0].extra)


def test_what_a_wrapped_client_left_is_staged(make_guard):
    assert [it.path for it in make_guard(plan="wrapped").status().changes] == ["turn", "unstaged"]


def test_a_job_whose_guard_died_is_logged_as_lost(make_guard):
    guard = make_guard(plan="served")
    assert guard.jobs() == []
    guard.call("run_command", {"command": "true", "background": True})
    assert (logged(guard, "job_ended")[0]["job"], logged(guard, "job_ended")[0]["stopped"]) == (
        "1676a2872167",
        "lost",
    )


def test_the_log_and_its_signature_verify(ws):
    need("ssh-keygen")
    assert "47 events, chain intact" in shell(ws, "audit", "verify", "--signers", str(SAMPLES / "signers"))


def test_the_person_is_still_told_of_an_interruption(ws):
    assert "was interrupted near its end" in shell(ws, "--plan", "default", "status")


def test_state_of_another_folder_is_set_aside(ws, stored):
    shutil.copy(SAMPLES / "workspace.json", stored)
    assert state_folder(str(ws)) == str(stored) and not (stored / "audit").exists()
    assert len(set_aside(str(ws))) == 1
