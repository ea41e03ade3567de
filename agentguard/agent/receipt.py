"""What happened, from the log's records alone. Nothing that the model claimed goes into it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agentguard.base.display import count, some, visible_line


def receipt(events: Sequence[dict[str, Any]]) -> str:
    asked = {e["call"]: e["arguments"] for e in events if e["event"] == "tool_requested"}
    commands = {e["call"]: e["command"] for e in events if e["event"] == "tool_started" and "command" in e}
    calls = [event for event in events if event["event"] == "tool_completed"]
    rows: list[tuple[str, str]] = []
    others: Counter[str] = Counter()  # calls that no other row tells of: a custom tool's above all
    for event in events:
        if event["event"] == "tool_completed":
            own = list(_call_rows(event, commands.get(event["call"]), asked.get(event["call"])))
            rows += own
            if not (own or event.get("reads") or event.get("changes")):
                others[event["tool"]] += 1
        elif event["event"] == "plan_applied":
            approval = f"digest {event['digest'][:12]}, approved by {event['by']}"
            rows.append(("applied", f"{_paths(event['changes']) or 'no files'} ({approval})"))
    if others:
        names = [name if times == 1 else f"{name} ({times} times)" for name, times in others.items()]
        rows.insert(0, ("called", ", ".join(names)))
    if read := list(dict.fromkeys(read["path"] for call in calls for read in call.get("reads", ()))):
        rows.insert(0, ("read", some(read)))
    if all(label != "applied" for label, _ in rows):
        rows.append(("applied", "nothing by this run"))
    span = f", events {events[0]['seq']} to {events[-1]['seq']}" if events else ""
    lines = [f"  {label:<9}{visible_line(text)}" for label, text in rows]
    return "\n".join([f"Receipt: {count(len(calls), 'tool call')} (audit log{span})", *lines])


def _call_rows(event: dict[str, Any], command: str | None, arguments: Any) -> Iterator[tuple[str, str]]:
    if "exit_code" in event:
        ending = f"stopped: {event['stopped']}" if event.get("stopped") else f"exit {event['exit_code']}"
        yield "ran", f"{command} ({ending})"
    elif event["tool"] == "run_command" and event["status"] == "pending":
        yield "queued", str(arguments["command"] if isinstance(arguments, dict) else arguments)
    if error := event.get("error"):
        yield event["status"], f"{event['tool']}: {error['message']}"
    elif event.get("changes") and event["status"] == "pending":
        yield "staged", _paths(event["changes"])
    elif event["tool"] == "discard_changes":
        yield "dropped", _paths(event.get("changes", []))


def _paths(changes: list[dict[str, Any]]) -> str:
    """Git's own files last: a commit has enough of them to crowd the others out."""
    return some(sorted((change["path"] for change in changes), key=lambda path: ".git/" in path))
