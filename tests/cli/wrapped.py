"""A shell under `wrap`, in a client's place."""

import subprocess

from tests.cli.sessions import AGENTGUARD

TURN = "env true agentguard-end-of-turn"


class Running:
    """A wrapped shell that runs each line that it is given."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen([*AGENTGUARD, "wrap", "bash"], text=True, bufsize=1, **pipes)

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
