"""Which requests reach a model's server, and in what form. Decisions only: nothing here connects.

A request is built anew from what is known to be harmless, so that nothing passes for being unknown.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

import h11

from agentguard.core.wrap.given import ModelServer
from agentguard.core.wrap.models import Models
from agentguard.errors import GuardError
from agentguard.sandbox.network.apis import APIS
from agentguard.sandbox.network.bodies import parse_strictly, redirecting_field
from agentguard.sandbox.network.dialling import Destination
from agentguard.sandbox.network.model_tools import network_use
from agentguard.sandbox.network.peer import OF_ONE_HOP, Headers, HttpRefusal
from agentguard.sandbox.network.servers import Server, checked

MAX_BODY_BYTES = 64 << 20
MAX_BODY_MARKS = 2_000_000  # each is about a token, so no model takes as many
_PLAIN_HEADERS = ("accept", "accept-encoding", "accept-language", "user-agent", "sec-fetch-mode")
_WRITTEN_ANEW = OF_ONE_HOP | {b"host", b"content-length", b"transfer-encoding", b"content-type"}
_CREDENTIAL = re.compile("authoriz|api-?key|token|cookie|secret")  # whatever pattern has the header's name
_NAME = "[A-Za-z0-9][A-Za-z0-9._-]*"  # what `*` stands for in a route: no escape, separator or `..`
_LONGEST_SHOWN, _MOST_DROPPED = 200, 20
T = TypeVar("T")


class Asked(NamedTuple):
    request: h11.Request
    server: Server | None
    path: str  # beneath the server's base URL
    query: str

    @property
    def route(self) -> str:
        return f"{self.request.method.decode()} {self.path}"

    @property
    def shown(self) -> str:
        return self.route[:_LONGEST_SHOWN]

    def facts(self) -> dict[str, object]:
        """For the log. The query is left out, since a key can be there."""
        host, port, _ = self.server.destination if self.server else ("", 0, "")
        return {"host": host, "port": port, "route": self.shown}


class Passed(NamedTuple):
    destination: Destination
    public_only: bool
    target: str
    headers: Headers
    body: bytearray
    dropped: list[str]  # the names of headers, and of parameters after a `?`
    credential: Mapping[str, str]  # among the headers
    model: str  # that it asks for, if it names one


class Relay:
    def __init__(self, models: Models) -> None:
        self._servers = {server.name: checked(server, models.limit) for server in models.servers}
        self._tools_off = models.tools_off
        self.record, self.sending = models.record, models.sending

    def asked(self, request: h11.Request, target: str) -> Asked:
        """`target` is on the proxy's own address, and starts with the server's name."""
        path, _, query = target.partition("?")
        name, _, rest = path[1:].partition("/")
        server = self._servers.get(name)
        return Asked(request, server, f"/{rest}" if server else path, query)

    async def judge(self, asked: Asked, chunks: AsyncIterable[bytes]) -> Passed:
        if asked.server is None:
            addresses = ", ".join(server.given.address for server in self._servers.values())
            raise HttpRefusal(404, f"no model is at this address. Use {addresses}")
        server = asked.server.given
        self._check_route(server, asked.route)
        body = await _read(asked.request, chunks)
        headers, dropped_headers = _headers(server, asked.request)
        model = ""
        if asked.request.method == b"POST":
            model = _model(self._checked_body(server, asked.path, body), asked.path)
            # Under another type or character set, the server would read other fields than were judged.
            headers += [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        elif body:
            raise HttpRefusal(400, "only POST takes a body. Send the request without one")
        credential = await _aside(server.credential.headers) if server.credential else _key_header(server)
        headers = _with_own(headers, {**server.added_headers, **credential})
        query, dropped_parameters = _query(server, asked.query)
        dropped = [name[:_LONGEST_SHOWN] for name in (*dropped_headers, *dropped_parameters)]
        target = asked.server.prefix + asked.path + query
        return Passed(
            destination=asked.server.destination,
            public_only=asked.server.public_only,
            target=target,
            headers=headers,
            body=body,
            dropped=dropped[:_MOST_DROPPED],
            credential=credential,
            model=model,
        )

    async def check_answer(self, asked: Asked, passed: Passed, status: int) -> None:
        """The client cannot renew a stand-in. So it is done here, and the client is told to try again."""
        credential = asked.server and asked.server.given.credential
        if status != 401 or not credential:
            return
        if await _aside(lambda: credential.renew(passed.credential)):
            raise HttpRefusal(503, "your credential has just been renewed. Send the request again")
        raise HttpRefusal(400, f"the server refuses your credential: {credential.remedy}")

    def _check_route(self, server: ModelServer, route: str) -> None:
        if _is_among(route, server.tool_routes):
            if self._tools_off:
                raise HttpRefusal(400, f"this route has the provider use the network, and {self._tools_off}")
        elif not _is_among(route, server.routes):
            reason = "this route is not one that the client needs, and others can carry data away"
            raise HttpRefusal(403, f"{reason}. Allowed are {', '.join(server.routes)}")

    def _checked_body(self, server: ModelServer, path: str, body: bytearray) -> Mapping[str, object]:
        # Parsing takes the host's memory by the value, and no limit of the sandbox covers that.
        if sum(map(body.count, (b",", b"[", b"{"))) > MAX_BODY_MARKS:
            reason = f"the body has over {MAX_BODY_MARKS:,} commas and opening brackets"
            raise HttpRefusal(413, f"{reason}. Send a shorter conversation")
        try:
            request = parse_strictly(body)
        except ValueError as error:
            reason = f"the body cannot be checked: {error}"
            raise HttpRefusal(400, f"{reason}. Send one JSON object in UTF-8, with each key once") from None
        if field := redirecting_field(request):
            raise HttpRefusal(400, f"the field {field} could choose another key or server. Leave it out")
        if self._tools_off and (use := network_use(APIS[server.api], request, path)):
            raise HttpRefusal(400, f"{use} could have the provider use the network, and {self._tools_off}")
        return request


def _model(request: Mapping[str, object], path: str) -> str:
    """Google's API has it in the path."""
    in_path = re.search(f"/models/({_NAME}):", path)
    model = in_path[1] if in_path else request.get("model")
    return model[:_LONGEST_SHOWN] if isinstance(model, str) else ""


