"""The table of work and targets, and measuring one row of it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import commands, files, plans, records, task
from bench.files import SERVER
from bench.stage import Stage, forget_peak
from bench.timing import OURS, NotDone, Pace, Sample, Times, interleave

GROWTH = 1.1  # the most that a scaled run may cost, over linear


@dataclass(frozen=True)
class Row:
    work: str  # {} stands for the size
    size: int  # 0 when there is none to scale
    contenders: Callable[[Stage, int], dict[str, Sample]]
    against: str
    target: float | None  # None: only its growth has one
    pace: Pace


_read, _read_over_mcp = partial(files.read, over_mcp=False), partial(files.read, over_mcp=True)

ROWS = {
    # Work that users wait for.
    "task": Row("a task: reading, grep, pytest, an edit, git", 0, task.task, "bare", 1.05, Pace(11)),
    "processes": Row(
        "{} short programs from one shell", 500, commands.short_processes, "bare", 1.4, Pace(15)
    ),
    "venv": Row("copy a venv's libraries, then four commands", 0, task.libraries, "bare", 2.5, Pace(5)),
    "approve": Row("approve {} changed files", 10_000, records.approve, "cp -a, sync", 3, Pace(3)),
    "status": Row("`status`, {} changed files", 2_000, plans.status, "git status", None, Pace(9)),
    "rewind": Row("`rewind` and back, {} changed files", 2_000, plans.rewind, "git stash", None, Pace(5)),
    "search": Row("search content, {} files", 20_000, files.search, "rg", 3, Pace(7)),
    "verify": Row("`audit verify`, {} events", 100_000, records.verify, "sha256sum", None, Pace(5)),
    # Beside other sandboxes and file servers.
    "true": Row("a warm command", 0, commands.true, "bwrap", 1, Pace(60)),
    "git": Row("`git status`, {} files, with a plan", 5_000, commands.git_status, "bare", 1.5, Pace(20)),
    "cold": Row("cold `ag-run true`", 0, commands.cold, "srt", 0.7, Pace(15)),
    "served": Row("a whole `ag-run true`, with `serve`", 0, commands.served, "codex", 1, Pace(20)),
    "read": Row("read {} bytes, in process", 4_096, _read, SERVER, 0.5, Pace(10, burst=100)),
    "read-mcp": Row("read {} bytes, over MCP", 4_096, _read_over_mcp, SERVER, 1, Pace(10, burst=100)),
    "edit": Row("edit and diff, {} lines", 100_000, files.edit, SERVER, 0.5, Pace(15)),
    "find": Row("find by name, {} files", 50_000, files.find, SERVER, 0.1, Pace(7)),
}
SCALED = ("status", "rewind", "search")  # unless others are named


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
        if self.row.target is None:
            return ""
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
