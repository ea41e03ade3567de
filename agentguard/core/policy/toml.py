"""TOML for a person to read: for a refusal that names the table to change, and for a policy that is shown."""

import re
from collections.abc import Iterable, Mapping

from agentguard.base.display import visible_line

_WIDTH = 100


def _dumps(document: Mapping[str, object]) -> str:
    """With no final line feed. What a terminal would hide is escaped, in TOML's way."""
    import tomli_w

    return re.sub(r"[^\n -~]", _escaped, tomli_w.dumps(document)).removesuffix("\n")


def _escaped(found: re.Match[str]) -> str:
    char = found[0]
    return char if visible_line(char) == char else f"\\U{ord(char):08x}"


def _folded(setting: str) -> str:
    """tomli-w gives each item of a list a line. No string holds a bare line feed."""
    return setting.replace("[\n    ", "[").replace(",\n]", "]").replace("\n    ", " ")


def one_line(key: str, value: object) -> str:
    """A setting, for a sentence. `key` may have dots."""
    return key + _folded(_dumps({"key": value})).removeprefix("key")


def table_name(names: Iterable[str]) -> str:
    """The header of a program's rule, or of a subcommand's."""
    program, *subcommands = names
    rule: dict[str, object] = {}
    for name in reversed(subcommands):
        rule = {"subcommands": {name: rule}}
    return _dumps({"commands": {program: rule}})


def table(header: str, values: Mapping[str, object]) -> str:
    lines = [header]
    for key, value in values.items():
        setting = _dumps({key: value})
        is_short = len(_folded(setting)) <= _WIDTH
        lines.append(_folded(setting) if is_short else setting)
    return "".join(f"{line}\n" for line in lines)
