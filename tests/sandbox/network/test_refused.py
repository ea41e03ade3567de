"""A refused host is shown to the person, who can allow it to what is running."""

import json
import socket
import threading
from types import SimpleNamespace

import pytest

from agentguard.core.policy import machine
from agentguard.core.run.hosts import HostQuestions
from agentguard.core.wrap.traffic import Traffic
from agentguard.integrations import clients
from tests.cli.conftest import project  # noqa: F401
from tests.cli.sessions import agentguard
from tests.cli.wrapped import no_keys, policy, running  # noqa: F401
from tests.sandbox.network.test_proxy import fetch
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import approve, eventually, logged, need, refused_with, run, session_of

# ruff: noqa: F811
CURL = "curl -s --noproxy ''"
WITH_NETWORK = '[commands.curl]\ndecision = "allow"\nany_args = true\nnetwork = true'


@pytest.fixture
def site(monkeypatch):
    need("curl")
    clear_proxies(monkeypatch)
    with web_server({"/": b"page\n"}) as server:
        server.host = f"127.0.0.1:{server.port}"
        yield server


def decide(guard, host, argv=("tool",), **options):
    """As the proxy would, with no connection."""
    guard.policy()
    questions = HostQuestions(session_of(guard), "call", "command", {}, may_ask=False, **options)
    return questions(host, threading.Event(), lambda: list(argv))


def test_a_running_client_reaches_a_host_from_the_moment_that_it_is_allowed(running, site, guard):
    client, get = running(), f"{CURL} http://{site.host}/"
    assert "policy always --host" in client.do(get) and site.connections == 0
    assert json.loads(agentguard("status", "--json").stdout) is None
    [refused] = json.loads(agentguard("policy", "always", "--json").stdout)["refused_hosts"]
    assert (refused["host"], refused["program"].split()[0], refused["barred"]) == (site.host, "curl", "")
    assert f"{site.host}  [default] curl" in agentguard("status").stdout
    assert session_of(guard).plan.exposure.taints() == []

    assert agentguard("policy", "always", "--host", site.host).exit_code == 0
    assert client.do(get) == "page\n" and guard.refused_hosts() == []
    assert session_of(guard).plan.exposure.taints()
    assert [it["added"] for it in logged(guard, "always_changed")] == [[f"host {site.host}"]]

    agentguard("policy", "always", "--forget", f"host {site.host}")
    assert "not listed" in client.do(get) and site.connections == 1


def test_a_running_job_does_too(make_guard, site):
    guard = make_guard(f'approvals.network = "allow"\n{WITH_NETWORK}')
    command = f"{CURL} --fail --retry 600 --retry-delay 1 --retry-all-errors http://{site.host}/"
    job = guard.call("run_command", {"command": command, "background": True}).data["job"]
    eventually(guard.refused_hosts)
    guard.allow_host(site.host)
    assert guard.call("check_job", {"job": job, "wait_seconds": 60}).data["stdout"] == "page\n"


def test_an_approved_actions_refusal_is_listed(make_guard, site):
    guard = make_guard(WITH_NETWORK)
    run(guard, f"{CURL} http://{site.host}/")
    approve(guard)
    assert [(it.host, it.program.split()[0]) for it in guard.refused_hosts()] == [(site.host, "curl")]
    assert make_guard(f'network.allow = ["{site.host}"]').refused_hosts() == []


def test_a_denied_network_binds_whatever_was_saved(make_guard):
    asking, denying = make_guard(), make_guard('approvals.network = "deny"')
    with refused_with("command_denied"):
        denying.allow_host("site.test")
    asking.allow_host("Site.Test.")
    assert decide(asking, "site.test:443") and not decide(asking, "site.test:22")
    assert not decide(denying, "site.test:443")
    assert [bool(it.barred) for it in asking.refused_hosts()] == [False, True]


def test_so_does_the_machines_list(make_guard, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "PATH", str(tmp_path / "machine.toml"))
    guard = make_guard()
    guard.allow_host("other.test")
    assert decide(guard, "other.test:443")
    (tmp_path / "machine.toml").write_text('network.allow = ["*.team.test"]')
    with refused_with("command_denied"):
        guard.allow_host("third.test")
    guard.allow_host("a.team.test")
    assert decide(guard, "a.team.test:443") and not decide(guard, "other.test:443")
    assert "machine.toml" in guard.refused_hosts()[0].barred


def test_a_yes_to_a_name_leads_a_client_to_no_private_address(make_guard, site, monkeypatch):
    real, host = socket.getaddrinfo, f"site.test:{site.port}"
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *more, **named: real("127.0.0.1", *more, **named))
    for toml, status in ((f'network.allow = ["{host}"]', 200), ("", 403)):
        guard = make_guard(toml)
        guard.allow_host(host)
        traffic = Traffic(SimpleNamespace(context=SimpleNamespace(session=session_of(guard), call="call")))
        proxy = traffic.proxy(SimpleNamespace(command="client", telemetry=()), None)
        with socket.create_server(("127.0.0.1", 0)) as listener, proxy(listener):
            assert fetch(listener.getsockname(), f"http://{host}/")[0] == status
    assert site.connections == 1


@pytest.mark.parametrize("text", ["", "*.site.test", "https://site.test", "site.test:0", "a\x1b[2J"])
def test_only_a_plain_host_can_be_allowed(guard, text):
    with refused_with("invalid_arguments"):
        guard.allow_host(text)
    assert guard.always_rules() == []


def test_what_a_program_calls_itself_is_masked_escaped_and_bounded(guard, project):
    token = "ghp_" + "a1B2" * 9
    for number in range(30):
        decide(guard, f"h{number}.test:443", ["tool\x1b[2J", token, "x" * 500])
    shown = agentguard("status").stdout
    assert shown.count(".test:443") == 20 and "h29" in shown
    assert token not in shown and "\x1b" not in shown and "x" * 100 not in shown


def test_a_clients_telemetry_is_neither_shown_nor_suggested(guard, project):
    hosts = ("play.googleapis.com", "site.test")
    for host in hosts:
        assert not decide(guard, f"{host}:443", telemetry=clients.telemetry("gemini"))
    assert [it.host for it in guard.refused_hosts()] == ["site.test:443"]

    def suggested_after(command):
        guard.record("tool_requested", call=command, tool="wrap", arguments={"command": command})
        for host in hosts:
            guard.record("network_connection", call=command, host=host, port=443, allowed=False)
        return [host for host in hosts if host in agentguard("policy", "suggest").stdout]

    assert suggested_after("gemini -p hello") == ["site.test"]
    assert suggested_after("bash") == list(hosts)
