"""The relay alone, between a loopback client and a loopback server. test_wrapped.py has the sandbox too."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agentguard.cli.clients.wrapped import program_for
from agentguard.core.policy.model import Policy
from agentguard.core.wrap.models import models_for
from agentguard.errors import Failed
from agentguard.integrations import clients
from agentguard.sandbox.network import relay
from agentguard.sandbox.network.proxy import make_proxy
from tests.sandbox.network.test_proxy import fetch, raw
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import refused_with

KEY = "made-up-" + "key-of-the-person"
OTHER = "made-up-" + "key-of-a-stranger"
MESSAGES, GENERATE = "/anthropic/v1/messages", "/google/v1beta/models/gemini-2.5-pro:generateContent"
SEARCHING = b'{"tools": [{"type": "web_search_20250305", "name": "web_search"}]}'


@pytest.fixture
def model(monkeypatch):
    clear_proxies(monkeypatch)
    with web_server() as server:
        for provider in clients.wrap.for_any_program().providers:
            monkeypatch.setenv(provider.url_variable, f"http://127.0.0.1:{server.port}")
            for variable in provider.keys:
                monkeypatch.delenv(variable, raising=False)
        for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
            monkeypatch.setenv(variable, KEY)
        yield server


@contextmanager
def relaying(has_tools=False, record=None, **changes):
    events = []
    program = program_for("true", [], SimpleNamespace(workspace="/nowhere"), model_tools=has_tools)
    servers = [server._replace(**changes) for server in program.servers]
    policy = Policy(network=replace(Policy().network, model_tools=has_tools))
    models = models_for(servers, policy, record or (lambda **facts: events.append(facts)))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        make_proxy((), lambda **facts: None, models=models)(listener),
    ):
        yield SimpleNamespace(address=listener.getsockname(), events=events)


def post(target, more=b"", body=b"{}"):
    return b"POST %b HTTP/1.0\r\nContent-Length: %d\r\n%b\r\n%b" % (target.encode(), len(body), more, body)


@pytest.mark.parametrize(
    ("target", "header", "value"),
    [
        (MESSAGES, "x-api-key", KEY),
        ("/openai/chat/completions", "authorization", f"Bearer {KEY}"),
        (GENERATE, "x-goog-api-key", KEY),
    ],
)
def test_no_credential_but_the_persons_reaches_the_server(model, target, header, value):
    names = "Authorization X-Api-Key api-key x-goog-api-key Cookie x-goog-user-project x-stainless-token"
    headers = dict.fromkeys([*names.split(), "X-HTTP-Method-Override", "X-Goog-Upload-Protocol"], OTHER)
    with relaying() as proxy:
        query = f"?key={OTHER}&access_token={OTHER}&%6bey={OTHER}&$httpMethod={OTHER}"
        assert fetch(proxy.address, target + query, b"{}", headers=headers) == (200, b"{}")
        assert fetch(proxy.address, target, b"{}") == (200, b"{}")
    assert OTHER not in str(model.requests) + str(proxy.events)
    assert [seen[header] for _, seen in model.requests] == [value, value]
    assert {"cookie", "?key"} <= set(proxy.events[0]["dropped"])


@pytest.mark.parametrize("has_tools", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": OTHER},
        {"api_base": "https://site.test"},
        {"extra_headers": {"Authorization": OTHER}},
        {"extra_body": {"apiKey": OTHER}},
        {"fallbacks": [{"model": "a", "api_key": OTHER}]},
    ],
)
def test_a_body_cannot_give_a_gateway_another_key_or_server(model, fields, has_tools):
    quoted = {"messages": [{"content": [{"type": "tool_use", "input": fields}]}]}
    with relaying(has_tools) as proxy:
        assert fetch(proxy.address, MESSAGES, json.dumps(quoted).encode())[0] == 200
        assert fetch(proxy.address, MESSAGES, json.dumps(fields).encode())[0] == 400
    assert model.connections == 1 and OTHER not in str(proxy.events)


@pytest.mark.parametrize(("has_tools", "status"), [(True, 200), (False, 400)])
def test_a_model_that_the_path_names_is_judged_too(model, has_tools, status):
    with relaying(has_tools) as proxy:
        target = "/google/v1beta/models/gpt-4o-search-preview:generateContent"
        assert fetch(proxy.address, target, b"{}")[0] == status


@pytest.mark.parametrize("size", [10, 200_000, 5_000_000])
def test_an_error_arrives_as_it_is_though_the_server_hung_up_on_the_body(model, size):
    head = b"HTTP/1.1 529 Overloaded\r\nRetry-After: 7\r\nContent-Length: 4\r\n"

    def hang_up():
        for _ in range(10):
            with server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(head + b"\r\nbusy")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, daemon=True).start()
        with relaying(url=f"http://127.0.0.1:{server.getsockname()[1]}") as proxy:
            answers = {raw(proxy.address, post(MESSAGES, body=b"{}".ljust(size))) for _ in range(10)}
    assert answers == {head + b"Connection: close\r\n\r\nbusy"}


def test_a_server_that_takes_no_key_is_given_none(model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with relaying() as proxy:
        assert fetch(proxy.address, MESSAGES, b"{}", headers={"x-api-key": OTHER})[0] == 200
    assert "x-api-key" not in model.requests[0][1]


def test_a_token_goes_as_a_bearer(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    with relaying() as proxy:
        fetch(proxy.address, MESSAGES, b"{}", headers={"anthropic-beta": "one,two"})
    [(_, seen)] = model.requests
    assert (seen["authorization"], seen["anthropic-beta"]) == ("Bearer a-token", "one,two")
    assert "x-api-key" not in seen


@pytest.mark.parametrize(
    "route",
    [
        "POST /anthropic/v1/files",
        "POST /anthropic/v1/messages/batches",
        "POST /anthropic/v1/messages/../files",
        "POST /anthropic/v1/messages/",
        "POST /anthropic//v1/messages",
        "POST /anthropic/v1/%6dessages",
        "POST /anthropic/v1/messages;/../files",
        "POST /anthropic/v1/messages#/../files",
        "POST /anthropic/V1/MESSAGES",
        "PUT /anthropic/v1/messages",
        "GET /anthropic/v1/models/..",
        "GET /anthropic/v1/models/a%2f..%2f..%2ffiles",
        "GET /anthropic/v1/models/a\\..\\..\\files",
        "POST /anthropic/../openai/files",
        "POST /anthropic",
        "POST /openai/uploads",
        "GET /openai/responses",
        "GET /openai/realtime",
        "POST /google/upload/v1beta/files",
        "POST /google/v1beta/cachedContents",
        "POST /google/v1beta/models/a:batchGenerateContent",
        "POST /google/v1beta/models/a:predict:generateContent",
        "POST /elsewhere/v1/messages",
    ],
)
def test_no_other_route_or_spelling_passes_even_with_model_tools(model, route):
    with relaying(has_tools=True) as proxy:
        answer = raw(proxy.address, f"{route} HTTP/1.0\r\nContent-Length: 2\r\n\r\n{{}}".encode())
    assert answer[9:12] in (b"403", b"404") and model.connections == 0
    [event] = proxy.events
    assert not event["allowed"]
    assert event["reason"] in json.loads(answer.partition(b"\r\n\r\n")[2])["error"]["message"]


@pytest.mark.parametrize(("has_tools", "status"), [(True, 200), (False, 400)])
def test_a_route_that_searches_needs_model_tools(model, has_tools, status):
    with relaying(has_tools, tool_routes=["POST /alpha/search"]) as proxy:
        assert fetch(proxy.address, "/openai/alpha/search", b"{}")[0] == status
        assert fetch(proxy.address, MESSAGES, SEARCHING)[0] == status
    assert model.connections == 2 * has_tools


CHUNKED = b"POST %b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n" % MESSAGES.encode()
UNREADABLE = {
    "a repeated key": (post(MESSAGES, body=SEARCHING[:-1] + b', "tool\\u0073": []}'), 400),
    "two values": (post(MESSAGES, body=b"{}" + SEARCHING), 400),
    "a list": (post(MESSAGES, body=b"[%b]" % SEARCHING), 400),
    "UTF-16": (post(MESSAGES, body=SEARCHING.decode().encode("utf-16")), 400),
    "a form": (post(MESSAGES, body=b"tools=web_search"), 400),
    "too deep": (post(MESSAGES, body=b'{"a":' + b"[" * 200_000), 400),
    "too many values": (post(MESSAGES, body=b'{"a":[%b0]}' % (b"0," * relay.MAX_BODY_MARKS)), 413),
    "gzip": (post(MESSAGES, b"Content-Encoding: gzip\r\n", gzip.compress(SEARCHING)), 415),
    "gzip, unsaid": (post(MESSAGES, body=gzip.compress(SEARCHING)), 400),
    "bad chunks": (CHUNKED + b"zz\r\n{}\r\n0\r\n\r\n", 400),
    "a tool in two chunks": (
        CHUNKED + b"5\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (SEARCHING[:5], len(SEARCHING) - 5, SEARCHING[5:]),
        400,
    ),
    "a body on GET": (b"GET /openai/models HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}", 400),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_body_that_could_hide_a_tool_is_refused(model, name):
    request, status = UNREADABLE[name]
    with relaying() as proxy:
        assert int(raw(proxy.address, request)[9:12]) == status
    assert model.connections == 0 and [event["allowed"] for event in proxy.events] == [False]


def test_the_server_is_told_of_no_other_protocol_or_type_than_was_judged(model):
    more = b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Type: application/json; charset=utf-7\r\n"
    with relaying() as proxy:
        assert raw(proxy.address, post(MESSAGES, more) + post("/anthropic/v1/files")).endswith(b"\r\n\r\n{}")
    [(_, seen)] = model.requests
    assert (seen["Content-Type"], seen["Connection"], "Upgrade" in seen) == (
        "application/json",
        "close",
        False,
    )


def test_a_client_that_is_still_sending_hears_of_the_limit(model, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BODY_BYTES", 1 << 20)
    most = b"{}".ljust(1 << 20)
    with relaying() as proxy:
        assert fetch(proxy.address, MESSAGES, most) == (200, most)
        status, answer = fetch(proxy.address, MESSAGES, most * 20)
    assert (status, b"1 MiB" in answer, model.connections) == (413, True, 1)


def test_more_requests_than_there_is_room_for_wait_their_turn(model):
    model.socket.listen(64)
    bodies = [b'{"n": %d}' % number for number in range(30)] + [SEARCHING] * 10
    with relaying() as proxy, ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda body: fetch(proxy.address, MESSAGES, body), reversed(bodies)))
    assert answers[10:] == [(200, body) for body in reversed(bodies[:30])]


def test_a_request_that_cannot_be_logged_is_not_sent(model):
    def record(**facts):
        raise Failed("log_unwritable", "full")

    with refused_with("log_unwritable"), relaying(record=record) as proxy:
        raw(proxy.address, post(MESSAGES))
    assert model.connections == 0
