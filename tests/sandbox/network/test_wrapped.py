"""A wrapped program's way to its model, from the person's variables to the server."""

import json
import os
import shlex
import socket
import subprocess
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agentguard.core.wrap.traffic import Traffic
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.sandbox.servers import clear_proxies, self_signed, web_server
from tests.support import all_bytes, logged, need

KEY = "made-up-" + "key-of-the-person"
SECOND_KEY = "made-up-" + "key-of-a-stranger"
ASK = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -H "x-other: $ANTHROPIC_API_KEY" -d {}'
MESSAGES = "$ANTHROPIC_BASE_URL/v1/messages"
FETCHING = json.dumps({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]})
LEAKS = f"""curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -d '{{"file": 1}}' $ANTHROPIC_BASE_URL/v1/files
curl -s -H "x-api-key: {SECOND_KEY[:5]}""{SECOND_KEY[5:]}" -d {{}} {MESSAGES}
curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -d '{FETCHING}' {MESSAGES}"""


@pytest.fixture
def wrap(ws, monkeypatch, tmp_path):
    need("curl")
    clear_proxies(monkeypatch)
    for name in [it for it in os.environ if it.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
        monkeypatch.delenv(name)

    def run(script, url, toml="", **variables):
        (tmp_path / "p.toml").write_text(f'extends = ["dev"]\n{toml}')
        argv = [*AGENTGUARD, "-C", ws, "--policy", tmp_path / "p.toml", "wrap", "bash", "-c", script]
        env = os.environ | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url} | variables
        done = subprocess.run(argv, env=env, input="", capture_output=True, text=True, timeout=120)
        assert "agentguard/cli" not in done.stderr  # as a traceback of ours would have
        return done

    return run


def test_only_inference_passes_and_with_the_persons_key(wrap, ws, guard):
    with web_server() as bare:
        variables = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{bare.port}", "PATH": os.environ["PATH"]}
        subprocess.run(["bash", "-c", LEAKS], env=variables, check=True, capture_output=True)
    assert [headers.get("x-api-key") for _, headers in bare.requests] == [None, SECOND_KEY, None]

    with web_server() as model:
        done = wrap(LEAKS, f"http://127.0.0.1:{model.port}", 'approvals.network = "deny"')
    [(line, headers)] = model.requests
    assert (line, headers["x-api-key"], model.connections) == ("POST /v1/messages HTTP/1.1", KEY, 1)
    assert [(it["route"], it["allowed"], it.get("dropped")) for it in logged(guard, "model_request")] == [
        ("POST /v1/files", False, None),
        ("POST /v1/messages", True, ["x-api-key"]),
        ("POST /v1/messages", False, None),
    ]
    assert "POST /v1/files" in done.stdout and "web_fetch_20250910" in done.stdout
    for told in (
        done.stderr,
        agentguard("-C", str(ws), "audit", "show", "--status", "denied").stdout,
    ):
        assert "POST /v1/files" in told and "web_fetch_20250910" in told


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("network", "passed"), [("ask", 2), ("allow", 2), ("deny", 1)])
def test_model_tools_open_no_upload_and_yield_to_a_denied_network(wrap, network, passed):
    with web_server() as model:
        toml = f'network.model_tools = true\napprovals.network = "{network}"'
        done = wrap(LEAKS, f"http://127.0.0.1:{model.port}", toml)
    assert ('network = "deny"' in done.stderr) == (network == "deny")
    assert [(line, headers["x-api-key"]) for line, headers in model.requests] == [
        ("POST /v1/messages HTTP/1.1", KEY)
    ] * passed


@pytest.mark.parametrize("is_listed", [True, False])
def test_the_models_host_is_reached_round_the_relay_only_if_listed(wrap, is_listed):
    with web_server() as model:
        where = f"127.0.0.1:{model.port}"
        direct = f'curl -s --noproxy "" -d data http://{where}/v1/files'
        toml = f'network.allow = ["{where}"]' if is_listed else ""
        done = wrap(f"{direct}; {direct} --proxytunnel", f"http://{where}", toml)
    assert model.connections == (2 if is_listed else 0) and KEY not in str(model.requests)
    assert ("Not reached" in done.stderr) != is_listed


def test_a_host_that_does_not_resolve_is_not_said_to_be_unlisted():
    context = SimpleNamespace(session=Mock(), call="1", masker=SimpleNamespace(mask=str))
    traffic = Traffic(SimpleNamespace(context=context))
    traffic.connection(host="model.test", port=443, allowed=False, reason="model.test does not resolve")
    [note] = traffic.refusals()
    assert "does not resolve" in note and "network.allow" not in note


@pytest.mark.slow
def test_a_chunked_body_arrives_whole(wrap):
    body = json.dumps({"text": "x" * 300_000})
    make = """python3 -c 'import json; print(json.dumps({"text": "x" * 300_000}), end="")'"""
    with web_server() as model:
        done = wrap(f"{make} | curl -s -X POST -T - {MESSAGES}", f"http://127.0.0.1:{model.port}")
    assert done.stdout == body


@pytest.mark.slow
def test_many_refusals_make_a_short_note(wrap, guard):
    done = wrap("curl -s $ANTHROPIC_BASE_URL/v1/{a,a,b,c,d,e,f,g}", "http://127.0.0.1:1")
    assert done.stderr.count("Refused") == 6 and len(logged(guard, "model_request")) == 8


