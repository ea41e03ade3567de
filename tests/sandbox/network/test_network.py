"""Real clients in the sandbox, through the proxy, to servers on the host's loopback."""

import io
import subprocess
import sys
import zipfile

import pytest

from agentguard import Guard
from agentguard.core.log.read import events
from tests.sandbox.servers import clear_proxies, web_server
from tests.support import populate, snapshot

WHEEL = "sample-1.0-py3-none-any.whl"
PROBE = """
import socket, sys, urllib.request
def attempt(way):
    try:
        way()
        print("reached")
    except OSError:
        print("refused")
attempt(lambda: urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/", timeout=5))
attempt(lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5))
"""


def wheel():
    files = {
        "sample.py": "VALUE = 42\n",
        "sample-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
        "sample-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "sample-1.0.dist-info/RECORD": "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


@pytest.fixture
def servers(monkeypatch):
    clear_proxies(monkeypatch)
    pages = {"/simple/sample/": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(), f"/{WHEEL}": wheel()}
    with web_server(pages) as index, web_server(pages) as unlisted:
        yield index, unlisted


def connections(state_dir):
    (folder,) = state_dir.glob("*/audit")
    return [event for event in events(str(folder)) if event["event"] == "network_connection"]


@pytest.mark.slow
def test_pip_installs_from_a_listed_index_into_the_plan(ws, tmp_path, state_dir, servers):
    index, unlisted = servers
    subprocess.run([sys.executable, "-m", "venv", ws / ".venv"], check=True)
    policy = f'extends = ["install"]\n[network]\nallow = ["127.0.0.1:{index.port}"]\n'
    populate(tmp_path, {"policy.toml": policy})
    before = snapshot(ws)
    command = (
        f"pip install --retries 0 --index-url http://127.0.0.1:{index.port}/simple"
        f" --extra-index-url http://127.0.0.1:{unlisted.port}/simple sample"
    )
    with Guard(ws, str(tmp_path / "policy.toml")) as guard:
        waiting = guard.call("run_command", {"command": command})
        assert (waiting.status, len(waiting.plan.actions), index.connections) == ("pending", 1, 0)
        approved = guard.approve(waiting.plan.digest)
        plan = guard.status()
        assert plan, approved.output
        assert any(change.path.endswith("site-packages/sample.py") for change in plan.changes)
        assert (plan.actions, snapshot(ws)) == ([], before)
        assert guard.approve(plan.digest).status == "ok"
    assert (
        subprocess.check_output([ws / ".venv/bin/python", "-c", "import sample; print(sample.VALUE)"])
        == b"42\n"
    )
    assert [line.split()[1] for line, _ in index.requests] == ["/simple/sample/", f"/{WHEEL}"]
    assert unlisted.connections == 0
    logged = connections(state_dir)
    assert {(event["port"], event["allowed"]) for event in logged} == {
        (index.port, True),
        (unlisted.port, False),
    }
    assert max(event["received"] for event in logged) > len(wheel())


def test_the_proxy_is_the_only_way_out(make_guard, ws, servers):
    index, unlisted = servers
    populate(ws, {"probe.py": PROBE})
    bare = subprocess.check_output([sys.executable, ws / "probe.py", str(index.port)], text=True)
    assert bare.split() == ["reached", "reached"]

    def probe(server, network):
        rule = f'[commands.python3]\ndecision = "allow"\nany_args = true\nnetwork = {network}\n'
        listed = f'[approvals]\nnetwork = "allow"\n[network]\nallow = ["127.0.0.1:{index.port}"]\n'
        # A plan each, since a plan that has used the network must ask before it does so again.
        guard = make_guard(listed + rule, plan=f"{network}-{server.port}")
        result = guard.call("run_command", {"command": f"python3 probe.py {server.port}"})
        return result.data["stdout"].split()

    assert probe(index, "true") == ["reached", "refused"]
    assert probe(unlisted, "true") == ["refused", "refused"]
    assert probe(index, "false") == ["refused", "refused"]
    assert unlisted.connections == 0
