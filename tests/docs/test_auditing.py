"""The auditor's guide names real files, and says truly how long they are."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "agentguard/core"
PAGE = (ROOT / "docs/auditing.md").read_text()
STEPS = re.findall(r"^\| \d+ \| (.*?) \| .* \| ([\d,]+) \|$", PAGE, re.M)


def files(cell):
    found = set()
    for name in re.findall(r"`(.*?)`", cell):
        path = (CORE / name).resolve()
        assert path.exists(), name
        found |= set(path.glob("*.py")) if path.is_dir() else {path}
    return found


def lines(paths):
    return sum(path.read_text().count("\n") for path in paths)


def measured():
    """By step; the last is all that the others leave."""
    steps = [files(cell) for cell, _ in STEPS[:-1]]
    everything = {*CORE.rglob("*.py"), *files("`../sandbox/launcher/`")}
    return [*map(lines, steps), lines(everything.difference(*steps))]


def stated(text):
    return pytest.approx(int(text.replace(",", "")), rel=0.05)


def test_each_step_is_as_long_as_it_says():
    assert len(STEPS) == 10
    assert measured() == [stated(number) for _, number in STEPS]


def test_the_totals_are_true():
    whole, first_five = re.findall(r"about ([\d,]+) lines", PAGE)
    assert (sum(measured()), sum(measured()[:5])) == (stated(whole), stated(first_five))


def test_each_invariant_names_files_that_exist():
    table = PAGE.partition("## The invariants")[2].partition("## ")[0]
    cells = re.findall(r"^\| .* \| (.*`.*) \|$", table.replace("`policies/`", ""), re.M)
    assert len(cells) > 10 and all(map(files, cells))
