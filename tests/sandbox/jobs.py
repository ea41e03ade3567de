"""Jobs made without a guard, for tests of a single part."""

import time

from agentguard.core.files.entries import Change, Entry
from agentguard.core.files.view import Staged, View
from agentguard.core.files.workspace import Workspace
from agentguard.core.git import outside_git
from agentguard.core.policy.model import Limits, Paths, Policy
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.sandbox.protocol import Job


def make_job(ws, staged=None, *, hidden=(".env",), argv=("true",), disk_mb=64):
    """`staged` maps a path to its new text, or to None. `build` and `__pycache__` are scratch."""
    policy = Policy(paths=Paths(hidden=hidden), limits=Limits(disk_mb=disk_mb))
    state = ws.parent / "state"
    (state / "job").mkdir(parents=True, exist_ok=True)
    workspace = Workspace(str(ws), policy, str(state), outside_git)
    changes = {}
    for path, text in (staged or {}).items():
        new = None if text is None else Entry("file", 0o644, workspace.blobs.put(text.encode()), len(text))
        changes[path] = Change(path, workspace.entry(path), new, time.time_ns())
    return Job(
        script=Script((Pipeline((Stage(argv),)),), " ".join(argv)),
        view=View(workspace, Staged(changes, str(time.time_ns()))),
        policy=policy,
        folder=str(state / "job"),
        cache=str(state / "cache"),
        timeout_seconds=20,
        is_scratch=lambda path, is_dir: bool({"build", "__pycache__"} & set(path.split("/"))),
    )
