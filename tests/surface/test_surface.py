"""A program that follows a release's manual keeps working."""

import re

import agentguard
from tests.surface.facts import DOCUMENTED, ROOT, facts, released

# A call that gave all that was required still does.
RELEASED = released() - {"tool edit_file is in files, and requires ['path', 'old', 'new']"}


def test_all_that_was_released_still_holds():
    assert sorted(RELEASED - facts()) == []


def test_a_new_required_argument_is_noticed(monkeypatch):
    monkeypatch.setattr(agentguard.Guard, "undo", lambda self, steps, *, redo=False, digest=None: None)
    assert RELEASED - facts() == {"agentguard.Guard.undo requires []"}


def test_every_public_name_is_guarded():
    assert sorted(DOCUMENTED["agentguard"]) == sorted(agentguard.__all__)


def test_only_what_the_manual_shows_is_guarded():
    pages = [(ROOT / "docs" / name).read_text() for name in ("python.md", "remote.md", "tools.md")]
    code = [span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL)]
    guarded = {word for names in DOCUMENTED.values() for word in re.findall(r"\b[A-Za-z]\w*", str(names))}
    assert sorted(guarded - set(re.findall(r"\w+", " ".join(code)))) == []
