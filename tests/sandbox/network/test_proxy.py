import base64
import http.client
import os
import socket
import threading
from contextlib import contextmanager, suppress

import psutil
import pytest

from agentguard.errors import Failed
from agentguard.sandbox.network import dialling, peer, proxy
from agentguard.sandbox.network.proxy import make_proxy
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import eventually, refused_with

POST = b"POST http://site.test:PORT/ HTTP/1.1\r\nHost: site.test\r\n"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Every name is this machine's loopback, and no real resolver is asked."""
    clear_proxies(monkeypatch)
    asked, real = [], socket.getaddrinfo

    def resolve(host, *arguments, **options):
        if host != "127.0.0.1":
            asked.append(host)
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


@pytest.fixture
def site():
    with web_server({"/page": b"hello"}) as server:
        yield server


@contextmanager
def serving(*allow, record=None):
    records = []
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        make_proxy(allow, record or (lambda **fields: records.append(fields)))(listener),
    ):
        yield listener.getsockname(), records


def fetch(address, url, body=None, tunnel=None, headers=None):
    client = http.client.HTTPConnection(*address, timeout=10)
    try:
        if tunnel:
            client.set_tunnel(*tunnel)
        client.request("POST" if body else "GET", url, body, headers or {})
        response = client.getresponse()
        return response.status, response.read()
    finally:
        client.close()


def raw(address, request):
    with socket.create_connection(address, 10) as client, suppress(ConnectionError):
        client.sendall(request)
        return client.makefile("rb").read()
    return b""


def test_plain_http_reaches_a_listed_host_under_its_own_name(site, lookups):
    with serving(f"site.test:{site.port}") as (address, records):
        headers = {"Host": "other.test", "Proxy-Authorization": "x"}
        assert fetch(address, f"http://SITE.test.:{site.port}/page", headers=headers) == (200, b"hello")
    ((line, seen),) = site.requests
    assert (line, seen["Host"]) == ("GET /page HTTP/1.1", f"site.test:{site.port}")
    assert "Proxy-Authorization" not in seen
    assert lookups == ["site.test"]
    assert [(r["host"], r["port"], r["allowed"]) for r in records] == [("site.test", site.port, True)]


@pytest.mark.parametrize("tunnelled", [False, True])
def test_large_bodies_pass_both_ways_and_are_counted(site, tunnelled):
    body, place = os.urandom(3 << 20), ("127.0.0.1", site.port)
    url = "/echo" if tunnelled else f"http://127.0.0.1:{site.port}/echo"
    with serving(f"127.0.0.1:{site.port}") as (address, records):
        assert fetch(address, url, body, place if tunnelled else None) == (200, body)
    assert all(len(body) < records[0][way] < len(body) + 500 for way in ("sent", "received"))


def test_an_unlisted_host_is_neither_looked_up_nor_dialled(site, lookups):
    with serving("site.test:443") as (address, records):
        status, text = fetch(address, f"http://site.test:{site.port}/page")
        assert (status, b"network.allow" in text) == (403, True)
        assert raw(address, b"CONNECT 127.0.0.1:%d HTTP/1.0\r\n\r\n" % site.port).startswith(b"HTTP/1.1 403")
    assert (site.connections, lookups) == (0, [])
    assert [(record["host"], record["allowed"]) for record in records] == [
        ("site.test", False),
        ("127.0.0.1", False),
    ]


def test_a_wildcard_does_not_reach_an_inner_address(site, monkeypatch):
    with serving(f"*.site.test:{site.port}") as (address, _):
        assert fetch(address, f"http://a.site.test:{site.port}/page")[0] == 403
        assert site.connections == 0
        monkeypatch.setattr(dialling, "is_public", lambda address: True)
        assert fetch(address, f"http://a.site.test:{site.port}/page")[0] == 200


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01\r\n\r\n", b"400"),
        (b"GET /page HTTP/1.0\r\n\r\n", b"400"),
        (b"CONNECT site.test HTTP/1.0\r\n\r\n", b"400"),
        (b"GET http://site.test:PORT@other.test/ HTTP/1.0\r\n\r\n", b"400"),
        (b"GET http://site.test:PORT/ HTTP/1.1\r\nHost: a\r\nA: b\nHost: other.test\r\n\r\n", b"400"),
        (POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n", b"400"),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", b"400"),
        (POST + b"Content-Length: 1\r\nContent-Length: 9\r\n\r\n", b"400"),
        (b"GET http://site.test:PORT/ HTTP/1.1\r\nA: " + b"a" * peer.MAX_HEAD_BYTES, b"431"),
    ],
    ids=range(9),
)
def test_a_malformed_request_is_refused_and_recorded(site, request_, status):
    with serving(f"site.test:{site.port}") as (address, records):
        assert raw(address, request_.replace(b"PORT", b"%d" % site.port))[9:12] == status
    assert (site.connections, [record["allowed"] for record in records]) == (0, [False])


def test_a_listed_host_that_is_down_is_a_502():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{closed.getsockname()[1]}"
        with serving(where) as (address, records):
            assert fetch(address, f"http://{where}/")[0] == 502
    assert "cannot reach" in records[0]["reason"]


def test_an_upstream_proxy_carries_both_kinds_with_its_login(site, monkeypatch, lookups):
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{site.port}")
    with serving("far.test", "closed.test") as (address, _):
        assert fetch(address, "http://far.test/x?y", b"plain") == (200, b"plain")
        assert fetch(address, "/page", tunnel=("far.test", 443)) == (200, b"hello")
        assert fetch(address, "http://unlisted.test/")[0] == 403
        assert b"answered 407" in raw(address, b"CONNECT closed.test:443 HTTP/1.0\r\n\r\n")
    lines = [line for line, _ in site.requests]
    assert lines[:2] == ["POST http://far.test/x?y HTTP/1.1", "CONNECT far.test:443 HTTP/1.1"]
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert [headers.get("Proxy-Authorization") for _, headers in site.requests] == [login, login, None, login]
    assert lookups == []


