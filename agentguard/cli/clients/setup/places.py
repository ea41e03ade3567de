"""Where the person's files for a client are, and how their settings are read."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.base.text import decode_document
from agentguard.errors import Invalid

_MOST_BYTES = 256 << 20  # Claude Code's own file can grow to tens of megabytes
_DEEPEST = 64
_STRING = r'"(?>(?:[^"\\]|\\.)*)"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*[\s\S]*?\*/")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")


class Places:
    """Translates between paths in the private home and the person's own."""

    def __init__(self, moved: Mapping[str, Mapping[str, str]]) -> None:
        self.home = os.path.abspath(os.path.expanduser("~"))
        self.variables = {name: os.path.abspath(os.environ[name]) for name in moved if os.environ.get(name)}
        self._moved = {
            inside: os.path.normpath(f"{folder}/{beneath}")
            for name, folder in self.variables.items()
            for inside, beneath in moved[name].items()
        }

    def on_host(self, inside: str) -> str:
        for folder, host in self._moved.items():
            if is_within(inside, folder):
                return host + inside.removeprefix(folder)
        return f"{self.home}/{inside}"

    def inside(self, path: str) -> str:
        for folder, host in self._moved.items():
            if is_within(path, host):
                return folder + path.removeprefix(host)
        return os.path.relpath(path, self.home) if is_within(path, self.home) else f"elsewhere{path}"

    def expanded(self, word: str) -> str:
        return re.sub(r"\A(~|\$HOME|\$\{HOME\})(?=/)", lambda _: self.home, word)

    def shown(self, path: str) -> str:
        return f"~/{os.path.relpath(path, self.home)}" if is_within(path, self.home) else path


def read_settings(path: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not os.path.exists(path):
        return {}
    if not os.path.isfile(path):
        raise malformed(path, "it is not a file")
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError as error:
        raise malformed(path, error.strerror or "it cannot be opened") from None
    return parse_settings(decode_document(data, visible_line(path), "invalid_arguments"), path)


def parse_settings(text: str, name: str) -> dict[str, Any]:
    """No error quotes the text, which can hold a credential."""
    try:
        found = tomllib.loads(text) if name.endswith(".toml") else _json((text.strip() and text) or "{}")
    except (ValueError, RecursionError) as error:
        where = re.search(r"line \d+,? column \d+", str(error))
        form = "TOML" if name.endswith(".toml") else "JSON"
        raise malformed(name, f"it is not {form}" + (f", at {where[0]}" if where else "")) from None
    if not isinstance(found, dict):
        raise malformed(name, "it is not an object")
    if not _is_shallow(found, _DEEPEST):
        raise malformed(name, f"it is nested more than {_DEEPEST} deep")
    return found


def _is_shallow(value: Any, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth >= 0 and all(_is_shallow(item, depth - 1) for item in inner)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # some clients take comments and a last comma
        bare = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        return json.loads(_LAST_COMMA.sub(lambda match: match[1] or "", bare))


def malformed(name: str, why: str, hint: str = "mend it, or move it away.") -> Invalid:
    return Invalid("invalid_arguments", visible_line(f"{name} cannot be used: {why}"), hint)


def value_at(table: Any, key: str) -> Any:
    """By a path with dots. None if it is not there."""
    for name in key.split("."):
        table = table.get(name) if isinstance(table, dict) else None
    return table
