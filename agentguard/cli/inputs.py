"""Bytes and JSON from the command line, bounded, and refused where they could be read two ways."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentguard.cli.caller import caller
from agentguard.errors import Invalid

_MOST_BYTES = 256 << 20


def read_input(path: str) -> bytes:
    """`-` is standard input."""
    if path == "-" and (far := caller()):
        data = far.read(_MOST_BYTES + 1)
    elif path == "-":
        if sys.stdin is None:
            raise Invalid("invalid_arguments", "standard input is closed", "send the input through a pipe.")
        data = sys.stdin.buffer.read(_MOST_BYTES + 1)
    else:
        try:
            with open(path, "rb") as file:
                data = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise Invalid("not_found", f"{path}: {error.strerror}", "name a readable file.") from None
    if len(data) > _MOST_BYTES:
        raise Invalid("limit_exceeded", f"the input is over {_MOST_BYTES >> 20} MiB", "send it in parts.")
    return data


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" is given twice')
        found[key] = value
    return found


def _constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


@contextmanager
def reading_json(name: str, line: int) -> Iterator[None]:
    """`line` is where the value starts, for faults that carry no position of their own."""
    hint = "JSON takes double quotes, \\n for a line break, and no comments or trailing commas."
    try:
        yield
    except json.JSONDecodeError as error:
        where = f"{name}, line {error.lineno}, column {error.colno}"
        raise Invalid("invalid_arguments", f"{where}: not valid JSON: {error.msg}", hint) from None
    except ValueError as error:
        raise Invalid("invalid_arguments", f"{name}, line {line}: {error}", "correct the JSON.") from None
    except RecursionError:
        raise Invalid("limit_exceeded", f"{name}, line {line}: nested too deeply", "flatten it.") from None


def parse_json(text: str, name: str) -> Any:
    with reading_json(name, 1):
        return DECODER.decode(text)
