"""The page, while a wrapped client writes without pause."""

# ruff: noqa: F811

import socket

import pytest

from tests.cli.test_wrap_hooks import start  # noqa: F401
from tests.cli.wrapped import TURN, no_keys, running  # noqa: F401
from tests.sandbox.network.test_ports import free_port
from tests.support import eventually, populate
from tests.web.actions import LINES, approve, confirm, file, press
from tests.web.test_server import ask

WRITER = "(n=0; until test -e /tmp/stop; do echo $((n+=1)) >> log; read -t 0.01 <> <(:); done) & writer=$!"


@pytest.fixture
def project(ws, monkeypatch):
    populate(ws, {"a.py": LINES})
    monkeypatch.chdir(ws)


@pytest.fixture
def client(running):
    client = running()
    client.do("sed -i 's/= 10$/= bad/; s/= 90$/= good/' a.py; echo new | tee b.txt > c.txt; echo 0 > log")
    return client


def test_decisions_in_a_row_cover_only_what_is_on_screen(client, ws, guard, visit, expect):
    page = visit()
    expect(page.locator(".risks")).to_contain_text("a client is running")
    expect(page.locator("#running")).to_contain_text("A client is running")  # which moves all below it
    file(page, "c.txt").get_by_label("Viewed").check()
    client.do(f"sed -i 's/= 50$/= later/' a.py; echo later > d.txt; {WRITER}")
    expect(page.locator("#banner")).to_contain_text("has written more")
    press(file(page, "a.py"), "Reject hunk 1")
    confirm(page, "Reject")
    expect(file(page, "a.py").locator(".line.add .code")).to_have_text(["value_90 = good"])
    press(page, "Reject b.txt")
    confirm(page, "Reject")
    expect(page.get_by_role("article")).to_have_count(3)
    expect(file(page, "c.txt").get_by_label("Viewed")).to_be_checked()
    expect(page.locator("#banner")).to_contain_text("has written more")
    approve(page)
    expect(page.locator(".outcome")).to_contain_text("Applied 3 changes.")
    expect(page.locator("a.plan")).to_contain_text("A client is running")
    approved = LINES.replace("= 90", "= good")
    on_disk = {path.name: path.read_text() for path in ws.iterdir()}
    assert on_disk == {"a.py": approved, "c.txt": "new\n", "log": "0\n"}
    assert client.do("cat a.py") == approved.replace("= 50", "= later")
    log = client.do("touch /tmp/stop; wait $writer; cat log").split()
    assert log == list(map(str, range(len(log))))
    assert [it.path for it in guard.status().changes] == ["a.py", "d.txt", "log"]


def test_the_new_version_is_offered_and_the_end_of_a_turn_outdates_it(client, visit, expect):
    page = visit()
    expect(page.get_by_role("article")).to_have_count(4)
    client.do("echo later > d.txt")
    press(page, "Show the new version")
    expect(file(page, "d.txt")).to_be_visible()
    expect(page.locator("#banner div")).to_have_count(0)
    client.do("echo more >> d.txt")
    expect(page.locator("#banner")).to_contain_text("has written more")
    client.do(TURN)
    expect(page.locator("#banner")).to_contain_text("This plan has changed")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_a_running_clients_app_is_opened_and_closed(client, visit, expect):
    port = free_port()
    client.do(f"python3 -m http.server --bind 127.0.0.1 {port} &>/dev/null &")
    page = visit()
    expect(page.locator("#running")).to_contain_text("A client is running")
    with page.context.expect_page() as opened:
        press(page, f"Open its app on port {port}")
    expect(opened.value.locator("body")).to_contain_text("b.txt")  # which only the plan has
    opened.value.close()
    press(page, f"Close port {port}")
    expect(page.get_by_role("button", name="Open its app")).to_be_visible()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    client.end()
    expect(page.locator("#running div")).to_have_count(0)


def test_a_clients_prompt_claims_and_last_words_are_shown_as_text(start, visit, expect):
    client = start()
    client.hook("prompt", prompt="make it <b>ten</b>")
    client.do("sed -i 's/= 10$/= ten/' a.py")
    client.claims("make test", tool_response={"stdout": "3 <i>passed</i>"})
    client.hook("end", last_assistant_message="All tests pass")
    page = visit()
    expect(page.locator("blockquote")).to_have_text("All tests pass")
    expect(page.locator(".evidence .chip")).to_have_text("Claimed")
    press(page, "Output of make test")
    expect(page.locator(".output")).to_have_text("3 <i>passed</i>")
    press(page, "Why line 10?")
    expect(page.locator(".why q")).to_have_text("make it <b>ten</b>")
    client.hook("prompt", prompt="really?")
    client.hook("end", last_assistant_message="One fails")
    expect(page.locator("blockquote")).to_have_text("One fails")


@pytest.mark.slow
def test_a_version_on_screen_outlasts_polling_other_pages_and_gc(client, ws, guard, server):
    shown = {"plan": "default", "digest": answer(server, "plan", {"plan": "default"})["digest"]}
    for number in range(10):
        client.do(f"echo glanced-{number} > log")
        [glanced] = answer(server, "inbox", {})["plans"]
        client.do(f"echo reviewed-{number} > log")
        answer(server, "plan", {"plan": "default"})
        assert not guard.has_shown(glanced["digest"])
    eventually(lambda: guard.gc().status == "ok")
    assert answer(server, "file", shown | {"path": "log"})["rows"][-1][0]["text"][0][0] == "0"
    answer(server, "decide", shown | {"verb": "approve"})
    assert (ws / "log").read_text() == "0\n"


def answer(server, name, question):
    status, body = ask(server, name, question)
    assert status == 200, body
    return body
