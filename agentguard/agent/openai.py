"""The chat-completions wire format, as Ollama, LM Studio and llama.cpp serve it."""

import json
import random
import re
import ssl
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import monotonic, sleep, time
from typing import Any, NamedTuple

import httpx2

from agentguard.agent.completion import Completion, OnWords, excerpt
from agentguard.agent.model import Message, ToolCall
from agentguard.base.display import visible_line
from agentguard.base.release import release
from agentguard.errors import Failed, Invalid
from agentguard.tools.formats import FORMATS, sendable
from agentguard.tools.tool import Tool

_MAX_REPLY_BYTES = 64 << 20
_PASSING = (408, 409, 429, *range(500, 600))
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")
_BROKE_OFF = "the reply broke off"


class _Fault(NamedTuple):
    """One that may pass."""

    cause: str
    asked_seconds: float = 0  # the pause that the server asks for


class OpenAICompatibleAdapter:
    """`options` go into each request as they are: `temperature`, `max_tokens` and the like.

    With `on_words`, the reply is streamed to it. `on_retry` is told why a request is made again: the words
    that came before are then no part of the reply.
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
        on_retry: Callable[[str], object] | None = None,
    ) -> None:
        self._proxy = _proxy_for(_address(base_url))
        if not (0 < timeout_seconds < 1e6 and retries >= 0):
            raise Invalid("invalid_arguments", "the timeout must be positive, and retries not negative")
        self.url = base_url.rstrip("/") + "/chat/completions"
        self.model = model
        self.timeout_seconds = timeout_seconds
        self.retries = retries
        self.options = dict(options or {})
        self.on_words = on_words
        self.on_retry = on_retry
        self._headers = {
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": f"agentguard/{release()}",  # some providers refuse a library's own
        }
        self._key = key = (api_key or "").strip()
        if key:
            if not (key.isascii() and key.isprintable()):
                raise Invalid("invalid_arguments", "the API key holds characters that no HTTP header can")
            self._headers["Authorization"] = f"Bearer {key}"

    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        request = self.options | {"model": self.model, "messages": [_wire(message) for message in messages]}
        if tools:
            request["tools"] = [FORMATS["openai"](tool) for tool in tools]
        if self.on_words:
            request = {"stream": True, "stream_options": {"include_usage": True}} | request
        data = json.dumps(request).encode()
        attempt = 0
        while not isinstance(answer := self._attempt(data, is_last=attempt == self.retries), Message):
            if self.on_retry:
                self.on_retry(answer.cause)
            # Spread out, so that agents that failed together do not come back together.
            backoff = min(0.5 * 2**attempt, 8) * random.uniform(0.75, 1)
            sleep(max(answer.asked_seconds, backoff))
            attempt += 1
        return answer

    def _attempt(self, data: bytes, *, is_last: bool) -> Message | _Fault:
        deadline = monotonic() + self.timeout_seconds
        try:
            with httpx2.stream(
                "POST",
                self.url,
                content=data,
                headers=self._headers,
                timeout=self.timeout_seconds,
                proxy=self._proxy,
                trust_env=False,
                verify=_authorities(),
                follow_redirects=False,  # one would carry the key and the conversation to another host
            ) as response:
                chunks = _chunks(response, deadline)
                if response.status_code == 200:
                    kind = response.headers.get("Content-Type", "").lower()
                    return self._read(chunks, is_stream=kind.startswith("text/event-stream"))
                wait = _asked_seconds(response.headers)
                if response.status_code in _PASSING and not is_last and wait <= self.timeout_seconds:
                    return _Fault(f"the server answered {response.status_code}", wait)
                raise self._refusal(response.status_code, b"".join(chunks), wait)
        except httpx2.TimeoutException:  # not retried: the server is probably still at work
            message = f"{self.url} gave no whole reply in {self.timeout_seconds:g} s"
            raise Failed(
                "model_timeout", message, "allow a longer timeout, or use a smaller model."
            ) from None
        except httpx2.TransportError as error:
            if not is_last:
                return _Fault(visible_line(str(error)) or _BROKE_OFF)
            hint = "start the model server, and check the base URL."
            raise Failed("model_unreachable", f"{self.url}: {visible_line(str(error))}", hint) from None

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
            raise httpx2.ReadError(_BROKE_OFF)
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


def _authorities() -> ssl.SSLContext:
    """The system's, or those in SSL_CERT_FILE and SSL_CERT_DIR, which httpx ignores without `trust_env`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context


def _chunks(response: httpx2.Response, deadline: float) -> Iterator[bytes]:
    size = 0
    for chunk in response.iter_raw():
        if monotonic() > deadline:  # the socket's timeout only bounds each silence
            raise httpx2.ReadTimeout("the reply took too long")
        if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
            raise Failed("bad_reply", f"the reply is larger than {_MAX_REPLY_BYTES >> 20} MB")
        yield chunk


def _events(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event. These servers put it on one line.

    httpx's own reader drops the `error` field, which llama.cpp sends.
    """
    for line in _lines(chunks):
        name, _, data = line.strip().partition(b":")
        if name == b"error":  # a [DONE] may follow, and half a reply would pass for a whole one
            raise Failed("bad_reply", f"the reply is an error: {excerpt(data)}", "see the server's log.")
        if name == b"data" and data:
            yield data.strip()


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The last needs no line feed, unless the stream was cut in the middle of its data."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    name, _, data = rest.strip().partition(b":")
    if name != b"data" or data.strip() == b"[DONE]" or _is_json(data):
        yield rest


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True


def _asked_seconds(headers: httpx2.Headers) -> float:
    """Retry-After holds a number or a date. OpenAI and Azure also give it in milliseconds."""
    milliseconds, retry_after = headers.get("Retry-After-Ms", ""), headers.get("Retry-After", "")
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    if _NUMBER.fullmatch(retry_after):
        return float(retry_after)
    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time())
    except (ValueError, OverflowError):
        return 0


def _is_http(address: str) -> bool:
    """Raises for one that cannot be read."""
    httpx2.URL(address)  # it refuses what urlsplit strips, such as a line feed
    url = urllib.parse.urlsplit(address)
    return url.scheme in ("http", "https") and url.port != 0 and bool((url.hostname or "").encode("idna"))


def _address(base_url: str) -> urllib.parse.SplitResult:
    with suppress(ValueError, httpx2.InvalidURL):
        url = urllib.parse.urlsplit(base_url)
        if base_url.isascii() and url.username is None and _is_http(base_url):
            return url
    message = "the base URL must be an http or https address, with no credentials in it"
    raise Invalid("invalid_arguments", message, "for Ollama it is http://localhost:11434/v1.")


def _proxy_for(url: urllib.parse.SplitResult) -> str | None:
    """The environment's, but never for this machine. httpx would also try ALL_PROXY, and fail on SOCKS."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if (
        not proxy
        or url.hostname in ("localhost", "127.0.0.1", "::1")
        or urllib.request.proxy_bypass(url.netloc)
    ):
        return None
    address = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError, httpx2.InvalidURL):
        if _is_http(address):
            return address
    message = f"{url.scheme}_proxy must be an http or https address"
    raise Invalid("invalid_arguments", message, "correct it, or list the model's host in no_proxy.")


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
