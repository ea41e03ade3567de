"""A load check: how long `audit why` takes on a long log, made by real calls and approvals."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from agentguard import Guard
from bench import projects
from bench.stage import Stage
from bench.steady import Finding
from bench.timing import expect, process, run

_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
_FILES, _FUNCTIONS = 50, 500
_READS = 32  # with an edit and its approval, a round logs 101 events
_ROUNDS_PER_COMMIT = 20


def _round(guard: Guard, workspace: Path, number: int) -> None:
    """Every approval changes the same file, and before every tenth the person does too."""
    if number % 10 == 9:
        with (workspace / "hot.py").open("a") as file:
            file.write(f"mine_{number} = 1\n")
    for read in range(_READS):
        guard.call("read_file", {"path": projects.source_file(read, _FILES)})
    old = f"def function_{number % _FUNCTIONS}():\n"
    edited = guard.call("edit_file", {"path": "hot.py", "old": old, "new": f"{old}    edit_{number} = 1\n\n"})
    expect(edited.plan and guard.approve(edited.plan.digest).status == "ok", edited.output)


def long_log(stage: Stage, quick: bool) -> Iterator[Finding]:
    rounds, workspace = 20 if quick else 1000, projects.tree(stage.folder / "workspace", _FILES)
    functions = (f"def function_{number}():\n    return None\n\n\n" for number in range(_FUNCTIONS))
    (workspace / "hot.py").write_text("".join(functions))
    run([*_GIT, "init", "-q"], workspace)
    guard = stage.guard(workspace)
    for number in range(rounds):
        _round(guard, workspace, number)
        if (number + 1) % _ROUNDS_PER_COMMIT == 0:
            run([*_GIT, "add", "-A"], workspace)
            run([*_GIT, "commit", "-qm", f"round {number}"], workspace)
    guard.gc()
    lines = (workspace / "hot.py").read_text().splitlines()
    oldest, newest = (lines.index(f"    edit_{number} = 1") + 1 for number in (0, rounds - 1))
    questions = {
        "the newest line": (f"hot.py:{newest}", "edit_file"),
        "a line of the first approval": (f"hot.py:{oldest}", "edit_file"),
        "a blank line of the first approval": (f"hot.py:{oldest + 1}", "written by"),
        "a line that no plan wrote": ("hot.py:1", "no plan"),
        f"a commit of {_ROUNDS_PER_COMMIT} approvals": ("HEAD", "edit_file"),
    }
    for what, (subject, expected) in questions.items():
        ask = process(["agentguard", "audit", "why", subject], workspace, expected)
        seconds = statistics.median(ask() for _ in range(1 if quick else 5))
        yield Finding(
            f"`audit why`, {rounds * 101:,} events: {what}", f"{seconds:.2f} s", quick or seconds < 1
        )
