"""Undo with several plans."""

import pytest

from tests.cli.sessions import transcript
from tests.support import approve, populate, snapshot, write


@pytest.fixture
def land(make_guard):
    def land(plan, path, content="new\n"):
        guard = make_guard(plan=plan)
        if content is None:
            guard.call("delete_file", {"path": path, "recursive": True})
        else:
            write(guard, path, content)
        assert approve(guard).status == "ok"
        return guard

    return land


def test_the_named_plan_is_undone_and_redone(ws, land, monkeypatch):
    monkeypatch.chdir(ws)
    for plan in ("default", "one", "two"):
        land(plan, f"{plan}.txt")
    transcript("""
        $ agentguard --plan one undo
        Undid 1 change of the plan one: one.txt. ...
        $ agentguard --plan one undo
        failed: there is nothing to undo for the plan one...
        [1]
        $ agentguard --plan default undo
        Undid 1 change of the plan default: default.txt. ...
        $ ls
        two.txt
        $ agentguard undo
        Undid 1 change of the plan two: two.txt. ...
        $ agentguard --plan one undo --redo
        Redid 1 change of the plan one: one.txt. ...
        $ agentguard undo --redo
        Redid 1 change of the plan two: two.txt. ...
        $ ls
        one.txt
        two.txt
    """)


def test_a_guard_on_a_named_plan_undoes_that_plan(ws, land, guard):
    one, _, _ = land("one", "a"), land("two", "b"), land("three", "c")
    assert one.undo().data == {"paths": ["a"], "plan": "one"}
    assert one.undo(plan="two").data["paths"] == ["b"]
    assert guard.undo().data["plan"] == "three" and not snapshot(ws)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("a", "1\n"), ("a", "2\n")),
        (("made/a", "1\n"), ("made/deep/b", "2\n")),
        (("old/a", None), ("old", None)),
    ],
)
def test_a_later_plan_that_depends_on_it_goes_first(ws, land, first, second):
    populate(ws, {"old/a": "", "old/b": ""})
    start, one, two = snapshot(ws), land("one", *first), land("two", *second)
    end = snapshot(ws)
    refusal = one.undo().error
    assert refusal.code == "plan_overlaps" and "--plan two undo" in refusal.hint and snapshot(ws) == end
    assert two.undo().status == one.undo().status == "ok" and snapshot(ws) == start
    assert two.undo(redo=True).error.code == "plan_overlaps"
    assert one.undo(redo=True).status == two.undo(redo=True).status == "ok" and snapshot(ws) == end
