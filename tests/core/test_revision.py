"""Comments, steps, rewinding, evidence and waiting."""

import json
import threading

import pytest

from agentguard.core.plan import history, steps
from tests.cli.sessions import agentguard, transcript
from tests.support import PYTHON, approve, git, logged, populate, repository, run, script, session_of, write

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
    history.collect_garbage(session_of(guard).state)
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
        ["step", "time", "tool", "digest"]
    ] * 2


def test_rewinding_keeps_what_the_person_made_of_the_plan(guard):
    for name in "abc":
        write(guard, name, name)
    trimmed = guard.reject(only="a").plan.digest
    assert "rewind 4" in guard.rewind(1).output
    assert guard.rewind(4).plan.digest == trimmed


def test_old_steps_go_and_the_kept_ones_stay_whole(guard, monkeypatch):
    monkeypatch.setattr(steps, "KEPT", 6)
    monkeypatch.setattr(steps, "_RUN", 4)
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
    assert all(calls[ran.call]["command"] == ran.command for ran in guard.past().commands())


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
        lambda: guard.send_back("More tests", guard.status().digest),
        lambda: guard.rewind(2),
    ):
        assert not guard.status().submitted
        assert guard.call("submit_plan", {"summary": "Done"}).plan.submitted
        change()
    assert not guard.status().submitted


def test_wait_ends_when_any_plan_is_submitted(make_guard, ws):
    other = make_guard(plan="other")
    write(other, "a", "1")
    assert agentguard("-C", ws, "wait", "--timeout", "0.05").exit_code == 124
    later = threading.Timer(0.2, other.call, ["submit_plan", {"summary": "Done"}])
    later.start()
    assert agentguard("-C", ws, "wait", "--timeout", "60").output.startswith("Plan other is submitted")
    later.join()
    assert agentguard("-C", ws, "--plan", "default", "wait", "--timeout", "0").exit_code == 124


INSTALL = """
import json, os
for name in ('left', '@scope/right'):
    os.makedirs(f'node_modules/{name}', exist_ok=True)
    json.dump({'version': '1.2.3'}, open(f'node_modules/{name}/package.json', 'w'))
    open(f'node_modules/{name}/index.js', 'w').write('installed code')
os.makedirs('.venv/lib/site-packages/six-1.17.0.dist-info')
open('.venv/lib/site-packages/six-1.17.0.dist-info/METADATA', 'w')
open('.venv/pyvenv.cfg', 'w')
open('.venv/.gitignore', 'w').write('*')
open('src/hook.js', 'w').write('beside the sources' + open('src/app.js').read())
open('vendor/more.js', 'w').write('in a tracked folder')
"""


@pytest.fixture
def installing(make_guard, ws):
    repository(ws, {"src/app.js": "old", "vendor/kept.js": ""})
    populate(ws, {".gitignore": "node_modules\nvendor\n"})
    guard = make_guard(PYTHON + "network = true")
    edit(guard, "src/app.js", "old", "half done")
    assert script(guard, INSTALL).plan.actions
    return guard


def test_actions_run_on_the_plan_and_nothing_is_applied(installing, ws):
    digest = installing.status().digest
    result = installing.approve(digest, actions=True)
    assert result.data["actions"][0]["exit_code"] == 0 and not result.plan.actions
    assert git(ws, "status", "--porcelain") == "?? .gitignore\n"
    assert read(installing, "src/hook.js") == "beside the sourceshalf done"
    assert not installing.rewind(2).plan.actions
    assert installing.approve(digest, actions=True).error.code == "stale_digest"


def test_an_install_folds_to_its_meaning_and_hides_no_edit(installing):
    installing.approve(installing.status().digest, actions=True)
    edit(installing, "node_modules/left/index.js", "installed", "tampered")
    write(installing, "node_modules/planted.js", "planted code")
    diff = installing.diff()
    assert "  + node_modules: 2 packages added (@scope/right 1.2.3, left 1.2.3), 3 files\n" in diff
    assert "  + .venv: 1 package added (six 1.17.0), 1 file\n" in diff
    assert "not from the install: node_modules/left/index.js, node_modules/planted.js\n" in diff
    assert all(
        f"+{it}" in diff for it in ("tampered code", "planted code", "beside the", "in a tracked folder")
    )
    assert "installed code" not in diff
    assert "+installed code" in installing.diff(all=True) and "+installed code" in installing.diff(
        "node_modules"
    )


def test_what_a_command_without_the_network_writes_there_is_not_folded(make_guard, ws):
    repository(ws, {"src/app.js": "", "vendor/kept.js": "", ".gitignore": "node_modules\n"})
    guard = make_guard(PYTHON)
    script(guard, INSTALL)
    assert "+installed code" in guard.diff()


@pytest.mark.parametrize("everything", [False, True])
def test_the_agent_can_withdraw_an_action(installing, everything):
    command = installing.status().actions[0].command
    result = installing.call("discard_changes", {"path": "." if everything else command})
    assert result.output.startswith("Withdrew 1 action")
    assert result.plan is None if everything else (result.plan.actions, result.plan.total) == ([], 1)
