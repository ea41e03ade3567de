"""Whether a request would have the provider use the network. It goes by fields, and never reads the text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agentguard.sandbox.network.apis import Api

# Fields of the request itself: MCP servers, and the switches that providers and gateways have for search.
_SWITCH = re.compile("mcpservers|plugins|search|grounding|datasources")
_SEARCHING_MODEL = re.compile(r"\bsearch\b|deep-research|:online\b", re.IGNORECASE)
_ADDRESS_FIELD = re.compile(r".*ur[li]s?|fileids?")
_INLINE_SOURCES = ("base64", "text", "content")
_PAST_RESULTS = ("web_search_result", "web_fetch_result")  # their `url` says where the text came from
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


def network_use(api: Api, request: dict[str, Any]) -> str | None:
    """The first thing in `request` that could, in words."""
    for name, value in request.items():
        is_on = value not in (None, False, "", [])  # an empty object asks for the default options
        if is_on and (_SWITCH.search(_folded(name)) or _folded(name) in api.stored_fields):
            return f"the field {_shown(name)}"
    # Tools and pictures can be in many places, and each release of an API adds some. So all are searched.
    pending: list[Any] = [request]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            for name, value in node.items():
                if value is None or _folded(name) in api.data_fields:
                    continue
                if use := _use_by_field(api, node, name, value):
                    return use
                pending.append(value)
    return None


def _use_by_field(api: Api, holder: dict[str, Any], name: str, value: Any) -> str | None:
    field = _folded(name)
    if field == "tools" or (field == "definition" and isinstance(value, dict)):
        for tool in value if isinstance(value, list) else [value]:
            if kind := next(_foreign_kinds(api, tool), None):
                return f"the tool {kind}"
    elif field == "model":
        if isinstance(value, str) and _SEARCHING_MODEL.search(value):
            return f"the model {_shown(value)}"
    elif _is_by_address(holder, field, value):
        return f"content that is given by address or id, in {_shown(name)},"
    return None


def _foreign_kinds(api: Api, tool: Any) -> Iterator[str]:
    if not isinstance(tool, dict):
        yield _shown(tool)
    elif api.typed_by_field:
        yield from (_shown(name) for name in tool if not re.fullmatch(api.own_tools, _folded(name)))
    elif kinds := _values(tool, "type"):
        if len(kinds) > 1 or not _is_own(api, kinds[0], tool):
            yield _shown(kinds[-1])
    elif "name" not in tool:  # a gateway takes Google's kind of tool too
        yield _shown(next(iter(tool), ""))


def _is_own(api: Api, kind: Any, tool: dict[str, Any]) -> bool:
    if kind == "shell":  # with any other environment, it runs in the provider's container
        return _values(tool, "environment") == [{"type": "local"}]
    return isinstance(kind, str) and re.fullmatch(api.own_tools, kind) is not None


def _is_by_address(holder: dict[str, Any], field: str, value: Any) -> bool:
    if field == "source" and isinstance(value, dict):
        is_inline = all(kind in _INLINE_SOURCES for kind in _values(value, "type"))
        return not is_inline
    if field == "url" and holder.get("type") in _PAST_RESULTS:
        return False
    if _ADDRESS_FIELD.fullmatch(field):
        addresses = _values(value, "url") if isinstance(value, dict) else [value]
        return not all(isinstance(address, str) and address.startswith("data:") for address in addresses)
    if field == "filedata" or (field == "data" and holder.get("type") != "text"):
        # Gateways fetch an address that stands where base64 should, and base64 has no colon.
        return isinstance(value, str) and not value.startswith("data:") and ":" in value
    return False


def _values(fields: dict[str, Any], field: str) -> list[Any]:
    return [value for name, value in fields.items() if _folded(name) == field and value is not None]


def _folded(name: str) -> str:
    """Google takes `fileUri` and `file_uri`, and a server written in Go takes any case."""
    return name.casefold().replace("_", "")


def _shown(value: Any) -> str:
    return json.dumps(value[:_LONGEST_NAME]) if isinstance(value, str) else "of an unknown form"