def error_for(route: str, refusal: HttpRefusal) -> tuple[str, bytes]:
    """A content type and a body. The clients of all three APIs show `error.message`."""
    kind = "api_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"type": kind, "message": f"agentguard: {route}: {refusal.reason}."}
    return "application/json", json.dumps({"type": "error", "error": error}).encode()


def _is_among(route: str, patterns: Iterable[str]) -> bool:
    """The path is taken as it was written, so no other spelling of it passes."""
    return any(re.fullmatch(re.escape(pattern).replace(r"\*", _NAME), route) for pattern in patterns)


async def _read(request: h11.Request, chunks: AsyncIterable[bytes]) -> bytearray:
    if any(name == b"content-encoding" and value != b"identity" for name, value in request.headers):
        raise HttpRefusal(415, "a compressed body cannot be checked. Send it with no Content-Encoding")
    body = bytearray()
    try:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                reason = f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB"
                raise HttpRefusal(413, f"{reason}. Send fewer or smaller files, or a shorter conversation")
    except h11.RemoteProtocolError:
        raise HttpRefusal(400, "the body is cut short, or its chunks are malformed. Send it again") from None
    return body


def _headers(server: ModelServer, request: h11.Request) -> tuple[Headers, list[str]]:
    """Those that go out, of which none is a credential; and the names of the others."""
    patterns = (*_PLAIN_HEADERS, *APIS[server.api].headers, *server.headers)
    kept, dropped = [], []
    for name, value in request.headers:
        text = name.decode()
        if not _CREDENTIAL.search(text) and any(fnmatchcase(text, pattern) for pattern in patterns):
            kept.append((name, value))
        elif name not in _WRITTEN_ANEW and value.removeprefix(b"Bearer ") != server.stand_in.encode():
            dropped.append(text)
    return kept, dropped


def _key_header(server: ModelServer) -> dict[str, str]:
    scheme = "Bearer " if server.key_header == "authorization" else ""
    return {server.key_header: scheme + server.key.strip()} if server.key.strip() else {}


def _with_own(headers: Headers, given: Mapping[str, str]) -> Headers:
    """The person's replace the client's of the same name."""
    own = {name.lower().encode(): value.strip().encode() for name, value in given.items()}
    own = {name: value for name, value in own.items() if name not in _WRITTEN_ANEW}
    return [*((name, value) for name, value in headers if name not in own), *own.items()]


async def _aside(work: Callable[[], T]) -> T:
    """In a thread, since it may wait for a program."""
    try:
        return await asyncio.to_thread(work)
    except GuardError as error:
        raise HttpRefusal(400, f"{error.message}: {error.hint.removesuffix('.')}") from None


def _query(server: ModelServer, query: str) -> tuple[str, list[str]]:
    """Google's API takes a key, another method and a request's own fields from the query."""
    known, parameters = APIS[server.api].parameters, parse_qsl(query, keep_blank_values=True)
    kept = [(name, value) for name, value in parameters if name in known]
    kept += server.added_query.items()
    dropped = [f"?{name}" for name, _ in parameters if name not in known]
    return f"?{urlencode(kept)}" if kept else "", dropped
