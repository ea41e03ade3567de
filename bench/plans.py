"""Rows for a large plan: looking at it, and going back through its steps. Each call is a new guard's."""

import shutil
from pathlib import Path

from agentguard import Guard
from bench import projects
from bench.stage import Stage
from bench.timing import OURS, Sample, expect, process, run, timed

_STEPS = 10


def _edited(stage: Stage, files: int) -> tuple[Path, Path]:
    """Two copies of a repository, each file edited: in the plan of one, and on the disk of the other."""
    ours, bare = stage.folder / "ours", stage.folder / "bare"
    for copy in (ours, bare):
        shutil.copytree(projects.repository(stage, files), copy)
        run(["git", "status"], copy)  # which brings the index up to date
    with Guard(ours, "dev") as guard:
        for digit in range(_STEPS):
            edit = f"find package_* -name '*{digit}.py' -exec sed -i s/first/second/ {{}} +"
            result = guard.call("run_command", {"command": edit, "timeout_seconds": 600})
            expect(result.status == "pending", result.output)
            run(["bash", "-c", edit], bare)
    run(["sync"], ours)
    return ours, bare


def status(stage: Stage, files: int) -> dict[str, Sample]:
    ours, bare = _edited(stage, files)

    def guarded() -> float:
        with Guard(ours, "dev") as guard:
            seconds, plan = timed(guard.status)
        expect(plan and plan.total == files, "the plan lacks files")
        return seconds

    return {OURS: guarded, "git status": process(["git", "status", "--short"], bare, " M package_0")}


def rewind(stage: Stage, files: int) -> dict[str, Sample]:
    ours, bare = _edited(stage, files)

    def to(step: int) -> float:
        with Guard(ours, "dev") as guard:
            seconds, result = timed(guard.rewind, step)
        expect(result.plan and result.plan.total == files * step // _STEPS, result.output)
        return seconds

    stash = "git -c user.name=bench -c user.email=bench@example.org stash -q && git stash pop"
    return {OURS: lambda: to(1) + to(_STEPS), "git stash": process(["bash", "-c", stash], bare, "modified")}
