"""Write TOML: for a refusal that names the table to change, and for a policy that is shown."""

import re
from collections.abc import Iterable, Mapping

from agentguard.base.display import visible_line


def _string(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    chars = [char if visible_line(char) == char else f"\\U{ord(char):08x}" for char in escaped]
    return f'"{"".join(chars)}"'


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _value(value: object) -> str:
    if not isinstance(value, list | tuple):
        return _string(value) if isinstance(value, str) else str(value).lower()
    items = [_value(item) for item in value]
    line = ", ".join(items)
    return f"[{line}]" if len(line) < 90 else "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def one_line(key: str, value: object) -> str:
    """A setting, for a sentence. `key` may have dots."""
    text = f"[{', '.join(map(_value, value))}]" if isinstance(value, list | tuple) else _value(value)
    return f"{key} = {text}"


def table_name(names: Iterable[str]) -> str:
    return f"[commands.{'.subcommands.'.join(map(_key, names))}]"


def table(header: str, values: Mapping[str, object]) -> str:
    return "".join([f"{header}\n", *(f"{_key(key)} = {_value(value)}\n" for key, value in values.items())])
