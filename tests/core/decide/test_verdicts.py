"""A digest and its verdicts are one transaction."""

import threading

import pytest

from agentguard.core.decide import approve
from agentguard.core.decide.decision import Approval, Comment, Decision, Rejection
from tests.support import logged, populate, run, write

LONG = "first\n" + "same\n" * 20 + "last\n"


@pytest.fixture
def digest(guard, ws):
    populate(ws, {"long": LONG})
    for word in ("first", "last"):
        guard.call("edit_file", {"path": "long", "old": word, "new": word.upper()})
    write(guard, "unwanted", "x")
    return write(guard, "wanted", "x").plan.digest


def everything(digest, **instead):
    verdicts = {
        "comments": [Comment("long:1", "Why?"), Comment("wanted", "Good")],
        "rejection": Rejection("No", only="unwanted", hunks="long:1"),
        "approval": Approval(),
    }
    return Decision(digest=digest, **verdicts | instead)


def test_comments_a_rejection_and_the_approval_of_the_rest(guard, ws, digest):
    result = guard.decide(everything(digest))
    assert (result.status, result.plan) == ("ok", None)
    assert sorted(path.name for path in ws.iterdir()) == ["long", "wanted"]
    assert (ws / "long").read_text() == LONG.replace("last", "LAST")
    assert "long:1 (`FIRST`): Why?" in guard.call("list_files").notices[0]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"comments": [Comment("wanted", "Good"), Comment("absent", "Where?")]}, "not_found"),
        ({"rejection": Rejection(hunks="long:3")}, "invalid_arguments"),
        ({"send_back": " "}, "invalid_arguments"),
        (None, "stale_digest"),
    ],
)
def test_one_unsound_verdict_and_none_is_carried_out(guard, ws, digest, fault, code):
    result = guard.decide(everything(digest, **fault) if fault else everything("0" * 64))
    assert (result.error.code, result.plan.digest) == (code, digest)
    assert guard.call("list_files").notices == [] and not (ws / "wanted").exists()
    assert [event["operation"] for event in logged(guard, "operation_refused")] == ["approve"]


def test_a_conflict_stops_the_approval_and_loses_no_comment(guard, ws, digest):
    populate(ws, {"wanted": "the person's"})
    result = guard.decide(everything(digest))
    assert (result.error.code, result.data["comments"]) == ("changed_on_disk", 2)
    assert [change.path for change in result.plan.changes] == ["long", "wanted"]
    assert (ws / "long").read_text() == LONG and len(logged(guard, "plan_commented")) == 2


def test_no_call_of_the_agent_comes_between_the_rejection_and_the_approval(
    guard, make_guard, ws, digest, monkeypatch
):
    agent, unpatched = make_guard(), approve._approve
    late = threading.Thread(target=write, args=(agent, "late", "x"))

    def let_the_agent_try(*arguments, **keywords):
        late.start()
        while late.is_alive() and not agent.is_waiting:
            late.join(0.01)
        return unpatched(*arguments, **keywords)

    monkeypatch.setattr(approve, "_approve", let_the_agent_try)
    assert guard.decide(everything(digest)).error is None
    late.join()
    assert not (ws / "late").exists() and [change.path for change in guard.status().changes] == ["late"]


def test_always_is_saved_only_with_an_approval_that_holds(make_guard):
    guard = make_guard('[approvals]\ncommand = "ask"')
    digest = run(guard, "true").plan.digest
    approval = Approval(always=guard.always_offer())
    assert guard.decide(Decision(digest="0" * 64, approval=approval)).error.code == "stale_digest"
    assert guard.check("true").status == "pending"
    assert guard.decide(Decision(digest=digest, approval=approval)).error is None
    assert guard.check("true").status == "ok"
