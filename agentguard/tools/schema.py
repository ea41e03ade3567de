"""The two sources of a tool's schema, type hints and raw JSON Schema, and the validator of each."""

import inspect
import json
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from agentguard.errors import ToolConfigurationError

Schema = dict[str, Any]

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises):$|:(?:param|returns?|raises)\b)", re.M
)
_NOTE = re.compile(r"^(?:( +)(\w+)(?: \(.*?\))?|():param (\w+)):((?:.*)(?:\n(?:\1|\3) +.*)*)", re.M)


def split_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` section or `:param x:` lines say of each parameter."""
    section = _SECTION.search(text)
    if not section:
        return text, {}
    notes: dict[str, str] = {}
    for match in _NOTE.finditer(text, section.start()):
        notes.setdefault(match[2] or match[4], " ".join(match[5].split()))
    return text[: section.start()], notes


class Hints:
    """The arguments of a typed function, less its first `skip` parameters."""

    def __init__(self, name: str, function: Callable[..., Any], notes: dict[str, str], skip: int) -> None:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ToolConfigurationError(f"tool {name}: {parameter} cannot be passed by name")
            if parameter.annotation is parameter.empty:
                raise ToolConfigurationError(f"tool {name}: {parameter.name} needs a type hint")
        try:
            # Only these hints are resolved: the others may name types that exist for the checker alone.
            written = types.SimpleNamespace(__annotations__={p.name: p.annotation for p in parameters})
            scope = getattr(inspect.unwrap(function), "__globals__", {})
            hints = typing.get_type_hints(written, scope, include_extras=True)
            if any(map(_has_foreign_bounds, hints.values())):
                raise TypeError("pydantic's bounds would not be enforced here; use msgspec.Meta")
            # UNSET leaves each default to the function itself.
            fields = [
                (p.name, hints[p.name]) if p.default is p.empty else (p.name, hints[p.name], msgspec.UNSET)
                for p in parameters
            ]
            self._struct = msgspec.defstruct(name, fields, kw_only=True)
            self.schema = inline(msgspec.json.schema(self._struct, schema_hook=_model_schema), close=True)
        except (NameError, TypeError, ValueError) as error:
            raise ToolConfigurationError(f"tool {name}: its type hints give no schema: {error}") from None
        self.schema.pop("title", None)
        for parameter in parameters:
            field = self.schema["properties"][parameter.name]
            if note := _note(hints[parameter.name]) or notes.get(parameter.name):
                field["description"] = note
            default = parameter.default
            if type(default) in (str, int, bool) or (type(default) is float and math.isfinite(default)):
                field["default"] = default
        self.inlined = self.schema

    def keywords(self, arguments: dict[str, Any]) -> dict[str, Any]:
        typed = msgspec.convert(arguments, self._struct, dec_hook=_model_value, str_keys=True)
        return {name: getattr(typed, name) for name in arguments}

    def fault(self, arguments: dict[str, Any]) -> str | None:
        try:
            self.keywords(arguments)
        except UnicodeEncodeError:
            return "a value holds bytes that are not UTF-8"
        except msgspec.ValidationError as error:
            what, _, where = str(error).rpartition(" - at `$.")
            return f"{where.rstrip('`')}: {what}" if what else str(error)
        return None


class RawSchema:
    """Arguments described by a JSON Schema."""

    def __init__(self, name: str, schema: object) -> None:
        if not isinstance(schema, dict):
            raise ToolConfigurationError(f"tool {name}: input_schema must be a dict")
        try:
            self.schema: Schema = json.loads(json.dumps(schema, allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolConfigurationError(f"tool {name}: input_schema is not JSON: {error}") from None
        if self.schema.get("type", "object") != "object":
            raise ToolConfigurationError(f'tool {name}: input_schema must have "type": "object"')

        import jsonschema
        import referencing

        try:
            kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
            kind.check_schema(self.schema)
            self.inlined = inline(self.schema) | {"type": "object"}
        except (jsonschema.SchemaError, ValueError, TypeError, AttributeError) as error:
            cause = getattr(error, "message", error)
            raise ToolConfigurationError(f"tool {name}: input_schema is no JSON Schema: {cause}") from None
        # With no registry of its own, jsonschema would fetch references from the network.
        self._validator = kind(self.schema, registry=referencing.Registry())

    def fault(self, arguments: dict[str, Any]) -> str | None:
        from jsonschema.exceptions import best_match

        error = best_match(self._validator.iter_errors(arguments))
        if error is None:
            return None
        where = error.json_path.removeprefix("$").removeprefix(".")
        return f"{where}: {error.message}" if where else str(error.message)


def inline(root: Schema, close: bool = False) -> Schema:
    """Replace each `$ref` by its target. With `close`, objects take only the properties that they list."""

    def expand(node: Any, open_refs: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, open_refs) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(ref := node.get("$ref"), str):
            if ref in open_refs:  # a recursive type has no finite form; the validator still knows it
                return {key: value for key, value in _target(root, ref).items() if key == "type"}
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return expand(_target(root, ref) | beside, (*open_refs, ref))
        expanded: Schema = {}
        for key, value in node.items():
            if key in ("properties", "patternProperties"):  # here the keys are names, not keywords
                expanded[key] = {name: expand(field, open_refs) for name, field in value.items()}
            elif key in ("default", "const", "enum", "examples"):
                expanded[key] = value
            elif key not in ("$defs", "definitions"):
                expanded[key] = expand(value, open_refs)
        if close and "properties" in expanded:
            expanded.setdefault("additionalProperties", False)
        return expanded

    inlined: Schema = expand(root, ())
    return inlined


def _target(root: Schema, ref: str) -> Schema:
    start, *steps = ref.split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    if not isinstance(node, dict):
        raise ValueError(f"$ref {ref} does not point into this schema")
    return node


def _note(hint: Any) -> str | None:
    """The text of `Annotated[int, "text"]` or of a pydantic `Field`, also in a member of a union."""
    for member in (hint, *typing.get_args(hint)):
        for extra in getattr(member, "__metadata__", ()):
            if isinstance(text := getattr(extra, "description", extra), str):
                return text
    return None


def _has_foreign_bounds(hint: Any) -> bool:
    """msgspec passes over what it does not know in `Annotated`."""
    if not isinstance(hint, type) and type(hint).__module__.split(".")[0] in ("pydantic", "annotated_types"):
        return bool(getattr(hint, "metadata", True))  # a Field keeps its bounds there
    return any(map(_has_foreign_bounds, typing.get_args(hint)))


# msgspec asks these two about classes that it does not know. pydantic's models are let in, unimported.
def _model_schema(kind: Any) -> Schema:
    if not hasattr(kind, "model_json_schema"):
        raise TypeError(f"{kind!r} has no JSON form")
    return inline(kind.model_json_schema())


def _model_value(kind: Any, value: Any) -> Any:
    return kind.model_validate(value)
