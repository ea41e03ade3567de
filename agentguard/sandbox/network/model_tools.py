"""Whether a request would have the provider use the network. It goes by fields, and never reads the text."""

import re
from collections.abc import Iterator
from typing import Any

from agentguard.sandbox.network.apis import Api
from agentguard.sandbox.network.bodies import fields_in, folded, options, shown, values_of

# Fields of the request itself: MCP servers, and the switches that providers and gateways have for search.
_SWITCH = re.compile("mcpservers|plugins|search|grounding|datasources")
# Those that bring in what the provider has stored, tools included.
_STORED = ("container", "prompt", "cachedcontent")
_SEARCHING_MODEL = re.compile(r"\bsearch\b|deep-research|:online\b", re.IGNORECASE)
_ADDRESS_FIELD = re.compile(r".*ur[li]s?|fileids?")
_INLINE_SOURCES = ("base64", "text", "content")
_PAST_RESULTS = ("web_search_result", "web_fetch_result")  # their `url` says where the text came from
_NOT_FILES = ("text", "redacted_thinking", "reasoning.encrypted")  # their `data` can be any string


def network_use(api: Api, request: dict[str, Any], path: str = "") -> str | None:
    """The first thing in `request` that could, in words. Google's API names the model in the `path`."""
    if use := _use_by_model(path.partition("/models/")[2].partition(":")[0]):
        return use
    for name, _ in options(request):
        if _SWITCH.search(folded(name)) or folded(name) in _STORED:
            return f"the field {shown(name)}"
    # Tools and pictures can be in many places, and each release of an API adds some. So all are searched.
    for holder, name, value in fields_in(request, lambda field: field not in api.data_fields):
        if value is None or folded(name) in api.data_fields:
            continue
        if use := _use_by_field(api, holder, name, value):
            return use
    return None


def _use_by_field(api: Api, holder: dict[str, Any], name: str, value: Any) -> str | None:
    field = folded(name)
    if field == "tools" or (field == "definition" and isinstance(value, dict)):
        for tool in _offered(value):
            if kind := next(_foreign_kinds(api, tool), None):
                return f"the tool {kind}"
    elif field in ("model", "models", "fallbacks"):
        return _use_by_model(value)
    elif _is_by_address(holder, field, value):
        return f"content that is given by address or id, in {shown(name)},"
    return None


def _use_by_model(value: Any) -> str | None:
    for model in _as_list(value):
        if isinstance(model, str) and _SEARCHING_MODEL.search(model):
            return f"the model {shown(model)}"
    return None


def _offered(value: Any) -> Iterator[Any]:
    """A list of tools, one tool, or OpenAI's update of the list in the middle of a conversation."""
    if not (isinstance(value, dict) and value.keys() <= {"add", "replace", "remove"}):
        yield from _as_list(value)
        return
    for entry in (*_as_list(value.get("add") or []), *_as_list(value.get("replace") or [])):
        is_wrapped = isinstance(entry, dict) and entry.keys() <= {"definition", "reference"}
        yield from entry.values() if is_wrapped else [entry]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _foreign_kinds(api: Api, tool: Any) -> Iterator[str]:
    if not isinstance(tool, dict):
        yield shown(tool)
    elif api.typed_by_field:
        yield from (shown(name) for name in tool if not re.fullmatch(api.own_tools, folded(name)))
    elif kinds := values_of(tool, "type"):
        if len(kinds) > 1 or not _is_own(api, kinds[0], tool):
            yield shown(kinds[-1])
    elif "name" not in tool:  # a gateway takes Google's kind of tool too
        yield shown(next(iter(tool), ""))


def _is_own(api: Api, kind: Any, tool: dict[str, Any]) -> bool:
    if kind == "shell":  # with any other environment, it runs in the provider's container
        return values_of(tool, "environment") == [{"type": "local"}]
    return isinstance(kind, str) and re.fullmatch(api.own_tools, kind) is not None


def _is_by_address(holder: dict[str, Any], field: str, value: Any) -> bool:
    if field == "source" and isinstance(value, dict):
        is_inline = all(kind in _INLINE_SOURCES for kind in values_of(value, "type"))
        return not is_inline
    if field == "url" and holder.get("type") in _PAST_RESULTS:
        return False
    if _ADDRESS_FIELD.fullmatch(field):
        addresses = values_of(value, "url") if isinstance(value, dict) else [value]
        return not all(isinstance(address, str) and address.startswith("data:") for address in addresses)
    if field == "filedata" or (field == "data" and holder.get("type") not in _NOT_FILES):
        # Gateways fetch an address that stands where base64 should, and base64 has no colon.
        return isinstance(value, str) and not value.startswith("data:") and ":" in value
    return False
