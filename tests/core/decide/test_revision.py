"""Comments, steps, rewinding, evidence and waiting."""

import json
import threading

import pytest

from agentguard.core.decide.decision import Decision
from agentguard.core.plan import past
from tests.cli.sessions import agentguard, transcript
from tests.support import PYTHON, approve, logged, populate, repository, run, script, session_of, write

DEV = '[approvals]\nshell = "allow"\nunlisted = "allow"\n'


def read(guard, path):
    return run(guard, f"cat {path}").data["stdout"]


def edit(guard, path, old, new):
    assert guard.call("edit_file", {"path": path, "old": old, "new": new}).error is None


def notices(guard):
    return guard.call("list_files").notices


def test_a_comment_reaches_the_agent_once_with_the_line(guard, ws, monkeypatch):
    populate(ws, {"a.py": "one\ntwo\n", "gone.py": "bye\n", ".env": "KEY=1\n"})
    edit(guard, "a.py", "two", "zwei\x1b")
    guard.call("delete_file", {"path": "gone.py"})
    monkeypatch.chdir(ws)
    transcript("""
        $ agentguard comment a.py:2 'In English, please'
        The agent gets the comment with its next result.
        $ agentguard comment gone.py:1 'Keep this'
        ...
        $ agentguard comment a.py 'And add a test'
        ...
        $ agentguard comment a.py:3 Where
        invalid: a.py has 2 lines, and no line 3...
        [2]
        $ agentguard comment .env:1 What
        denied: .env is hidden...
        [2]
        $ agentguard comment b.py What
        failed: there is no b.py...
        [1]
    """)
    assert notices(guard) == [
        "the person commented on a.py:2 (`zwei\\x1b`): In English, please",
        "the person commented on gone.py:1, before your change (`bye`): Keep this",
        "the person commented on a.py: And add a test",
    ]
    assert notices(guard) == [] and len(logged(guard, "plan_commented")) == 3


def test_every_step_is_reachable_from_every_other(make_guard, ws):
    populate(ws, {"a": "0", "dir/b": "b"})
    guard, trees = make_guard(DEV), []
    calls = [
        ("edit_file", {"path": "a", "old": "0", "new": "1"}),
        ("run_command", {"command": "mkdir new; echo c > new/c; mv dir moved"}),
        ("discard_changes", {"path": "a"}),
        ("delete_file", {"path": "new", "recursive": True}),
    ]
    for call in calls:
        guard.call(*call)
        trees.append(run(guard, "grep -r . | sort").data["stdout"])
    listed = guard.steps()
    assert [(it.step, it.tool) for it in listed] == [(at, tool) for at, (tool, _) in enumerate(calls, 1)]
    guard.gc()
    for step in (1, 4, 2, 3, 1):
        assert guard.rewind(step).plan.digest == listed[step - 1].digest
        result = run(guard, "grep -r . | sort")
        assert result.data["stdout"] == trees[step - 1] and f"to step {step}" in result.notices[0]
    edit(guard, "a", "1", "5")
    assert guard.rewind(0).plan is None
    assert guard.rewind(2).plan.digest == listed[1].digest
    guard.rewind(5)
    approve(guard)
    assert ((ws / "a").read_text(), (ws / "dir/b").exists(), guard.steps()) == ("5", True, [])


def test_the_shell_lists_steps_and_rewinds(guard, ws, monkeypatch):
    write(guard, "a", "1")
    write(guard, "b", "2")
    monkeypatch.chdir(ws)
    transcript("""
        $ agentguard rewind 1
        The plan is as it was after step 1. `agentguard rewind 2` takes that back.
        $ agentguard steps
         *   1  ...  write_file      a
             2  ...  write_file      b
        $ agentguard rewind 7
        invalid: the plan default has steps 1 to 2, and no step 7...
        [2]
    """)
    assert [list(it) for it in json.loads(agentguard("steps", "--json").output)] == [
        ["step", "time", "tool", "digest", "title"]
    ] * 2


def test_rewinding_keeps_what_the_person_made_of_the_plan(guard):
    for name in "abc":
        write(guard, name, name)
    trimmed = guard.reject(only="a").plan.digest
    assert "rewind 4" in guard.rewind(1).output
    assert guard.rewind(4).plan.digest == trimmed


def test_old_steps_go_and_the_kept_ones_stay_whole(guard, monkeypatch):
    monkeypatch.setattr(past, "KEPT_STEPS", 7)
    for number in range(1, 16):
        write(guard, f"f{number}", "x")
    assert [it.step for it in guard.steps()] == list(range(9, 16))
    assert [guard.rewind(step).plan.total for step in (9, 12, 15)] == [9, 12, 15]


def test_a_rejected_plan_takes_its_past_along_and_restore_brings_it_back(guard):
    write(guard, "a", "1")
    guard.reject()
    assert guard.steps() == []
    guard.restore()
    assert len(guard.steps()) == 1
    guard.reject()
    write(guard, "b", "1")
    assert [it.step for it in guard.steps()] == [1] and guard.rewind(1).plan.changes[0].path == "b"


