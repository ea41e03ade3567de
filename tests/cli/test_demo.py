import os
import tempfile

import pytest

from agentguard.guard import Guard
from agentguard.results import Result
from tests.cli.sessions import agentguard, transcript


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_the_demo_ignores_the_users_settings_and_leaves_nothing(temporary, state_dir, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_POLICY", "readonly")
    transcript("""
        $ agentguard demo
        ...AssertionError: -1 != 5...exit status 0: OK...
        -    return a - b
        +    return a + b
        ...The project is as it was, byte for byte.
    """)
    assert os.listdir(temporary) == os.listdir(state_dir) == []


def test_the_demo_fails_when_a_claim_is_untrue(temporary, monkeypatch):
    monkeypatch.setattr(Guard, "undo", lambda guard: Result("ok", "undone"))
    done = agentguard("demo")
    assert done.exit_code == 1
    assert "this is not true: The project is as it was" in done.stderr
    assert os.listdir(temporary) == []
