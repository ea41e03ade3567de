"""Real watchers, as jobs, take up each kind of change, time after time."""

# ruff: noqa: F811

import os
import urllib.request
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.clients.room import TOOLS
from tests.dev_servers import open_app, published, save_by_rename, shows, vite_app
from tests.sandbox.network.test_ports import free_port
from tests.support import eventually, need, repository, run
from tests.web.actions import edit
from tests.web.conftest import browser, playwright  # noqa: F401

pytestmark = pytest.mark.slow

ROUNDS = 3
NODE = """import { createServer } from "node:http";
import { word } from "./words.mjs";
createServer((_, response) => response.end(word)).listen(process.argv[2], "127.0.0.1");
"""
FLASK = """from flask import Flask
from words import word
app = Flask(__name__)
app.get("/")(lambda: word)
"""


@pytest.fixture
def guard(make_guard, monkeypatch):
    need(str(TOOLS / "node/bin/node"), str(TOOLS / "flask/bin/flask"))
    monkeypatch.setenv("PATH", f"{TOOLS}/node/bin:{TOOLS}/flask/bin:{os.environ['PATH']}")
    return make_guard(f'sandbox.read = ["{TOOLS}/flask"]', "dev")


def start(guard, command, port):
    result = guard.call("run_command", {"command": command, "background": True})
    assert result.status == "ok", result.output
    eventually(lambda: [it.ports for it in guard.jobs()] == [[port]])


def changes(guard, path):
    """Changes the word in `path`, and yields what it has become. All are of one length."""
    text, word = path.read_text(), "start0"
    for number in range(ROUNDS):
        path.write_text(text.replace("start0", word := f"plain{number}"))
        yield word
    for number in range(ROUNDS):
        save_by_rename(path, text.replace("start0", word := f"moved{number}"))
        yield word
    saved = word
    for number in range(ROUNDS):
        edit(guard, path.name, word, word := f"tools{number}")
        yield word
    for number in range(ROUNDS):
        earlier, word = word, f"shell{number}"
        assert run(guard, f"sed -i s/{earlier}/{word}/ {path.name}").status == "pending"
        yield word
    for _ in range(ROUNDS - 1):
        assert guard.reject(only=[path.name]).status == "ok"
        yield saved
        assert guard.restore().status == "ok"
        yield word
    assert guard.reject().status == "ok"
    yield saved


def fetch(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError, HTTPException), opener.open(address, timeout=5) as answer:
        return answer.read().decode()


SERVERS = {
    "node": ("node --watch app.mjs", {"words.mjs": 'export const word = "start0";\n', "app.mjs": NODE}),
    # With bytecode, Python itself misses a second save of the same size within one second of the clock.
    "flask": ("python3 -B -m flask --debug run -p", {"words.py": 'word = "start0"\n', "app.py": FLASK}),
}


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_restarts(guard, ws, server):
    (command, files), port = SERVERS[server], free_port()
    repository(ws, files)
    start(guard, f"{command} {port}", port)
    with published(ws, port) as address:
        eventually(lambda: fetch(address) == "start0")
        for word in changes(guard, ws / next(iter(files))):
            eventually(lambda word=word: fetch(address) == word)


def test_vite_reloads_the_page(guard, ws, browser):
    port = free_port()
    vite_app(ws, {"words.js": 'export const word = "start0";\n'})
    start(guard, f"npm run dev -- --port {port}", port)
    with published(ws, port) as address, open_app(browser, address) as page:
        shows(page, "start0")
        for word in changes(guard, ws / "words.js"):
            shows(page, word)
    assert guard.status() is None
