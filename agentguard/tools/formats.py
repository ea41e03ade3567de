"""Tools as models and their clients are shown them.

Strict clients drop a tool whose schema has references or unions, and local servers, which compile a
schema into a grammar, choke on large bounds and on patterns. So what is published is flat, and the full
schema is enforced when the call arrives.
"""

from collections.abc import Callable
from typing import Any

from agentguard.core.policy.model import Policy
from agentguard.core.tool import SideEffectLevel, ToolPermission, stages
from agentguard.results import Result
from agentguard.tools.arguments import JSON_TYPES, alternatives, merged
from agentguard.tools.schema import Schema, inline
from agentguard.tools.tool import Tool

_SMALL = 1000
_WITHIN = {"number": "integer"}


def published_schema(tool: Tool) -> Schema:
    flat = _flat(inline(tool.input_schema) | {"type": "object"})
    return {"type": "object", "properties": {}} | flat


def _flat(schema: Any) -> Schema:
    """Of a union, the first member: any value that fits it is accepted."""
    options = alternatives(schema)
    node = next((option for option in options if option.get("type") != "null"), options[0])
    for part in node.get("allOf", ()):
        node = merged(alternatives(part)[0], node)
    kind = node.get("type") or (
        "object" if "properties" in node else "array" if "items" in node else "string"
    )
    flat: Schema = {"type": kind}
    if "description" in node:
        flat["description"] = node["description"]
    if values := [node["const"]] if "const" in node else node.get("enum"):
        flat["enum"] = [value for value in values if JSON_TYPES[type(value)] in (kind, _WITHIN.get(kind))]
    for bound in ("minimum", "maximum"):
        if abs(node.get(bound, _SMALL)) < _SMALL:
            flat[bound] = node[bound]
    if node.get("default") not in (None, ""):
        flat["default"] = node["default"]
    if kind == "array":
        flat["items"] = _flat(node.get("items") or next(iter(node.get("prefixItems", ())), {}))
    if "properties" in node:
        flat["properties"] = {name: _flat(field) for name, field in node["properties"].items()}
    if node.get("required"):
        flat["required"] = list(node["required"])
    return flat


def _openai(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": published_schema(tool)}
    return {"type": "function", "function": function}


def _anthropic(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": published_schema(tool)}


def for_mcp(tool: Tool, policy: Policy) -> dict[str, Any]:
    reads = (ToolPermission.PURE, ToolPermission.READ_LOCAL, ToolPermission.READ_NETWORK)
    local = (ToolPermission.PURE, ToolPermission.READ_LOCAL, ToolPermission.WRITE_LOCAL)
    if tool.permission in reads and tool.side_effect is SideEffectLevel.NONE:
        hints = {"readOnlyHint": True}
    else:
        is_final = tool.side_effect is SideEffectLevel.IRREVERSIBLE
        hints = {"destructiveHint": is_final or _changes_unasked(tool, policy)}
    reaches_out = tool.permission not in local or (_runs_commands(tool) and _lets_commands_out(policy))
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": published_schema(tool),
        "annotations": hints | {"openWorldHint": reaches_out},
    }


def _runs_commands(tool: Tool) -> bool:
    return stages(tool) and tool.category == "commands"


def _changes_unasked(tool: Tool, policy: Policy) -> bool:
    """Whether a call can overwrite or delete the person's data with no review."""
    if not stages(tool) or tool.category == "plan":
        return False
    applies = policy.approvals.write == "allow" or bool(policy.effects.auto_apply)
    acts_outside = "allow" in (policy.approvals.unsandboxed, policy.approvals.network)
    return applies or (_runs_commands(tool) and (acts_outside or bool(policy.network.host_ports)))


def _lets_commands_out(policy: Policy) -> bool:
    approvals = policy.approvals
    has_ports = bool(policy.network.host_ports) or policy.sandbox.host_loopback
    return has_ports or approvals.network != "deny" or approvals.unsandboxed != "deny"


FORMATS: dict[str, Callable[[Tool], dict[str, Any]]] = {"openai": _openai, "anthropic": _anthropic}


def sendable(text: str) -> str:
    """JSON on a wire must be Unicode: a byte of a file name that is not UTF-8 is written `\\xNN`."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def model_text(result: Result) -> str:
    """What a model reads of a result, on every front end."""
    return sendable("\n".join([*(f"notice: {notice}" for notice in result.notices), result.output]))
