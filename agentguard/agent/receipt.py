"""What happened, from the log's records alone. Nothing that the model claimed goes into it."""

from collections.abc import Sequence
from typing import Any

from agentguard.display import count, some, visible_line


def receipt(events: Sequence[dict[str, Any]]) -> str:
    commands = {e["call"]: e["command"] for e in events if e["event"] == "tool_started" and "command" in e}
    calls = [event for event in events if event["event"] == "tool_completed"]
    read = list(dict.fromkeys(read["path"] for call in calls for read in call.get("reads", ())))
    rows = [("read", some(read))] if read else []
    applied = False
    for event in events:
        if event["event"] == "plan_applied":
            applied = True
            paths = some([change["path"] for change in event["changes"]]) or "no files"
            rows.append(("applied", f"{paths} (digest {event['digest'][:12]}, approved by {event['by']})"))
        elif event["event"] != "tool_completed":
            continue
        elif error := event.get("error"):
            rows.append((event["status"], f"{event['tool']}: {error['message']}"))
        elif "exit_code" in event:
            ending = f"stopped: {event['stopped']}" if event.get("stopped") else f"exit {event['exit_code']}"
            rows.append(("ran", f"{commands.get(event['call'], event['tool'])} ({ending})"))
        elif changes := event.get("changes"):
            rows.append(("staged", some([change["path"] for change in changes])))
    if not applied:
        rows.append(("applied", "nothing"))
    span = f", events {events[0]['seq']} to {events[-1]['seq']}" if events else ""
    lines = [f"  {label:<9}{visible_line(text)}" for label, text in rows]
    return "\n".join([f"Receipt: {count(len(calls), 'tool call')} (audit log{span})", *lines])
