"""The workspaces that are measured."""

import shutil
import time
from pathlib import Path

from bench.stage import Stage
from bench.timing import run

NEEDLES = 10  # so many files of a tree have this word in their name, and once in their text
_BODY = "".join(f"def step_{n}(value):\n    return value * {n} + len(str(value))\n\n\n" for n in range(16))


def source_file(number: int, files: int) -> str:
    name = "needle" if number % max(1, files // NEEDLES) == 0 else "module"
    return f"package_{number // 1000}/part_{number // 20 % 50}/{name}_{number}.py"


def tree(folder: Path, files: int, version: str = "first") -> Path:
    """Files of 1 kB, each different, 20 in a folder."""
    for number in range(files):
        path = folder / source_file(number, files)
        if number % 20 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"# {path.stem}, {version} version\n{_BODY}")
    return folder


def shared_tree(stage: Stage, files: int) -> Path:
    folder = stage.shared / f"tree-{files}"
    if not folder.exists():
        tree(stage.folder / "unfinished", files).rename(folder)
        run(["sync", "-f", "."], folder)  # or the kernel writes it out during the samples
    return folder


def repository(stage: Stage, files: int) -> Path:
    """One commit, and `untracked.txt` for `git status` to find."""
    folder = stage.shared / f"repository-{files}"
    if not folder.exists():
        made = tree(stage.folder / "unfinished", files)
        time.sleep(1.1)  # git reads again every file that is as new as its index
        git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            run([*git, *step], made)
        (made / "untracked.txt").write_text("new\n")
        made.rename(folder)
        run(["sync", "-f", "."], folder)
    return folder


def checkout(folder: Path) -> Path:
    """A copy of agentguard's own code and tests."""
    root = Path(__file__).parents[1]
    for name in ("agentguard", "policies", "tests"):
        shutil.copytree(root / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(root / "pyproject.toml", folder)
    return folder
