"""What a command did, where that meets what the person did or cannot be seen by it."""

import pytest

from agentguard.sandbox.local.backend import LocalBackend
from tests.support import PYTHON, approve, populate, script, write


@pytest.fixture(params=["namespaces", "landlock"])
def guard(request, make_guard):
    return make_guard(f'{PYTHON}[sandbox]\nbackend = "{request.param}"\n')


def test_a_file_that_the_person_deletes_while_a_command_changes_it_is_a_conflict(ws, guard, monkeypatch):
    populate(ws, {"src/a.txt": "one\n"})
    run = LocalBackend.run

    def run_then_delete(backend, job):
        outcome = run(backend, job)
        (ws / "src/a.txt").unlink()
        return outcome

    monkeypatch.setattr(LocalBackend, "run", run_then_delete)
    result = script(guard, "open('src/a.txt', 'a').write('two'); open('src/new.txt', 'w')")
    assert (result.plan.total, result.plan.conflicts) == (2, ["src/a.txt"])
    assert approve(guard).status == "conflict"
    assert not (ws / "src/a.txt").exists()


def test_a_file_that_was_deleted_before_the_command_is_simply_added(ws, guard):
    populate(ws, {"a.txt": "one\n"})
    assert script(guard, "print(open('a.txt').read())").data["stdout"] == "one\n\n"
    (ws / "a.txt").unlink()
    result = script(guard, "open('a.txt', 'w')")
    assert ([change.kind for change in result.plan.changes], result.plan.conflicts) == (["add"], [])


@pytest.mark.parametrize("act", ["move('app', 'web')", "rmtree('app')"])
def test_a_hidden_file_that_a_moved_folder_leaves_behind_is_named(ws, guard, act):
    populate(ws, {"app/main.py": "", "app/conf/.env": "KEY=1", "other/.env": "KEY=2"})
    result = script(guard, f"import shutil; shutil.{act}")
    assert (result.data["exit_code"], result.data["left_out"]) == (0, ["app/conf/.env"])
    assert "stay where they are): app/conf/.env" in result.output
    assert "the folder of app/conf/.env, which is hidden and stays" in guard.diff()
    assert approve(guard).status == "ok"
    assert (ws / "app/conf/.env").exists() and not (ws / "app/main.py").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda guard: write(guard, "c", ""),
        lambda guard: script(guard, "open('c', 'w')"),
        lambda guard: guard.call("discard_changes", {"path": "b"}),
    ],
)
def test_a_summary_goes_when_the_agent_changes_the_plan_that_it_describes(guard, change):
    write(guard, "a", "")
    write(guard, "b", "")
    guard.call("submit_plan", {"summary": "Adds a and b"})
    assert script(guard, "pass").status == "ok"
    assert "Adds a and b" in guard.diff()
    change(guard)
    assert "Adds a and b" not in guard.diff()
