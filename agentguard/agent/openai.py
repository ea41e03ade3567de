"""The chat-completions wire format, as Ollama, LM Studio and llama.cpp serve it."""

import http.client
import itertools
import json
import re
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from time import monotonic, sleep, time
from typing import Any

from agentguard.agent.completion import Completion, OnWords, excerpt
from agentguard.agent.model import Message, ToolCall
from agentguard.base.display import visible_line
from agentguard.errors import Failed, Invalid
from agentguard.tools.formats import FORMATS, sendable
from agentguard.tools.tool import Tool

_MAX_REPLY_BYTES = 64 << 20
_PASSING = (408, 429, 500, 502, 503, 504)


class OpenAICompatibleAdapter:
    """`options` go into each request as they are: `temperature`, `max_tokens` and the like.

    With `on_words`, the reply is streamed to it.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        timeout_seconds: float = 300.0,
        retries: int = 2,
        options: Mapping[str, Any] | None = None,
        on_words: OnWords | None = None,
    ) -> None:
        host = _host(base_url)
        if not (0 < timeout_seconds < 1e6 and retries >= 0):
            raise Invalid("invalid_arguments", "the timeout must be positive, and retries not negative")
        self.url = base_url.rstrip("/") + "/chat/completions"
        self.model = model
        self.timeout_seconds = timeout_seconds
        self.retries = retries
        self.options = dict(options or {})
        self.on_words = on_words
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
        if self.on_words:
            request = {"stream": True, "stream_options": {"include_usage": True}} | request
        data = json.dumps(request).encode()
        attempt = 0
        while not isinstance(answer := self._attempt(data, is_last=attempt == self.retries), Message):
            sleep(max(answer, min(0.5 * 2**attempt, 8)))
            attempt += 1
        return answer

    def _attempt(self, data: bytes, *, is_last: bool) -> Message | float:
        """After a fault that may pass, the seconds that the server asks us to wait."""
        deadline = monotonic() + self.timeout_seconds
        request = urllib.request.Request(self.url, data, self._headers)
        try:
            with self._opener.open(request, timeout=self.timeout_seconds) as response:
                chunks = _chunks(response, deadline)
                if response.status == 200:
                    return self._read(chunks, response.headers.get_content_type() == "text/event-stream")
                wait = _seconds(response.headers.get("Retry-After", ""))
                if response.status in _PASSING and not is_last and wait <= self.timeout_seconds:
                    return wait
                raise self._refusal(response.status, b"".join(chunks), wait)
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", None) or error
            if isinstance(cause, TimeoutError):  # not retried: the server is probably still at work
                message = f"{self.url} gave no whole reply in {self.timeout_seconds:g} s"
                hint = "allow a longer timeout, or use a smaller model."
                raise Failed("model_timeout", message, hint) from None
            if not is_last:
                return 0
            hint = "start the model server, and check the base URL."
            raise Failed("model_unreachable", f"{self.url}: {visible_line(str(cause))}", hint) from None

    def _read(self, chunks: Iterator[bytes], is_stream: bool) -> Message:
        completion = Completion(self.on_words)
        if not is_stream:
            completion.add(b"".join(chunks))
            return completion.message()
        for data in _events(chunks):
            if data == b"[DONE]":
                return completion.message()
            completion.add(data)
        if not completion.finish_reason:  # half a call must not run
            raise ConnectionError("the reply broke off")
        return completion.message()

    def _refusal(self, status: int, body: bytes, wait: float) -> Failed:
        if len(self._key) >= 8:  # servers quote a wrong key back; a shorter one is a placeholder
            body = body.replace(self._key.encode(), b"[REDACTED]")
        said = excerpt(body)
        missing = re.search("not[ _]found|not exist|invalid model", said.lower())
        if status in (400, 404) and missing and "model" in said.lower():
            hint = f"{self.url.removesuffix('chat/completions')}models lists those that it has."
            return Failed("unknown_model", f"the server has no model {self.model}: {said}", hint)
        hints = {
            401: "check the API key.",
            403: "check the API key.",
            404: "the base URL usually ends in /v1.",
        }
        hint = f"it asks for a pause of {wait:.0f} s." if wait else hints.get(status, "")
        if re.search("context[ _](size|length|window)", said.lower()):
            hint = "give the model's context size, as --context-tokens or context_tokens."
        return Failed("model_error", f"{self.url} answered {status}: {said}", hint)


def _chunks(response: http.client.HTTPResponse, deadline: float) -> Iterator[bytes]:
    size = 0
    while chunk := response.read1(1 << 16):
        if monotonic() > deadline:  # the socket's timeout only bounds each silence
            raise TimeoutError
        if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
            raise Failed("bad_reply", f"the reply is larger than {_MAX_REPLY_BYTES >> 20} MB")
        yield chunk


def _events(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event. These servers put it on one line."""
    rest = b""
    for chunk in itertools.chain(chunks, [b"\n"]):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            name, _, data = line.strip().partition(b":")
            if name == b"error":  # a [DONE] may follow, and half a reply would pass for a whole one
                raise Failed("bad_reply", f"the reply is an error: {excerpt(data)}", "see the server's log.")
            if name == b"data" and data:
                yield data.strip()


def _seconds(retry_after: str) -> float:
    """The header holds a number or a date."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time())
    except (ValueError, OverflowError):
        return 0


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
    wire: dict[str, Any] = message.extra | {"role": message.role, "content": sendable(message.content)}
    if message.role == "tool":
        wire["tool_call_id"] = message.tool_calls[0].id
    elif message.tool_calls:
        wire["tool_calls"] = [_wire_call(call) for call in message.tool_calls]
    return wire


def _wire_call(call: ToolCall) -> dict[str, Any]:
    # Servers parse the history's arguments, so broken ones would fail every later request.
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return call.extra | {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": json.dumps(arguments)},
    }
