"""The command line of scripts/bench."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from bench import load, projects, report
from bench.chart import chart
from bench.peers import install
from bench.replay import HEAD, replay
from bench.rows import ROWS, SCALED, measure
from bench.stage import Stage
from bench.timing import OURS, T


def apart(label: str, work: Callable[..., T], *arguments: object) -> T:
    """In a new process, so that nothing inherits another row's memory or caches."""
    click.echo(f"{label} ... ", nl=False, err=True)
    began = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(work, *arguments).result()
    click.echo(f"{time.monotonic() - began:.0f} s", err=True)
    return result


def backend(shared: Path) -> str:
    with Stage(shared) as stage:
        result = stage.guard(projects.shared_tree(stage, 50)).call("run_command", {"command": "true"})
    if result.status != "ok":
        raise click.ClickException(f"agentguard cannot run a command here: {result.output}")
    return str(result.data["backend"])


def speed(names: Sequence[str], shared: Path, quick: bool, write: bool) -> tuple[str, bool]:
    results = [apart(name, measure, name, shared, quick) for name in names]
    text = f"{report.speed(results)}\n\nVersions: {', '.join(install.versions())}."
    done = not any(result.times[OURS].failure for result in results)
    if write:
        report.CHART.write_text(chart([result for result in results if result.row.target]))
        text = f"![Each row's ratio and its target]({report.CHART.name})\n\n{text}"
    return text, done


def growth(names: Sequence[str], shared: Path, quick: bool, scale: int) -> tuple[str, bool]:
    pairs = [
        (apart(name, measure, name, shared, quick, 1), apart("  scaled", measure, name, shared, quick, scale))
        for name in names
    ]
    return report.growth(pairs, scale), not any(one.times[OURS].failure for pair in pairs for one in pair)


def under_load(names: Sequence[str], shared: Path, quick: bool) -> tuple[str, bool]:
    findings = [finding for name in names for finding in apart(name, load.check, name, shared, quick)]
    return report.load(findings), all(finding.holds for finding in findings)


@click.command(epilog=f"Rows: {' '.join(ROWS)}\n\nLoad checks: {' '.join(load.CHECKS)}")
@click.argument("names", nargs=-1, metavar="[NAME]...", type=click.Choice([*ROWS, "load", *load.CHECKS]))
@click.option(
    "--scale", type=click.IntRange(2), help="Run ours at this many times each size, against itself."
)
@click.option("--quick", is_flag=True, help="Take few samples: shows that it works, not how fast.")
@click.option("--write", is_flag=True, help="Put the results in bench/README.md.")
@click.option(
    "--replay",
    "commands",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Only check this file's commands under each preset. None of them runs.",
)
def main(names: tuple[str, ...], scale: int | None, quick: bool, write: bool, commands: Path | None) -> None:
    """Measure the named rows, or all of them. `load` names every load check.

    Exits 1 if agentguard fails at a row's work or a load check does not hold. A missed target exits 0.

    \b
    Examples:
      scripts/bench true cold
      scripts/bench --scale 10 search
      scripts/bench load --write
    """
    if commands:
        with tempfile.TemporaryDirectory(prefix="ag-bench-") as folder:
            return click.echo(report.table(HEAD, replay(commands, Path(folder).resolve())))
    checks = [name for name in load.CHECKS if name in names or "load" in names]
    rows = [name for name in ROWS if name in (names or (SCALED if scale else ROWS))]
    if scale and (unsized := checks + [name for name in rows if not ROWS[name].size]):
        raise click.UsageError(f"{unsized[0]} has no size to scale.")
    if write and (quick or set(names) - {"load"}):
        raise click.UsageError("--write replaces a whole table: leave out --quick, and any name but `load`.")
    if rows and not scale:
        install.install()
    with tempfile.TemporaryDirectory(prefix="ag-bench-") as folder:
        shared = Path(folder).resolve()
        machine = report.machine(shared, apart("sandbox", backend, shared))
        sections = {}
        if rows and scale:
            sections["growth"] = growth(rows, shared, quick, scale)
        elif rows:
            sections["speed"] = speed(rows, shared, quick, write)
        if checks:
            sections["load"] = under_load(checks, shared, quick)
        for section, (text, _) in sections.items():
            click.echo(f"\n{text}\n\n{machine}")
            if write:
                report.write(section, f"{text}\n\n{machine}")
    sys.exit(0 if all(done for _, done in sections.values()) else 1)
