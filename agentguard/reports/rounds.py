"""Which calls a verdict covered. A round runs from a plan's first change to its approval or rejection.

Calls are matched to a verdict by path, because a verdict on a part leaves the rest for a later round.
"""

from collections import defaultdict

import msgspec

from agentguard.core.log.chain import Event
from agentguard.reports.timeline import TimelineEntry, files_of, list_of, text_of


class Round(msgspec.Struct):
    """`steps` and `verdict` are event numbers. An open round has no verdict."""

    state: str
    steps: list[int]
    verdict: int | None = None


class _Waiting(msgspec.Struct):
    original: object
    steps: list[int] = []


class _Plan(msgspec.Struct):
    paths: dict[str, _Waiting] = {}
    remarks: list[int] = []  # steps that change no path: a submission, an approval
    digests: dict[str, int] = {}  # the step that led to each
    rejected: dict[str, dict[str, _Waiting]] = {}
    partial: bool = False
    on_branch: list[str] = []  # the paths that the last approval put on one, which its apply does not write
    last: Round | None = None


def _steps(paths: dict[str, _Waiting], remarks: list[int]) -> list[int]:
    return sorted({*remarks, *(seq for waiting in paths.values() for seq in waiting.steps)})


class Rounds:
    """Give it every entry in order, then take `all()`."""

    def __init__(self) -> None:
        self._plans: defaultdict[str, _Plan] = defaultdict(_Plan)
        self._closed: list[Round] = []
        self._applied: dict[str, Round] = {}

    def all(self) -> list[Round]:
        waiting = (plan for plan in self._plans.values() if plan.paths)
        return self._closed + [Round("open", _steps(plan.paths, plan.remarks)) for plan in waiting]

    def add(self, entry: TimelineEntry) -> None:
        fields = entry.fields
        seq, digest = fields["seq"], text_of(fields, "digest")
        plan = self._plans[text_of(fields, "plan")]
        result = text_of(fields, "result") or entry.status
        match fields["event"]:
            case "tool_completed" if files_of(fields, "changes") and result != "denied":
                if result == "ok" and entry.name != "discard_changes" and plan.last:
                    plan.last.steps.insert(-1, seq)  # applied at once: it completes after its own verdict
                else:
                    self._stage(plan, fields)
            case "plan_submitted" | "plan_approved" | "plan_refreshed" | "apply_rolled_back":
                plan.remarks.append(seq)
                plan.partial, plan.on_branch = bool(fields.get("partial")), list_of(fields, "paths")
            case "plan_commented" | "plan_sent_back" | "plan_rewound" | "actions_approved":
                plan.remarks.append(seq)
            case "conflict_resolved" | "plan_corrected":
                plan.remarks.append(seq)
            case "plan_applied":
                paths = plan.on_branch or [item["path"] for item in files_of(fields, "changes")]
                self._close(plan, "applied", seq, paths if plan.partial else list(plan.paths))
                self._applied[digest] = self._closed[-1]
            case "plan_rejected":
                in_part = {str(name).rpartition(":")[0] for name in list_of(fields, "hunks")}
                if paths := [path for path in list_of(fields, "paths") if path not in in_part]:
                    plan.rejected[digest] = self._close(plan, "rejected", seq, paths)
                else:
                    plan.remarks.append(seq)
            case "plan_restored":
                plan.paths |= plan.rejected.pop(digest, {})
                plan.remarks.append(seq)
            case "plan_reverted":
                for waiting in plan.paths.values():
                    waiting.steps = [step for step in waiting.steps if step <= plan.digests.get(digest, 0)]
                plan.paths = {path: waiting for path, waiting in plan.paths.items() if waiting.steps}
            case "plan_undone" if digest in self._applied:
                self._applied[digest].state = "applied" if fields.get("redo") else "undone"
                self._applied[digest].steps.append(seq)
        if digest:
            plan.digests[digest] = seq

    def _stage(self, plan: _Plan, fields: Event) -> None:
        changes = files_of(fields, "changes")
        # A rejection's paths leave out the folders that its files imply.
        files = [item for item in changes if {text_of(item, "before"), text_of(item, "after")} != {"", "dir"}]
        for item in files or changes:
            waiting = plan.paths.setdefault(item["path"], _Waiting(item.get("before")))
            waiting.steps.append(fields["seq"])
            if item.get("after") == waiting.original and item.get("kind") != "mode":
                del plan.paths[item["path"]]

    def _close(self, plan: _Plan, state: str, seq: int, paths: list[str]) -> dict[str, _Waiting]:
        taken = {path: plan.paths.pop(path) for path in map(str, paths) if path in plan.paths}
        plan.last = Round(state, [*_steps(taken, plan.remarks), seq], seq)
        plan.remarks = []
        self._closed.append(plan.last)
        return taken
