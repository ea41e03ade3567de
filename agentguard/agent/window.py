"""Fit a conversation into a model's context. The history stays whole; only the request is shortened."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from msgspec.structs import replace

from agentguard.agent import tokens
from agentguard.agent.model import Message
from agentguard.base.display import map_leaves
from agentguard.errors import Failed
from agentguard.tools.pages import FRAME, fitted

Turn = list[Message]  # the person's message; or the model's, with the results of its calls
_LEFT_OUT = "[left out to save room; ask again if you need it]"
_DROPPED = Message("system", "Your earlier steps are left out to save room. show_plan has your changes.")
_SHORT_BYTES, _LONGEST_ARGUMENT = 200, 200
_NOTICE = re.compile(r"^notice: ", re.M)
_TAKEN_BACK = re.compile(r"(?<=Taken back:\n)(?:\| .*(?:\n|\Z))+")  # the lines of a rejected hunk


def fit(system: Message, history: Sequence[Message], room: int) -> list[Message]:
    """Old results are shortened first, then old turns go. The task and the person's latest words stay.

    So does the first task, unless these would take half the room. A rejected hunk's lines give way before
    the reason for rejecting it.
    """
    turns = _turns(history)
    room -= tokens.of_message(system)
    if _fits(history, room):
        return [system, *history]
    said = [number for number, turn in enumerate(turns) if turn[0].role == "user"]
    tasks = [number for number in said if not _NOTICE.match(turns[number][0].content)]
    needed = {*tasks[-1:], *said[-1:]}
    last, pinned = len(turns) - 1, {*tasks[:1], *needed}
    room -= tokens.of_message(_DROPPED)
    kept = {number: turns[number] for number in pinned}
    if _size(*kept.values()) > room // 2:
        kept = {number: _without_hunks(turn) for number, turn in kept.items()}
    if _size(*kept.values()) > room // 2:
        kept = {number: kept[number] for number in needed}
    kept.setdefault(last, turns[last])
    others = _size(*(turn for number, turn in kept.items() if number != last))
    kept[last] = _squeezed(kept[last], room - others)
    room -= others + _size(kept[last])
    older = [number for number in reversed(range(last)) if number not in pinned]
    _fill(kept, {number: turns[number] for number in older}, room)
    if len(kept) < len(turns):
        system = replace(system, content=f"{system.content}\n\n{_DROPPED.content}")
    return [system, *_alternating([message for number in sorted(kept) for message in kept[number]])]


def _fill(kept: dict[int, Turn], older: dict[int, Turn], room: int) -> None:
    """From the newest back: add as many turns as fit in short, and then as many of those as fit in full."""
    for form in (_shortened, list):
        for number, whole in older.items():
            turn = form(whole)
            more = _size(turn) - _size(kept.get(number, []))
            if more > room:
                break
            kept[number], room = turn, room - more
        if any(number not in kept for number in older):
            break


def too_small() -> Failed:
    message = "the instructions, the tools, the task and one step do not fit in the context"
    hint = "give the model a larger context and raise the bound, or shorten the task and the context files."
    return Failed("context_too_small", message, hint)


def _turns(history: Sequence[Message]) -> list[Turn]:
    turns: list[Turn] = []
    for message in history:
        if message.role != "tool" or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns


def _size(*turns: Turn) -> int:
    return sum(map(tokens.of_message, chain(*turns)))


def _fits(history: Sequence[Message], room: int) -> bool:
    """Without measuring the whole of a long one."""
    return all((room := room - tokens.of_message(message)) >= 0 for message in reversed(history))


def _with_results(turn: Turn, change: Callable[[str], str]) -> Turn:
    return [
        replace(message, content=change(message.content)) if message.role == "tool" else message
        for message in turn
    ]


def _without_hunks(turn: Turn) -> Turn:
    return [replace(message, content=_TAKEN_BACK.sub(f"{_LEFT_OUT}\n", message.content)) for message in turn]


def _shortened(turn: Turn) -> Turn:
    """The guard's own words stay: how the call ended, and what the person said."""

    def short(text: str) -> str:
        if len(text) <= _SHORT_BYTES:
            return text
        if _NOTICE.search(words := FRAME.sub(_LEFT_OUT, text)):
            return words
        return f"{text.partition('<untrusted-')[0][:_SHORT_BYTES].rstrip()}\n{_LEFT_OUT}"

    return _with_results(_without_hunks(turn), short)


def _squeezed(turn: Turn, room: int) -> Turn:
    """The latest turn. What the model wrote gives way only if it would leave its results too little."""
    if _size(turn) <= room:
        return turn
    if turn[0].role == "assistant" and _size(turn[:1]) > room // 2:
        calls = [replace(call, arguments=map_leaves(call.arguments, _clipped)) for call in turn[0].tool_calls]
        extra = {name: _clipped(value) for name, value in turn[0].extra.items()}
        turn = [Message("assistant", str(_clipped(turn[0].content)), tuple(calls), extra), *turn[1:]]
    # What the person said is outside the frames, and is told once: it is the last to be cut.
    for form, frames_only in ((list, True), (_without_hunks, True), (_without_hunks, False)):
        size = room * tokens.BYTES_A_TOKEN
        while size > 0:
            squeezed = _with_results(form(turn), partial(fitted, most_bytes=size, frames_only=frames_only))
            if _size(squeezed) <= room:
                return squeezed
            size = size * 9 // 10
    raise too_small()


def _clipped(value: object) -> object:
    is_long = isinstance(value, str) and len(value) > _LONGEST_ARGUMENT
    return f"{str(value)[:_LONGEST_ARGUMENT]}[the rest is left out to save room]" if is_long else value


def _alternating(messages: list[Message]) -> list[Message]:
    """Some chat templates refuse two messages of the person's in a row, or none at the start."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "user":
            joined[-1] = Message("user", f"{joined[-1].content}\n\n{message.content}")
        elif joined or message.role == "user":
            joined.append(message)
    return joined or messages
