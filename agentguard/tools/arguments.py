"""From what a model sent to valid arguments: bound them, repair the unambiguous slips, refuse the rest.

A value that the schema accepts is never changed, and nothing is ever turned into a string.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from agentguard.base.display import visible_line
from agentguard.core.call.sizes import MAX_BYTES, MAX_DEPTH, MAX_VALUES, too_much
from agentguard.errors import Invalid
from agentguard.tools.schema import Hints, RawSchema, Schema

JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_EXAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_BOOLEAN = re.compile("true|false", re.I)


def prepare_arguments(
    tool: str, shape: Hints | RawSchema, arguments: object, *, argv: bool
) -> tuple[dict[str, Any], list[str]]:
    """With `argv`, where a string or a list is taken, a string that spells a JSON list is that list."""
    walk = _Copier(tool, shape.inlined, argv)
    prepared = walk.value({} if arguments is None else arguments, shape.inlined, "", 0)
    try:
        fault = shape.fault(prepared)
    except Exception as error:  # the tool author's own validator, or a reference that leads nowhere
        fault = f"checking them raised {type(error).__name__}: {error}"
    if fault:
        raise walk.refusal(fault)
    return prepared, walk.repairs


def suggestion(word: str, known: Iterable[str]) -> str:
    """`did you mean x? `, or nothing."""
    import difflib

    close = difflib.get_close_matches(word[:100].lower(), list(known), 1, 0.55)
    return f"did you mean {close[0]}? " if close else ""


def alternatives(schema: Any) -> list[Schema]:
    """The schemas of which a value must fit one, each with a single `type` or none."""
    if not isinstance(schema, dict):
        return [{}]
    if members := schema.get("anyOf") or schema.get("oneOf"):
        shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        parts = [part for member in members for part in alternatives(member)]
        return [one for part in parts for one in alternatives(merged(shared, part))]
    if isinstance(kinds := schema.get("type"), list):
        return [schema | {"type": kind} for kind in kinds]
    if kinds is None and (values := [schema["const"]] if "const" in schema else schema.get("enum")):
        return [schema | {"type": kind} for kind in dict.fromkeys(JSON_TYPES[type(v)] for v in values)]
    return [schema]


def merged(base: Schema, over: Schema) -> Schema:
    both = base | over
    if "properties" in both:
        both["properties"] = base.get("properties", {}) | over.get("properties", {})
        both["required"] = list(dict.fromkeys([*base.get("required", ()), *over.get("required", ())]))
    return both


def _fitting(kind: str, options: list[Schema]) -> list[Schema]:
    accepted = (None, kind, "number") if kind == "integer" else (None, kind)
    return [option for option in options if option.get("type") in accepted]


class _Copier:
    """One pass that copies the arguments, so that nobody can change them between check and use."""

    def __init__(self, tool: str, schema: Schema, argv: bool) -> None:
        self.tool, self.schema, self.argv = tool, schema, argv
        self.repairs: list[str] = []
        self.bytes = self.values = 0

    def value(self, value: Any, schema: Any, where: str, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise too_much(
                self.tool, f"{MAX_DEPTH} levels" if depth > MAX_DEPTH else f"{MAX_VALUES:,} values"
            )
        kind = JSON_TYPES.get(type(value)) or self.kind_of(value, where)
        if kind == "string":
            value = self.text(value, where)
        elif (kind == "number" and not math.isfinite(value)) or (kind == "integer" and abs(value) >> 63):
            raise self.refusal(f"{where}: the number is out of range")

        if not isinstance(schema, dict) or schema.get("type") != kind or "anyOf" in schema:
            options = alternatives(schema)
            fitting = _fitting(kind, options)
            repaired = self.repaired(value, options, bool(fitting))
            if repaired is not None:
                self.repairs.append(f"{where or 'arguments'}: {kind} read as {JSON_TYPES[type(repaired)]}")
                self.bytes -= len(value) if kind == "string" else 0
                return self.value(repaired, schema, where, depth)
            if not fitting:
                raise self.wrong_type(where, kind, options)
            schema = fitting[0] if len(fitting) == 1 else schema  # what the members share

        if kind == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return [self.value(item, items, f"{where}[{n}]", depth + 1) for n, item in enumerate(value)]
        return self.fields(value, schema, where, depth) if kind == "object" else value

    def fields(self, given: dict[Any, Any], schema: Schema, where: str, depth: int) -> dict[str, Any]:
        known = schema.get("properties", {})
        other = None if "patternProperties" in schema else schema.get("additionalProperties")
        required = schema.get("required", ())
        prefix = f"{where}." if where else ""
        fields = {}
        for key, value in given.items():
            if key not in known:
                if not isinstance(key, str):
                    raise self.refusal(f"{where or 'arguments'}: a key is not a string")
                key = self.text(key, where)
                if other is False:
                    raise self.refusal(f"unknown argument {prefix}{key}", suggestion(key, known))
            field = known.get(key, other)
            if value is None and key not in required and not _fitting("null", alternatives(field)):
                self.repairs.append(f"{prefix}{key}: null read as left out")
            else:
                fields[key] = self.value(value, field, prefix + key[:100], depth + 1)
        for key in required:
            if key not in fields:
                raise self.refusal(f"missing argument {prefix}{key}")
        return fields

    def repaired(self, value: Any, options: list[Schema], fits: bool) -> Any:
        """What `value` can only have meant, or None."""
        if isinstance(value, float) and not fits:
            return int(value) if value.is_integer() and _fitting("integer", options) else None
        if not isinstance(value, str) or (fits and not (self.argv and value.lstrip().startswith("["))):
            return None
        if fits and not any(option.get("type") == "array" for option in options):
            return None
        try:
            meant = json.loads(value.lower() if _BOOLEAN.fullmatch(value) else value)
        except (ValueError, RecursionError):
            return None
        if isinstance(meant, str) or (fits and not all(isinstance(word, str) for word in meant)):
            return None
        return meant if _fitting(JSON_TYPES[type(meant)], options) else None

    def kind_of(self, value: object, where: str) -> str:
        for base, kind in (*JSON_TYPES.items(), (tuple, "array")):
            if isinstance(value, base):
                return kind
        raise self.refusal(f"{where or 'arguments'}: a {type(value).__name__} is not a JSON value")

    def text(self, text: str, where: str) -> str:
        size = len(text)
        if size <= MAX_BYTES and not text.isascii():
            try:
                data = text.encode(errors="surrogateescape")
            except UnicodeEncodeError:
                raise self.refusal(f"{where}: the text holds half of a surrogate pair") from None
            # Escaped bytes can spell a valid character. One spelling only, or a name could dodge a rule.
            size, text = len(data), data.decode(errors="surrogateescape")
        self.bytes += size
        if self.bytes > MAX_BYTES:
            raise too_much(self.tool, f"{MAX_BYTES >> 20} MB")
        return text

    def wrong_type(self, where: str, kind: str, options: list[Schema]) -> Invalid:
        wanted = list(dict.fromkeys(option["type"] for option in options if option["type"] != "null"))
        advice = ""
        if not where and kind == "string":
            return self.refusal("the arguments are not a valid JSON object")
        if kind in ("object", "array") and wanted == ["string"]:
            example = self.example() | {where: '{"key": 1}\n'} if where in self.example() else '{"key": 1}\n'
            advice = f"send the text itself, as one string: {json.dumps(example)}. "
        expected = " or ".join(wanted) or "null"
        return self.refusal(f"{where or 'arguments'}: expected {expected}, got {kind}", advice)

    def example(self) -> dict[str, Any]:
        known = self.schema.get("properties", {})
        return {
            name: _EXAMPLES.get(alternatives(known.get(name))[0].get("type", ""), "...")
            for name in self.schema.get("required", ())
        }

    def refusal(self, fault: str, advice: str = "") -> Invalid:
        required = self.schema.get("required", ())
        names = [name if name in required else f"[{name}]" for name in self.schema.get("properties", {})]
        fault = fault if len(fault) <= 300 else f"{fault[:150]} ... {fault[-150:]}"
        usage = f"{self.tool} takes {', '.join(names)}." if names else f"{self.tool} lists no arguments."
        return Invalid("invalid_arguments", f"{self.tool}: {visible_line(fault)}", advice + usage)
