"""Put a chat completion together, from one body or from the pieces of a stream."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from agentguard.agent.model import Message, ToolCall
from agentguard.base.display import visible_line
from agentguard.errors import Failed

OnWords = Callable[[Literal["reasoning", "content"], str], object]


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None


class _WireCall(msgspec.Struct):
    function: _Function = msgspec.field(default_factory=_Function)
    id: str | None = None
    index: int | None = None
    extra_content: dict[str, Any] | None = None  # Gemini's thought signature


class _Part(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None
    type: str = "text"


class _Said(msgspec.Struct):
    content: str | list[_Part | str] | None = None
    refusal: str | None = None
    tool_calls: list[_WireCall] | None = None
    reasoning_content: str | None = None  # llama.cpp, LM Studio
    reasoning: str | None = None  # Ollama, LM Studio
    reasoning_details: list[dict[str, Any]] | None = None  # OpenRouter
    extra_content: dict[str, Any] | None = None


class _Choice(msgspec.Struct):
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None
    index: int = 0


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class Completion:
    on_words: OnWords | None
    finish_reason: str | None = None
    _has_choice: bool = False
    _content: str = ""
    _refusal: str = ""
    _calls: list[_WireCall] = field(default_factory=list)
    _extra: dict[str, Any] = field(default_factory=dict)
    _prompt_tokens: int | None = None
    _last: bytes = b""

    def add(self, body: bytes) -> None:
        try:
            piece = msgspec.json.decode(body, type=_Chunk)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            hint = "check the base URL."
            raise Failed("bad_reply", f"the reply is not a chat completion: {excerpt(body)}", hint) from None
        if piece.error:
            raise Failed("bad_reply", f"the reply is an error: {excerpt(body)}", "see the server's log.")
        self._last = body
        if piece.usage and piece.usage.prompt_tokens:
            self._prompt_tokens = piece.usage.prompt_tokens
        choice = piece.choices[0] if piece.choices else None
        if choice and not choice.index:
            self.finish_reason = choice.finish_reason or self.finish_reason
            if said := choice.delta or choice.message:
                self._has_choice = True
                self._add_words(said)
                for call in said.tool_calls or ():
                    self._add_call(call, is_whole=choice.delta is None)

    def _add_words(self, said: _Said) -> None:
        given = said.content if isinstance(said.content, list) else [said.content or ""]
        parts = [_Part(part) if isinstance(part, str) else part for part in given]
        content = "".join(part.text or "" for part in parts if part.type in ("text", "output_text"))
        self._content += content
        self._refusal += (said.refusal or "") + "".join(part.refusal or "" for part in parts)
        for name in ("reasoning_content", "reasoning"):
            if value := getattr(said, name):
                self._extra[name] = self._extra.get(name, "") + value
        for detail in said.reasoning_details or ():
            self._add_detail(detail)
        if said.extra_content:
            self._extra["extra_content"] = said.extra_content
        if self.on_words and (reasoning := said.reasoning_content or said.reasoning):
            self.on_words("reasoning", reasoning)
        if self.on_words and content:
            self.on_words("content", content)

    def _add_detail(self, piece: dict[str, Any]) -> None:
        """A stream gives a word at a time, and no mask would know a secret in such pieces."""
        details = self._extra.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        key = str(piece.get("type")).removeprefix("reasoning.")
        is_same = all(last.get(field) == piece.get(field) for field in ("type", "index")) and not last.get(
            "signature"
        )
        if is_same and key in ("text", "summary"):
            words = f"{last.get(key) or ''}{piece.get(key) or ''}"
            last |= {name: value for name, value in piece.items() if value} | {key: words}
        else:
            details.append(piece)

    def _add_call(self, piece: _WireCall, *, is_whole: bool) -> None:
        """Some servers number no call, or each one 0. Then a new id, or a name, starts another."""
        same = [call for call in self._calls if call.index == piece.index and piece.id in (None, "", call.id)]
        if is_whole or not same or _starts_another(piece, same[-1]):
            self._calls.append(piece)
            return
        call, more = same[-1], piece.function.arguments
        call.function.name = call.function.name or piece.function.name
        call.extra_content = piece.extra_content or call.extra_content
        if isinstance(more, str) and isinstance(call.function.arguments, str):
            call.function.arguments += more
        elif more:
            call.function.arguments = more

    def message(self) -> Message:
        if self._refusal or self.finish_reason == "content_filter":
            said = visible_line(self._refusal[:400]) or "the server's content filter stopped its reply"
            raise Failed("model_refused", f"the model gave no answer: {said}", "reword the task.")
        if not self._has_choice:
            message = f"the reply has no choices: {excerpt(self._last)}"
            raise Failed("bad_reply", message, "see the server's log.")
        if self.finish_reason == "length":
            hint = "give the server a larger context, or raise max_tokens."
            message = "the model's reply was cut off, so none of its tool calls ran"
            raise Failed("reply_cut_off", message, hint)
        calls = tuple(map(_tool_call, self._calls))
        return Message("assistant", self._content, calls, self._extra, self._prompt_tokens)


def _starts_another(piece: _WireCall, last: _WireCall) -> bool:
    if piece.id or not piece.function.name:
        return False
    if piece.index is None:
        return True
    # A server may repeat the name in each piece of one call.
    is_complete = last.function.arguments and isinstance(_parsed(last.function.arguments), dict)
    return bool(is_complete and (piece.function.arguments or piece.function.name != last.function.name))


def _tool_call(call: _WireCall) -> ToolCall:
    extra = {"extra_content": call.extra_content} if call.extra_content else {}
    return ToolCall(call.function.name or "", _parsed(call.function.arguments), call.id or "", extra=extra)


def _parsed(arguments: Any) -> Any:
    """Text that is not JSON stays text: the guard refuses and logs it, and the model can try again."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments.strip() or "{}")  # unlike json, as strict as the servers
    except (msgspec.DecodeError, RecursionError):
        return arguments


def excerpt(body: bytes) -> str:
    return visible_line(body[:400].decode(errors="replace").strip())
