"""Load checks: a runaway command is stopped, and a killed guard leaves nothing behind."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from bench import projects
from bench.stage import POLICY, Stage, forget_peak
from bench.steady import MB, Finding
from bench.timing import expect, timed

FLAT_MB = 16
RUNAWAYS = {
    "print": ("prints 5 GB", "output_bytes"),
    "fork": ("keeps forking", "processes"),
    "fill": ("fills its disk", "disk_mb"),
}


def _workspace(stage: Stage) -> Path:
    workspace = projects.tree(stage.folder / "workspace", 50)
    shutil.copy(Path(__file__).with_name("runaway.py"), workspace)
    return workspace


def _command(stage: Stage, mode: str) -> dict[str, list[str]]:
    """The last word marks this stage's processes, so that one that has lost its parent is still found."""
    return {"command": ["./runaway.py", mode, stage.folder.name]}


def _runaways(stage: Stage) -> list[psutil.Process]:
    return [
        one for one in psutil.process_iter(["cmdline"]) if stage.folder.name in (one.info["cmdline"] or ())
    ]


def _running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _soon(condition: Callable[[], bool], seconds: float = 3) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def _content(workspace: Path) -> dict[Path, bytes | bool]:
    return {path: path.is_file() and path.read_bytes() for path in workspace.rglob("*")}


def runaways(stage: Stage, _quick: bool) -> Iterator[Finding]:
    workspace, policy = _workspace(stage), stage.folder / "capped.toml"
    policy.write_text(f"extends = [{json.dumps(str(POLICY))}]\n[limits]\nprocesses = 64\ndisk_mb = 64\n")
    server, content = stage.server(workspace, policy), _content(workspace)
    server.text("run_command", {"command": "true"})
    for mode, (what, limit) in RUNAWAYS.items():
        forget_peak(server.process.pid)
        before = stage.peak()
        seconds, answer = timed(server.call, "run_command", _command(stage, mode))
        result, growth = answer["structuredContent"], (stage.peak() - before) / MB
        expect("stopped" in result["data"], result["output"])
        stopped = None if "ran to its end" in result["data"]["stderr"] else result["data"]["stopped"]
        clean = _soon(lambda: not _runaways(stage)) and _content(workspace) == content
        yield Finding(
            f"a command that {what}",
            f"stopped by `{stopped}` after {seconds:.1f} s; our peak memory {growth:+.1f} MB"
            + ("" if clean else "; it left a process or a change"),
            stopped == limit and growth <= FLAT_MB and clean,
        )


def killed(stage: Stage, _quick: bool) -> Iterator[Finding]:
    workspace = _workspace(stage)
    server, content = stage.server(workspace), _content(workspace)
    server.begin("run_command", _command(stage, "linger"))
    expect(_soon(lambda: len(_runaways(stage)) >= 2, 15), "the command did not get to its fork")
    family = {*psutil.Process(server.process.pid).children(recursive=True), *_runaways(stage)}
    server.process.kill()
    _soon(lambda: not any(map(_running, family)))
    left = sum(map(_running, family))
    unchanged = stage.guard(workspace).status() is None and _content(workspace) == content
    yield Finding(
        "SIGKILL to agentguard, mid-command",
        f"{left} of {len(family)} processes left; {'no' if unchanged else 'a'} change in workspace or plan",
        not left and unchanged,
    )
