"""Load checks: memory does not grow with a file's size, nor the state folder with the number of builds."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from agentguard import Guard
from bench.stage import Stage, peak_memory
from bench.steady import MB, Finding
from bench.timing import Pace, expect, interleave, process

MOST_MB = 100
CAP_MB = 256  # of address space, which also counts libraries, stacks and whatever is mapped
VIEWS = (["status"], ["diff"], ["diff", "--patch"], ["call", "show_plan"])
ASKING = """
import sys
from agentguard import Guard
asked = []
Guard(".", approver=asked.append).call("submit_plan", {"summary": "Done"})
sys.exit(not asked)
"""
OVERSIZE_CALL = """
import sys
from agentguard import Guard
result = Guard(".").call("write_file", {"path": "a", "content": "x" * int(sys.argv[1])})
sys.exit(result.error.code != "limit_exceeded")
"""


def _capped(argv: list[str], workspace: Path, cap_mb: int = CAP_MB) -> tuple[int, float, float]:
    """Its exit status, seconds and peak memory in MB."""
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (cap_mb * MB, cap_mb * MB))
    peak, start, null = 0, time.monotonic(), subprocess.DEVNULL
    with subprocess.Popen(argv, cwd=workspace, stdout=null, stderr=null, preexec_fn=cap) as child:
        while child.poll() is None:
            with suppress(OSError):
                peak = max(peak, peak_memory(child.pid))
            time.sleep(0.01)
    return child.returncode, time.monotonic() - start, peak / MB


def _workspace(stage: Stage, name: str) -> Path:
    (stage.folder / name).mkdir()
    return stage.folder / name


def _run(guard: Guard, command: str) -> None:
    result = guard.call("run_command", {"command": command, "timeout_seconds": 600})
    expect(result.status == "pending" and not result.data["exit_code"], result.output)


def _state_mb(stage: Stage, workspace: Path) -> float:
    files = (path for path in stage.state.glob(f"{workspace.name}-*/**/*") if path.is_file())
    return sum(path.stat().st_blocks * 512 for path in files) / MB


def _held(workspace: Path, what: str) -> Finding:
    """The two ways to review that hold a diff, and so cut it."""
    status, _, peak = _capped([sys.executable, "-c", ASKING], workspace)
    argv = ["agentguard", "review", "--web", "--no-open"]
    with subprocess.Popen(argv, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            origin, _, token = server.stdout.readline().decode().strip().partition("/#token=")
            headers = {"Authorization": f"Bearer {token}", "Origin": origin}
            for name, more in (("plan", {}), ("file", {"path": "file"})):
                question = json.dumps({"plan": "default", **more}).encode()
                build_opener(ProxyHandler({})).open(
                    Request(f"{origin}/api/{name}", question, headers)
                ).close()
            served = peak_memory(server.pid) / MB
        finally:
            server.terminate()
    return Finding(
        f"{what}, cut for a question or the page",
        f"an approver's guard {peak:.0f} MB; the review page's server {served:.0f} MB",
        status == 0 and max(peak, served) < CAP_MB,
    )


def large_files(stage: Stage, quick: bool) -> Iterator[Finding]:
    text, binary, log = (10, 20, 40) if quick else (100, 1024, 2048)
    lines = f"seq 1 1000000000 | head -c {text}M > file"
    cases = {  # what the workspace holds, and what the plan does
        f"a new {text} MB text file": ("", lines),
        f"two edits in a {text} MB text file": (lines, "sed -i -e 5d -e '$s/^/x/' file"),
        f"a new {binary:,} MB binary": ("", f"head -c {binary}M /dev/urandom > file"),
        f"the deletion of a {log:,} MB log": (f"yes 'a line of the log' | head -c {log}M > file", "rm file"),
    }
    for number, (what, (before, change)) in enumerate(cases.items()):
        workspace = _workspace(stage, f"case{number}")
        subprocess.run(before, shell=True, cwd=workspace, check=True)
        guard = stage.guard(workspace, "dev")
        _run(guard, change)
        # A binary's patch is slow to encode, and takes no more memory for being longer.
        views = [it for it in VIEWS if quick or not ("binary" in what and "--patch" in it)]
        runs = {" ".join(it): _capped(["agentguard", *it], workspace) for it in views}
        yield Finding(
            f"{what}, under a {CAP_MB} MB cap",
            "; ".join(
                f"`{name}` {peak:.0f} MB, {seconds:.1f} s" for name, (_, seconds, peak) in runs.items()
            ),
            all(status == 0 and peak < MOST_MB for status, _, peak in runs.values()),
        )
        if number == 0:
            yield _held(workspace, what)
        guard.close()
        subprocess.run(["rm", "-rf", workspace, stage.state], check=True)


def oversize_input(stage: Stage, quick: bool) -> Iterator[Finding]:
    workspace = _workspace(stage, "oversize")
    call, steps = (70, 10) if quick else (500, 100)
    argv = [sys.executable, "-c", OVERSIZE_CALL, str(call * MB)]
    status, seconds, peak = _capped(argv, workspace, call + CAP_MB)
    kept = _state_mb(stage, workspace)
    yield Finding(
        f"a {call} MB `write_file`, under a {call + CAP_MB} MB cap",
        f"refused after {seconds:.1f} s; {peak:.0f} MB with the text itself; {kept:.2f} MB of state",
        status == 0 and peak < call + MOST_MB and kept < 1,
    )
    step = b'[[steps]]\ntool = "list_files"\n'
    (stage.folder / "steps.toml").write_bytes(step * (steps * MB // len(step)))
    status, seconds, _ = _capped(["agentguard", "plan", "../steps.toml"], workspace, 1024)
    yield Finding(
        f"a {steps} MB TOML plan file", f"refused after {seconds:.1f} s", status == 2 and seconds < 5
    )


def rebuilds(stage: Stage, quick: bool) -> Iterator[Finding]:
    workspace, (build, times) = _workspace(stage, "rebuilt"), (100, 6) if quick else (200, 10)
    guard, sizes = stage.guard(workspace, "dev"), []
    for _ in range(times):
        _run(guard, f"head -c {build}M /dev/urandom > out")
        sizes.append(_state_mb(stage, workspace))
    plan = guard.status()
    expect(plan and not guard.approve(plan.digest).error and not guard.gc().error, "approve or gc failed")
    left = _state_mb(stage, workspace)
    yield Finding(
        f"state after {times} rebuilds of a {build} MB file",
        f"{sizes[4]:.0f} MB after five, {sizes[-1]:.0f} MB after all; {left:.1f} MB after `approve` and `gc`",
        max(sizes) <= 2 * build + 256 and left < 1,
    )


def many_staged(stage: Stage, quick: bool) -> Iterator[Finding]:
    few, many = (300, 3000) if quick else (3000, 30_000)
    workspaces = {count: _workspace(stage, f"staged{count}") for count in (few, many)}
    for count, workspace in workspaces.items():
        loop = "mkdir $d; for f in $(seq 100); do echo $d $f > $d/$f.txt; done"
        _run(stage.guard(workspace, "dev"), f"for d in $(seq {count // 100}); do {loop}; done")

    samplers = {
        str(count): process(["agentguard", "run", "true"], workspace)
        for count, workspace in workspaces.items()
    }
    small, large = interleave(samplers, Pace(2 if quick else 10)).values()
    expect(small.seconds and large.seconds, small.failure or large.failure)
    yield Finding(
        f"`agentguard run true`, {many:,} files staged against {few:,}",
        f"{large.median * 1000:.0f} ms against {small.median * 1000:.0f} ms",
        large.median <= 2.5 * small.median,
    )
