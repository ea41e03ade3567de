"""The load checks by name, and running one."""

from pathlib import Path

from bench import history, large, limits, live, page, steady, why
from bench.stage import Stage
from bench.steady import Finding
from bench.timing import NotDone

CHECKS = {
    "load-calls": steady.many_calls,
    "load-plan": steady.large_plan,
    "load-limits": limits.runaways,
    "load-kill": limits.killed,
    "load-files": large.large_files,
    "load-input": large.oversize_input,
    "load-state": large.rebuilds,
    "load-staged": large.many_staged,
    "load-history": history.long_history,
    "load-why": why.long_log,
    "load-page": page.large_review,
    "load-watcher": live.edit_to_watcher,
    "load-wrap": live.snapshots,
}


def check(name: str, shared: Path, quick: bool) -> list[Finding]:
    findings: list[Finding] = []
    with Stage(shared) as stage:
        try:
            findings.extend(CHECKS[name](stage, quick))
        except (NotDone, OSError) as error:
            findings.append(Finding(name, f"could not finish: {error}", False))
    return findings
