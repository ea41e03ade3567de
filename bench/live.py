"""Load checks: what it costs to keep a wrapped client in step with the plan and the workspace."""

import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import projects
from bench.stage import Stage
from bench.steady import SAME_COST, Finding
from bench.timing import Pace, Sample, expect, interleave, timed

MOST_DELAY, MOST_IDLE = 0.1, 0.01
# Prints a file's content at each event in its folder that finds it changed.
WATCHER = """
import ctypes, os
libc, last = ctypes.CDLL(None), None
events = libc.inotify_init()
libc.inotify_add_watch(events, b"watched", 0x188)
while True:
    if (text := open("watched/page").read()) not in ("", last):
        print(last := text, flush=True)
    os.read(events, 65536)
"""


class Program:
    """One that is talked to in lines, under `wrap` or bare."""

    def __init__(self, stage: Stage, workspace: Path, argv: list[str], *, is_wrapped: bool = True) -> None:
        wrap = ["agentguard", "--policy", "dev", "wrap"] if is_wrapped else []
        variables = {
            name: it for name, it in os.environ.items() if not name.endswith(("_KEY", "_TOKEN", "_URL"))
        }
        self.process = subprocess.Popen(
            [*wrap, *argv],
            cwd=workspace,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        stage.enter_context(self.process)
        stage.callback(self.process.terminate)

    def line(self) -> str:
        assert self.process.stdout
        line = self.process.stdout.readline()
        expect(line, "the program has ended")
        return line.strip()

    def do(self, script: str) -> None:
        print(f"{script}; echo done", file=self.process.stdin, flush=True)
        expect(self.line() == "done", f"{script} printed something")


def edit_to_watcher(stage: Stage, quick: bool) -> Iterator[Finding]:
    words = map(str, itertools.count(1))

    def sampler(name: str, *, is_wrapped: bool = True, by_tool: bool = False) -> Sample:
        workspace = projects.tree(stage.folder / name, 1000)
        (workspace / "watched").mkdir()
        (page := workspace / "watched/page").write_text("0")
        watcher = Program(stage, workspace, ["python3", "-c", WATCHER], is_wrapped=is_wrapped)
        watcher.line()
        guard = stage.guard(workspace, "dev")

        def change(word: str) -> None:
            if by_tool:
                guard.call("write_file", {"path": "watched/page", "content": word})
            else:
                page.write_text(word)
            expect(watcher.line() == word, "the watcher saw another version")

        return lambda: timed(change, next(words))[0]

    contenders = {
        "bare": sampler("bare", is_wrapped=False),
        "a tool's edit": sampler("tool", by_tool=True),
        "your save": sampler("save"),
    }
    times = interleave(contenders, Pace(5 if quick else 40))
    bare = times.pop("bare")
    for name, ours in times.items():
        expect(ours.seconds and bare.seconds, ours.failure or bare.failure)
        measured = (
            f"{ours.median * 1000:.0f} ms, at most {ours.p99 * 1000:.0f}; bare {bare.median * 1000:.1f} ms"
        )
        yield Finding(f"{name} reaches a wrapped watcher", measured, ours.median - bare.median < MOST_DELAY)


def snapshots(stage: Stage, quick: bool) -> Iterator[Finding]:
    sizes = (2_000, 20_000) if quick else (20_000, 200_000)
    clients = {size: Program(stage, projects.shared_tree(stage, size), ["bash"]) for size in sizes}

    def sampler(size: int) -> Sample:
        guard, client = stage.guard(projects.shared_tree(stage, size), "dev"), clients[size]

        def sample() -> float:
            client.do(" ; ".join(f"echo $RANDOM >> {projects.source_file(it, size)}" for it in range(10)))
            seconds, plan = timed(guard.status)
            expect(plan and plan.total == 10, "the snapshot lacks a change")
            return seconds

        return sample

    small, large = interleave({str(size): sampler(size) for size in sizes}, Pace(5 if quick else 30)).values()
    expect(small.seconds and large.seconds, small.failure or large.failure)
    yield Finding(
        f"`status` of a client's 10 changes, {sizes[1]:,} files against {sizes[0]:,}",
        f"{large.median * 1000:.0f} ms against {small.median * 1000:.0f} ms",
        large.median <= SAME_COST * small.median,
    )
    shares = _shares_of_a_core([client.process.pid for client in clients.values()], 5 if quick else 20)
    for size, share in zip(sizes, shares, strict=True):
        yield Finding(f"an idle `wrap` on {size:,} files", f"{share:.2%} of a core", share < MOST_IDLE)


def _shares_of_a_core(pids: list[int], seconds: float) -> list[float]:
    def used(pid: int) -> float:
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return sum(sum(one.cpu_times()[:2]) for one in family)

    time.sleep(10)  # by then its limits are sampled as they will be all day
    before = list(map(used, pids))
    time.sleep(seconds)
    return [(used(pid) - earlier) / seconds for pid, earlier in zip(pids, before, strict=True)]
