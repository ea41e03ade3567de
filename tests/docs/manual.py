"""Reading the manual: its pages, blocks and tables."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BESIDE_THE_CODE = [ROOT / "CONTRIBUTING.md", ROOT / "bench/README.md"]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return [body for kind, body in FENCE.findall(text) if kind == language]


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def table(text, header):
    """The rows, as lists of cells, of the one table whose first line starts with `header`."""
    (found,) = [part for part in text.split("\n\n") if part.startswith(header)]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in found.splitlines()[2:]]


def names(cell):
    """The required and the optional names in a cell such as: `path` [`offset`, `limit`]."""
    required, _, optional = cell.partition("[")
    return set(spans(required)), set(spans(optional))


def exchanges(console):
    """Each `$ command` of a console block, with the output that is shown for it."""
    return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", console)[1:]]
