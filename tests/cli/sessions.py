"""Two ways to use the command line as a person does: a transcript, and a real terminal."""

import fcntl
import os
import re
import select
import shlex
import struct
import subprocess
import sys
import termios
import textwrap
from pathlib import Path

from click.testing import CliRunner

from agentguard.cli.main import cli

CHECKOUT = Path(__file__).parents[2]
AGENTGUARD = [sys.executable, "-m", "agentguard"]


def wrapper(name):
    return [*AGENTGUARD, "--wrapper", name]


def agentguard(*argv, stdin=None):
    return CliRunner(capture="fd").invoke(
        cli, [str(word) for word in argv], input=stdin, catch_exceptions=False
    )


def transcript(text):
    """Run each `$ command` in the current folder and compare what it prints, on both streams.

    `...` matches any text, a last line `[N]` is the exit status, `$DIGEST` is the last digest printed, and
    `<<< WORD` gives standard input. Lines that do not start with `agentguard` go to `sh`.
    """
    digest = ""
    for block in re.split(r"^\$ ", textwrap.dedent(text), flags=re.MULTILINE)[1:]:
        command, *expected = block.rstrip().split("\n")
        status = int(expected.pop()[1:-1]) if expected and re.fullmatch(r"\[\d+\]", expected[-1]) else 0
        command = command.replace("$DIGEST", digest)
        if command.startswith("agentguard"):
            words, _, stdin = command.partition(" <<< ")
            done = agentguard(*shlex.split(words)[1:], stdin="".join(f"{w}\n" for w in shlex.split(stdin)))
            output, code = done.output, done.exit_code
        else:
            ran = subprocess.run(["sh", "-c", f"exec 2>&1; {command}"], stdout=subprocess.PIPE, text=True)
            output, code = ran.stdout, ran.returncode
        pattern = ".*".join(map(re.escape, "\n".join(expected).split("...")))
        shown = f"$ {command}\n{output}[{code}]"
        assert re.fullmatch(pattern, output.rstrip("\n"), re.DOTALL), shown
        assert code == status, shown
        digest = [digest, *re.findall(r"(?<=^Digest )\w+", output, re.MULTILINE)][-1]


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """A process whose controlling terminal is a pty that the test types into."""

    def __init__(self, argv, rows=200, **environment):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, 100, 0, 0))
        self.process = subprocess.Popen(
            argv,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "", "PAGER": "cat"} | environment,
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        os.close(slave)
        self.received = b""
        self.matched = 0

    @property
    def screen(self):
        return self.received.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        assert select.select([self.master], [], [], 60)[0], f"nothing more came after:\n{self.screen}"
        try:
            data = os.read(self.master, 65536)
        except OSError:  # Linux's way to say that the other side has closed
            data = b""
        self.received += data
        return data

    def wait_for(self, text):
        while (at := self.received.find(text.encode(), self.matched)) < 0:
            assert self._read(), f"it ended without {text!r}:\n{self.screen}"
        self.matched = at + len(text.encode())

    def type(self, keys):
        os.write(self.master, keys.encode())

    def answer(self, question, reply):
        self.wait_for(question)
        self.type(f"{reply}\n")

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.screen
        return self.process.wait(60)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
