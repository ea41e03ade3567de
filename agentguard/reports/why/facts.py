"""What the log says of the call and the approval that were found, as `audit why --json` gives it."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from agentguard.core import git
from agentguard.core.apply.authorship import Step
from agentguard.core.log import read, search
from agentguard.core.log.chain import Event, encode
from agentguard.reports.describe import request
from agentguard.reports.timeline import TimelineEntry, dict_of, files_of, list_of, text_of
from agentguard.reports.why.approvals import Approval
from agentguard.reports.why.follow import NO_STEP, Finding

Facts = dict[str, Any]

_BULKY = ("output", "diff", "changes", "reads", "processes")
_OWN_EVENTS = ("tool_requested", "tool_started", "tool_completed")
_PLAN_CHANGES = (
    *("plan_applied", "plan_rejected", "plan_restored", "plan_rewound"),
    *("plan_refreshed", "plan_reverted", "conflict_resolved"),
)
_MOST_REPORTED, _MOST_CHECKS = 5, 20


def of_finding(finding: Finding, path: str = "", text: str = "") -> Facts:
    """What is only likely goes under `candidate`, so that no program takes it for the answer."""
    approval, step, doubt = finding
    if approval is None:
        return {"written_by": "unknown", "reason": doubt} if doubt else {"written_by": "no_plan"}
    facts = of_step(approval, step, path, text) | {"approval": of_approval(approval)}
    if doubt:
        return {"written_by": "unknown", "reason": doubt, "candidate": facts}
    if "call" in facts or "review" in facts:
        return {"written_by": "call" if "call" in facts else "review", **facts}
    return {"written_by": "unknown", "reason": NO_STEP, **facts}


def of_step(approval: Approval, step: Step | None, path: str = "", text: str = "") -> Facts:
    """Empty if the log does not have it."""
    if step is None:
        return {}
    if step.call:
        events = _events_of(approval, step.call)
        return {"call": _of_call(approval, events, path, text)} if events else {}
    for event in search.backwards(approval.log, '"event":"plan_corrected"', approval.approved["seq"]):
        if (event.get("plan"), event.get("digest")) == (approval.plan, step.digest):
            return {"review": {"seq": event["seq"], "ts": event["ts"], "by": event.get("by")}}
    return {}


def of_approval(approval: Approval) -> Facts:
    event = read.with_evidence(approval.log, approval.approved, without=("paths",))
    checks = list_of(event, "checks") if "checks" in event else list(_logged_checks(approval))[::-1]
    return {
        **{name: event.get(name) for name in ("seq", "ts", "by", "digest", "plan", "partial", "branch")},
        "account": event.get("account"),
        "workspace": approval.origin.workspace,
        "undone": approval.is_undone,
        "checks": [_with_command(approval, check) for check in checks if isinstance(check, dict)],
    }


def _with_command(approval: Approval, check: Facts) -> Facts:
    if "command" in check:
        return check
    commands = (text_of(event, "command") for event in _events_of(approval, text_of(check, "call")))
    return check | {"command": next(filter(None, commands), "")}


def _events_of(approval: Approval, call: str) -> list[Event]:
    """Oldest first. One that was approved at once ends after its approval."""
    log, text, seq = approval.log, f'"call":"{call}"', approval.approved["seq"]
    events = list(_until(search.backwards(log, text, before=seq), "tool_requested"))[::-1]
    if events and all(event["event"] != "tool_completed" for event in events):
        events += _until(search.forwards(log, text, after=seq), "tool_completed")
    return [read.with_evidence(log, event, without=_BULKY) for event in events if event.get("call") == call]


def _until(events: Iterable[Event], last: str) -> Iterator[Event]:
    for event in events:
        yield event
        if event["event"] == last:
            return


def _of_call(approval: Approval, events: list[Event], path: str, text: str) -> Facts:
    fields = TimelineEntry([event for event in events if event["event"] in _OWN_EVENTS] or events).fields
    client = dict_of(fields, "client")
    relayed = dict.fromkeys(text_of(it, "model") for it in events if it["event"] == "model_request")
    models = [model for model in relayed if model] or [text_of(client, "model")]
    prompt, is_claimed = text_of(fields, "prompt"), bool(fields.get("prompt"))
    return {
        "id": fields["call"],
        "seq": fields["seq"],
        "ts": fields["ts"],
        "tool": fields.get("tool"),
        "request": text_of(fields, "command") or request(dict_of(fields, "arguments")),
        "client": client or None,
        "models": list(filter(None, models)),
        "prompt": prompt or _task(approval, client, fields["seq"]),
        "prompt_claimed": is_claimed,
        "claimed_calls": _claimed_calls(events, path, text),
    }


def _task(approval: Approval, client: Event, seq: int) -> str | None:
    """Of agentguard's own agent loop."""
    if client.get("via") != "agent":
        return None
    for event in search.backwards(approval.log, '"event":"run_started"', before=seq):
        if event.get("run") == client.get("id"):
            return text_of(read.with_evidence(approval.log, event), "task") or None
    return None


def _claimed_calls(events: list[Event], path: str, text: str) -> list[Facts]:
    """Of a wrapped client's turn: its own calls that hold the line's text, or else that name the file."""
    calls = [
        {"seq": it["seq"], "tool": it.get("tool"), "request": text_of(it, "command") or text_of(it, "input")}
        for it in events
        if it["event"] == "client_called"
    ]
    for words in filter(None, (text.strip(), os.path.basename(path))):
        spellings = words, encode(words).decode()[1:-1]
        if naming := [call for call in calls if any(spelt in call["request"] for spelt in spellings)]:
            return naming[-_MOST_REPORTED:]
    return []


def _logged_checks(approval: Approval) -> Iterator[Facts]:
    """An earlier release noted none. These ran after the plan's files last changed; newest first."""
    seen: set[str] = set()
    earlier = search.backwards(
        approval.log, f'"plan":{encode(approval.plan).decode()}', approval.approved["seq"]
    )
    for event in earlier:
        event = read.with_evidence(approval.log, event, without=("output", "diff"))
        has_edited = any(
            not git.role(it["path"], it.get("after") == "dir") for it in files_of(event, "changes")
        )
        if has_edited or event["event"] in _PLAN_CHANGES or len(seen) == _MOST_CHECKS:
            return
        command = text_of(event, "command")
        if event["event"] == "tool_completed" and "exit_code" in event and command not in seen:
            seen.add(command)
            yield {
                "call": event.get("call"),
                "command": command,
                "exit_code": event["exit_code"],
                "passed": event["exit_code"] == 0 and not (event.get("stopped") or event.get("pipelines")),
                "on_plan": True,
                "wrote": False,
                "claimed": False,
            }
