"""The report must never show a change under a verdict that did not cover it."""

import pytest

from agentguard.core.log.read import events
from agentguard.reports.rounds import Rounds
from agentguard.reports.timeline import entries


@pytest.fixture
def told(folder):
    """Each round's state, and the paths that its calls named."""

    def told():
        rounds, named = Rounds(), {}
        for entry in entries(events(folder)):
            rounds.add(entry)
            named[entry.fields["seq"]] = entry.fields.get("arguments", {}).get("path")
        return [(each.state, [named[seq] for seq in each.steps if named[seq]]) for each in rounds.all()]

    return told


def write(guard, *paths):
    return [guard.call("write_file", {"path": path, "content": "x"}) for path in paths][-1]


def test_a_verdict_on_a_part_leaves_the_rest_open(guard, told):
    guard.approve(write(guard, "a", "new/b", "c").plan.digest, only=["a"])
    guard.reject(only=["new/b"])
    assert told() == [("applied", ["a"]), ("rejected", ["new/b"]), ("open", ["c"])]
    guard.restore()
    guard.approve(guard.status().digest)
    guard.undo()
    assert told()[2:] == [("undone", ["new/b", "c"])]


def test_what_the_policy_applies_at_once_takes_nothing_else_along(make_guard, told):
    write(make_guard(), "waits")
    assert write(make_guard('[approvals]\nwrite = "allow"'), "goes").status == "ok"
    assert told() == [("applied", ["goes"]), ("open", ["waits"])]


def test_discarded_declined_and_reverted_changes_belong_to_no_round(guard, make_guard, told):
    write(guard, "kept", "dropped")
    guard.call("discard_changes", {"path": "dropped"})
    asking = make_guard('[approvals]\nwrite = "ask"', approver=lambda request: False)
    assert write(asking, "declined").status == "denied"
    with pytest.raises(KeyError), guard.atomic():
        write(guard, "reverted")
        raise KeyError
    assert told() == [("open", ["kept"])]
