"""Rows for the person's side: verifying a log, and approving a plan."""

import itertools
import json
import os
from hashlib import sha256
from pathlib import Path

from agentguard import Guard
from bench import projects
from bench.stage import POLICY, Stage, peak_of_command
from bench.timing import OURS, Sample, expect, process, run, timed


def _real_events(stage: Stage, workspace: Path) -> list[bytes]:
    """What a few calls log, without each line's place in the chain."""
    guard, path = stage.guard(workspace), projects.source_file(1, 50)
    guard.call("read_file", {"path": path})
    guard.call("edit_file", {"path": path, "old": "first version", "new": "second version"})
    guard.call("run_command", {"command": "true"})
    (log,) = stage.state.glob("*/audit/audit.jsonl")
    events = map(json.loads, log.read_bytes().splitlines())
    kept = [{k: v for k, v in event.items() if k not in ("v", "seq", "prev", "hash")} for event in events]
    return [json.dumps(event, separators=(",", ":")).encode()[1:-1] for event in kept]


def verify(stage: Stage, events: int) -> dict[str, Sample]:
    workspace, log = projects.tree(stage.folder / "workspace", 50), stage.folder / "audit.jsonl"
    head, whole = b"0" * 64, sha256()
    with log.open("wb") as file:
        # Chained by the rule in docs/audit.md, since so many real calls would take minutes.
        for seq, fields in zip(range(1, events + 1), itertools.cycle(_real_events(stage, workspace))):
            body = b'{"v":1,"seq":%d,%b,"prev":"%b"' % (seq, fields, head)
            head = sha256(body).hexdigest().encode()
            line = b'%b,"hash":"%b"}\n' % (body, head)
            file.write(line)
            whole.update(line)
        file.flush()
        os.fsync(file.fileno())
    stage.callback(log.unlink)
    argv = ["agentguard", "audit", "verify", str(log)]
    stage.peak = lambda: peak_of_command(argv, workspace)
    return {
        OURS: process(argv, workspace, f"ok: {events:,} events"),
        "sha256sum": process(["sha256sum", log], workspace, whole.hexdigest()),
    }


def approve(stage: Stage, files: int) -> dict[str, Sample]:
    changed = projects.tree(stage.folder / "changed", files, "second")
    paths = [projects.source_file(number, files) for number in range(files)]
    turns = itertools.count()

    def check(folder: Path) -> None:
        same = all((folder / path).read_bytes() == (changed / path).read_bytes() for path in paths)
        expect(same, "a file does not have its new content")

    def ours() -> float:
        # A new workspace each time: a second approval would find its undo data already stored.
        workspace = stage.folder / f"workspace-{next(turns)}"
        projects.tree(workspace / "tree", files)
        run(["cp", "-al", changed, "changed"], workspace)
        with Guard(workspace, str(POLICY)) as guard:
            staged = guard.call("run_command", {"command": "cp -r changed/. tree", "timeout_seconds": 900})
            expect(staged.plan and staged.plan.total == files, staged.output)
            assert staged.plan
            os.sync()
            seconds, result = timed(guard.approve, staged.plan.digest)
        expect(result.status == "ok", result.output)
        check(workspace / "tree")
        return seconds

    def copy() -> float:
        target = stage.folder / f"copy-{next(turns)}"
        os.sync()
        seconds = process(["cp", "-a", changed, target], changed)() + process(["sync"], changed)()
        check(target)
        return seconds

    return {OURS: ours, "cp -a, sync": copy}
