"""What needs no real client. tests/clients has the rest."""

from agentguard.integrations import clients
from agentguard.integrations.clients.settings import Settings


def test_every_client_loads():
    assert [clients.load(name).program for name in clients.NAMES] == ["claude", "codex", "gemini", "opencode"]


def test_a_filled_value_is_not_searched_for_more_placeholders(tmp_path):
    settings = Settings(["--at=$place"], {"PRICE": "$$5"}, {"a/b.txt": "$place"}).filled({"place": "/$x"})
    settings.write(tmp_path)
    assert (settings.arguments, settings.environment) == (["--at=/$x"], {"PRICE": "$5"})
    assert (tmp_path / "a/b.txt").read_text() == "/$x"
