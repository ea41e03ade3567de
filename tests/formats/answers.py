"""What a release makes of a sample, by its documented methods alone.

`python -m tests.formats.answers SAMPLE`, with the release that wrote the sample on the path, prints the
sample's answers.json.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import msgspec

from agentguard import Guard
from agentguard.core.state import state_folder


@contextmanager
def opened(sample, plan):
    """A guard on a new copy of the sample, and that copy's workspace."""
    with (
        tempfile.TemporaryDirectory() as top,
        mock.patch.dict(os.environ, AGENTGUARD_STATE_DIR=f"{top}/state"),
    ):
        workspace = Path(shutil.copytree(sample / "workspace", f"{top}/project"))
        for path in workspace.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)  # whatever the checkout's umask was
        shutil.copytree(sample / "state", state_folder(str(workspace)), dirs_exist_ok=True)
        with Guard(workspace, plan=plan) as guard:
            yield guard, workspace


def texts(workspace):
    files = (path for path in sorted(workspace.rglob("*")) if path.is_file())
    return {str(path.relative_to(workspace)): path.read_text() for path in files if path.suffix != ".toml"}


def until_refused(act):
    while (result := act()).error is None:
        yield result


def of_plan(sample, plan):
    with opened(sample, plan) as (guard, _):
        found = {"status": guard.status(), "steps": guard.steps(), "rewound": []}
        found["notices"] = len(guard.call("list_files").notices)
        found["restored"] = [(it.data["paths"], it.plan) for it in until_refused(guard.restore)]
        found["steps after restoring"] = guard.steps()
    for step in found["steps"]:
        with opened(sample, plan) as (guard, _):
            found["rewound"].append(guard.rewind(step.step).plan)
    with opened(sample, plan) as (guard, _):
        found["a write that the policy exempts"] = guard.call(
            "write_file", {"path": "auto", "content": ""}
        ).status
    return found


def of_workspace(sample, redo):
    with opened(sample, "default") as (guard, workspace):
        guard.status()
        return [texts(workspace), *(texts(workspace) for _ in until_refused(lambda: guard.undo(redo=redo)))]


def answers(sample):
    plans = {path.name: of_plan(sample, path.name) for path in sorted((sample / "state/plans").iterdir())}
    found = {"plans": plans, "undone": of_workspace(sample, False), "redone": of_workspace(sample, True)}
    return json.loads(msgspec.json.encode(found))


if __name__ == "__main__":
    print(json.dumps(answers(Path(sys.argv[1])), indent=1))
