import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from msgspec import Meta

from agentguard import Tool, tool
from agentguard.errors import Invalid
from agentguard.tools.formats import FORMATS, for_mcp, published_schema

FLAT = {"type", "description", "enum", "default", "minimum", "maximum", "items", "properties", "required"}


def assert_flat(schema):
    assert schema.keys() <= FLAT
    assert schema["type"] in ("object", "array", "string", "integer", "number", "boolean")
    assert all(abs(schema.get(bound, 0)) < 1000 for bound in ("minimum", "maximum"))
    for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        assert_flat(inner)


class Address(pydantic.BaseModel):
    street: str
    pattern: int | None = None


class Order(pydantic.BaseModel):
    to: Address | None = None
    note: str = pydantic.Field("", max_length=65536, pattern="^[a-z]*$")
    count: int = pydantic.Field(1, ge=1, le=1_000_000)


@dataclass
class Tree:
    children: list["Tree"]


def test_references_and_unions_are_published_inline_with_one_type():
    source = Order.model_json_schema()
    assert "$defs" in source and "anyOf" in source["properties"]["to"]
    schema = published_schema(Tool("order", "Order.", source, dict))
    assert_flat(schema)
    assert schema["properties"]["to"]["properties"] == {
        "street": {"type": "string"},
        "pattern": {"type": "integer"},
    }
    assert schema["properties"]["to"]["required"] == ["street"]


def test_every_kind_of_hint_is_published_flat():
    @tool
    def many(
        order: Order | None,
        tree: Tree,
        pair: tuple[int, int],
        free: Any,
        counts: dict[str, int],
        level: Literal[1, 2] | None = None,
    ):
        """Take many."""

    schema = published_schema(many)
    assert_flat(schema)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["properties"]["level"] == {"type": "integer", "enum": [1, 2]}
    assert schema["properties"]["tree"]["properties"]["children"]["items"] == {"type": "object"}


def test_large_bounds_and_patterns_are_enforced_though_not_published():
    @tool
    def note(note: Annotated[str, Meta(max_length=65536, pattern="^[a-z]*$")]):
        """Note."""

    for subject in (note, Tool("order", "Order.", Order.model_json_schema(), dict)):
        assert published_schema(subject)["properties"]["note"] == {"type": "string"}
        subject.prepare({"note": "a" * 65536})
        for wrong in ("a" * 65537, "A"):
            with pytest.raises(Invalid) as caught:
                subject.prepare({"note": wrong})
            assert len(caught.value.message) < 400


@pytest.mark.parametrize("form", [*FORMATS, "mcp"])
def test_the_built_in_tools_are_flat_and_fit_in_six_kilobytes(guard, form):
    tools = guard.tools()
    assert len(tools) == 12
    for each in tools:
        assert_flat(published_schema(each))
    shaped = [for_mcp(each, guard.policy()) if form == "mcp" else FORMATS[form](each) for each in tools]
    assert len(json.dumps(shaped, separators=(",", ":"))) < 6000


def marked(guard, hint):
    return {it.name for it in guard.tools() if for_mcp(it, guard.policy())["annotations"].get(hint)}


WRITERS = {"write_file", "edit_file", "move_file", "delete_file", "run_command"}


@pytest.mark.parametrize(
    ("toml", "destructive", "open_world"),
    [
        ("", set(), {"run_command"}),
        ('approvals.network = "deny"', set(), set()),
        ('approvals.network = "allow"', {"run_command"}, {"run_command"}),
        ('approvals = {write = "allow", network = "deny"}', WRITERS, set()),
        ('effects.auto_apply = ["docs/"]', WRITERS, {"run_command"}),
    ],
)
def test_annotations_follow_the_policy(make_guard, toml, destructive, open_world):
    guard = make_guard(toml)
    assert (marked(guard, "destructiveHint"), marked(guard, "openWorldHint")) == (destructive, open_world)


def test_only_tools_that_change_nothing_are_marked_read_only(guard):
    assert marked(guard, "readOnlyHint") == {"list_files", "read_file", "search_files", "show_plan"}
