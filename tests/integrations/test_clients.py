"""What needs no real client. tests/clients has the rest."""

from types import SimpleNamespace

from agentguard.integrations import clients
from agentguard.integrations.clients.settings import ClientSettings
from agentguard.tools.pages import Room
from tests.docs.manual import page, table
from tests.support import session_of


def test_every_client_loads():
    assert [clients.load(name).program for name in clients.NAMES] == ["claude", "codex", "gemini", "opencode"]


def test_a_filled_value_is_not_searched_for_more_placeholders(tmp_path):
    settings = ClientSettings(["--at=$place"], {"PRICE": "$$5"}, {"a/b.txt": "$place"}).filled(
        {"place": "/$x"}
    )
    settings.write(tmp_path)
    assert (settings.arguments, settings.environment) == (["--at=/$x"], {"PRICE": "$5"})
    assert (tmp_path / "a/b.txt").read_text() == "/$x"


def test_the_manual_gives_each_clients_page(guard):
    rows = table(page("clients.md"), "| client | bytes in a result")
    for client in map(clients.load, clients.NAMES):
        guard.limit_pages(client.page_bytes)
        room = Room(SimpleNamespace(session=session_of(guard)))
        [figures] = [figures for titles, *figures in rows if client.title in titles]
        assert figures == [f"{client.page_bytes:,}", f"{room.longest_line:,}"]


def test_the_manual_gives_each_tested_version_and_what_is_absent():
    manual = page("clients.md")
    for name in clients.NAMES:
        client = clients.load(name)
        [absent] = [row[1] for row in table(manual, "| client | project settings") if row[0] == client.title]
        assert absent == ", ".join(f"`{path}`" for path in client.project_settings)
        for major in ("", *clients.later_majors(name)):
            assert clients.load(name, major).launch.tested in manual
