"""What version 1 of each format stored must open, whole, for ever. The files in 1/ are never rewritten."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentguard.cli.main import cli
from agentguard.core.state import state_folder
from tests.support import approve, logged

SAMPLES = Path(__file__).parent / "1"
DIGEST = "707af564e0b9e6da2d1e4959645f37b8bdd4bf3172c893e96f6bc8967efc06b8"


@pytest.fixture(autouse=True)
def stored(ws):
    shutil.copytree(SAMPLES / "workspace", ws, dirs_exist_ok=True)
    (ws / "a.txt").chmod(0o644)
    shutil.copytree(SAMPLES / "state", state_folder(str(ws)), dirs_exist_ok=True)


def shell(ws, *argv):
    result = CliRunner().invoke(cli, ["-C", str(ws), *argv])
    assert result.exit_code == 0, result.output
    return result.output


def test_the_policy_is_still_trusted_and_means_the_same(ws, guard):
    def write(path):
        result = guard.call("write_file", {"path": path, "content": ""})
        return result.error.code if result.error else result.status

    paths = ["private/a", "LICENSE", "out/a", "docs/a.md", "docs/conf.py"]
    assert list(map(write, paths)) == ["hidden_path", "protected_path", "scratch_path", "ok", "pending"]
    shell(ws, "policy", "test")


def test_the_plan_has_its_digest_changes_action_and_summary(ws, guard):
    plan = guard.status()
    assert (plan.digest, [change.path for change in plan.changes]) == (DIGEST, ["new/long.txt"])
    assert [action.command for action in plan.actions] == ["fetch latest"]
    assert "Add the data" in guard.diff()
    assert approve(guard, only="*").status == "ok"
    assert (ws / "new/long.txt").read_text() == "".join(f"line {number}\n" for number in range(700))


def test_the_rejected_plan_is_restored(guard):
    assert guard.restore().status == "ok"
    assert guard.call("read_file", {"path": "rejected.txt"}).data["text"] == "rejected\n"


def test_the_undo_record_is_undone(ws, guard):
    assert guard.undo().status == "ok"
    assert [(ws / name).read_text() for name in ("a.txt", "old.txt")] == ["first\n", "doomed\n"]


def test_the_redo_record_is_redone(ws, guard):
    assert guard.undo(redo=True).status == "ok"
    assert (ws / "undone.txt").read_text() == "undone\n"


def test_the_log_verifies_reads_and_grows(ws, guard):
    assert "34 events, chain intact" in shell(ws, "audit", "verify")
    assert "line 699" in logged(guard, "tool_completed")[5]["diff"]
    assert "example" in shell(ws, "audit", "why", "a.txt")
    guard.call("list_files")
    assert "37 events, chain intact" in shell(ws, "audit", "verify")


def test_the_plan_file_runs(ws):
    assert "+two" in shell(ws, "--plan", "steps", "plan", str(SAMPLES / "steps.jsonl"))
