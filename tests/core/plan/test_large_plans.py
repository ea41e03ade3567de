"""What a new process does again for a plan that has not changed."""

import pytest

from agentguard.core import git
from agentguard.core.files import Change, Entry
from agentguard.core.plan import conflicts, likely_conflicts
from agentguard.sandbox.overlay import layers
from tests.support import PYTHON, populate, run, script, write

MANY = """
import os
os.mkdir("new")
for n in range(20):
    for folder in ("new", "old"):
        open(f"{folder}/{n}", "w").write("agent")
"""


@pytest.mark.parametrize("path", [".git/x", "a/.GIT/x", "GIT~1/x", ".g\u200cit/x", "/outside/x"])
def test_the_quick_look_misses_no_spelling_of_a_git_folder(path):
    assert git.role_of(Change(path, None, Entry("file", 0o644))) == "protected"


def test_a_new_guard_neither_rebuilds_the_layers_nor_opens_each_file(make_guard, ws, monkeypatch):
    populate(ws, {f"old/{n}": "person" for n in range(10)})
    first = make_guard(PYTHON)
    script(first, MANY)
    run(first, "true")
    done = []
    for module, name in ((layers, "_wanted"), (conflicts, "against_disk")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *it, real=real, name=name: done.append(name) or real(*it))
    assert run(make_guard(PYTHON), "cat new/3 old/3").data["stdout"] == "agentagent"
    assert done == []
    populate(ws, {"old/1": "saved", "old/15": "saved", "new/2": "saved"})
    write(first, "another", "!")
    result = run(make_guard(PYTHON), "cat another")
    assert result.data["stdout"] == "!" and result.plan.conflicts == ["new/2", "old/1", "old/15"]
    assert done.count("_wanted") == 1


def test_a_guard_that_lasts_looks_at_the_plans_paths_only_after_drift(make_guard, ws, monkeypatch):
    populate(ws, {"old/0": "person"})
    guard, other, looks, unpatched = make_guard(PYTHON), make_guard(), [], likely_conflicts._in_doubt
    script(guard, MANY)
    for _ in range(8):  # until it watches the workspace
        guard.call("list_files")
    monkeypatch.setattr(likely_conflicts, "_in_doubt", lambda *it: looks.append(1) or unpatched(*it))
    assert write(guard, "another", "!").plan.conflicts == [] and not looks
    populate(ws, {"old/0": "saved", "new/2": "saved"})
    for _ in range(3):
        assert guard.call("list_files").plan.conflicts == ["new/2", "old/0"]
    other.reject(only="old/0")
    assert guard.call("list_files").plan.conflicts == ["new/2"]
    other.restore()
    assert guard.call("list_files").plan.conflicts == ["new/2", "old/0"]


def test_a_folder_that_the_person_opens_is_open_to_the_next_command(guard, make_guard, ws):
    (ws / "fixed").mkdir(0o555)
    write(guard, "fixed/a", "a")
    assert run(guard, "stat -c %a fixed").data["stdout"] == "555\n"
    (ws / "fixed").chmod(0o755)
    assert [run(it, "stat -c %a fixed").data["stdout"] for it in (make_guard(), guard)] == ["755\n"] * 2
