"""A conversation in a file: masked, with a version, and replaced whole."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from agentguard.agent.model import Message, ToolCall
from agentguard.agent.prompt import Task
from agentguard.base.storage import load, save
from agentguard.errors import Failed, from_os_error

Mask = Callable[[Any], Any]
_SEALED = ("extra_content", "signature", "data")  # only the server can read these, and a mask would spoil one
_UNKNOWN = "no result: the run was stopped. The call may have taken effect; show_plan has your changes."


class _Stored(msgspec.Struct):
    history: list[Message]
    todo: list[Task]


def unanswered(call: ToolCall) -> Message:
    """Servers refuse a history in which a call has no answer."""
    return Message("tool", _UNKNOWN, (call,))


class Writer:
    """Masks each message once, however often the file is written."""

    def __init__(self, path: str | os.PathLike[str], mask: Mask) -> None:
        self._path, self._mask = os.fspath(path), mask
        self._masked: dict[int, tuple[Message, Message]] = {}  # by the original's id, which it keeps alive

    def write(self, history: Sequence[Message], todo: list[Task]) -> None:
        self._masked = {
            id(message): self._masked.get(id(message)) or (message, self._message(message))
            for message in history
        }
        stored = _Stored([self._masked[id(message)][1] for message in history], self._mask(todo))
        try:
            save(self._path, stored)
        except OSError as error:
            raise from_os_error(error, self._path) from None

    def _words(self, extra: Any, levels: int = 8) -> Any:
        """Sealed fields lie near the top. The mask copes with any depth."""
        if levels and isinstance(extra, dict):
            return {
                name: value if name in _SEALED else self._words(value, levels - 1)
                for name, value in extra.items()
            }
        if levels and isinstance(extra, list):
            return [self._words(item, levels - 1) for item in extra]
        return self._mask(extra)

    def _message(self, message: Message) -> Message:
        calls = tuple(replace(call, arguments={}, result=None, extra={}) for call in message.tool_calls)
        if message.role != "tool":
            calls = tuple(
                ToolCall(
                    self._mask(call.name), self._mask(call.arguments), call.id, extra=self._words(call.extra)
                )
                for call in message.tool_calls
            )
        return Message(message.role, self._mask(message.content), calls, self._words(message.extra))


def read(path: str | os.PathLike[str]) -> tuple[list[Message], list[Task]]:
    """A call that was cut short gets an answer that says so. It is never run again."""
    try:
        stored = load(os.fspath(path), _Stored)
    except OSError as error:
        raise from_os_error(error) from None
    history = stored.history
    if any(message.role == "tool" and len(message.tool_calls) != 1 for message in history):
        raise Failed("invalid_state", f"{os.fspath(path)} has a result that answers no call", "delete it.")
    asked = max((at for at, message in enumerate(history) if message.role != "tool"), default=0)
    if history and history[asked].role == "assistant":
        history += map(unanswered, history[asked].tool_calls[len(history) - asked - 1 :])
    return history, stored.todo
