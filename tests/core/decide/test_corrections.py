"""The person's own edit of a plan, and which step wrote each line."""

import codecs

import pytest

from agentguard.core.decide.decision import Approval, Decision, Rejection
from agentguard.core.review.editing import Correction, editable
from tests.core.decide.test_revision import edit
from tests.core.git.people import numbered
from tests.support import approve, logged, populate, write


def correct(guard, path, first, last, text):
    return guard.correct(path, first, last, text, digest=guard.status().digest)


def steps_of(guard, path):
    return guard.line_steps(path, guard.status().digest)


def test_an_edit_is_a_step_of_the_persons_and_the_agent_is_shown_it(guard, ws):
    write(guard, "a", "one\ntwo\nthree\n")
    seen = guard.status().digest
    assert correct(guard, "a", 2, 2, "mine\nmore").status == "ok"
    assert not (ws / "a").exists() and guard.approve(seen).error.code == "stale_digest"
    assert guard.correct("a", 1, 1, "late", digest=seen).error.code == "stale_digest"
    (event,) = logged(guard, "plan_corrected")
    assert (event["digest"], event["path"]) == (seen, "a") and "-two\n+mine\n+more\n" in event["diff"]
    (notice,) = guard.take_notices()
    assert "| -two\n| +mine" in notice
    assert steps_of(guard, "a") == [1, 2, 2, 1] and guard.steps()[1].tool == "review"
    approve(guard)
    assert (ws / "a").read_text() == "one\nmine\nmore\nthree\n"


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: codecs.BOM_UTF16_BE + text.replace("\n", "\r\n").encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
    "unended": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_the_file_keeps_its_encoding_and_line_ends(guard, ws, saved):
    (ws / "a").write_bytes(saved("café\nold\nend\n"))
    edit(guard, "a", "old", "theirs")
    last = 1 if saved is SAVED["cr"] else 3
    text = editable(guard.review().view, "a", 1, last)
    assert "\r" not in text
    assert correct(guard, "a", 1, last, text.replace("theirs", "mine").rstrip() + "\n").status == "ok"
    approve(guard)
    assert (ws / "a").read_bytes() == saved("café\nmine\nend\n")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("absent", 1, 1, ""), "not_found"),
        (("a", 0, 1, ""), "invalid_arguments"),
        (("a", 2, 3, ""), "invalid_arguments"),
        (("a", "1", 1, ""), "invalid_arguments"),
        (("a", 1, 1, None), "invalid_arguments"),
        (("a", 2, 2, "\N{SNOWMAN}"), "not_encodable"),
    ],
)
def test_an_edit_that_does_not_fit_changes_nothing(guard, ws, arguments, code):
    (ws / "a").write_bytes(b"caf\xe9\nold\n")
    edit(guard, "a", "old", "new")
    digest = guard.status().digest
    assert correct(guard, *arguments).error.code == code
    assert guard.status().digest == digest and guard.take_notices() == []


def test_one_decision_can_reject_a_hunk_edit_another_and_apply_the_outcome(guard, ws):
    populate(ws, {"long": numbered()})
    edit(guard, "long", numbered(), numbered(l1="unwanted\nlines", l30="theirs"))
    line = numbered(l1="unwanted\nlines", l30="theirs").splitlines().index("theirs") + 1
    decision = Decision(
        digest=guard.status().digest,
        rejection=Rejection(hunks="long:1"),
        corrections=[Correction("long", line, line, "mine")],
        approval=Approval(),
    )
    assert guard.decide(decision).status == "ok"
    assert (ws / "long").read_text() == numbered(l30="mine")


def test_editing_the_markers_away_settles_a_conflict(guard, ws):
    populate(ws, {"a": "old\n"})
    edit(guard, "a", "old", "theirs")
    (ws / "a").write_text("mine\n")
    assert guard.refresh().plan.conflicts == ["a"]
    assert correct(guard, "a", 1, 5, "both\n").plan.conflicts == []
    approve(guard)
    assert (ws / "a").read_text() == "both\n"


def test_a_line_is_credited_to_the_step_in_force_that_wrote_it(guard, ws):
    populate(ws, {"a": numbered()})
    edit(guard, "a", numbered(), numbered(l1="first", l20="second"))
    edit(guard, "a", "second", "third")
    write(guard, "other", "")
    edit(guard, "a", "first", "fourth")

    def credited(path="a"):
        return [step for step in steps_of(guard, path) if step]

    assert credited() == [4, 2]
    guard.rewind(1)
    assert credited() == [1, 1]
    guard.rewind(2)
    guard.reject(hunks="a:1", digest=guard.status().digest)
    assert credited() == [2]
    guard.restore()
    (ws / "a").write_text(numbered(l10="the person's\nlines"))
    guard.refresh()
    assert credited() == [1, 2]
    guard.call("move_file", {"source": "a", "destination": "b"})
    assert credited("b") == [1, 2]
