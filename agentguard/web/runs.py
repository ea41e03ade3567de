"""The commands that ran on a plan, and what each printed."""

import re
from typing import Any

from msgspec import Struct

from agentguard.base.display import visible, visible_line
from agentguard.core.plan.past import Past
from agentguard.core.review.logged import output_of
from agentguard.core.review.snapshot import Review
from agentguard.errors import Failed
from agentguard.web.desk import Desk

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class OutputQuery(Struct, frozen=True):
    call: str


def listed(review: Review, past: Past) -> list[dict[str, Any]]:
    calls = {operation.ran: operation.call for operation in past.commands}
    return [
        {
            "call": calls.get(trial.ran, ""),
            "command": visible_line(trial.ran.command),
            "cwd": visible_line(trial.ran.cwd),
            "ending": trial.ending,
            "fails": trial.fails,
            "failed": trial.ran.failed and trial.ran.exit_code is not None,
            "passed": trial.current and not trial.ran.failed,
            "claimed": trial.ran.claimed,
            "output": _shown(trial.ran.output) if trial.ran.claimed else None,
        }
        for trial in review.trials
    ]


def output(desk: Desk, wanted: OutputQuery) -> dict[str, str]:
    if (printed := output_of(desk.log, wanted.call)) is None:
        raise Failed("not_found", "the log does not have what this printed", "")
    return {"text": _shown(printed)}


def _shown(printed: str) -> str:
    return visible(_COLOUR.sub("", printed).replace("\r\n", "\n").rstrip("\n"))
