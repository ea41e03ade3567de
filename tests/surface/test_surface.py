"""A program written against a release keeps working. The files of facts here are never rewritten."""

from pathlib import Path

import agentguard
from tests.surface.facts import facts

RELEASED = set((Path(__file__).parent / "1.txt").read_text().splitlines())  # commit 629f236
# A call that gave all that was required still does.
RELEASED ^= {
    "tool edit_file is in files, and requires ['path', 'old', 'new']",
    "tool edit_file is in files, and requires ['path']",
}


def test_all_that_was_released_still_holds():
    assert sorted(RELEASED - facts()) == []


def test_a_new_required_argument_is_noticed(monkeypatch):
    monkeypatch.setattr(agentguard.Guard, "undo", lambda self, steps, *, redo=False: None)
    assert RELEASED - facts() == {"agentguard.Guard.undo requires ['self']"}
