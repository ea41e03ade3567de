"""The table of work and targets, and measuring one row of it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import commands, files, records, task
from bench.files import SERVER
from bench.stage import Stage, forget_peak
from bench.timing import OURS, NotDone, Pace, Sample, Times, interleave


@dataclass(frozen=True)
class Row:
    work: str  # {} stands for the size
    size: int  # 0 when there is none to scale
    contenders: Callable[[Stage, int], dict[str, Sample]]
    against: str
    target: float
    pace: Pace
    # The most that a scaled run may cost, over linear. Ten times the work no longer fits the processor's
    # caches, and two runs are never equally disturbed.
    growth: float = 1.25


_status = partial(commands.git_status, staged=False)
_status_with_plan = partial(commands.git_status, staged=True)
_read, _read_over_mcp = partial(files.read, over_mcp=False), partial(files.read, over_mcp=True)
_edit_1, _edit_500 = partial(files.edit, changes=1), partial(files.edit, changes=500)
_true_large = commands.true_in_large_workspace
_landlock = partial(commands.true_under_landlock, after_edit=False)
_landlock_edit = partial(commands.true_under_landlock, after_edit=True)

ROWS = {
    "task": Row("a task: reading, grep, pytest, an edit, git", 0, task.task, "bare", 1.05, Pace(9)),
    "true": Row("warm `true`, calls 50 ms apart", 0, commands.true, "nono-py", 1, Pace(60)),
    "true-burst": Row("warm `true`, back to back", 0, commands.true, "bwrap", 1, Pace(5, burst=20)),
    "true-large": Row("warm `true`, {} files", 50_000, _true_large, "ours on 50 files", 2, Pace(50)),
    "landlock": Row("`landlock`: warm `true`, {} files", 20_000, _landlock, "ours on 50 files", 2, Pace(50)),
    "landlock-edit": Row(
        "`landlock`: `true` after an edit, {} files", 20_000, _landlock_edit, "ours on 50 files", 2, Pace(50)
    ),
    "shell": Row("a warm shell command, under `dev`", 0, commands.shell, "bwrap", 1, Pace(60)),
    "processes": Row(
        "{} short processes, under `dev`", 1_000, commands.short_processes, "bare", 1.5, Pace(9)
    ),
    "git": Row("`git status`, {} files, nothing staged", 5_000, _status, "bare", 3, Pace(20)),
    "git-plan": Row("`git status`, {} files, with a plan", 5_000, _status_with_plan, "bare", 1.5, Pace(20)),
    "pytest": Row("a pytest suite", 0, commands.pytest_suite, "bare", 1.1, Pace(5)),
    "cold": Row("cold `ag-run true`", 0, commands.cold, "srt", 0.7, Pace(15)),
    "served": Row("a whole `ag-run true`, with `serve`", 0, commands.served, "codex", 1, Pace(20)),
    "read": Row("read {} bytes, in process", 4_096, _read, SERVER, 0.5, Pace(10, burst=100)),
    "read-mcp": Row("read {} bytes, over MCP", 4_096, _read_over_mcp, SERVER, 1, Pace(10, burst=100)),
    "edit-1": Row("edit and diff, {} lines, 1 change", 100_000, _edit_1, SERVER, 0.5, Pace(15)),
    "edit-500": Row("edit and diff, {} lines, 500 changes", 100_000, _edit_500, SERVER, 0.1, Pace(5)),
    "find": Row("find by name, {} files", 50_000, files.find, SERVER, 0.1, Pace(7), growth=1.1),
    "search": Row("search content, {} files", 50_000, files.search, "rg", 3, Pace(7)),
    "verify": Row(
        "`audit verify`, {} events", 1_000_000, records.verify, "sha256sum", 10, Pace(3, warm=False)
    ),
    "approve": Row(
        "approve {} changed files", 10_000, records.approve, "cp -a, sync", 3, Pace(3, warm=False)
    ),
}


@dataclass(frozen=True)
class Measured:
    name: str
    times: dict[str, Times]
    peak: int = 0

    @property
    def row(self) -> Row:
        return ROWS[self.name]

    @property
    def work(self) -> str:
        return self.row.work.format(f"{self.row.size:,}")

    def ratio(self, peer: str) -> float | None:
        ours, theirs = self.times[OURS], self.times.get(peer, Times())
        return ours.median / theirs.median if ours.seconds and theirs.seconds else None

    @property
    def verdict(self) -> str:
        if (ratio := self.ratio(self.row.against)) is None:
            return "failed" if self.times[OURS].failure else "not compared"
        return "met" if ratio <= self.row.target else "missed"


def measure(name: str, shared: Path, quick: bool, scale: int | None = None) -> Measured:
    """With a scale, ours runs alone and its peak memory is taken."""
    row = ROWS[name]
    pace = replace(row.pace, rounds=max(1, row.pace.rounds // 10)) if quick else row.pace
    with Stage(shared) as stage:
        try:
            contenders = row.contenders(stage, row.size * (scale or 1))
            if scale is None:
                return Measured(name, interleave(contenders, pace))
            forget_peak(os.getpid())  # making the workspace is not our work
            times = interleave({OURS: contenders[OURS]}, pace)
            return Measured(name, times, 0 if times[OURS].failure else stage.peak())
        except (NotDone, OSError) as error:
            return Measured(name, {OURS: Times(failure=str(error))})
