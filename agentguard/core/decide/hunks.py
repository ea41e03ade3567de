"""The hunks that a person rejects, and what is left of their files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentguard.base.display import take, visible_line
from agentguard.core import git
from agentguard.core.decide.decision import Hunks
from agentguard.core.files import Change, View
from agentguard.core.session import Session
from agentguard.errors import Invalid

_MOST_LINES, _LONGEST_LINE = 40, 200  # that the agent is shown
_MOST_READ = 1_000_000  # characters


class Cut(NamedTuple):
    left: Change
    names: list[str]
    hunks: str  # as the diff shows them, or their start


def cut_hunks(view: View, hunks: Hunks) -> list[Cut]:
    from agentguard.core.review.diff import hunk_parts, without_hunks

    numbers: dict[str, set[int]] = {}
    for name in [hunks] if isinstance(hunks, str) else hunks:
        found = re.fullmatch(r"(?s)(?:\./)?(.+):([0-9]{1,9})", name)
        if not found or found[1] not in view.staged or git.role_of(view.staged[found[1]]):
            hint = "write PATH:N, with a path and a number that `agentguard diff` shows."
            raise Invalid("invalid_arguments", f"{visible_line(name)} names no hunk of the plan", hint)
        numbers.setdefault(found[1], set()).add(int(found[2]))
    cuts = []
    for path, chosen in sorted(numbers.items()):
        change = view.staged[path]
        new = without_hunks(change, view.blobs, chosen)
        left = change._replace(new=new, installed=False)
        shown = start_of(hunk_parts(change, view.blobs, chosen), _MOST_READ)
        cuts.append(Cut(left, [f"{path}:{it}" for it in sorted(chosen)], shown))
    return cuts


def start_of(diff: Iterator[str], most: int) -> str:
    """In whole lines: the last could end in a part of a secret, which no mask knows."""
    start = take(diff, most)
    return start if len(start) <= most else start[: start.rfind("\n") + 1] + "...\n"


def quote(session: Session, cut: Cut) -> str:
    """For a notice, which has no frame: so each line is set behind a bar."""
    if session.workspace.is_hidden(cut.left.path):
        return "(hidden)"
    lines = [line for line in session.masker().mask(cut.hunks).split("\n") if line[:1] not in " "]
    shown = [f"| {line[:_LONGEST_LINE]}" for line in lines[:_MOST_LINES]]
    return "\n".join(shown + ["| ..."] * (len(lines) > _MOST_LINES))
