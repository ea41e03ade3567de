"""A load check: what it costs to keep hidden files out of a long history."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentguard import Guard
from bench import projects
from bench.stage import Stage
from bench.steady import Finding
from bench.timing import OURS, Pace, Sample, expect, interleave, process, run, timed

_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]
_WORD = "not-for-the-agent"
_LOG = ["git", "log", "-3", "--stat"]
_EVERY_NAME = ["git", "log", "--all", "--raw", "--format="]
_SETTLED_SECONDS = 2.1  # what is younger is looked at again


def _commits(commits: int, files: int) -> Iterator[bytes]:
    """For `git fast-import`. The first adds every file, and each later one changes a file."""
    for number in range(commits):
        yield b"commit refs/heads/main\ncommitter bench <bench@example.org> %d +0000\n" % (10**9 + number)
        yield b"data 6\nchange\n"
        for file in [number * 7919 % files] if number else range(files):
            path, text = projects.source_file(file, files), f"# file {file}, version {number}\n"
            yield f"M 100644 inline {path}\ndata {len(text)}\n{text}\n".encode()


def _repository(folder: Path, commits: int) -> Path:
    folder.mkdir()
    run(["git", "init", "-q", "-b", "main"], folder)
    stream = b"".join(_commits(commits, commits // 10))
    subprocess.run(["git", "fast-import", "--quiet"], input=stream, cwd=folder, check=True)
    for step in (["repack", "-qadf"], ["reset", "-q", "--hard"]):
        run([*_GIT, *step], folder)
    return folder


def _with_hidden_blob(source: Path, folder: Path) -> Path:
    """A copy in whose one pack lies a `.env` that was committed and then removed."""
    shutil.copytree(source, folder)
    (folder / ".env").write_text(f"PASSWORD={_WORD}\n")
    for step in ("add .env", "commit -qm add", "rm -q .env", "commit -qm remove", "repack -qad"):
        run([*_GIT, *step.split()], folder)
    return folder


def _guarded(guard: Guard, argv: list[str]) -> float:
    seconds, result = timed(guard.call, "run_command", {"command": argv})
    expect(result.data.get("exit_code") == 0 and _WORD not in result.output, result.output)
    return seconds


def _after_a_commit(sample: Sample, workspace: Path) -> float:
    with (workspace / "notes.txt").open("a") as notes:
        notes.write("one more\n")
    run([*_GIT, "add", "notes.txt"], workspace)
    run([*_GIT, "commit", "-qm", "notes"], workspace)
    return sample()


def _measured(stage: Stage, workspace: Path, what: str, rounds: int) -> Iterator[Finding]:
    time.sleep(_SETTLED_SECONDS)
    guard, bare = stage.guard(workspace), process(_LOG, workspace)
    first, every_name = _guarded(guard, _LOG), process(_EVERY_NAME, workspace)()
    expect(_WORD not in guard.call("run_command", {"command": "git log -2 -p"}).output, "the file was shown")
    yield Finding(
        f"{what}: the first command", f"{first:.1f} s; `git log --all --raw` {every_name:.1f} s", first < 30
    )
    ours = partial(_guarded, guard, _LOG)
    rows = {
        "a warm `git log -3 --stat`": (ours, bare, 0.02),
        "the same after one more commit": (
            partial(_after_a_commit, ours, workspace),
            partial(_after_a_commit, bare, workspace),
            0.25,
        ),
    }
    for name, (guarded, unguarded, most_added) in rows.items():
        times = interleave({OURS: guarded, "bare": unguarded}, Pace(rounds))
        expect(all(it.seconds for it in times.values()), [it.failure for it in times.values()])
        with_us, without = (it.median for it in times.values())
        measured = f"{with_us * 1000:.0f} ms; bare {without * 1000:.0f} ms"
        yield Finding(f"{what}: {name}", measured, with_us - without < most_added)
    run([*_GIT, "repack", "-qad"], workspace)
    repacked = ours()
    yield Finding(f"{what}: the same after a repack", f"{repacked:.1f} s", repacked < max(first, 1))


def long_history(stage: Stage, quick: bool) -> Iterator[Finding]:
    commits, rounds = (2_000, 3) if quick else (50_000, 20)
    plain = _repository(stage.folder / "plain", commits)
    hiding = _with_hidden_blob(plain, stage.folder / "hiding")
    yield from _measured(stage, plain, f"{commits:,} commits", rounds)
    yield from _measured(stage, hiding, f"{commits:,} commits and a hidden blob", rounds)