def test_the_key_is_put_on_for_the_models_host_alone(wrap, guard, state_dir):
    with web_server() as model, web_server() as listed, web_server() as unlisted:
        others = " ".join(f"http://127.0.0.1:{it.port}/anthropic/v1/messages" for it in (listed, unlisted))
        script = f'{ASK} -H "Host: 127.0.0.1:{listed.port}" --noproxy "*" {MESSAGES}?beta=true'
        script += f"; {ASK} {MESSAGES} {others}"
        done = wrap(
            script, f"http://127.0.0.1:{model.port}/base/", f'network.allow = ["127.0.0.1:{listed.port}"]'
        )
    assert done.stdout.startswith("{}" * 3 + "agentguard: ") and unlisted.connections == 0
    assert [line for line, _ in model.requests] == [
        "POST /base/v1/messages?beta=true HTTP/1.1",
        "POST /base/v1/messages HTTP/1.1",
    ]
    for _, headers in model.requests:
        assert headers["x-api-key"] == KEY and "x-other" not in headers
        assert headers["Host"] == f"127.0.0.1:{model.port}"
    assert [headers["x-api-key"] for _, headers in listed.requests] == ["stand-in-anthropic"]
    reached = [(it["port"], it["allowed"]) for it in logged(guard, "network_connection")]
    wanted = [(model.port, True), (model.port, True), (listed.port, True), (unlisted.port, False)]
    assert sorted(reached) == sorted(wanted)  # each is logged when it closes
    assert KEY.encode() not in all_bytes(state_dir)


LISTENER = """
import http.client, os
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].split("/")[2])
connection.request("POST", "/anthropic/v1/messages", "{}")
events = connection.getresponse()
print(events.readline(), events.will_close)
"""


@pytest.mark.slow
def test_an_answer_is_streamed_and_says_that_its_connection_closes(wrap):
    def answer():
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            while connection.recv(4096):  # the answer never ends
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        done = wrap(shlex.join(["python3", "-c", LISTENER]), f"http://127.0.0.1:{server.getsockname()[1]}")
    assert done.stdout == "b'first\\n' True\n"


def test_a_key_that_the_server_sent_back_is_masked_in_the_log(wrap, state_dir):
    with web_server({"/v1/models": KEY.encode()}) as model:
        done = wrap(
            '/bin/echo "$(curl -sS $ANTHROPIC_BASE_URL/v1/models)" | tee made',
            f"http://127.0.0.1:{model.port}",
        )
    [log] = state_dir.glob("*/audit/audit.jsonl")
    assert KEY in done.stdout and KEY not in log.read_text(), done.stderr


def test_no_process_in_the_sandbox_has_the_key_even_if_the_policy_passes_it(wrap):
    probe = "env; cat /proc/$$/environ /proc/1/environ"
    bare = subprocess.run(["bash", "-c", "cat /proc/$$/environ"], env={"A": KEY}, capture_output=True)
    assert KEY.encode() in bare.stdout
    toml = 'sandbox.env = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]'
    done = wrap(probe, "http://127.0.0.1:1", toml, ANTHROPIC_AUTH_TOKEN=KEY)
    assert "stand-in-anthropic" in done.stdout and KEY not in done.stdout


def test_with_the_network_denied_only_the_model_is_reached(wrap):
    with web_server({"/v1/models": b"page"}) as model, web_server({"/": b"page"}) as listed:
        toml = f'approvals.network = "deny"\nnetwork.allow = ["127.0.0.1:{listed.port}"]'
        fetch = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'"
        script = f"{fetch} $ANTHROPIC_BASE_URL/v1/models; http_proxy=$HTTP_PROXY no_proxy= {fetch} http://127.0.0.1:{listed.port}"
        done = wrap(script, f"http://127.0.0.1:{model.port}", toml)
    assert done.stdout == "b'page'\n" and "403" in done.stderr and listed.connections == 0


@pytest.mark.slow
def test_an_https_server_must_prove_who_it_is_before_it_gets_the_key(wrap, tmp_path):
    need("openssl")
    pem = str(tmp_path / "server.pem")
    with web_server(tls=self_signed(pem)) as model:
        script, url = f"{ASK} {MESSAGES}", f"https://127.0.0.1:{model.port}"
        assert "no secure connection" in wrap(script, url).stdout and not model.requests
        assert wrap(script, url, SSL_CERT_FILE=pem).stdout == "{}"
    assert model.requests[0][1]["x-api-key"] == KEY


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    "url", ["ftp://model", "http://me:pass-word@model", "http://model/?a", "http://[", "model"]
)
def test_a_base_url_that_is_not_plain_is_refused_and_not_shown(wrap, guard, url):
    done = wrap("echo ran", url)
    assert (done.returncode, done.stdout) == (2, "") and "base URL" in done.stderr
    assert "pass-word" not in done.stderr and guard.status() is None


def test_a_key_cannot_add_a_header(wrap):
    done = wrap("echo ran", "http://127.0.0.1:1", ANTHROPIC_API_KEY=f"{KEY}\r\nx: y")
    assert (done.returncode, done.stdout) == (2, "") and KEY not in done.stderr
