"""How a client is told something for one run, with no change to the user's own files."""

from collections.abc import Mapping
from pathlib import Path
from string import Template

import msgspec


class ClientSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Any value can hold `$name` placeholders, and `$$` for a dollar sign."""

    arguments: list[str] = []  # before the user's own
    environment: dict[str, str] = {}
    files: dict[str, str] = {}  # by path in the folder that `write` is given

    def filled(self, values: Mapping[str, str]) -> "ClientSettings":
        def fill(text: str) -> str:
            return Template(text).substitute(values)

        return ClientSettings(
            [fill(word) for word in self.arguments],
            {name: fill(value) for name, value in self.environment.items()},
            {path: fill(content) for path, content in self.files.items()},
        )

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(errors="surrogateescape"))
