"""All that a version holds besides its changes."""

import os
import time
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from agentguard.core import git
from agentguard.core.plan.protections import ProtectedPaths
from agentguard.core.policy.script import Script

# Of a summary. A client's last words come with every turn, so no digest covers them and no commit takes them.
LAST_WORDS, COVERED_SUMMARY = 1, 2


class Action(Struct, frozen=True):
    """A command that waits for approval. What then runs is `script`, as it was checked."""

    command: str
    cwd: str
    reason: str
    script: Script
    timeout_seconds: float
    policy: str  # the hash of the one that allowed it
    policy_name: str | None


class Clash(Struct, frozen=True, omit_defaults=True):
    """What a refresh could not merge. Until it is resolved, the plan cannot be approved."""

    # "lines": the plan's file holds both sides, between markers. "file": it is a choice between the plan's
    # file and the person's, as for a deletion or a binary. "commits": only those clash.
    kind: Literal["lines", "file", "commits"]
    width: int = 0  # of the markers
    base: str | None = None  # if commits clash: git's id of the file that both sides started from, or ""
    former: str = ""  # if they clash in a file that the plan renamed: the path at which the person has it


class Notes(Struct, frozen=True, omit_defaults=True):
    """Stored under the given names, with a key `NAME:ITEM` for each item of a dict."""

    actions: dict[str, Action] = field(default={}, name="action")  # by id, oldest first
    remarks: dict[str, str] = field(default={}, name="remark")  # by topic: what the reviewer should know
    # By a policy's name: what that protected when a change was last staged under it.
    protections: dict[str, ProtectedPaths] = field(default={}, name="policy")
    branch: str | None = field(default=None, name="head")  # when the first change was staged
    moves: git.Moves = {}
    clashes: dict[str, Clash] = field(default={}, name="clash")  # by path
    was_marked: bool = False  # a file has had markers, and a command may bring them back
    summary: str | None = None  # the agent's words
    # From `COVERED_SUMMARY` on, the digest covers them. What an earlier release stored keeps its digest.
    summary_format: int = field(default=0, name="summaries")
    submitted: str | None = None  # the digest that came with them; empty once the person has sent it back

    @staticmethod
    def load(stored: Mapping[str, Any]) -> "Notes":
        fields: dict[str, Any] = {}
        for key in sorted(key for key in stored if stored[key] is not None):
            name, colon, item = key.partition(":")
            if colon:
                fields.setdefault(name, {})[item] = stored[key]
            else:
                fields[name] = stored[key]
        return msgspec.convert(fields, Notes)

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        for name, value in msgspec.to_builtins(self).items():
            if isinstance(value, dict):
                stored |= {f"{name}:{item}": content for item, content in value.items()}
            else:
                stored[name] = value
        return stored


NO_NOTES = Notes()


def new_id() -> str:
    """Ids sort by age."""
    return f"{time.time_ns():x}{os.urandom(4).hex()}"
