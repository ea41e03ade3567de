"""What differs between agents' clients. Each is one TOML file in this folder, named for its program."""

import functools
import tomllib
from pathlib import Path

import msgspec

from agentguard.integrations.clients.settings import Settings

_FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in _FOLDER.glob("*.toml"))


class Launch(Settings, frozen=True):
    """The client on the host, with agentguard's tools in place of its own."""


class Client(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    program: str
    title: str
    package: str  # on npm
    launch: Launch


@functools.cache
def load(name: str) -> Client:
    table = tomllib.loads((_FOLDER / f"{name}.toml").read_text())
    return msgspec.convert(table | {"program": name}, Client)
