"""How large a request is. No tokenizer is at hand, so this estimates, and learns from the server's counts."""

import json
import re
from collections.abc import Sequence

from agentguard.agent.model import Message
from agentguard.tools.formats import FORMATS
from agentguard.tools.tool import Tool

BYTES_A_TOKEN = 3
# What small vocabularies make of ASCII: a short word, two capitals, two marks, an indent, or one character.
_PIECE = re.compile(
    rb" ?[A-Z]?[a-z]{1,6}|[A-Z]{1,2}| ?[!-/:-@\[-`{-~]{1,2}|\n? {1,8}|[\0-\x7f]|[\x80-\xff]{1,2}"
)
_AROUND_A_MESSAGE, _AROUND_A_CALL, _AROUND_THE_TOOLS = 12, 24, 100  # what a chat template adds


def of_text(text: str) -> int:
    data = text.encode(errors="replace")
    return max(len(_PIECE.findall(data)), len(data) // BYTES_A_TOKEN)


def _of_json(value: object) -> int:
    return of_text(json.dumps(value, ensure_ascii=False, default=str)) if value else 0


def of_message(message: Message) -> int:
    size = _AROUND_A_MESSAGE + of_text(message.content) + _of_json(message.extra)
    for call in message.tool_calls if message.role == "assistant" else ():
        size += _AROUND_A_CALL + _of_json(call.arguments) + _of_json(call.extra)
    return size


def of_tools(tools: Sequence[Tool]) -> int:
    return _AROUND_THE_TOOLS + _of_json([FORMATS["openai"](tool) for tool in tools])


class Counts:
    """What the server's own counts have shown, in one run."""

    def __init__(self) -> None:
        self.scale = 1.0  # of its count to our estimate, if it is the larger
        self._last: tuple[Sequence[Message], int, int] | None = None

    def shows_a_cut(self, request: Sequence[Message], tools: Sequence[Tool], count: int) -> bool:
        """The count is far too small for the request, or did not grow with it."""
        self.scale = max(self.scale, count / (of_tools(tools) + sum(map(of_message, request))))
        earlier, earlier_size, earlier_count = self._last or ((), 0, 0)
        extends = bool(earlier) and request[: len(earlier)] == earlier
        growth = sum(map(_surely_in, request[len(earlier) if extends else 0 :]))
        size = growth + (earlier_size if extends else of_tools(tools))
        self._last = request, size, count
        return count < size * 0.5 or (extends and count - earlier_count < growth * 0.15)


def _surely_in(message: Message) -> int:
    """A template may leave reasoning out, and vocabularies differ too much in other scripts."""
    return len(message.content.encode("ascii", "ignore")) // BYTES_A_TOKEN
