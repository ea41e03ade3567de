"""Take samples in turn, so that whatever else the machine does falls on all contenders alike."""

import math
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

OURS = "agentguard"
T = TypeVar("T")
Sample = Callable[[], float]  # does the work once, checks it, and returns the seconds that the work took


class NotDone(Exception):
    """The work was not done, so its time means nothing."""


@dataclass(frozen=True)
class Pace:
    rounds: int
    burst: int = 1  # samples in a row from one contender


@dataclass
class Times:
    seconds: list[float] = field(default_factory=list)
    failure: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[math.ceil(0.99 * len(self.seconds)) - 1]


def expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise NotDone(" ".join(str(otherwise).split())[:300])


def complaint(output: str) -> str:
    """Python ends a stack trace with its cause, and Node.js starts one with it."""
    causes = [line for line in output.splitlines() if "Error" in line]
    return causes[-1] if causes else output[-250:]


def timed(work: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def run(argv: Sequence[str | Path], cwd: Path) -> str:
    # No timeout: with one, subprocess polls for the exit, which would add to a peer's time.
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    expect(done.returncode == 0, f"exit status {done.returncode}: {complaint(done.stderr or done.stdout)}")
    return done.stdout


def process(argv: Sequence[str | Path], cwd: Path, prints: str = "") -> Sample:
    def sample() -> float:
        seconds, output = timed(run, argv, cwd)
        expect(prints in output, f"{prints!r} is not in {output!r}")
        return seconds

    return sample


def interleave(contenders: dict[str, Sample], pace: Pace) -> dict[str, Times]:
    times = {name: Times() for name in contenders}
    names = list(contenders)
    for turn in range(-1, pace.rounds):  # the first is not counted
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            if times[name].failure:
                continue
            time.sleep(0.05)  # also keeps one's clearing up out of the next one's time
            try:
                if pace.burst > 1:
                    contenders[name]()  # this one follows a pause, so it is not back to back
                burst = [contenders[name]() for _ in range(pace.burst)]
            except (NotDone, OSError) as error:
                times[name] = Times(failure=str(error))
            else:
                times[name].seconds += burst if turn >= 0 else []
    return times
