"""A whole task, as an agent's shell commands, on a copy of agentguard's own repository."""

import tempfile
import time
from pathlib import Path

from bench import projects
from bench.stage import Stage
from bench.timing import OURS, Sample, expect, run

_TESTS = "pytest -q tests/core/log/test_redact.py tests/base/test_text.py tests/base/test_merge.py"
# Each command, and a piece of what it must print.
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


def task(stage: Stage, _size: int) -> dict[str, Sample]:
    guard, bare = stage.guard(_repository(stage.folder / "ours"), "dev"), _repository(stage.folder / "bare")
    in_memory = stage.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # as the sandbox's /tmp is

    def guarded() -> float:
        began = time.perf_counter()
        for command, prints in STEPS:
            result = guard.call("run_command", {"command": command})
            expect(result.data.get("exit_code") == 0 and prints in result.data["stdout"], result.output)
        seconds = time.perf_counter() - began
        expect(guard.reject().status == "ok", "the task left no plan")
        return seconds

    def in_bash() -> float:
        began = time.perf_counter()
        for command, prints in STEPS:
            expect(prints in run(["env", f"TMPDIR={in_memory}", "bash", "-c", command], bare), command)
        seconds = time.perf_counter() - began
        run(["git", "reset", "-q", "--hard", "HEAD~"], bare)
        return seconds

    return {OURS: guarded, "bare": in_bash}
