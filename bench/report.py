"""Results as Markdown, for the terminal and for bench/README.md alike."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from bench.rows import GROWTH, Measured
from bench.steady import MB, Finding
from bench.timing import OURS, Times

PAGE = Path(__file__).with_name("README.md")
CHART = PAGE.with_name("ratios.svg")


def table(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in line] for line in (head, *lines)]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def _spread(times: Times) -> list[str]:
    return [_ms(times.median), _ms(times.p99), str(len(times.seconds))] if times.seconds else ["-"] * 3


def _failures(results: Sequence[Measured]) -> str:
    lines = [
        f"- {result.name}: {name} could not run: {times.failure}"
        for result in results
        for name, times in result.times.items()
        if times.failure
    ]
    return "\n\n" + "\n".join(lines) if lines else ""


def speed(results: Sequence[Measured]) -> str:
    lines = []
    for result in results:
        for name, times in result.times.items():
            ratio = None if name == OURS else result.ratio(name)
            judged = name == result.row.against or (name == OURS and times.failure)
            lines.append(
                [
                    *([result.name, result.work] if name == OURS else ["", ""]),
                    name,
                    *_spread(times),
                    "" if ratio is None else f"{ratio:.3f}" if ratio < 0.2 else f"{ratio:.2f}",
                    f"{result.row.target:g}: {result.verdict}" if judged and result.row.target else "",
                ]
            )
    head = ["row", "work", "run by", "median ms", "p99 ms", "samples", "ours / theirs", "target"]
    return table(head, lines) + _failures(results)


def growth(pairs: Sequence[tuple[Measured, Measured]], scale: int) -> str:
    lines = []
    for small, large in pairs:
        before, after = small.times[OURS], large.times[OURS]
        if before.failure or after.failure:
            lines.append([small.work, "-", "-", "-", "-", "failed"])
            continue
        time, memory = after.median / before.median, large.peak / small.peak
        target = scale * GROWTH
        lines.append(
            [
                small.work,
                f"{_ms(before.median)} to {_ms(after.median)}",
                f"{time:.1f}",
                f"{small.peak // MB} to {large.peak // MB}",
                f"{memory:.1f}",
                f"{target:g}: {'met' if max(time, memory) <= target else 'missed'}",
            ]
        )
    head = [f"work, then {scale} times that", "median ms", "factor", "peak MB", "factor", "target"]
    return table(head, lines) + _failures([result for pair in pairs for result in pair])


def load(findings: Sequence[Finding]) -> str:
    lines = [[check, measured, "yes" if holds else "NO"] for check, measured, holds in findings]
    return table(["check", "measured", "holds"], lines)


def machine(folder: Path, backend: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    above = [one for one in psutil.disk_partitions(all=True) if folder.is_relative_to(one.mountpoint)]
    disk = max(reversed(above), key=lambda one: len(one.mountpoint))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / (1 << 30):.0f} GiB, {disk.fstype}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"backend `{backend}`, as {'an ordinary user' if os.geteuid() else 'root'}. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def write(section: str, text: str) -> None:
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.split(end)[1]}")
