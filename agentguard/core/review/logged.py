"""What a review takes from the log: a command's output, and decisions that the history no longer holds."""

from agentguard.core.log.chain import Event
from agentguard.core.log.read import with_evidence
from agentguard.core.log.search import backwards

_ENDINGS = {"tool_completed": "call", "job_ended": "job"}  # each with the field that has its id


def output_of(folder: str, call: str) -> str | None:
    """Of a call or a job, masked as it was logged. None if the log no longer has it."""
    for event in backwards(folder, call) if call else ():
        if event["event"] in _ENDINGS and event.get(_ENDINGS[event["event"]]) == call:
            output = with_evidence(folder, event).get("output")
            return output if isinstance(output, str) else None
    return None


def decisions(folder: str) -> list[Event]:
    """Every approval and rejection, newest first, each with its plan."""
    kinds = ("plan_approved", "plan_rejected")
    found = [it for kind in kinds for it in backwards(folder, f'"event":"{kind}"') if it["event"] == kind]
    return sorted(found, key=lambda event: event["seq"], reverse=True)
