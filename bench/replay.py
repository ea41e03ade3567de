"""How many of a file's commands each preset lets start. They go to `Guard.check` only, and never run."""

import json
import re
from collections import Counter
from pathlib import Path

from bench import projects
from bench.stage import Stage

PRESETS = ("default", "dev")
HEAD = ("preset", "kind", "commands", "starts", "waits", "refused")
_VERDICTS = {"ok": "starts", "pending": "waits"}
_PROJECT = re.compile(r"(?<![\w./])/project\b")


def replay(path: Path, shared: Path) -> list[list[str]]:
    """A table. Each line of the file is JSON with `command` and `kind`; /project stands for the workspace."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    table = []
    with Stage(shared) as stage:
        workspace = projects.tree(stage.folder / "project", 50)
        for preset in PRESETS:
            guard = stage.guard(workspace, preset)
            verdicts: dict[str, Counter[str]] = {}
            for row in rows:
                result = guard.check(_PROJECT.sub(str(workspace), row["command"]))
                verdicts.setdefault(row["kind"], Counter())[_VERDICTS.get(result.status, "refused")] += 1
            for kind, found in sorted(verdicts.items(), key=lambda item: -item[1].total()):
                shares = [f"{found[name] / found.total():.1%}" for name in HEAD[3:]]
                table.append([f"`{preset}`", kind, f"{found.total():,}", *shares])
    return table
