"""A plan file's steps, each with its line: JSON Lines, a JSON array, or TOML's `[[steps]]`."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentguard.base.text import decode_document
from agentguard.cli.inputs import DECODER, reading_json
from agentguard.errors import Invalid

_MOST_STEPS = 100_000
_LONGEST_TOML = 8 << 20  # its parser takes about a second for each MB
_SHAPE = 'a step is {"tool": "read_file", "arguments": {"path": "a.py"}}; in TOML, a [[steps]] table.'
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r"\s*(\{|\[\s*[{\]])")
# Strings and comments are matched only to be passed over: a step may write a file that holds steps.
_TOML_TOKEN = re.compile(
    r'''"""(?>(?:[^"\\]++|\\.|"(?!""))*)"{3,5}|"(?>(?:[^"\\]++|\\.)*)"'''
    r"""|'''.*?'{3,5}|'[^']*'|#[^\n]*"""
    r"""|(?P<header>^[ \t]*\[\[[ \t]*["']?steps["']?[ \t]*\]\])|(?P<open>\{)|(?P<close>\})""",
    re.DOTALL | re.MULTILINE,
)


class PlannedCall(NamedTuple):
    number: int
    line: int
    tool: str
    arguments: Any  # the guard validates these, as it does any call's
    check: bool  # a command that exits with another status than 0 ends the file


def parse_steps(data: bytes, name: str) -> list[PlannedCall]:
    text = decode_document(data, name, "invalid_arguments")
    is_json = _JSON_START.match(text) or name.lower().endswith((".json", ".jsonl", ".ndjson"))
    if not is_json and len(text) > _LONGEST_TOML:
        message = f"{name} is not JSON, and TOML may have {_LONGEST_TOML >> 20} MiB at most"
        raise Invalid("limit_exceeded", message, "split the file, or write it as JSON Lines.")
    steps = []
    for number, (line, value) in enumerate((_json_values if is_json else _toml_values)(text, name), 1):
        if number > _MOST_STEPS:
            raise Invalid("limit_exceeded", f"{name} has over {_MOST_STEPS:,} steps", "split the file.")
        where = f"{name}, step {number} (line {line})"
        if not isinstance(value, dict):
            raise Invalid("invalid_arguments", f"{where}: this is not an object", _SHAPE)
        _check_keys(value, ["tool", "arguments", "check"], where)
        if not isinstance(value.get("tool"), str):
            raise Invalid("invalid_arguments", f'{where}: "tool" must name a tool', _SHAPE)
        if not isinstance(check := value.get("check", True), bool):
            raise Invalid("invalid_arguments", f'{where}: "check" must be true or false', "use no quotes.")
        steps.append(PlannedCall(number, line, value["tool"], value.get("arguments", {}), check))
    if not steps:
        raise Invalid("invalid_arguments", f"{name} holds no steps", _SHAPE)
    return steps


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, 1, 0.5)
            hint = f'did you mean "{near[0]}"?' if near else _SHAPE
            raise Invalid("invalid_arguments", f'{where}: unknown key "{key}"', hint)


def _json_values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """One value at a time, to learn each one's line. Outside an array a value may span lines too."""

    def skip(index: int) -> int:
        return _SPACE.match(text, index).end()  # type: ignore[union-attr]  # it matches everywhere

    at = skip(0)
    in_array = text.startswith("[", at)
    if in_array:
        at = skip(at + 1)
    line, counted = 1, 0
    ended = text.startswith("]", at) if in_array else at == len(text)
    while not ended:
        line, counted = line + text.count("\n", counted, at), at
        with reading_json(name, line):
            value, at = DECODER.raw_decode(text, at)
            at = skip(at)
            ended = text.startswith("]", at) if in_array else at == len(text)
            if in_array and not ended:
                if not text.startswith(",", at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at = skip(at + 1)
        yield line, value
    if in_array and skip(at + 1) < len(text):
        with reading_json(name, line):
            raise json.JSONDecodeError("Extra data after the array", text, skip(at + 1))


def _toml_values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise Invalid("invalid_arguments", f"{name}: not valid TOML: {error}", _SHAPE) from None
    except RecursionError:
        raise Invalid("limit_exceeded", f"{name}: nested too deeply", "flatten it.") from None
    _check_keys(document, ["steps"], name)
    values = document.get("steps", [])
    if not isinstance(values, list):
        raise Invalid("invalid_arguments", f'{name}: "steps" must be a list', "write [[steps]], not [steps].")
    lines = iter(_toml_lines(text))
    return ((next(lines, 1), value) for value in values)


def _toml_lines(text: str) -> list[int]:
    """Where the steps of a valid document start, which tomllib does not tell: headers or inline tables."""
    headers, inline = [], []
    line, counted, depth = 1, 0, 0
    for token in _TOML_TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token.lastgroup == "header":
            headers.append(line)
        elif token.lastgroup == "open":
            if depth == 0:
                inline.append(line)
            depth += 1
        elif token.lastgroup == "close":
            depth -= 1
    return headers or inline