def test_a_second_request_cannot_ride_on_the_first(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{upstream.getsockname()[1]}")
        with serving("far.test") as (address, _), socket.create_connection(address, 10) as client:
            for host in (b"far.test", b"unlisted.test"):
                client.sendall(b"GET http://%b/ HTTP/1.1\r\nHost: %b\r\n\r\n" % (host, host))
            client.shutdown(socket.SHUT_WR)
            with upstream.accept()[0] as connection:
                arrived = connection.makefile("rb").read()
    assert b"far.test" in arrived
    assert b"unlisted" not in arrived


@contextmanager
def answering(answer, after):
    """A server for one connection, which answers once what has arrived ends with `after`."""
    arrived = bytearray()

    def serve():
        with server.accept()[0] as connection:
            while not arrived.endswith(after) and (data := connection.recv(4096)):
                arrived.extend(data)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", arrived


def test_a_chunked_body_is_carried_after_the_go_ahead_and_without_its_trailers():
    with (
        answering(b"HTTP/1.0 200 OK\r\n\r\nuntil the end", after=b"0\r\n\r\n") as (where, arrived),
        serving(where) as (address, _),
        socket.create_connection(address, 10) as client,
    ):
        head = f"POST http://{where}/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n"
        client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 100 ")
        client.sendall(b"3;note\r\nabc\r\n0\r\nHost: other.test\r\n\r\n")
        response = http.client.HTTPResponse(client)
        response.begin()
        assert response.read() == b"until the end"
    assert arrived.endswith(b"chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n")


def test_an_answer_that_is_cut_short_does_not_look_whole():
    cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"
    with (
        answering(cut, after=b"\r\n\r\n") as (where, _),
        serving(where) as (address, records),
        pytest.raises((http.client.IncompleteRead, ConnectionError)),
    ):
        fetch(address, f"http://{where}/")
    assert records[0]["reason"] == "the connection broke"


@pytest.mark.parametrize("answer", [b"", b"not HTTP\r\n\r\n", b"HTTP/1.1 101 Up\r\nUpgrade: x\r\n\r\n"])
def test_a_server_that_leaves_http_is_a_502(answer):
    with answering(answer, after=b"\r\n\r\n") as (where, arrived), serving(where) as (address, _):
        assert fetch(address, f"http://{where}/", headers={"Upgrade": "x", "Connection": "upgrade"})[0] == 502
    assert b"upgrade" not in arrived.lower()


def test_a_tunnel_loses_nothing_that_either_side_sent_early(monkeypatch):
    with answering(b"HTTP/1.1 200 OK\r\n\r\ngreeting", after=b"\r\n\r\n") as (upstream, _):
        monkeypatch.setenv("https_proxy", upstream)
        with serving("far.test") as (address, _):
            assert raw(address, b"CONNECT far.test:443 HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\ngreeting")
    with answering(b"pong", after=b"ping") as (where, _), serving(where) as (address, _):
        assert raw(address, f"CONNECT {where} HTTP/1.0\r\n\r\nping".encode()).endswith(b"\r\n\r\npong")


def test_no_proxy_goes_round_the_upstream(site, monkeypatch):
    with web_server() as upstream:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{upstream.port}")
        monkeypatch.setenv("NO_PROXY", ".test")
        with serving(f"site.test:{site.port}") as (address, _):
            assert fetch(address, f"http://site.test:{site.port}/page") == (200, b"hello")
    assert upstream.connections == 0


def test_the_upstream_is_never_asked_to_repeat_its_login(site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:word@127.0.0.1:{site.port}")
    with serving("far.test") as (address, _):
        answer = raw(address, b"TRACE http://far.test/ HTTP/1.0\r\nMax-Forwards: 0\r\n\r\n")
    assert (answer.split()[1], site.connections) == (b"400", 0)


@pytest.mark.parametrize("value", ["socks5://me:word@127.0.0.1:1", "http://me:word@two..dots.test"])
def test_an_upstream_that_cannot_be_used_is_an_error_that_shows_no_password(monkeypatch, value):
    monkeypatch.setenv("https_proxy", value)
    with pytest.raises(Failed, match="HTTPS_PROXY") as caught, serving():
        pass
    assert "word" not in str(caught.value)


def test_connections_are_bounded_and_end_with_the_command(site, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 3)
    before = threading.active_count(), psutil.Process().num_fds()
    with serving(f"127.0.0.1:{site.port}") as (address, records):
        clients = [socket.create_connection(address, 10) for _ in range(6)]
        for client in clients:
            client.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.0\r\n\r\n" % site.port)
        assert all(b" 200 " in client.recv(100) for client in clients[:3])
    assert [client.recv(100) for client in clients[:3]] == [b""] * 3
    assert len(records) == 3
    for client in clients:
        client.close()
    eventually(lambda: threading.active_count() <= before[0] and psutil.Process().num_fds() <= before[1])


def test_a_log_that_cannot_be_written_fails_the_command(site):
    def record(**fields):
        raise Failed("log_unwritable", "full")

    with (
        refused_with("log_unwritable"),
        serving(f"127.0.0.1:{site.port}", record=record) as (address, _),
    ):
        fetch(address, f"http://127.0.0.1:{site.port}/page")
