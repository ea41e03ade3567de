"""What the machine's policy leaves to a wrapped program, and how its refusals name it."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from agentguard.cli.clients.wrapped import program_for
from agentguard.core.policy import machine
from agentguard.core.wrap.models import models_for
from agentguard.errors import Denied
from agentguard.guard import Guard
from agentguard.sandbox.network.proxy import make_proxy
from agentguard.sandbox.network.relay import Relay
from tests.sandbox.network.test_proxy import fetch
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import logged, need

WITH_MACHINE = """import runpy, sys
from agentguard.core.policy import machine
machine.PATH = sys.argv.pop(1)
runpy.run_module("agentguard", run_name="__main__")"""
ASK = "curl -s -d {} $ANTHROPIC_BASE_URL/v1/messages"
LISTING = 'network.allow = ["gateway.test", "*.team.test"]'


@pytest.fixture
def team(tmp_path, monkeypatch):
    """Where the machine's policy goes. It is not there yet."""
    clear_proxies(monkeypatch)
    for name in [it for it in os.environ if it.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(machine, "PATH", str(tmp_path / "machine.toml"))
    return tmp_path / "machine.toml"


@pytest.fixture
def wrap(ws, team, tmp_path):
    need("curl")

    def run(script, url="", toml=""):
        (tmp_path / "p.toml").write_text(f'extends = ["dev"]\n{toml}')
        options = ["-C", ws, "--policy", tmp_path / "p.toml"]
        argv = [sys.executable, "-c", WITH_MACHINE, team, *options, "wrap", "bash", "-c", script]
        env = os.environ | {"ANTHROPIC_BASE_URL": url}
        return subprocess.run(argv, env=env, input="", capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize(
    ("toml", "url", "is_allowed"),
    [
        ("", "https://other.test", True),
        ("limits.jobs = 1", "https://other.test", True),
        (LISTING, "", True),
        (LISTING, "https://API.anthropic.com:443/", True),
        (LISTING, "https://gateway.test/anthropic", True),
        (LISTING, "https://models.team.test", True),
        (LISTING, "https://other.test", False),
        (LISTING, "https://gateway.test:8443", False),
        (LISTING, "http://api.anthropic.com", False),
        (LISTING, "https://api.anthropic.com.other.test", False),
        (LISTING, "http://localhost:11434", False),
        (f"{LISTING}\nnetwork.host_ports = [11434]", "http://localhost:11434", True),
        ("network.allow = []", "https://other.test", False),
        ('approvals.network = "deny"', "", True),
        ('approvals.network = "deny"', "https://other.test", False),
        (f'approvals.network = "deny"\n{LISTING}', "https://gateway.test", True),
    ],
)
def test_a_base_url_is_the_makers_or_one_that_the_machine_lists(ws, team, monkeypatch, toml, url, is_allowed):
    team.write_text(toml)
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(variable, "made-up")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    servers = program_for("true", [], SimpleNamespace(workspace=str(ws)), model_tools=False).servers
    models = models_for(servers, Guard(ws, "dev").policy(), print)
    if is_allowed:
        Relay(models)  # which connects to nothing
    else:
        with pytest.raises(Denied, match=str(team)):
            Relay(models)


@pytest.mark.slow
def test_a_variable_reaches_no_host_that_the_machine_leaves_out(wrap, team, guard):
    with web_server() as model:
        where = f"127.0.0.1:{model.port}"
        assert wrap(ASK, f"http://{where}").stdout == "{}"
        team.write_text(LISTING)
        done = wrap(ASK, f"http://{where}", f'network.allow = ["{where}"]')
        assert (done.stdout, model.connections) == ("", 1) and done.returncode
        assert str(team) in done.stderr and "ANTHROPIC_BASE_URL" in done.stderr
        ending = logged(guard, "tool_completed")[-1]
        assert ending["status"] == "denied" and str(team) in str(ending)
        team.write_text(f'network.allow = ["{where}"]')
        assert wrap(ASK, f"http://{where}").stdout == "{}"


def test_the_machines_wildcard_leads_the_relay_to_no_inner_address(ws, team, monkeypatch):
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *more, **named: real("127.0.0.1", *more, **named))
    with web_server() as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://models.team.test:{model.port}")
        servers = program_for("true", [], SimpleNamespace(workspace=str(ws)), model_tools=False).servers
        for listed, status in (("models.team.test", 200), ("*.team.test", 403)):
            team.write_text(f'network.allow = ["{listed}:{model.port}"]')
            models = models_for(servers, Guard(ws, "dev").policy(), lambda **facts: None)
            with (
                socket.create_server(("127.0.0.1", 0)) as listener,
                make_proxy((), lambda **facts: None, models=models)(listener),
            ):
                assert fetch(listener.getsockname(), "/anthropic/v1/messages", b"{}")[0] == status
    assert model.connections == 1


@pytest.mark.sweep(1)
@pytest.mark.parametrize("toml", [LISTING, 'approvals.network = "deny"'])
def test_a_host_that_the_machine_closes_is_refused_in_its_name(wrap, team, toml):
    with web_server({"/": b"page"}) as site:
        where = f"127.0.0.1:{site.port}"
        attempt = f'curl -s --noproxy "" http://{where}/', "", f'network.allow = ["{where}"]'
        assert wrap(*attempt).stdout == "page"
        team.write_text(toml)
        done = wrap(*attempt)
    assert site.connections == 1 and str(team) in done.stdout
    [note] = [line for line in done.stderr.splitlines() if "Not reached" in line]
    assert where in note and str(team) in note


def test_the_machine_turns_model_tools_off_in_its_name(wrap, team):
    searching = """curl -s -d '{"tools": [{"type": "web_search"}]}' $ANTHROPIC_BASE_URL/v1/messages"""
    with web_server() as model:
        attempt = searching, f"http://127.0.0.1:{model.port}", "network.model_tools = true"
        wrap(*attempt)
        team.write_text(f'network.allow = ["127.0.0.1:{model.port}"]')
        done = wrap(*attempt)
    assert model.connections == 1 and str(team) in done.stdout and str(team) in done.stderr


@pytest.mark.slow
def test_a_stop_at_the_machines_limit_names_it(wrap, team):
    team.write_text("limits.disk_mb = 1")
    fill = "for n in $(seq 500); do head -c 900K /dev/zero >$n; done; sleep 20"
    assert f"disk_mb = 1 in the machine's policy ({team})" in wrap(fill).stderr
