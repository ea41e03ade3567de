"""A shell under `wrap`, in a client's place."""

import os
import subprocess

import pytest

from tests.cli.sessions import AGENTGUARD

TURN = "env true agentguard-end-of-turn"


class Running:
    """A wrapped shell that runs each line that it is given."""

    def __init__(self, program="bash"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen([*AGENTGUARD, "wrap", program], text=True, bufsize=1, **pipes)

    def do(self, line):
        self.process.stdin.write(f"{line}\necho done-$?\n")
        said = ""
        while not (last := self.process.stdout.readline()).startswith("done-"):
            assert last, said
            said += last
        assert last == "done-0\n", said
        return said

    def end(self):
        return self.process.communicate(timeout=60)[0]


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in [it for it in os.environ if it.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def policy(tmp_path, monkeypatch):
    def use(toml, extends="dev"):
        (tmp_path / "wrap.toml").write_text(f'extends = ["{extends}"]\n{toml}')
        monkeypatch.setenv("AGENTGUARD_POLICY", str(tmp_path / "wrap.toml"))

    return use


@pytest.fixture
def running(project):
    started = []
    yield lambda: started.append(Running()) or started[-1]
    for it in started:
        it.process.kill()
        it.process.wait()
