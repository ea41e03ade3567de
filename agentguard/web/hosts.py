"""An approved action reaches for a host that the policy does not list, and waits for the person's answer."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from agentguard.base.display import visible_line
from agentguard.errors import Failed
from agentguard.results import Answer

_PATIENCE, _GLANCE = 300, 0.2  # seconds. The page may have been closed


@dataclass
class _Question:
    command: str
    host: str
    answer: Answer = None
    answered: threading.Event = field(default_factory=threading.Event)


class HostQuestions:
    def __init__(self) -> None:
        self._open: dict[str, _Question] = {}
        self.is_stopping: Callable[[], bool] = lambda: False  # the server, and then nobody can answer

    def ask(self, command: str, host: str, ended: threading.Event) -> Answer:
        id, deadline = secrets.token_hex(8), time.monotonic() + _PATIENCE
        question = self._open[id] = _Question(command, host)
        while not (ended.is_set() or self.is_stopping() or time.monotonic() > deadline):
            if question.answered.wait(_GLANCE):
                break
        self._open.pop(id, None)
        return question.answer

    def waiting(self) -> list[dict[str, str]]:
        return [
            {"id": id, "command": visible_line(it.command), "host": visible_line(it.host)}
            for id, it in list(self._open.items())
        ]

    def answer(self, id: str, answer: Answer) -> None:
        if (question := self._open.pop(id, None)) is None:
            raise Failed("not_found", "the action no longer waits for that", "have it proposed again.")
        question.answer = answer
        question.answered.set()
