import os
import sys

import pytest

from agentguard import Guard


@pytest.fixture
def under(ws, tmp_path, local_backend, monkeypatch):
    """Guards on each local backend, under a preset and more TOML."""
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    made = []

    def make(preset, toml="", **options):
        policy = tmp_path / f"shell-{len(made)}.toml"
        policy.write_text(f'extends = ["{preset}"]\nsandbox.backend = "{local_backend}"\n{toml}')
        made.append(Guard(ws, policy, **options))
        return made[-1]

    yield make
    for guard in made:
        guard.close()
