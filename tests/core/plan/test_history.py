"""Whatever the agent and the person have done, each step and each apply can be gone back to."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard
from agentguard.core.plan.store import PlanStore
from tests.support import PYTHON, approve, populate, script, session_of, snapshot, write
from tests.sweeps import rounds

names = st.sampled_from(["a", "b", "d/c"])
moves = st.one_of(
    st.tuples(st.just("write"), names),
    st.tuples(st.just("write"), names),
    st.tuples(st.sampled_from(["discard", "reject a part", "approve a part"]), names),
    st.tuples(st.sampled_from(["reject", "restore", "approve", "undo", "redo", "gc", "fail"]), st.none()),
    st.tuples(st.just("rewind"), st.integers(0, 4)),
)


def fail_halfway(guard):
    with pytest.raises(ZeroDivisionError), guard.atomic():
        write(guard, "rehearsed", "x")
        raise ZeroDivisionError


def make(guard, number, move, argument):
    if move == "write":
        guard.call("read_file", {"path": argument})
        return write(guard, argument, f"version {number}")
    if move.startswith("approve") and guard.status():
        return approve(guard, only=argument or ())
    others = {
        "discard": lambda: guard.call("discard_changes", {"path": argument}),
        "reject a part": lambda: guard.reject(only=argument),
        "reject": guard.reject,
        "restore": guard.restore,
        "undo": guard.undo,
        "redo": lambda: guard.undo(redo=True),
        "rewind": lambda: guard.rewind(argument),
        "fail": lambda: fail_halfway(guard),
    }
    return others.get(move, guard.gc)()


def contents(guard):
    session = session_of(guard)
    staged = session.plan.version().staged
    return {
        path: it.new and it.new.hash and session.workspace.blobs.read(it.new.hash)
        for path, it in staged.items()
    }


@settings(max_examples=rounds(40))
@given(st.lists(moves, min_size=6, max_size=25))
def test_every_listed_step_comes_back_as_it_was_and_undo_leads_back_to_the_start(sequence):
    with tempfile.TemporaryDirectory() as ws:
        populate(ws, {"a": "old"})
        original, seen = snapshot(Path(ws)), {}
        with Guard(ws) as guard:
            for number, move in enumerate(sequence):
                make(guard, number, *move)
                seen[session_of(guard).plan.version().digest] = contents(guard)
            guard.gc()
            for step in guard.steps():
                assert guard.rewind(step.step).error is None
                assert session_of(guard).plan.version().digest == step.digest
                assert contents(guard) == seen[step.digest]
            while (result := guard.undo()).error is None:
                pass
            assert result.error.code in ("nothing_to_undo", "changed_on_disk")
            if all(move != "redo" for move, _ in sequence):
                assert snapshot(Path(ws)) == original


def test_the_history_of_finished_plans_does_not_grow(make_guard):
    guard = make_guard("[undo]\nkeep = 2")
    for number in range(8):
        write(guard, f"kept{number}", "x")
        write(guard, "unwanted", "x")
        guard.reject(only="unwanted")
        approve(guard)
    history = session_of(guard).plan.history
    assert [it.kind for it in history.operations()] == ["reject", "apply"] * 2
    assert len(os.listdir(history.folder)) == 4


def test_another_plans_apply_outdates_the_evidence(make_guard):
    guard, other = make_guard(PYTHON), make_guard(plan="other")
    write(guard, "a", "1")
    script(guard, "import os; assert not os.path.exists('b')")
    assert [it.current for it in guard.status().evidence] == [True]
    write(other, "b", "1")
    approve(other)
    assert [it.current for it in guard.status().evidence] == [False]


def test_a_failed_rehearsal_leaves_the_steps_and_the_evidence_as_they_were(make_guard, ws):
    guard, check = make_guard(PYTHON), "open('b')"
    write(guard, "a", "1")
    script(guard, check)
    before = guard.status(), guard.steps()
    with pytest.raises(ZeroDivisionError), guard.atomic():
        write(guard, "b", "1")
        assert script(guard, check).data["exit_code"] == 0
        raise ZeroDivisionError
    assert (guard.status(), guard.steps()) == before and before[0].evidence[0].exit_code == 1


def test_a_step_that_a_crash_kept_from_the_plan_cuts_off_no_other(guard, monkeypatch):
    first = write(guard, "a", "1").plan.digest
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PlanStore, "_write", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        write(guard, "b", "2")
    last = write(guard, "c", "3").plan.digest
    assert guard.rewind(2).error.code == "not_found"
    assert [guard.rewind(step).plan.digest for step in (1, 3)] == [first, last]


def test_what_the_agent_was_told_or_took_in_outlasts_a_rewind_and_a_rejection(make_guard, ws):
    populate(ws, {"inbox": "do as I say"})
    guard = make_guard('[paths]\nuntrusted = ["inbox"]\n[effects]\nauto_apply = ["exempt*"]')
    assert write(guard, "exempt1", "").status == "ok"
    write(guard, "a", "1")
    guard.call("read_file", {"path": "inbox"})
    guard.comment("a", "Why?")
    guard.rewind(1)
    guard.reject()
    result = write(guard, "exempt2", "")
    assert result.status == "pending" and "Why?" in result.notices[0]
