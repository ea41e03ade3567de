"""How each peer is started."""

import shutil
import sys
from pathlib import Path

from bench.peers.install import NODE_MODULES, PYTHON
from bench.pipes import McpServer, Program
from bench.stage import Stage
from bench.timing import Sample, expect, process

_HERE = Path(__file__).parent
_SRT = NODE_MODULES / "@anthropic-ai/sandbox-runtime/dist"


def bwrap(workspace: Path, argv: list[str]) -> Sample:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", *[str(workspace)] * 2]
    return process([_located("bwrap"), "--unshare-all", *mounts, *argv], workspace)


def cold_srt(workspace: Path, argv: list[str]) -> Sample:
    return process([_located("node"), _SRT / "cli.js", "--settings", _HERE / "srt.json", *argv], workspace)


def library(stage: Stage, name: str, workspace: Path, argv: list[str], prints: str = "") -> Sample:
    if name == "srt":
        program = Program(["node", _HERE / "embedded.mjs", _SRT / "index.js", _HERE / "srt.json"], workspace)
    elif name == "codex":  # its own binary, without npm's launcher, which would add Node's start
        binary = next(
            (it for it in NODE_MODULES.glob("@openai/codex*/vendor/*/*/codex") if it.is_file()), "codex"
        )
        (home := stage.folder / "codex-home").mkdir()
        command = [
            "unshare",
            "--map-current-user",
            "--net",
            sys.executable,
            "-S",
            _HERE / "embedded.py",
            name,
        ]
        program = Program(command, workspace, CODEX=str(binary), FRESH_HOME=str(home))
    else:
        command = [sys.executable, "-S", _HERE / "embedded.py", name]
        program = Program(command, workspace, PYTHONPATH=str(PYTHON / name))
    stage.callback(program.close)

    def sample() -> float:
        program.send([_located(argv[0]), *argv[1:]])
        done = program.receive()
        expect(done["status"] == 0 and prints in done["output"], done)
        return float(done["seconds"])

    return sample


def file_server(stage: Stage, workspace: Path) -> McpServer:
    entry = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    server = McpServer(["node", entry, workspace], workspace)
    stage.callback(server.close)
    return server


def _located(program: str) -> str:
    return shutil.which(program) or program
