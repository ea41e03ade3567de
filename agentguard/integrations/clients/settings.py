"""How a client is told something for one run, with no change to the user's own files."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

import msgspec
import tomli_w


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


def layered(layers: Iterable[ClientSettings]) -> ClientSettings:
    """A later file or variable replaces an earlier one, unless both are tables: those are merged."""
    total = ClientSettings([], {}, {})
    for layer in layers:
        total.arguments.extend(layer.arguments)
        for texts, more in ((total.environment, layer.environment), (total.files, layer.files)):
            texts.update({name: _over(name, texts.get(name), text) for name, text in more.items()})
    return total


def _over(name: str, earlier: str | None, later: str) -> str:
    if earlier is not None:
        with suppress(ValueError):
            below, above = map(tomllib.loads if name.endswith(".toml") else json.loads, (earlier, later))
            if isinstance(below, dict) and isinstance(above, dict):
                return as_text(name, merged(below, above))
    return later


def as_text(name: str, settings: dict[str, Any]) -> str:
    return tomli_w.dumps(settings) if name.endswith(".toml") else json.dumps(settings)


def merged(below: Any, above: Any) -> Any:
    """Tables are merged at every depth, and lists are joined. Of other values, `above` wins."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: merged(below.get(key), value) for key, value in above.items()}
    if isinstance(below, list) and isinstance(above, list):
        return below + above
    return above
