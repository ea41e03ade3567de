import json
import re

import pytest

from agentguard.cli.plan_file import parse_steps
from tests.cli.sessions import CHECKOUT, agentguard, transcript
from tests.support import snapshot

EDIT = ("edit_file", {"path": "a.txt", "old": "one", "new": "uno"})


@pytest.fixture
def steps(project):
    def save(*calls):
        lines = [json.dumps(dict(zip(("tool", "arguments", "check"), call, strict=False))) for call in calls]
        (project.parent / "steps.jsonl").write_text("\n\n".join(lines))

    return save


def test_a_command_that_exits_nonzero_ends_the_file_and_the_plan_is_put_back(steps):
    steps(EDIT, ("run_command", {"command": "grep -c one a.txt"}), ("delete_file", {"path": "b.txt"}))
    transcript("""
        $ agentguard plan ../steps.jsonl
        step 1: edit_file a.txt: pending
        step 2: run_command grep -c one a.txt: ok, exit status 1
        ../steps.jsonl, step 2 (line 3): the command exited with 1
          | 0
        hint: ...check = false...
        Nothing was written. The plan is as it was before.
        [1]
        $ agentguard diff --exit-code
        ...is empty...
    """)


def test_check_is_true_or_false(steps):
    steps(("run_command", {"command": "true"}, "no"))
    done = agentguard("plan", "../steps.jsonl")
    assert done.exit_code == 2 and "line 1" in done.stderr and "true or false" in done.stderr


def test_steps_are_rehearsed_and_an_unchecked_command_does_not_stop_them(steps):
    steps(EDIT, ("run_command", {"command": "grep -c one a.txt"}, False), ("delete_file", {"path": "b.txt"}))
    transcript("""
        $ agentguard plan ../steps.jsonl
        step 1: edit_file a.txt: pending
        step 2: run_command grep -c one a.txt: ok, exit status 1
          | 0
        step 3: delete_file b.txt: pending

        Plan default: 2 changes
        ...+uno...-bee

        Nothing is applied yet. To apply it: agentguard approve --digest ...
        $ ls *.txt
        a.txt
        b.txt
        $ agentguard approve --digest $DIGEST
        ...
        $ cat *.txt
        uno
        two
    """)


@pytest.mark.parametrize(
    ("step", "status"),
    [
        (("edit_file", {"path": "b.txt", "old": "wasp", "new": "ant"}), 1),
        (("read_file", {"path": "../steps.jsonl"}), 3),
        (("read_file", {"pth": "a.txt"}), 2),
        (("approve", {}), 2),
        (("run_command", {"command": "python3 -m unittest slow", "timeout_seconds": 0.2}), 1),
    ],
)
def test_a_failing_step_puts_the_plan_back_however_often_the_file_is_run(steps, slow_command, step, status):
    agentguard("edit", "docs/c.md", "sea", "see")
    before = agentguard("diff").stdout
    steps(EDIT, ("discard_changes", {"path": "docs"}), step)
    for _ in range(2):
        transcript(f"""
            $ agentguard plan ../steps.jsonl
            step 1: edit_file a.txt: pending
            ...steps.jsonl, step 3 (line 5): ...
            Nothing was written. The plan is as it was before.
            [{status}]
        """)
        assert agentguard("diff").stdout == before


def test_nothing_is_applied_even_where_the_policy_allows_writes(project, steps, tmp_path):
    (tmp_path / "allow.toml").write_text('extends = ["default"]\n[approvals]\nwrite = "allow"\n')
    steps(EDIT, ("submit_plan", {"summary": "Translate"}))
    before = snapshot(project)
    assert agentguard("--policy", tmp_path / "allow.toml", "plan", "../steps.jsonl").exit_code == 0
    assert snapshot(project) == before
    agentguard("--policy", tmp_path / "allow.toml", "--plan", "direct", "delete", "b.txt")
    assert snapshot(project) != before


def test_a_file_that_cannot_be_read_whole_runs_no_step(project):
    transcript("""
        $ agentguard plan absent.toml
        invalid: absent.toml: No such file or directory...
        [2]
        $ agentguard plan - <<< '{"tool": "delete_file", "arguments": {"path": "a.txt"}}' '{"tol": "x"}'
        invalid: standard input, step 2 (line 2): unknown key "tol"
        hint: did you mean "tool"?
        [2]
        $ agentguard status --json
        null
    """)


def test_the_manuals_two_forms_start_with_the_same_step():
    blocks = re.findall(r"```(?:json|toml)\n(.*?)```", (CHECKOUT / "docs/cli.md").read_text(), re.DOTALL)
    as_json, as_toml = (parse_steps(block.encode(), "example")[0] for block in blocks)
    assert as_json == as_toml
