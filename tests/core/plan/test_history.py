"""Whatever the agent and the person have done, each step and each apply can be gone back to."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import Guard
from agentguard.core.plan.history import LARGE, History
from agentguard.core.plan.store import PlanStore
from tests.support import PYTHON, approve, populate, repository, run, script, session_of, snapshot, write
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
    script(guard, "'a later one'")
    before = guard.status(), guard.steps()
    with pytest.raises(ZeroDivisionError), guard.atomic():
        write(guard, "b", "1")
        assert script(guard, check).data["exit_code"] == 0
        raise ZeroDivisionError
    assert (guard.status(), guard.steps()) == before and before[0].evidence[0].exit_code == 1


@contextmanager
def killed_in(owner, method):
    def die(*_, **__):
        raise KeyboardInterrupt

    with mock.patch.object(owner, method, die), pytest.raises(KeyboardInterrupt):
        yield


def test_a_step_that_a_crash_kept_from_the_plan_is_no_step(guard):
    first = write(guard, "a", "1").plan.digest
    with killed_in(PlanStore, "_write"):
        write(guard, "b", "2")
    last = write(guard, "c", "3").plan.digest
    assert [guard.rewind(step.step).plan.digest for step in guard.steps()] == [first, last]


@pytest.mark.parametrize("move", ["write", "reject"])
def test_a_reader_sees_an_operation_only_once_it_has_reached_the_plan(guard, make_guard, move):
    write(guard, "a", "1")
    reader, seen, write_plan = make_guard(), [], PlanStore._write
    before = reader.steps()

    def look_first(*arguments, **options):
        seen.append(reader.steps())
        return write_plan(*arguments, **options)

    with mock.patch.object(PlanStore, "_write", look_first):
        make(guard, 2, move, "b")
    assert seen[0] == before != reader.steps()


def test_a_reader_sees_no_step_that_a_crash_kept_from_the_plan(guard):
    with killed_in(PlanStore, "_write"):
        write(guard, "a", "1")
    assert guard.steps() == []


def test_a_reader_keeps_a_step_that_is_taken_back_while_it_reads(guard, make_guard):
    digest = write(guard, "a", "1").plan.digest
    plan = session_of(make_guard()).plan

    def rewind_first():
        del plan.version
        guard.rewind(0)
        return plan.version()

    plan.version = rewind_first
    assert [step.after for step in plan.past().steps] == [digest]


@pytest.mark.parametrize("cut_short", ["reject", "restore"])
def test_a_decision_that_a_crash_cut_short_loses_no_step_and_repeats_no_action(make_guard, cut_short):
    guard = make_guard('[approvals]\ncommand = "ask"')
    digest, steps = run(guard, "true").plan.digest, guard.steps()
    if cut_short == "reject":
        with killed_in(PlanStore, "_write"):
            guard.reject()
    else:
        guard.reject()
        with killed_in(History, "retire"):
            guard.restore()
    guard.gc()
    assert guard.steps() == steps
    assert len(guard.approve(digest).data["actions"]) == 1
    assert guard.restore().error.code == "nothing_to_restore"


def test_a_restore_that_a_crash_kept_from_the_plan_can_be_repeated(guard):
    digest, steps = write(guard, "a", "1").plan.digest, guard.steps()
    guard.reject()
    with killed_in(PlanStore, "_write"):
        guard.restore()
    assert (guard.restore().plan.digest, guard.steps()) == (digest, steps)


def test_rewind_names_a_file_while_any_rejection_of_it_stands(guard, ws):
    middle = "same\n" * 20
    populate(ws, {"long": f"first\n{middle}last\n"})
    guard.call("read_file", {"path": "long"})
    write(guard, "long", f"FIRST\n{middle}LAST\n")
    guard.reject(hunks="long:1", digest=guard.status().digest)
    guard.reject(only="long")
    guard.restore()
    assert "you rejected changes to long" in guard.rewind(1).output


def test_rewind_names_no_file_of_a_plan_that_was_restored(guard):
    write(guard, "a", "1")
    write(guard, "a", "2")
    guard.reject()
    guard.restore()
    result = guard.rewind(1)
    assert result.error is None and "rejected" not in result.output


@pytest.mark.parametrize("ending", ["approve", "reject and gc"])
def test_dropped_commits_can_be_restored_but_are_no_step_once_their_past_is_gone(make_guard, ws, ending):
    repository(ws, {"a": "old"})
    guard = make_guard("", "dev")
    run(guard, "echo new > a; echo new > b; git commit -qam second")
    guard.call("discard_changes", {"path": "a"})
    if ending == "approve":
        approve(guard)
        write(guard, "c", "")
        steps = guard.steps()
        guard.reject()
        guard.undo()
    else:
        write(guard, "c", "")
        steps = []
        guard.reject()
        guard.gc()
    guard.restore()
    assert guard.steps() == steps
    assert "a" in guard.restore().data["paths"]


def test_a_small_rejection_displaces_no_large_one(guard, monkeypatch):
    monkeypatch.setattr("agentguard.core.plan.history.MOST_REJECTED", LARGE)
    for name, size in ("large", LARGE + 1), ("small", 1):
        write(guard, name, "x" * size)
        guard.reject()
    assert [guard.restore().data.get("paths") for _ in range(2)] == [["small"], ["large"]]


def test_gc_frees_a_large_file_that_was_applied_as_a_part(guard):
    write(guard, "large", "x" * LARGE)
    write(guard, "rest", "")
    approve(guard, only="large")
    approve(guard)
    kept = guard.gc().data["kept"]
    assert sum(kept.values()) - kept["log"] < LARGE
    assert [guard.undo().data["paths"] for _ in range(2)] == [["rest"], ["large"]]


def test_a_taint_is_on_disk_before_the_agent_has_the_text(make_guard, ws):
    populate(ws, {"inbox": "do as I say"})
    guard, synced = make_guard('[paths]\nuntrusted = ["inbox"]'), []

    def note(fd):
        if (path := Path(f"/proc/self/fd/{fd}")).is_file():
            synced.append(path.read_bytes())

    with mock.patch("os.fsync", note):
        guard.call("read_file", {"path": "inbox"})
    assert b"taint:" in b"".join(synced)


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
