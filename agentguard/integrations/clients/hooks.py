"""How a wrapped client tells agentguard what it is doing: what its `hooks.toml` holds."""

import msgspec

from agentguard.integrations.clients import read_part
from agentguard.integrations.clients.settings import ClientSettings


def hooks_for(name: str, major: str, folder: str, end_of_turn: str) -> ClientSettings:
    """`folder` is where the sandbox has the files, and `end_of_turn` is the word that ends a turn."""
    values = {"folder": folder, "end_of_turn": f"env true {end_of_turn}"}
    return msgspec.convert(read_part(name, major, "hooks"), ClientSettings).filled(values)
