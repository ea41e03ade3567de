"""Load check: the review page opens a large plan soon, and scrolls smoothly, in a real browser."""

import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.stage import Stage
from bench.steady import Finding
from bench.timing import expect

MOST_SECONDS = 2
SLOW_FRAME_MS = 34  # two frames at 60 Hz
MOST_SLOW = 0.05

# 60 pixels a frame is a brisk turn of the wheel. Returns each frame's length.
_SCROLL = """async (frames) => {
    const [main, lengths] = [document.querySelector("#main"), []];
    const next = () => new Promise(requestAnimationFrame);
    for (let before = await next(); lengths.length < frames;) {
        main.scrollBy(0, 60);
        const now = await next();
        lengths.push(now - before);
        before = now;
    }
    return lengths;
}"""


def _module(number: int, lines: int) -> str:
    return "".join(f"value_{number}_{line} = compute({line}, 'first version')\n" for line in range(lines))


def _planned(stage: Stage, files: int, lines: int, edit: str) -> Path:
    workspace = stage.folder / f"plan-{files}"
    for number in range(files):
        path = workspace / f"package_{number // 50}/module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_module(number, lines))
    command = f"sed -i '{edit}s/first/second/' */*.py"
    result = stage.guard(workspace, "dev").call("run_command", {"command": command})
    expect(result.plan and result.plan.total == files, result.output)
    return workspace


def _open(browser: Any, workspace: Path, frames: int) -> tuple[float, list[float]]:
    """With a new server and a new profile, from asking for the address to the first changed line."""
    argv = ["agentguard", "-C", str(workspace), "--policy", "dev", "review", "--web", "--no-open"]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
        browser.new_context(viewport={"width": 1440, "height": 900}) as context,
    ):
        try:
            page, address = context.new_page(), server.stdout.readline().strip()
            began = time.monotonic()
            page.goto(address, wait_until="commit")
            page.wait_for_function("() => document.querySelector('.line.remove')")
            page.evaluate("new Promise(requestAnimationFrame)")
            return time.monotonic() - began, page.evaluate(_SCROLL, frames)
        finally:
            server.send_signal(signal.SIGINT)


def large_review(stage: Stage, quick: bool) -> Iterator[Finding]:
    from playwright.sync_api import sync_playwright

    expect(shutil.which("chromium"), "it needs chromium")
    plans = {
        "2,000 changed files": _planned(stage, 2000, 60, "30"),
        "a 100,000-line diff": _planned(stage, 1, 50_000, ""),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, workspace in plans.items():
            runs = [_open(browser, workspace, 200) for _ in range(1 if quick else 5)]
            seconds = statistics.median(opened for opened, _ in runs)
            yield Finding(f"the review page opens {name}", f"{seconds:.2f} s", seconds < MOST_SECONDS)
            frames = [length for _, lengths in runs for length in lengths]
            slow = sum(length > SLOW_FRAME_MS for length in frames) / len(frames)
            measured = f"median frame {statistics.median(frames):.0f} ms; {slow:.1%} over {SLOW_FRAME_MS} ms"
            yield Finding(f"the review page scrolls {name}", measured, slow <= MOST_SLOW)
