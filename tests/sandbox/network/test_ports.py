"""Ports of the host's loopback, a port published to it, and what a network command is told."""

import glob
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest

from agentguard import Guard
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import approve, eventually, logged, need, populate, run, write

FREE = '[approvals]\nshell = "allow"\nunlisted = "allow"\nnetwork = "allow"\n'
CURL = '[commands.curl]\ndecision = "allow"\nany_args = true\n'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def database(monkeypatch):
    """The port of a real PostgreSQL, which does not run as root."""
    monkeypatch.setenv("PATH", ":".join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]]))
    need("initdb", "postgres", "psql", "pg_isready")
    user, port = {"user": "nobody"} if os.geteuid() == 0 else {}, free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, "nobody")
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **user}
        subprocess.run(["initdb", "-N", "-U", "shop", "-A", "trust", "-D", "data"], check=True, **options)
        argv = ["postgres", "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", ""]
        with subprocess.Popen(argv, **options) as server:
            while subprocess.run(
                ["pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "shop"]
            ).returncode:
                assert server.poll() is None
                time.sleep(0.05)
            yield port
            server.send_signal(2)


@pytest.mark.slow
def test_a_database_is_reached_at_a_listed_port_and_the_review_says_so(make_guard, database):
    query = f"psql -h localhost -p {database} -U shop -d postgres -Atc 'select 6 * 7'"
    assert subprocess.check_output(query, shell=True) == b"42\n"
    closed = run(make_guard(FREE), query)
    assert closed.data["exit_code"] == 2 and "`host_ports` under [network]" in closed.output
    guard = make_guard(f"{FREE}[network]\nhost_ports = [{database}]")
    assert run(guard, query).data["stdout"] == "42\n"
    job = guard.call("run_command", {"command": f"{query}; sleep 100", "background": True}).data["job"]
    assert run(guard, query).data["stdout"] == "42\n"
    while not guard.call("check_job", {"job": job, "wait_seconds": 0.05}).data["stdout"]:
        pass
    assert [(it["port"], it["allowed"]) for it in logged(guard, "network_connection")] == [
        (database, True)
    ] * 3
    write(guard, "a", "a")
    assert f"! a command connected to port {database} of this machine" in guard.diff()


def test_no_other_port_is_reached_and_large_transfers_are_whole(make_guard, ws):
    need("curl")
    populate(ws, {"big": os.urandom(5 << 20)})
    with web_server() as listed, web_server() as decoy:
        guard = make_guard(f"{FREE}{CURL}[network]\nhost_ports = [{listed.port}]")
        echo = "curl -s -H Expect: --data-binary @big http://127.0.0.1:{}/ | cmp - big"
        assert [run(guard, echo.format(it.port)).data["exit_code"] for it in (listed, decoy)] == [0, 1]
        assert (listed.connections, decoy.connections) == (1, 0)


def background(guard, command):
    return guard.call("run_command", {"command": command, "background": True}).data["job"]


def test_a_port_that_leaves_the_policy_is_reached_by_no_command_and_no_job(ws, tmp_path):
    need("curl")
    with web_server() as server, Guard(ws, policy := tmp_path / "ports.toml") as guard:
        policy.write_text(f'extends = ["dev"]\nnetwork.host_ports = [{server.port}]')
        fetch = f"curl -s http://127.0.0.1:{server.port}/"
        job = background(guard, f"until [ -e /tmp/go ]; do sleep 0.02; done; {fetch}")
        assert run(guard, fetch).data["exit_code"] == 0
        policy.write_text('extends = ["dev"]')
        after = run(guard, f"{fetch}; touch /tmp/go")
        guard.call("check_job", {"job": job, "wait_seconds": 60})
        assert server.connections == 1 and f"did not share the loopback of job {job}" in after.output
        assert [it["allowed"] for it in logged(guard, "network_connection")] == [True, False]


def test_a_command_keeps_the_hosts_ports_when_the_job_that_it_joined_ends(make_guard):
    need("curl")
    pages = {"/": b"running"}
    with web_server(pages) as server, ThreadPoolExecutor() as pool:
        python = "[commands.python3]\nany_args = true\n"
        guard = make_guard(f"{FREE}{CURL}{python}[network]\nhost_ports = [{server.port}]")
        background(guard, "python3 -c \"import socket; socket.create_server(('', 8000)).accept()\"")
        end_it = "while curl -s http://127.0.0.1:8000/; [ $? = 7 ]; do sleep 0.02; done"
        ask = f'while said=$(curl -s http://127.0.0.1:{server.port}/); [ "$said" = running ]; do :; done'
        command = pool.submit(run, guard, f"{end_it}; {ask}; echo $said")
        eventually(lambda: not guard.jobs())
        pages["/"] = b"ended"
        assert command.result().data["stdout"] == "ended\n"


@pytest.mark.sweep(2)
@pytest.mark.parametrize("event", ["discard", "rewind", "reject", "apply under a job"])
def test_the_review_names_a_reached_port_until_a_person_has_applied_all_that_came_of_it(make_guard, event):
    need("curl")
    with web_server() as server:
        guard = make_guard(f"{FREE}{CURL}[network]\nhost_ports = [{server.port}]")
        write(guard, "a", "a")
        job = background(guard, "sleep 100")  # it may hold a connection open
        run(guard, f"curl -s http://127.0.0.1:{server.port}/")
    {
        "discard": lambda: guard.call("discard_changes", {"path": "a"}),
        "rewind": lambda: guard.rewind(1),
        "reject": guard.reject,
        "apply under a job": lambda: approve(guard),
    }[event]()
    guard.call("check_job", {"job": job, "stop": True})
    write(guard, "b", "b")
    assert f"connected to port {server.port}" in guard.diff()
    approve(guard)
    write(guard, "c", "c")
    assert "connected to port" not in guard.diff()


def test_a_backend_that_cannot_carry_ports_says_so(make_guard):
    result = run(make_guard('sandbox.backend = "landlock"\nnetwork.host_ports = [5432]'), "true")
    assert "does not carry network.host_ports" in result.output


@pytest.mark.sweep(1)
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_the_person_opens_the_plans_app_on_a_published_port(guard, ws, monkeypatch, address):
    clear_proxies(monkeypatch)
    write(guard, "page", "planned")
    port = free_port()
    server = [sys.executable, "-m", "http.server", "-b", address, str(port)]
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    with subprocess.Popen([*AGENTGUARD, "-C", ws, "try", "--publish", str(port), "--", *server]) as tried:
        page = None
        while page is None and tried.poll() is None:
            with suppress(OSError):
                page = urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read()
            time.sleep(0.05)
        bound = [it.laddr.ip for it in psutil.Process(tried.pid).net_connections() if it.status == "LISTEN"]
        busy = agentguard("-C", ws, "try", "--publish", port, "--", "true")
        tried.send_signal(2)
    assert (page, bound) == (b"planned", ["127.0.0.1"])
    assert busy.exit_code == 1 and "Address already in use" in busy.output


def test_a_network_command_reaches_its_own_loopback_directly(make_guard, monkeypatch):
    clear_proxies(monkeypatch)
    source = """
import http.server, os, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request).start()
answer = urllib.request.urlopen(f"http://localhost:{server.server_port}/")
print(answer.status, os.environ["NODE_USE_ENV_PROXY"])
"""
    guard = make_guard(f"{FREE}[commands.python3]\nany_args = true\nnetwork = true\n")
    assert run(guard, ["python3", "-c", source]).data["stdout"] == "200 1\n"


def test_a_network_command_trusts_the_hosts_authorities(make_guard, tmp_path, monkeypatch):
    need("openssl", "curl")
    clear_proxies(monkeypatch)
    key, certificate = tmp_path / "key.pem", tmp_path / "authority.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*make, *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        policy = f'{FREE}{CURL}network = true\n[network]\nallow = ["{address}"]'
        codes = []
        for trusted in ("", str(certificate)):
            monkeypatch.setenv("CURL_CA_BUNDLE", trusted)
            codes.append(
                run(make_guard(policy, plan=f"p{len(codes)}"), f"curl -sI https://{address}/").data[
                    "exit_code"
                ]
            )
        server.shutdown()
    assert codes == [60, 0]


@pytest.mark.parametrize(("variable", "name"), [("SSL_CERT_FILE", "both.pem"), ("SSL_CERT_DIR", "")])
def test_only_the_certificates_of_the_hosts_authorities_are_seen(
    make_guard, tmp_path, monkeypatch, variable, name
):
    certificate, key = (
        f"-----BEGIN {it}-----\nAAAA\n-----END {it}-----\n" for it in ("CERTIFICATE", "X KEY")
    )
    (folder := tmp_path / "authorities").mkdir()
    populate(folder, {"both.pem": key + certificate, "key.pem": key})
    monkeypatch.setenv(variable, str(folder / name))
    guard = make_guard(f"{FREE}[commands.python3]\nany_args = true\nnetwork = true\n")
    source = f"import os; os.system('grep -rh . ${variable}')"
    assert run(guard, ["python3", "-c", source]).data["stdout"] == certificate
