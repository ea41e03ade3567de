import subprocess

import pytest

from tests.cli.sessions import AGENTGUARD, Terminal
from tests.cli.stand_ins import install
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


@pytest.fixture
def launch(tmp_path, ws, state_dir):
    started = []

    def launch(
        name, script, *words, version=None, via=(), workspace=ws, stdin=subprocess.DEVNULL, **variables
    ):
        """Only the stand-in can be found as a client, since nothing else is on PATH."""
        if script:
            install(tmp_path, name, script, version)
        env = {"PATH": f"{tmp_path}/bin", "HOME": f"{tmp_path}/home", "AGENTGUARD_STATE_DIR": str(state_dir)}
        argv = [*via, *AGENTGUARD, "-C", workspace, "launch", name, *words]
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(argv, env=env | variables, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.terminate()
        process.wait()
