"""What happened, from the log's records alone. Nothing that the model claimed goes into it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agentguard.base.display import count, some, stage_statuses, visible_line

Event = dict[str, Any]
Row = tuple[str, str]  # a label and its text


def receipt(events: Sequence[Event]) -> str:
    calls = _named(events, "tool_completed")
    rows = _rows(events)
    if paths := list(dict.fromkeys(read["path"] for call in calls for read in call.get("reads", ()))):
        rows.insert(0, ("read", some(paths)))
    if not _named(events, "plan_applied"):
        rows.append(("applied", "nothing by this run"))
    span = f", events {events[0]['seq']} to {events[-1]['seq']}" if events else ""
    lines = [f"  {label:<9}{visible_line(text)}" for label, text in rows]
    return "\n".join([f"Receipt: {count(len(calls), 'tool call')} (audit log{span})", *lines])


def _named(events: Sequence[Event], name: str) -> list[Event]:
    return [event for event in events if event["event"] == name]


def _rows(events: Sequence[Event]) -> list[Row]:
    arguments = {event["call"]: event["arguments"] for event in _named(events, "tool_requested")}
    started = _named(events, "tool_started")
    commands = {event["call"]: event["command"] for event in started if "command" in event}
    rows: list[Row] = []
    others: Counter[str] = Counter()  # calls that no other row tells of: a custom tool's above all
    for event in events:
        if event["event"] == "tool_completed":
            own = list(_call_rows(event, commands.get(event["call"]), arguments.get(event["call"])))
            rows += own
            if not (own or event.get("reads") or event.get("changes")):
                others[event["tool"]] += 1
        elif event["event"] == "plan_applied":
            approval = f"digest {event['digest'][:12]}, approved by {event['by']}"
            rows.append(("applied", f"{_paths(event['changes']) or 'no files'} ({approval})"))
    if others:
        names = [name if times == 1 else f"{name} ({times} times)" for name, times in others.items()]
        rows.insert(0, ("called", ", ".join(names)))
    return rows


def _call_rows(event: Event, command: str | None, arguments: Any) -> Iterator[Row]:
    if "exit_code" in event:
        ending = f"stopped: {event['stopped']}" if event.get("stopped") else f"exit {event['exit_code']}"
        if pipelines := event.get("pipelines"):
            ending += f"; {stage_statuses(pipelines)}"
        yield "ran", f"{command} ({ending})"
    elif event["tool"] == "run_command" and event["status"] == "pending":
        yield "queued", str(arguments["command"] if isinstance(arguments, dict) else arguments)
    if left_out := event.get("left_out"):
        yield "denied", f"writes to {_paths(left_out)}, which were left out"
    if error := event.get("error"):
        yield event["status"], f"{event['tool']}: {error['message']}"
    elif event.get("changes") and event.get("result", event["status"]) == "pending":
        yield "staged", _paths(event["changes"])
    elif event["tool"] == "discard_changes":
        yield "dropped", _paths(event.get("changes", []))


def _paths(changes: list[dict[str, Any]]) -> str:
    """Git's own files last: a commit has enough of them to crowd the others out."""
    return some(sorted((change["path"] for change in changes), key=lambda path: ".git/" in path))
