"""The chat-completions wire format, as Ollama, LM Studio and llama.cpp serve it."""

import http.client
import json
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from time import monotonic, sleep
from typing import Any

import msgspec

from agentguard.agent.model import Message, ToolCall
from agentguard.core.display import visible_line
from agentguard.errors import Failed, Invalid
from agentguard.tools.formats import FORMATS, sendable
from agentguard.tools.tool import Tool

_MAX_REPLY_BYTES = 64 << 20
_PASSING = (408, 429, 500, 502, 503, 504)


class _Function(msgspec.Struct):
    name: str
    arguments: Any = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Said(msgspec.Struct):
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Said
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None


class OpenAICompatibleAdapter:
    """`options` go into each request as they are: `temperature`, `max_tokens` and the like."""

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        timeout_seconds: float = 300.0,
        retries: int = 2,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        host = _host(base_url)
        if not (0 < timeout_seconds < 1e6 and retries >= 0):
            raise Invalid("invalid_arguments", "the timeout must be positive, and retries not negative")
        self.url = base_url.rstrip("/") + "/chat/completions"
        self.model = model
        self.timeout_seconds = timeout_seconds
        self.retries = retries
        self.options = dict(options or {})
        self._headers = {"Content-Type": "application/json"}
        self._key = key = (api_key or "").strip()
        if key:
            if not (key.isascii() and key.isprintable()):
                raise Invalid("invalid_arguments", "the API key holds characters that no HTTP header can")
            self._headers["Authorization"] = f"Bearer {key}"
        # No handler for redirects: one would carry the key and the conversation to another host.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler())
        if host not in ("localhost", "127.0.0.1", "::1"):
            self._opener.add_handler(urllib.request.ProxyHandler())

    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        request = self.options | {"model": self.model, "messages": [_wire(message) for message in messages]}
        if tools:
            request["tools"] = [FORMATS["openai"](tool) for tool in tools]
        status, body = self._post_patiently(json.dumps(request).encode())
        if status != 200:
            if len(self._key) >= 8:  # servers quote a wrong key back; a shorter one is a placeholder
                body = body.replace(self._key.encode(), b"[REDACTED]")
            raise self._refusal(status, _excerpt(body))
        return _message(body)

    def _post_patiently(self, request: bytes) -> tuple[int, bytes]:
        attempt = 0
        while True:
            try:
                status, body = self._post(request)
                if status not in _PASSING or attempt == self.retries:
                    return status, body
            except (OSError, http.client.HTTPException) as error:
                cause = getattr(error, "reason", None) or error
                if isinstance(cause, TimeoutError):  # not retried: the server is probably still at work
                    message = f"{self.url} gave no whole reply in {self.timeout_seconds:g} s"
                    hint = "allow a longer timeout, or use a smaller model."
                    raise Failed("model_timeout", message, hint) from None
                if attempt == self.retries:
                    message = f"{self.url}: {visible_line(str(cause))}"
                    hint = "start the model server, and check the base URL."
                    raise Failed("model_unreachable", message, hint) from None
            sleep(min(0.5 * 2**attempt, 8))
            attempt += 1

    def _post(self, data: bytes) -> tuple[int, bytes]:
        deadline = monotonic() + self.timeout_seconds
        request = urllib.request.Request(self.url, data, self._headers)
        body = bytearray()
        with self._opener.open(request, timeout=self.timeout_seconds) as response:
            while chunk := response.read1(1 << 16):
                body += chunk
                if monotonic() > deadline:  # the socket's timeout only bounds each silence
                    raise TimeoutError
                if len(body) > _MAX_REPLY_BYTES:
                    raise Failed("bad_reply", f"the reply is larger than {_MAX_REPLY_BYTES >> 20} MB")
            return response.status, bytes(body)

    def _refusal(self, status: int, said: str) -> Failed:
        missing = re.search("not[ _]found|not exist|invalid model", said.lower())
        if status in (400, 404) and missing and "model" in said.lower():
            hint = f"{self.url.removesuffix('chat/completions')}models lists those that it has."
            return Failed("unknown_model", f"the server has no model {self.model}: {said}", hint)
        hints = {
            401: "check the API key.",
            403: "check the API key.",
            404: "the base URL usually ends in /v1.",
        }
        return Failed("model_error", f"{self.url} answered {status}: {said}", hints.get(status, ""))


def _host(base_url: str) -> str:
    try:
        url = urllib.parse.urlsplit(base_url)
        plain = base_url.isascii() and url.username is None and url.port != 0
        if plain and url.scheme in ("http", "https") and url.hostname and url.hostname.encode("idna"):
            return url.hostname
    except ValueError:
        pass
    message = "the base URL must be an http or https address, with no credentials in it"
    raise Invalid("invalid_arguments", message, "for Ollama it is http://localhost:11434/v1.")


def _wire(message: Message) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": sendable(message.content)}
    if message.role == "tool":
        wire["tool_call_id"] = message.tool_calls[0].id
    elif message.tool_calls:
        wire["tool_calls"] = [_wire_call(call) for call in message.tool_calls]
    return wire


def _wire_call(call: ToolCall) -> dict[str, Any]:
    # Servers parse the history's arguments, so broken ones would fail every later request.
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": json.dumps(arguments)},
    }


def _message(body: bytes) -> Message:
    try:
        completion = msgspec.json.decode(body, type=_Completion)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        hint = "check the base URL."
        raise Failed("bad_reply", f"the reply is not a chat completion: {_excerpt(body)}", hint) from None
    if not completion.choices:
        raise Failed("bad_reply", f"the reply has no choices: {_excerpt(body)}", "see the server's log.")
    choice = completion.choices[0]
    if choice.finish_reason == "length":
        hint = "give the server a larger context, or raise max_tokens."
        raise Failed("reply_cut_off", "the model's reply was cut off, so none of its tool calls ran", hint)
    calls = tuple(
        ToolCall(call.function.name, _parsed(call.function.arguments), call.id or "")
        for call in choice.message.tool_calls or ()
    )
    return Message("assistant", choice.message.content or "", calls)


def _parsed(arguments: Any) -> Any:
    """Text that is not JSON stays text: the guard refuses and logs it, and the model can try again."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments.strip() or "{}")  # unlike json, as strict as the servers
    except (msgspec.DecodeError, RecursionError):
        return arguments


def _excerpt(body: bytes) -> str:
    return visible_line(body[:400].decode(errors="replace").strip())