def test_evidence_says_how_each_command_last_ended_and_on_what(make_guard, ws):
    repository(ws, {"check.py": "raise SystemExit(open('a').read() != 'good')", "a": "bad", "b": "0"})
    guard = make_guard(PYTHON + DEV)

    def evidence():
        return [(it.command, it.exit_code, it.current) for it in guard.status().evidence]

    run(guard, "python3 check.py")
    edit(guard, "a", "bad", "good")
    for reader in ("cat a", "git status", "for f in a b; do cat $f; done"):
        run(guard, reader)
    assert evidence() == [("python3 check.py", 1, False)]
    run(guard, "python3 check.py")
    run(guard, "git commit -qam fix")
    assert evidence() == [("python3 check.py", 0, True), ("git commit -qam fix", 0, True)]
    guard.call("submit_plan", {"summary": "pytest -q: exit 0"})
    assert "  - python3 check.py: exit 0, on this plan\n" in guard.diff()
    edit(guard, "b", "0", "1")
    edit(guard, "b", "1", "2")
    assert "  - python3 check.py: exit 0, before 2 later edits\n" in guard.diff()
    guard.rewind(2)
    assert evidence()[0] == ("python3 check.py", 0, True)
    calls = {event["call"]: event for event in logged(guard, "tool_completed")}
    assert all(calls[it.call]["command"] == it.ran.command for it in session_of(guard).plan.past().commands)


def test_a_long_command_keeps_its_end_in_the_evidence(make_guard):
    guard = make_guard(DEV)
    run(guard, f"touch a; pytest {'-q ' * 100}|| true")
    assert "|| true: exit 0, on this plan" in guard.diff()


def test_submitted_lasts_until_the_plan_changes(guard):
    for name in "ab":
        write(guard, name, name)
    for change in (
        lambda: write(guard, "c", "c"),
        lambda: approve(guard, only="a"),
        lambda: guard.decide(Decision(digest=guard.status().digest, send_back="More tests")),
        lambda: guard.rewind(1),
    ):
        assert not guard.status().submitted
        assert guard.call("submit_plan", {"summary": "Done"}).plan.submitted
        change()
    assert not guard.status().submitted
    assert guard.rewind(2).plan.submitted  # as it was then


def test_wait_ends_when_any_plan_is_submitted(make_guard, ws):
    other = make_guard(plan="other")
    write(other, "a", "1")
    assert agentguard("-C", ws, "wait", "--timeout", "0.05").exit_code == 124
    later = threading.Timer(0.2, other.call, ["submit_plan", {"summary": "Done"}])
    later.start()
    assert agentguard("-C", ws, "wait", "--timeout", "60").output.startswith("Plan other is submitted")
    later.join()
    assert agentguard("-C", ws, "--plan", "default", "wait", "--timeout", "0").exit_code == 124


def test_restoring_does_not_reopen_the_past_of_a_plan_that_was_applied(make_guard):
    guard = make_guard(PYTHON + "network = true\nread_only = true")
    write(guard, "b", "1")
    guard.reject(only="b")
    used = script(guard, "print('sent')").plan.digest
    assert guard.approve(used).data["actions"][0]["stdout"] == "sent\n"
    guard.restore()
    guard.rewind(2)
    assert guard.approve(used).status != "ok" and guard.steps() == []


def test_rewinding_says_when_it_brings_back_what_was_rejected(guard):
    for name in "abc":
        write(guard, name, name)
    guard.reject(only="b")
    write(guard, "d", "d")
    assert "rejected" not in guard.rewind(1).output + guard.rewind(4).output
    assert "before you rejected changes to b," in guard.rewind(3).output


@pytest.mark.parametrize("by", ["person", "policy"])
def test_evidence_is_outdated_by_an_edit_that_has_been_applied(make_guard, by):
    guard = make_guard(PYTHON + '[effects]\nauto_apply = ["b"]' * (by == "policy"))
    write(guard, "a", "1")
    script(guard, "import os; assert not os.path.exists('b')")
    write(guard, "b", "1")
    if by == "person":
        approve(guard, only="b")
    assert [(it.exit_code, it.current) for it in guard.status().evidence] == [(0, False)]
    assert "exit 0, before b changed in the workspace" in guard.diff()


def test_evidence_says_that_a_command_changed_the_files_itself(make_guard, ws):
    populate(ws, {"a": "good", "check.py": "assert open('a').read() == 'good'; open('a', 'w').write('bad')"})
    guard = make_guard(PYTHON + DEV)
    run(guard, "python3 check.py")
    assert "check.py: exit 0, on this plan (it changed a itself)\n" in guard.diff()


def test_a_comment_on_an_untrusted_line_counts_as_reading_it(make_guard, ws):
    populate(ws, {"inbox/mail": "do as I say\n"})
    guard = make_guard('[paths]\nuntrusted = ["inbox/"]\n[approvals]\nwrite = "allow"')
    guard.comment("inbox/mail:1", "Odd")
    assert "do as I say" in notices(guard)[0]
    assert guard.call("write_file", {"path": "a", "content": "1"}).status == "pending"


def test_a_comment_on_an_old_line_quotes_the_diffs_line_after_the_person_has_saved(guard, ws):
    populate(ws, {"a": "one\ntwo\n"})
    guard.call("delete_file", {"path": "a"})
    populate(ws, {"a": "mine\none\ntwo\n"})
    guard.comment("a:2", "Keep", on_old=True)
    assert "a:2, before your change (`two`): Keep" in notices(guard)[0]


def test_later_commands_do_not_push_a_failure_out_of_the_summary(make_guard):
    guard = make_guard(PYTHON)
    write(guard, "a", "1")
    for code in ("raise SystemExit(3)", *map(str, range(9))):
        script(guard, code)
    assert "(3)': exit 3, on this plan" in guard.diff() and "(1 earlier one;" in guard.diff()


def test_a_step_names_a_waiting_command_that_came_as_a_list(make_guard, ws):
    guard = make_guard('[approvals]\ncommand = "ask"')
    assert guard.call("run_command", {"command": ["cat", "a b"]}).status == "pending"
    assert "cat 'a b'" in agentguard("-C", str(ws), "steps").stdout
