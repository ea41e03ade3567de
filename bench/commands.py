"""Rows that run a command."""

import shutil
import subprocess

from agentguard import Guard
from bench import projects
from bench.peers import launch
from bench.stage import Stage
from bench.timing import OURS, Sample, expect, process, timed


def guarded(guard: Guard, argv: str | list[str], prints: str = "") -> Sample:
    def sample() -> float:
        seconds, result = timed(guard.call, "run_command", {"command": argv})
        expect(result.status == "ok" and result.data["exit_code"] == 0, result.output)
        expect(prints in result.data["stdout"] and result.data["backend"] != "none", result.data)
        return seconds

    return sample


def capturing(guard: Guard) -> Guard:
    """`true` leaves no trace, so first show that a command under the same rule has its effects captured."""
    result = guard.call("run_command", {"command": "touch probe"})
    expect(result.plan and [change.path for change in result.plan.changes] == ["probe"], result.output)
    expect(guard.call("discard_changes", {"path": "probe"}).plan is None, "the probe stays in the plan")
    return guard


def true(stage: Stage, _size: int) -> dict[str, Sample]:
    workspace = projects.tree(stage.folder / "ours", 50)
    theirs = projects.tree(stage.folder / "theirs", 50)  # srt makes placeholder files as it runs
    return {
        OURS: guarded(capturing(stage.guard(workspace)), ["true"]),
        "bwrap": launch.bwrap(theirs, [shutil.which("true") or "true"]),
        **{name: launch.library(stage, name, theirs, ["true"]) for name in ("nono-py", "sandlock", "srt")},
    }


def short_processes(stage: Stage, count: int) -> dict[str, Sample]:
    script = f"for i in $(seq {count}); do /bin/true; done; echo done $i"
    workspace = projects.tree(stage.folder / "ours", 50)
    return {
        OURS: guarded(stage.guard(workspace, "dev"), script, f"done {count}"),
        "bare": process(["bash", "-c", script], workspace, f"done {count}"),
    }


def git_status(stage: Stage, files: int) -> dict[str, Sample]:
    workspace = projects.repository(stage, files)
    guard = stage.guard(workspace)
    argv, untracked, edited = ["git", "status"], "untracked.txt", projects.source_file(1, files)
    guard.call("edit_file", {"path": edited, "old": "first version", "new": "staged version"})
    return {
        OURS: guarded(guard, argv, edited),
        "bare": process(argv, workspace, untracked),
        "sandlock": launch.library(stage, "sandlock", workspace, argv, untracked),
    }


def cold(stage: Stage, _size: int) -> dict[str, Sample]:
    return {
        OURS: process(["ag-run", "true"], projects.tree(stage.folder / "ours", 50)),
        "srt": launch.cold_srt(projects.tree(stage.folder / "theirs", 50), ["true"]),
    }


def served(stage: Stage, _size: int) -> dict[str, Sample]:
    workspace = projects.tree(stage.folder / "ours", 50)
    server = stage.enter_context(
        subprocess.Popen(["agentguard", "serve"], cwd=workspace, stdout=subprocess.PIPE)
    )
    stage.callback(server.terminate)
    expect(server.stdout and server.stdout.readline(), "serve did not start")
    return {
        OURS: process(["ag-run", "true"], workspace),
        "codex": launch.library(stage, "codex", projects.tree(stage.folder / "theirs", 50), ["true"]),
        "ours with no server": process(["ag-run", "true"], projects.tree(stage.folder / "alone", 50)),
    }
