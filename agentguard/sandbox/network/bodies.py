"""Read a request's JSON body as any server might: a provider, or a gateway in front of one."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

# These hold further options of the request, which a server reads as it does those at the top.
_MORE_OPTIONS = ("extrabody", "google", "generatecontentrequest", "fallbacks")
# With these, a gateway such as LiteLLM sends the request on with another key, or to another server.
_REDIRECTING = re.compile("apikey|apibase|baseurl|(extra)?headers|userconfig")
_LONGEST_NAME = 60


def parse_strictly(body: bytes | bytearray) -> dict[str, Any]:
    """Raises `ValueError` for whatever another parser might read differently."""
    try:
        request = json.loads(body.decode(), object_pairs_hook=_without_repeats)
    except (UnicodeDecodeError, json.JSONDecodeError):
        raise ValueError("it is not JSON") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(request, dict):
        raise ValueError("it is not an object")
    return request


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


def fields_in(
    request: dict[str, Any], enter: Callable[[str], bool]
) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each field, after the object that holds it. `enter` is asked, by folded name, whether to look in."""
    pending: list[Any] = [request]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            for name, value in node.items():
                yield node, name, value
                if enter(folded(name)):
                    pending.append(value)


def options(request: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The request's own fields that are set, as against those of its conversation."""
    for _, name, value in fields_in(request, lambda field: field in _MORE_OPTIONS):
        is_set = value not in (None, False, "", [])  # an empty object asks for the defaults
        if is_set and folded(name) not in _MORE_OPTIONS:
            yield name, value


def redirecting_field(request: dict[str, Any]) -> str | None:
    return next((shown(name) for name, _ in options(request) if _REDIRECTING.fullmatch(folded(name))), None)


def values_of(fields: dict[str, Any], field: str) -> list[Any]:
    return [value for name, value in fields.items() if folded(name) == field and value is not None]


def folded(name: str) -> str:
    """Google takes `fileUri` and `file_uri`, and a server written in Go takes any case."""
    return name.casefold().replace("_", "")


def shown(value: Any) -> str:
    return json.dumps(value[:_LONGEST_NAME]) if isinstance(value, str) else "of an unknown form"
