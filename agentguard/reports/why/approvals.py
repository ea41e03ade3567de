"""The approvals that may have written to a workspace: its own, and those in other worktrees."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from agentguard.core import git
from agentguard.core.apply import authorship
from agentguard.core.log import read, search
from agentguard.core.log.chain import Event
from agentguard.core.state import Stored, existing_state, stored_workspaces
from agentguard.reports.timeline import files_of, list_of, text_of


@dataclass(eq=False)
class Approval:
    """One that was applied."""

    origin: Stored
    is_own: bool  # not another worktree's
    approved: Event
    applied: Event
    is_undone: bool = False

    @property
    def log(self) -> str:
        return self.origin.log

    @property
    def plan(self) -> str:
        return text_of(self.approved, "plan")

    @property
    def wrote_here(self) -> bool:
        """Else its lines can only have come by a merge, or some other act of the person's."""
        return self.is_own and not self.is_undone and "branch" not in self.approved

    @property
    def time(self) -> float:
        try:
            return datetime.fromisoformat(self.approved["ts"]).timestamp()
        except ValueError:
            return 0

    @cached_property
    def changes(self) -> dict[str, Event]:
        """By path. The files that went onto a branch have no hashes."""
        applied = files_of(read.with_evidence(self.log, self.applied), "changes")
        changes = {item["path"]: item for item in applied}
        if "branch" in self.approved:
            paths = list_of(read.with_evidence(self.log, self.approved), "paths")
            return {str(path): {} for path in paths} | changes
        return changes

    @cached_property
    def record(self) -> authorship.Record:
        return authorship.load(self.origin.state, self.approved.get("authorship"))


class Approvals:
    def __init__(self, own: Stored) -> None:
        origins = [own, *_other_worktrees(own)]
        self.all = [approval for origin in origins for approval in _applied_in(origin, is_own=origin == own)]
        if len(origins) > 1:
            self.all.sort(key=lambda approval: approval.approved["ts"])
        self._by_path: defaultdict[str, list[int]] = defaultdict(list)
        for index, approval in enumerate(self.all):
            for path in approval.changes:
                self._by_path[path].append(index)
        self.workspace = own.workspace
        first = next(search.forwards(own.log), None)
        self.lack_their_start = first is not None and first["seq"] > 1

    def paths(self) -> list[str]:
        return list(self._by_path)

    @cached_property
    def vanished(self) -> dict[str, list[int]]:
        """The files that an approval left here, and that the person has since removed or renamed."""
        found = {}
        for path, indexes in self._by_path.items():
            here = [index for index in indexes if self.all[index].wrote_here]
            was_left = here and self.all[here[-1]].changes[path].get("after") not in (None, "dir")
            if was_left and not os.access(f"{self.workspace}/{path}", os.F_OK, follow_symlinks=False):
                found[path] = here
        return {path: indexes for path, indexes in found.items() if not git.role(path, False)}

    def indexes_for(self, path: str) -> list[int]:
        """Into `all`, oldest first."""
        return self._by_path.get(path, [])


def _other_worktrees(own: Stored) -> Iterator[Stored]:
    """Also those that were removed."""
    present = {existing_state(folder) for folder in git.in_other_worktrees(own.workspace).values()}
    place = os.fsencode(git.place_in_repository(own.workspace))
    for other in stored_workspaces() if place else ():
        if other.state in present or (_was_worktree(other, place) and not other.is_there):
            yield other


def _was_worktree(other: Stored, place: bytes) -> bool:
    """Not an earlier project at the main work tree's path, which had a repository of its own there."""
    if place.startswith(os.fsencode(f"{other.workspace}/.git\n")):
        return False
    with suppress(OSError), open(f"{other.state}/{authorship.REPOSITORY}", "rb") as file:
        return file.read() == place
    return False


def _applied_in(origin: Stored, *, is_own: bool) -> list[Approval]:
    approvals: list[Approval] = []
    waiting: dict[tuple[str, str], Event] = {}
    by_key: defaultdict[tuple[str, str], list[Approval]] = defaultdict(list)
    for event in search.forwards(origin.log, '"event":"plan_'):
        key = text_of(event, "plan"), text_of(event, "digest")
        if event["event"] == "plan_approved":
            waiting[key] = event
        elif event["event"] == "plan_applied" and key in waiting:  # a recovery can log it a second time
            approvals.append(Approval(origin, is_own, approved=waiting.pop(key), applied=event))
            by_key[key].append(approvals[-1])
        elif event["event"] == "plan_undone":
            is_redo = bool(event.get("redo"))
            if last := next((it for it in reversed(by_key[key]) if it.is_undone == is_redo), None):
                last.is_undone = not is_redo
    return approvals
