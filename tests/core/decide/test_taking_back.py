"""Any decision can be taken back on its own, and none of the person's undoes the agent's submission."""

import pytest

from agentguard.core.decide.decision import Approval, Comment, Decision
from tests.support import approve, logged, populate, write

OLD = "".join(f"line {number}\n" for number in range(60))


def with_hunks(*numbers):
    return "".join(f"{'new' if number in numbers else 'line'} {number}\n" for number in range(60))


@pytest.fixture
def submitted(guard, ws):
    populate(ws, {"a": OLD})
    guard.call("read_file", {"path": "a"})
    write(guard, "a", with_hunks(10, 30, 50))
    guard.call("submit_plan", {"summary": "Three"})
    return guard


def reject_first_hunk(guard):
    assert guard.reject(hunks="a:1", digest=guard.status().digest).error is None
    return guard.reversible()[0].id


@pytest.mark.parametrize("is_rest_applied", [False, True])
def test_restoring_an_earlier_hunk_leaves_a_later_one_rejected(submitted, ws, is_rest_applied):
    first, second = reject_first_hunk(submitted), reject_first_hunk(submitted)
    if is_rest_applied:
        approve(submitted)
    for id, hunks in ((first, (10, 50)), (second, (10, 30, 50))):
        assert submitted.restore_operation(id, None).error is None
        assert submitted.status().submitted != is_rest_applied
        assert submitted.review().view.read("a").decode() == with_hunks(*hunks)
    assert submitted.restore_operation(first, None).error.code == "nothing_to_restore"
    assert approve(submitted).error is None and (ws / "a").read_text() == with_hunks(10, 30, 50)


@pytest.mark.parametrize("act", ["edit", "merge"])
def test_a_hunk_is_restored_beside_the_persons_own_later_change(submitted, ws, act):
    rejection = reject_first_hunk(submitted)
    if act == "edit":
        submitted.correct("a", 41, 41, "new 40\n", digest=submitted.status().digest)
    else:
        populate(ws, {"a": with_hunks(40)})
        submitted.refresh()
    assert submitted.restore_operation(rejection, None).error is None
    assert approve(submitted).error is None and (ws / "a").read_text() == with_hunks(10, 30, 40, 50)


def test_a_hunk_is_not_restored_over_the_persons_edit_of_its_line(submitted):
    rejection = reject_first_hunk(submitted)
    digest = submitted.correct("a", 11, 11, "mine\n", digest=submitted.status().digest).plan.digest
    assert submitted.restore_operation(rejection, None).error.code == "plan_overlaps"
    assert submitted.status().digest == digest


def test_a_plan_that_was_sent_back_is_not_submitted_by_a_rejection_or_a_restore(submitted):
    rejection = reject_first_hunk(submitted)
    submitted.decide(Decision(digest=submitted.status().digest, send_back="More"))
    assert not submitted.restore_operation(rejection, None).plan.submitted
    reject_first_hunk(submitted)
    assert not submitted.status().submitted and submitted.review().summary == "Three"


def test_the_agents_own_discard_outdates_its_summary(submitted):
    write(submitted, "b", "x")
    submitted.call("submit_plan", {"summary": "Both"})
    submitted.call("discard_changes", {"path": "b"})
    assert not submitted.status().submitted and submitted.review().summary == ""


def test_an_earlier_approval_is_not_undone_under_a_later_one_of_the_same_file(guard, ws):
    for content in ("one", "two"):
        write(guard, "a", content)
        approve(guard)
    earlier = guard.reversible()[-1]
    result = guard.undo_operation(earlier.id, earlier.before, redo=False, even_if_pushed=False)
    assert result.error.code == "plan_overlaps" and (ws / "a").read_text() == "two"


def test_drafted_comments_go_only_with_an_approval_that_holds(submitted, ws):
    decision = Decision(
        digest=submitted.status().digest, comments=[Comment("a:11", "Why?")], approval=Approval()
    )
    populate(ws, {"a": "mine"})
    assert submitted.decide(decision, has_drafts=True).error and not logged(submitted, "plan_commented")
    populate(ws, {"a": OLD})
    assert submitted.decide(decision, has_drafts=True).error is None
    assert "a:11 (`new 10`): Why?" in "\n".join(submitted.take_notices())
