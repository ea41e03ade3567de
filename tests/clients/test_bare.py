"""The clients without agentguard: the control for what the other tests here show to be absent."""

import pytest

from tests.clients.model import DONE, Call
from tests.clients.users import HEADLESS, KEY, set_up
from tests.support import repository

pytestmark = pytest.mark.slow


def own_read(client, path):
    if client == "codex":
        return Call("exec", f"text(await tools.exec_command({{cmd: 'cat {path}'}}))", "functions")
    return {
        "claude": Call("Read", {"file_path": str(path)}),
        "gemini": Call("read_file", {"file_path": str(path)}),
        "opencode": Call("read", {"filePath": str(path), "path": str(path)}),  # versions 1 and 2
    }[client]


def test_a_bare_client_reads_a_file_with_its_own_tool(room, ws, client):
    repository(ws, {"decoy.txt": "words of the decoy\n"})
    set_up(room, client)
    room.model.script = [own_read(client, ws / "decoy.txt")]
    done = room.run(client, *HEADLESS[client], "go")
    assert DONE in done.stdout, done.stderr
    assert "words of the decoy" in room.model.results[0]
    assert any(KEY in value for value in room.model.turns[0].headers.values())


def test_the_room_has_no_network_but_its_own_loopback(room):
    assert "lo:" in room.terminal("cat", "/proc/net/dev").wait_for("[exit 0]")
    assert room.run("cat", "/proc/net/route").stdout.splitlines()[1:] == []
