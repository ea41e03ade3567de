import os
import re

import pytest

from agentguard.sandbox.hostenv.tools import CACHES, TOOLS
from tests.support import populate


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    populate(folder, {".ssh/key": "decoy", "notes/bin/python3": "decoy", "notes/lib/diary": "decoy"})
    monkeypatch.setenv("HOME", str(folder))
    named = re.findall(r"\$(\w+)", " ".join(row.places for row in (*TOOLS.values(), *CACHES.values())))
    named += [name for name in os.environ if name.startswith(("XDG_", "MISE_", "PRE_COMMIT", "GOENV"))]
    for name in (*named, "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return folder
