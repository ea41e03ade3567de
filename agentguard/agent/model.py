"""What the loop needs of a model, and a scripted one for tests."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

import msgspec

from agentguard.errors import Failed
from agentguard.results import Result
from agentguard.tools.tool import Tool


class ToolCall(msgspec.Struct, frozen=True):
    """`arguments` are as the model sent them: a dict, or JSON text, broken or not. The guard judges them."""

    name: str
    arguments: Any = {}
    id: str = ""
    result: Result | None = None  # set by the loop once the guard has answered
    extra: dict[str, Any] = {}  # what the server needs back with it, such as a thought signature


class Message(msgspec.Struct, frozen=True):
    """`tool_calls` are those that an assistant asks for, or the one that a tool message answers."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    extra: dict[str, Any] = {}  # what the server needs back with it, such as the model's reasoning
    prompt_tokens: int | None = None  # of the request that this answers, by the server's own count


class ModelAdapter(Protocol):
    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        """The assistant's next message. An exception ends the run as failed."""
        ...


Reply = str | ToolCall | list[ToolCall] | Message


class ScriptedAdapter:
    """Gives its replies in order. A function among them is called with the messages, and returns one."""

    def __init__(self, replies: Iterable[Reply | Callable[[Sequence[Message]], Reply]]) -> None:
        self._replies = iter(replies)
        self.requests: list[Sequence[Message]] = []

    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        self.requests.append(messages)
        scripted = next(self._replies, None)
        if scripted is None:
            raise Failed("model_error", "the scripted model has no reply left")
        reply = scripted(messages) if callable(scripted) else scripted
        if isinstance(reply, Message):
            return reply
        if isinstance(reply, str):
            return Message("assistant", reply)
        return Message("assistant", tool_calls=tuple(reply) if isinstance(reply, list) else (reply,))
