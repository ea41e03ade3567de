"""Every Python block in the manual runs. The blocks of a page share a namespace and an empty workspace."""

import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```$", re.M | re.S)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, ws, monkeypatch):
    text = page.read_text()
    monkeypatch.chdir(ws)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's line
        exec(compile(padding + textwrap.dedent(block[2]), str(page), "exec"), vars(module))
