import pytest

from tests.cli.sessions import Terminal
from tests.support import populate


@pytest.fixture
def project(ws, monkeypatch):
    """A small workspace, which is also the current folder."""
    populate(ws, {"a.txt": "one\ntwo\n", "b.txt": "bee\n", "docs/c.md": "sea\n", ".env": "COLOUR=green\n"})
    monkeypatch.chdir(ws)
    return ws


@pytest.fixture
def slow_command(project):
    populate(project, {"slow.py": "import time\ntime.sleep(300)\n"})
    return "python3 -m unittest slow"


@pytest.fixture
def terminal():
    started = []

    def start(argv, **options):
        started.append(Terminal(argv, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()
