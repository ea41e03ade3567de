"""What a review takes from the log: a command's output, and decisions that the history no longer holds."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress

from agentguard.core.log import chain
from agentguard.core.log.chain import Event
from agentguard.core.log.read import with_evidence

_ENDINGS = {"tool_completed": "call", "job_ended": "job"}  # each with the field that has its id


def output_of(folder: str, call: str) -> str | None:
    """Of a call or a job, masked as it was logged. None if the log no longer has it."""
    for event in _holding(folder, call) if call else ():
        if event["event"] in _ENDINGS and event.get(_ENDINGS[event["event"]]) == call:
            output = with_evidence(folder, event).get("output")
            return output if isinstance(output, str) else None
    return None


def decisions(folder: str) -> list[Event]:
    """Every approval and rejection, newest first, each with its plan."""
    kinds = ("plan_approved", "plan_rejected")
    found = [it for kind in kinds for it in _holding(folder, f'"event":"{kind}"') if it["event"] == kind]
    return sorted(found, key=lambda event: event["seq"], reverse=True)


def _holding(folder: str, text: str) -> Iterator[Event]:
    """The events whose line has this text, newest first. No other line is parsed."""
    for path in reversed([*chain.rotated_files(folder), os.path.join(folder, chain.CURRENT)]):
        for line in _lines_with(path, text.encode()):
            with suppress(ValueError):
                event = chain.decode(line.removeprefix(chain.BOM))
                if isinstance(event, dict) and {"seq", "ts", "event"} <= event.keys():
                    yield event


def _lines_with(path: str, needle: bytes) -> Iterator[bytes]:
    # An empty file cannot be mapped.
    with (
        suppress(FileNotFoundError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        end = data.rfind(b"\n") + 1
        while (at := data.rfind(needle, 0, end)) >= 0:
            end = data.rfind(b"\n", 0, at) + 1
            yield data[end : data.find(b"\n", at)]
