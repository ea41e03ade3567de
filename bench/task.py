"""Whole tasks, as an agent's shell commands, on a copy of agentguard's own repository."""

import itertools
import shlex
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path

from agentguard import Guard
from bench import projects
from bench.stage import Stage
from bench.timing import OURS, Sample, expect, run

_TESTS = "pytest -q tests/core/log/test_redact.py tests/base/test_text.py tests/base/test_merge.py"
Steps = list[tuple[str, str]]  # each command, and a piece of what it must print
STEPS = [
    ("ls; git log --oneline | head -5", "Start"),
    ("cat pyproject.toml", "[project]"),
    ("grep -rn 'def is_within' agentguard tests", "def is_within"),
    ("sed -n 1,120p agentguard/core/log/redact.py", "def "),
    ("grep -rl --include='*.py' redact agentguard tests | sort", "test_redact.py"),
    (_TESTS, " passed"),
    ("sed -i '1a # Checked again.' agentguard/core/log/redact.py", ""),
    ("head -3 agentguard/core/log/redact.py", "Checked again"),
    (_TESTS, " passed"),
    ("git status --short", " M agentguard/core/log/redact.py"),
    ("git diff", "+# Checked again."),
    ("git commit -qam 'Check again' && git show --stat", "1 insertion"),
]


def _repository(folder: Path) -> Path:
    projects.checkout(folder)
    (folder / ".gitignore").write_text("__pycache__/\n.*_cache/\n.hypothesis/\n")
    time.sleep(1.1)  # git reads again every file that is as new as its index
    for step in ("init -q", "config user.name bench", "config user.email bench@example.org", "add ."):
        run(["git", *step.split()], folder)
    run(["git", "commit", "-qm", "Start"], folder)
    run(["bash", "-c", _TESTS], folder)  # as in a project that somebody works on, the bytecode is there
    return folder


def _guarded(guard: Guard, steps: Steps) -> float:
    began = time.perf_counter()
    for command, prints in steps:
        result = guard.call("run_command", {"command": command})
        expect(result.data.get("exit_code") == 0 and prints in result.data["stdout"], result.output)
        expect(not result.error, result.output)
    return time.perf_counter() - began


def _in_bash(workspace: Path, steps: Steps) -> float:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:  # as the sandbox's /tmp is
        began = time.perf_counter()
        for command, prints in steps:
            expect(prints in run(["env", f"TMPDIR={in_memory}", "bash", "-c", command], workspace), command)
        return time.perf_counter() - began


def task(stage: Stage, _size: int) -> dict[str, Sample]:
    guard, bare = stage.guard(_repository(stage.folder / "ours"), "dev"), _repository(stage.folder / "bare")

    def guarded() -> float:
        seconds = _guarded(guard, STEPS)
        expect(guard.reject().status == "ok", "the task left no plan")
        return seconds

    def in_bash() -> float:
        seconds = _in_bash(bare, STEPS)
        run(["git", "reset", "-q", "--hard", "HEAD~"], bare)
        return seconds

    return {OURS: guarded, "bare": in_bash}


def libraries(stage: Stage, _size: int) -> dict[str, Sample]:
    steps = [
        (f"cp -r {shlex.quote(sysconfig.get_path('purelib'))} vendor", ""),
        ("ls vendor", "click"),
        ("git status --short", "?? vendor/"),
        ("grep -c import vendor/click/core.py", ""),
        ("cd vendor && python3 -Sc 'import click; print(click.__file__)'", "vendor/click"),
    ]
    numbers = itertools.count()

    def afresh(name: str) -> float:
        """In a new workspace, or the store would have the files from the last sample."""
        workspace = _repository(stage.folder / f"workspace-{next(numbers)}")
        run(["sync"], workspace)
        if name == "bare":
            return _in_bash(workspace, steps)
        with Guard(workspace, "dev") as guard:
            return _guarded(guard, steps)

    return {name: partial(afresh, name) for name in (OURS, "bare")}
