"""Commands in the styles of coding agents end the same in bare bash and under `dev`."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import approve, git, need, populate, repository, run, snapshot

# A rule of dashes ends a part. The commands of a part build on each other.
TEXT = Path(__file__).with_name("commands.txt").read_text()
PARTS = [re.split(r"(?m)^\$ ", part)[1:] for part in TEXT.split("\n----\n")]
FILES = {
    "README.md": "# Shop\n\nA small shop. TODO: say more.\n",
    "shop/__init__.py": "",
    "shop/cart.py": "TAX = 0.2\n\n\ndef total(prices):\n    # TODO: discounts\n    return sum(prices) - 1\n",
    "shop/old/legacy.py": "VERSION = 1\n",
    "tests/test_cart.py": "from shop.cart import *\n\n\ndef test_total():\n    assert total([1, 2]) == 3\n",
    "data/items.csv": "name,price\npear,3\napple,1\nfig,2\napple,1\n",
    "data/a file.txt": "spaced\r\nlines\r\n",
    "package.json": '{"name": "shop", "version": "1.0.0", "scripts": {"hello": "node index.js"}}\n',
    "index.js": "console.log('hello', process.argv.slice(2));\n",
    "Makefile": "out/items.txt: data/items.csv\n\tmkdir -p out\n\tcut -d, -f1 $< > $@\n",
    ".gitignore": "__pycache__/\n.pytest_cache/\n",
}
PASSED = {
    "GIT_AUTHOR_DATE": "1700000000 +0000",
    "GIT_COMMITTER_DATE": "1700000000 +0000",
    "PYTHONDONTWRITEBYTECODE": "1",
    "LANG": "C.UTF-8",
}
QUESTIONS = [
    "for-each-ref",
    "ls-files --stage",
    "status --porcelain=v2 -b",
    "stash list",
    "fsck --no-dangling",
]


def ending(root):
    files = {path: it for path, it in snapshot(root).items() if path.split("/")[0] != ".git"}
    return files, [git(root, *question.split()) for question in QUESTIONS]


def test_there_are_enough_commands():
    assert sum(map(len, PARTS)) >= 100


@pytest.mark.parametrize("number", range(len(PARTS)))
@pytest.mark.slow
def test_output_status_and_tree_are_those_of_bare_bash(under, ws, tmp_path, monkeypatch, number):
    need("jq", "make", "node", "npm", "rg", "gcc", "patch")
    for name, value in (PASSED | {"GIT_CONFIG_GLOBAL": os.devnull}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("LC_ALL", raising=False)
    bare, private = tmp_path / "bare", tmp_path / "tmp"
    private.mkdir()
    for root in (bare, ws):
        populate(root, FILES)
        repository(root, {})
    guard = under("dev", f"sandbox.env = {list(PASSED)}")
    outside = {**PASSED, "PATH": os.environ["PATH"], "HOME": str(private), "TMPDIR": str(private)}
    for command in PARTS[number]:
        argv = ["bash", "-c", command.replace("/project", str(bare))]
        done = subprocess.run(argv, cwd=bare, env=outside, stdin=subprocess.DEVNULL, capture_output=True)
        printed = [
            it.decode(errors="replace").replace(str(bare), str(ws)) for it in (done.stdout, done.stderr)
        ]
        result = run(guard, command.replace("/project", str(ws)))
        assert result.error is None and not result.data["left_out"], (command, result.output)
        found = [result.data[name] for name in ("stdout", "stderr", "exit_code")]
        assert found == [*printed, done.returncode], command
    if guard.status():
        assert approve(guard).status == "ok"
    assert ending(ws) == ending(bare)
