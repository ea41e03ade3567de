"""Load check: in a real browser, the review page opens a large plan soon, searches it and scrolls it."""

import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench.stage import Stage
from bench.steady import Finding
from bench.timing import expect

MOST_SECONDS, MOST_SEARCHING = 1, 0.5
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

# From the last key until the matches are drawn, in seconds.
_SEARCH = """async (text) => {
    const [field, total] = ["#search", "#total"].map((id) => document.querySelector(id));
    const began = performance.now();
    field.value = text;
    field.dispatchEvent(new Event("input"));
    await new Promise((drawn) => new MutationObserver(drawn).observe(total, {childList: true}));
    await new Promise(requestAnimationFrame);
    return [(performance.now() - began) / 1000, total.textContent];
}"""


class _Visit(NamedTuple):
    opening: float
    searching: float
    frames: list[float]


def _search(page: Any, last_line: str) -> float:
    """The slowest of three: for the plan's last line, for what is on every line, and for what is on none."""
    page.keyboard.press("Control+f")
    slowest = 0.0
    for text, said in ((last_line, "match"), ("compute", "The first"), ("absent", "No match")):
        seconds, total = page.evaluate(_SEARCH, text)
        expect(said in total and (text == "absent") == (total == "No match"), total)
        slowest = max(slowest, seconds)
    return slowest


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


def _open(browser: Any, workspace: Path, last_line: str, frames: int) -> _Visit:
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
            opening, searching = time.monotonic() - began, _search(page, last_line)
            return _Visit(opening, searching, page.evaluate(_SCROLL, frames))
        finally:
            server.send_signal(signal.SIGINT)


def large_review(stage: Stage, quick: bool) -> Iterator[Finding]:
    from playwright.sync_api import sync_playwright

    expect(shutil.which("chromium"), "it needs chromium")
    plans = {
        "2,000 changed files": (_planned(stage, 2000, 60, "30"), "value_1999_59 "),
        "a 100,000-line diff": (_planned(stage, 1, 50_000, ""), "value_0_49999 "),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (workspace, last_line) in plans.items():
            runs = [_open(browser, workspace, last_line, 200) for _ in range(1 if quick else 5)]
            seconds = statistics.median(run.opening for run in runs)
            yield Finding(f"the review page opens {name}", f"{seconds:.2f} s", seconds < MOST_SECONDS)
            seconds = statistics.median(run.searching for run in runs)
            yield Finding(f"the review page searches {name}", f"{seconds:.2f} s", seconds < MOST_SEARCHING)
            frames = [length for run in runs for length in run.frames]
            slow = sum(length > SLOW_FRAME_MS for length in frames) / len(frames)
            measured = f"median frame {statistics.median(frames):.0f} ms; {slow:.1%} over {SLOW_FRAME_MS} ms"
            yield Finding(f"the review page scrolls {name}", measured, slow <= MOST_SLOW)
