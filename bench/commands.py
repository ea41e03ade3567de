"""Rows that run a command."""

import itertools
import shutil
import subprocess
import tempfile
import time

from agentguard import Guard
from bench import projects
from bench.peers import launch
from bench.stage import POLICY, Stage
from bench.timing import OURS, Sample, expect, process, timed

SUITE = [
    "pytest",
    "-q",
    *("-k", "not repaired_before_the_policy"),  # it starts a sandbox, which cannot be done inside one
    *(
        f"tests/{name}.py"
        for name in ("core/policy/test_commands", "tools/test_arguments", "tools/test_moving")
    ),
]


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


def shell(stage: Stage, _size: int) -> dict[str, Sample]:
    script = 'for name in *; do echo "$name"; done | wc -l'
    theirs = projects.tree(stage.folder / "theirs", 50)
    return {
        OURS: guarded(capturing(stage.guard(projects.tree(stage.folder / "ours", 50), "dev")), script),
        "bwrap": launch.bwrap(theirs, ["bash", "-c", script]),
    }


def short_processes(stage: Stage, count: int) -> dict[str, Sample]:
    script = f"for i in $(seq {count}); do /bin/true; done; echo done $i"
    workspace = projects.tree(stage.folder / "ours", 50)
    return {
        OURS: guarded(stage.guard(workspace, "dev"), script, f"done {count}"),
        "bare": process(["bash", "-c", script], workspace, f"done {count}"),
    }


def true_in_large_workspace(stage: Stage, files: int) -> dict[str, Sample]:
    return {
        name: guarded(capturing(stage.guard(projects.shared_tree(stage, size))), ["true"])
        for name, size in ((OURS, files), ("ours on 50 files", 50))
    }


def true_under_landlock(stage: Stage, files: int, *, after_edit: bool) -> dict[str, Sample]:
    """With `after_edit`, the plan has a new version of one file for each command to see."""
    policy = stage.folder / "landlock.toml"
    policy.write_text(f'{POLICY.read_text()}\n[sandbox]\nbackend = "landlock"\n')

    def on_tree(size: int) -> Sample:
        guard = capturing(stage.guard(projects.shared_tree(stage, size), policy))
        command, versions = guarded(guard, ["true"]), itertools.count()
        time.sleep(2)  # a file that is newer than this is compared by its content
        for _ in range(5):  # files get their watches after a few commands
            command()

        def edit_then_command() -> float:
            content = f"version = {next(versions)}\n"
            result = guard.call("write_file", {"path": "package_0/part_0/edited.py", "content": content})
            expect(result.status == "pending", result.output)
            return command()

        return edit_then_command if after_edit else command

    return {OURS: on_tree(files), "ours on 50 files": on_tree(50)}


def git_status(stage: Stage, files: int, *, staged: bool) -> dict[str, Sample]:
    workspace = projects.repository(stage, files)
    guard = stage.guard(workspace)
    argv, untracked, edited = ["git", "status"], "untracked.txt", projects.source_file(1, files)
    if staged:
        guard.call("edit_file", {"path": edited, "old": "first version", "new": "staged version"})
    return {
        OURS: guarded(guard, argv, edited if staged else untracked),
        "bare": process(argv, workspace, untracked),
        "sandlock": launch.library(stage, "sandlock", workspace, argv, untracked),
    }


def pytest_suite(stage: Stage, _size: int) -> dict[str, Sample]:
    in_memory = stage.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # as the sandbox's /tmp is
    bare = ["env", f"TMPDIR={in_memory}", *SUITE]
    return {
        OURS: guarded(stage.guard(projects.checkout(stage.folder / "ours")), SUITE, " passed"),
        "bare": process(bare, projects.checkout(stage.folder / "bare"), " passed"),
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
