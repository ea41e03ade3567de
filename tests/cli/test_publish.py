"""`jobs --publish`: from the person's loopback to a job's or a wrapped client's."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from agentguard.core.backend import PROXY_PORT
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.cli.wrapped import no_keys, policy, running  # noqa: F401
from tests.sandbox.network.test_ports import free_port
from tests.sandbox.servers import web_server
from tests.support import eventually, logged

# It speaks first, and then answers each line, as over a websocket.
SERVER = """
import socket, sys
address, port, name = sys.argv[1:]
family = socket.AF_INET6 if ":" in address else socket.AF_INET
with socket.create_server((address, int(port)), family=family) as server:
    while True:
        with server.accept()[0] as peer:
            peer.sendall(name.encode() + b"\\n")
            for line in peer.makefile("rb"):
                peer.sendall(line.upper())
"""


@pytest.fixture(autouse=True)
def server_file(project, monkeypatch):
    (project / "server.py").write_text(SERVER)
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")


@pytest.fixture
def publish():
    with ExitStack() as stack:

        def start(port, *flags):
            argv = [*AGENTGUARD, *flags, "jobs", "--publish", str(port)]
            process = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            assert f"http://127.0.0.1:{port}/" in process.stderr.readline()
            return process

        yield start


def job(guard, command):
    return guard.call("run_command", {"command": command, "background": True}).data["job"]


def serve(guard, port, name, address="127.0.0.1"):
    started = job(guard, ["python", "server.py", address, str(port), name])
    eventually(lambda: [it.ports for it in guard.jobs() if it.job == started] == [[port]])
    return started


def talk(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), 30) as peer:
        lines = peer.makefile("rb")
        heard = lines.readline()
        for word in (b"one\n", b"two\n") if heard else ():
            peer.sendall(word)
            heard += lines.readline()
        return heard.decode().split()
    return []


def test_a_port_follows_a_server_that_starts_later_and_again(make_guard, publish):
    guard, port, other = make_guard(policy="dev"), free_port(), free_port()
    first = serve(guard, other, "other")
    process = publish(port)
    assert str(other) in process.stderr.readline()
    assert talk(port) == [] == talk(other)

    second = serve(guard, port, "early")
    assert talk(port) == ["early", "ONE", "TWO"]
    assert [it["ports"] for it in json.loads(agentguard("jobs", "--json").stdout)] == [[other], [port]]
    assert f"listens on {port}" in agentguard("jobs").stdout

    for name in (first, second):  # so that the next has a new loopback
        guard.stop_job(name)
    serve(guard, port, "late", "::1")
    assert talk(port) == ["late", "ONE", "TWO"]

    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and talk(port) == []
    assert [(it["plan"], it["ports"]) for it in logged(guard, "ports_published")] == [("default", [port])]


def test_a_wrapped_clients_server_is_listed_and_published(running, guard, publish):  # noqa: F811
    client, port = running(), free_port()
    client.do(f"python server.py ::1 {port} wrapped & true")
    eventually(
        lambda: [(it.command, it.wrapped, it.ports) for it in guard.jobs()] == [("bash", True, [port])]
    )
    assert talk(port) == []
    publish(port)
    assert talk(port) == ["wrapped", "ONE", "TWO"]
    assert agentguard("jobs", "--publish", PROXY_PORT).exit_code == 2
    assert guard.stop_job(guard.jobs()[0].job).error.code == "invalid_arguments"
    client.end()
    assert guard.jobs() == [] == talk(port)


def test_a_carried_host_port_is_neither_listed_nor_led_to(make_guard, publish):
    plain = make_guard(policy="dev")
    with web_server() as database:
        guard = make_guard(f"network.host_ports = [{database.port}]", preset="dev")
        reach = f"import socket, time; socket.create_connection(('127.0.0.1', {database.port}))"
        carried = job(guard, ["python", "-c", f"{reach}; time.sleep(600)"])
        eventually(lambda: database.connections)
        assert [it.ports for it in guard.jobs()] == [[]]
    assert "host_ports" in agentguard("jobs", "--publish", database.port).output
    assert (
        "host_ports"
        in agentguard("--policy", guard.policy().files[-1], "try", "--publish", database.port, "true").output
    )

    guard.stop_job(carried)
    job(plain, "sleep 600")
    publish(database.port)
    job(guard, "sleep 600")
    before = len(logged(guard, "network_connection"))
    assert talk(database.port) == [] and len(logged(guard, "network_connection")) == before


def test_what_cannot_be_published_is_refused(make_guard, publish):
    def refusal(port, *flags):
        done = agentguard(*flags, "jobs", "--publish", port)
        assert done.exit_code
        return done.output

    port = free_port()
    assert "no job" in refusal(port)
    one, two = make_guard(policy="dev", plan="one"), make_guard(policy="dev", plan="two")
    serve(one, port, "first")
    assert "no job" in refusal(port, "--plan", "two")
    serve(two, port, "second")
    assert "several plans: one, two" in refusal(port)
    assert not logged(one, "ports_published")
    publish(port, "--plan", "two")
    assert talk(port)[0] == "second"
    assert "Address already in use" in refusal(port, "--plan", "one")
