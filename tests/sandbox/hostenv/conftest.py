import pytest

from agentguard.sandbox.hostenv.toolchains import HOMES
from tests.support import populate


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    populate(folder, {".ssh/key": "decoy", "notes/bin/python3": "decoy", "notes/lib/diary": "decoy"})
    monkeypatch.setenv("HOME", str(folder))
    for name in (*HOMES, "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return folder
