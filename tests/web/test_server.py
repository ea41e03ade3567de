"""Who the server answers, and how it starts and fails."""

import json
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import approve, eventually, logged, populate, run, session_of, waits_for_a_lock, write
from tests.web.actions import two_files
from tests.web.served import Served, command, served


def ask(server, name, question, **headers):
    """As the page does, but for `headers`; None leaves one out."""
    headers = {"Authorization": f"Bearer {server.token}", "Origin": server.origin} | headers
    with closing(HTTPConnection(urlsplit(server.origin).netloc, timeout=30)) as connection:
        body = question if isinstance(question, bytes) else json.dumps(question)
        connection.request("POST", f"/api/{name}", body, {key: it for key, it in headers.items() if it})
        response = connection.getresponse()
        return response.status, json.load(response)


def approval(guard):
    return {"verb": "approve", "plan": "default", "digest": guard.status().digest}


def test_only_the_token_from_the_page_itself_approves(guard, ws, server):
    write(guard, "a.txt", "x\n")
    refused = [
        (401, {"Authorization": None}),
        (401, {"Authorization": "Bearer wrong\xe9"}),
        (401, {"Authorization": None, "Cookie": f"token={server.token}"}),
        (403, {"Host": "rebound.invalid", "Origin": "http://rebound.invalid"}),
        (403, {"Host": "localhost.invalid", "Origin": None}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
    ]
    for status, headers in refused:
        assert ask(server, "decide", approval(guard), **headers)[0] == status, headers
        assert ask(server, "inbox", {}, **headers)[0] == status
    assert not (ws / "a.txt").exists()
    forwarded = {"Host": "localhost:9", "Origin": "http://localhost:9"}  # as through ssh -L
    assert ask(server, "decide", approval(guard), **forwarded)[0] == 200
    assert (ws / "a.txt").exists()


def test_a_browser_gets_nothing_with_no_token_or_a_wrong_one(guard, server, visit, expect):
    write(guard, "a.txt", "x\n")
    expect(visit(f"{server.origin}/").get_by_role("heading")).to_have_text("This page needs its token")
    page = visit(f"{server.origin}/#token=wrong")
    expect(page.locator("#main")).to_contain_text("not the address of the running server")
    page.goto(server.address)
    expect(page.get_by_role("article")).to_be_visible()
    assert server.token not in page.url and page.context.cookies() == []


def test_a_browser_is_refused_under_another_name(server, browser):
    with browser.new_context() as context:  # a browser gives every name under .localhost the loopback
        assert context.new_page().goto(server.address.replace("127.0.0.1", "localhost")).status == 200
        assert context.new_page().goto(server.address.replace("127.0.0.1", "other.localhost")).status == 403


class Neighbour(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<main id=main>a dev server</main>")

    def log_message(self, *arguments):
        pass


def test_a_page_on_another_port_can_neither_ask_nor_frame(guard, ws, server, browser):
    write(guard, "a.txt", "x\n")
    post = """([url, token, body]) =>
        fetch(url, {method: "POST", body, headers: {Authorization: `Bearer ${token}`}})
        .then((response) => response.status, () => "blocked")"""
    frame = """(src) => new Promise((onload) => document.body.append(
        Object.assign(document.createElement("iframe"), {src, onload: () => onload()})))"""
    request = [f"{server.origin}/api/decide", server.token, json.dumps(approval(guard))]
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour, browser.new_context() as context:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        for address in (page.url + "framed", server.address):
            page.evaluate(frame, address)
        assert [it.locator("#main").count() for it in page.frames[1:]] == [1, 0]
        assert page.evaluate(post, request) == "blocked" and not (ws / "a.txt").exists()
        page.goto(server.origin)
        assert page.evaluate(post, request) == 200
        with pytest.raises(Exception, match=r"TrustedHTML|Sink type mismatch"):
            page.evaluate("document.body.innerHTML = '<b>'")
        neighbour.shutdown()


def test_one_version_is_flagged_and_folded_by_the_workspace_as_it_is_now(make_guard, ws, server):
    def listed():
        plan = ask(server, "plan", {"plan": "default", "digest": digest})[1]
        return {row["path"]: [flag.partition(" (")[0] for flag in row["flags"]] for row in plan["files"]}

    populate(ws, {"Makefile": "old\n", ".gitignore": "out/\n"})
    guard = make_guard("", "dev")
    digest = run(guard, "echo new > Makefile; mkdir out; echo made > out/a").plan.digest
    assert listed() == {"Makefile": ["CI or build file"], "out/": []}
    (ws / "twin").hardlink_to(ws / "Makefile")
    (ws / ".gitignore").unlink()
    assert listed() == {"Makefile": ["CI or build file", "hard link is split"], "out/a": []}
    (ws / "twin").unlink()
    assert listed()["Makefile"] == ["CI or build file"]


def test_a_version_whose_content_was_freed_is_stale_and_not_damaged(guard, server):
    write(guard, "a", "first\n")
    shown = {"plan": "default", "digest": guard.status().digest}
    assert ask(server, "plan", shown)[0] == 200
    guard.call("discard_changes", {"path": "a"})
    write(guard, "b", "later\n")
    approve(guard)
    write(guard, "c", "later\n")
    eventually(lambda: "some was left" not in guard.gc().output)
    assert ask(server, "file", shown | {"path": "a"})[1]["error"]["code"] == "stale_digest"


def test_no_decision_goes_through_on_a_stale_digest(guard, ws, server):
    write(guard, "applied.txt", "x\n")
    approve(guard)
    two_files(guard, ws)
    stale = approval(guard) | {"comments": [{"place": "a.py", "text": "t"}], "message": "m", "step": 1}
    stale |= {"path": "a.py", "keep": "plan", "lines": [1, 1], "operation": guard.reversible()[0].id}
    write(guard, "late.txt", "x\n")
    now = guard.status().digest
    for verb in [
        "approve",
        "actions",
        "reject",
        "send_back",
        "rewind",
        "restore",
        "refresh",
        "resolve",
        "correct",
        "undo",
    ]:
        status, answer = ask(server, "decide", stale | {"verb": verb})
        assert (status, answer["error"]["code"]) == (409, "stale_digest"), verb
    assert guard.status().digest == now and (ws / "applied.txt").exists()


def test_bad_requests_are_refused_with_a_reason(guard, server):
    write(guard, "a.txt", "x\n")
    wanted = {"plan": "default", "path": "a.txt"}
    for name, question in [
        ("nothing", {}),
        ("plan", b"{"),
        ("plan", {"plan": "../elsewhere"}),
        ("part", {"plan": "default", "step": 9}),
        ("file", wanted | {"path": "../a.txt"}),
        ("file", wanted | {"page": -1}),
        ("file", wanted | {"view": "since", "since": ["file", 420, "../plans/default/plan.jsonl", 1 << 30]}),
        ("decide", {"verb": "approve", "plan": "default"}),
        ("decide", approval(guard) | {"paths": []}),
        ("decide", approval(guard) | {"only": ["b.txt"]}),
    ]:
        status, answer = ask(server, name, question)
        assert status in (400, 422) and answer["error"]["hint"], question
    assert not logged(guard, "plan_approved")


def test_the_server_answers_while_an_approval_waits(guard, ws, server):
    write(guard, "a.txt", "x\n")
    with ThreadPoolExecutor() as pool:
        with session_of(guard).plan.writing():  # as while a command runs
            waiting = pool.submit(ask, server, "decide", approval(guard))
            eventually(lambda: waits_for_a_lock(server.process.pid) or waiting.done())
            assert ask(server, "plan", {"plan": "default"})[1]["files"] and not waiting.done()
        assert waiting.result()[0] == 200


def test_the_browser_is_given_a_private_file_and_not_the_token(ws, tmp_path, monkeypatch):
    browser, given = tmp_path / "browser", tmp_path / "given"
    browser.write_text(f'#!/bin/sh\necho "$@" >{given}.new && mv {given}.new {given}\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    with served(ws, before=["--plan", "mine"]) as server:
        eventually(given.exists)
        redirect = Path(given.read_text().strip().removeprefix("file://"))
        assert server.token not in str(redirect) and server.token in redirect.read_text()
        assert stat.S_IMODE(redirect.stat().st_mode) == 0o600 and server.address.endswith("&plan=mine")
        assert "ssh -N -L" in server.stop()
    assert not redirect.parent.exists()


def test_a_port_in_use_or_a_broken_policy_is_said_and_no_address_printed(ws, tmp_path):
    (broken := tmp_path / "broken.toml").write_text("extends = [")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for argv, cause in [
            (command(ws, "--port", port), f"port {port}: Address already in use"),
            (command(ws, before=["--policy", str(broken)]), "broken.toml"),
        ]:
            done = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=False)
            assert done.returncode and not done.stdout and cause in done.stderr, done.stderr
            assert "Traceback" not in done.stderr


def test_a_policy_that_breaks_later_is_said_until_it_is_mended(guard, ws, visit, expect):
    write(guard, "a.txt", "x\n")
    page = visit()
    expect(page.get_by_role("article")).to_be_visible()
    (ws / "agentguard.toml").write_text("extends = [")
    expect(page.locator("#banner")).to_contain_text("agentguard.toml")
    (ws / "agentguard.toml").unlink()
    expect(page.locator("#banner")).to_be_empty()


@pytest.mark.slow
def test_a_diff_that_is_too_long_for_the_page_says_so_above_and_where_it_ends(guard, server):
    write(guard, "long.txt", "a line\n" * 400_000)
    wanted = {"plan": "default", "digest": guard.status().digest, "path": "long.txt"}
    first = ask(server, "file", wanted)[1]
    assert 200_000 <= first["total"] < 300_000 and "`agentguard diff` shows all" in first["notes"][-1]
    last = ask(server, "file", wanted | {"page": (first["total"] - 1) // first["perPage"]})[1]
    assert "too long to show whole" in str(last["rows"][-1])
    assert ask(server, "plan", {"plan": "default"})[1]["files"][0]["added"] == 400_000


def test_a_hangup_in_the_middle_of_a_request_ends_the_server(ws):
    hang_up = (
        "import signal; from agentguard.web.access import AccessControl;"
        "from agentguard.cli.main import main;"
        "AccessControl._refusal = lambda *_: signal.raise_signal(signal.SIGHUP); main()"
    )
    argv = [sys.executable, "-c", hang_up, *command(ws, "--no-open")[3:]]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert ask(Served(process, process.stdout.readline().strip()), "inbox", {})[0] == 200
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_a_hangup_ends_the_server_only_between_applies(guard, server):
    assert ask(server, "inbox", {})[0] == 200
    with guard.between_applies():
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: waits_for_a_lock(server.process.pid) or server.process.poll() is not None)
        assert server.process.poll() is None
    assert "Traceback" not in server.process.communicate(timeout=60)[1]
