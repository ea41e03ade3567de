import contextlib
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta

from agentguard import Tool, tool
from agentguard.core.call.sizes import MAX_BYTES, MAX_VALUES
from agentguard.core.log.read import events
from agentguard.errors import Invalid
from agentguard.tools.formats import published_schema
from tests.support import refused_with, session_of


@dataclass
class Range:
    start: int


@tool
def typed(
    text: str = "",
    number: Annotated[int, Meta(ge=0)] = 0,
    ratio: float = 0.0,
    flag: bool = False,
    words: list[str] | None = None,
    either: str | list[str] = "",
    span: Range | None = None,
    mode: Literal["a", "b"] = "a",
):
    """Take anything."""


raw = Tool("raw", "The same, from a schema.", typed.input_schema, dict)
anything = Tool("anything", "Take any object.", {"type": "object"}, dict)
both = pytest.mark.parametrize("subject", [typed, raw], ids=["hints", "schema"])


@both
@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"number": "12"}, {"number": 12}),
        ({"number": 12.0}, {"number": 12}),
        ({"ratio": "1.5"}, {"ratio": 1.5}),
        ({"flag": "True"}, {"flag": True}),
        ({"flag": "false"}, {"flag": False}),
        ({"words": '["a", "1"]'}, {"words": ["a", "1"]}),
        ({"span": '{"start": "3"}'}, {"span": {"start": 3}}),
        ({"text": None, "mode": None}, {}),
        ('{"number": 1}', {"number": 1}),
    ],
    ids=str,
)
def test_an_unambiguous_slip_is_repaired_and_reported(subject, sent, meant):
    prepared, repairs = subject.prepare(sent)
    assert json.dumps(prepared) == json.dumps(meant)
    assert repairs


@both
@pytest.mark.parametrize("text", ["12", "true", "null", '["a"]', '{"a": 1}', "a\\nb", " x ", "caf\udce9"])
def test_text_is_never_reinterpreted(subject, text):
    sent = {"text": text, "either": text, "words": [text]}
    assert subject.prepare(sent) == (sent, [])


@both
@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ({"text": 12}, "text: expected string, got integer"),
        ({"number": True}, "number: expected integer"),
        ({"number": "1.5"}, "number: expected integer"),
        ({"number": "-1"}, "number"),
        ({"number": 10**30}, "out of range"),
        ({"ratio": "NaN"}, "out of range"),
        ({"ratio": float("inf")}, "out of range"),
        ({"flag": "yes"}, "flag: expected boolean"),
        ({"flag": 1}, "flag: expected boolean"),
        ({"words": "a b"}, "words: expected array"),
        ({"words": ["a", None]}, r"words\[1\]"),
        ({"mode": "c"}, "mode"),
        ({"mode": "\udce9"}, "mode|UTF-8"),
        ({"span": {}}, "missing argument span.start"),
        ({"span": {"start": 1, "end": 2}}, "unknown argument span.end"),
        ({"nubmer": 1}, "did you mean number"),
        ({"\x1b[2J": 1}, r"\\x1b"),
        ({"text": b"x"}, "not a JSON value"),
        ({"text": "\ud800"}, "surrogate"),
        ({1: 1}, "key"),
        ([], "expected object"),
        ('{"text": ', "not a valid JSON object"),
    ],
    ids=ascii,
)
def test_anything_else_is_refused_with_its_cause(subject, sent, said):
    with pytest.raises(Invalid, match=said):
        subject.prepare(sent)


def test_escaped_bytes_that_spell_a_character_are_that_character():
    assert typed.prepare({"text": "caf\udcc3\udca9"})[0] == {"text": "café"}


def test_deep_huge_and_circular_arguments_meet_a_limit():
    circle = []
    circle.append(circle)
    deep = json.loads("[" * 40 + "]" * 40)
    for value in (circle, deep, [0] * MAX_VALUES, "x" * (MAX_BYTES + 1), ["é" * (MAX_BYTES // 8)] * 5):
        with pytest.raises(Invalid) as caught:
            anything.prepare({"value": value})
        assert caught.value.code == "limit_exceeded"
    assert anything.prepare({"value": "x" * (MAX_BYTES - 5)})[1] == []


def test_prepared_arguments_share_nothing_with_the_callers():
    words = ["a"]
    prepared, _ = typed.prepare({"words": words})
    words.append("b")
    assert prepared == {"words": ["a"]}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.just("start"), inner) | inner.map(json.dumps)
    ),
    max_leaves=4,
)


@both
@given(sent=st.dictionaries(st.sampled_from(list(typed.input_schema["properties"])), VALUES, max_size=2))
def test_any_json_is_refused_or_comes_out_needing_no_more_repair(subject, sent):
    prepared = {}
    with contextlib.suppress(Invalid):
        prepared, _ = subject.prepare(sent)
    assert subject.prepare(prepared) == (prepared, [])


def test_content_given_as_an_object_is_refused_with_an_example_that_works(guard):
    result = guard.call("write_file", {"path": "config.json", "content": {"debug": True}})
    assert (result.status, guard.status()) == ("invalid", None)
    example, _ = json.JSONDecoder().raw_decode(result.error.hint[result.error.hint.index("{") :])
    assert guard.call("write_file", example | {"path": "config.json"}).status == "pending"
    assert json.loads(guard.call("read_file", {"path": "config.json"}).data["text"]) == {"key": 1}


def test_argv_sent_as_a_json_string_is_repaired_before_the_policy_and_logged(guard, ws):
    (ws / "a b.txt").write_text("found\n")
    result = guard.call("run_command", {"command": '["cat", "a b.txt"]', "timeout_seconds": "20"})
    assert result.data["stdout"] == "found\n"
    [logged] = [e for e in events(session_of(guard).log.folder) if e["event"] == "tool_started"]
    assert [repair.partition(":")[0] for repair in logged["repairs"]] == ["command", "timeout_seconds"]
    refusal = guard.call("run_command", {"command": '["chmod", "600", "a b.txt"]'})
    assert (refusal.error.code, "chmod" in refusal.error.message) == ("command_denied", True)


def test_a_built_in_keeps_json_text_as_text(guard):
    guard.call("write_file", {"path": "a.json", "content": '["a"]'})
    assert guard.call("read_file", {"path": "a.json"}).data["text"] == '["a"]'


def test_a_union_beside_properties_keeps_them():
    numbers = {"a": {"type": "integer"}, "b": {"type": "integer"}}
    either = [{"required": ["a"]}, {"properties": {"c": {"type": "string"}}, "required": ["b"]}]
    subject = Tool("t", "A tool.", {"type": "object", "properties": numbers, "anyOf": either[::-1]}, dict)
    assert subject.prepare({"a": "1"})[0] == {"a": 1}
    assert list(published_schema(subject)["properties"]) == ["a", "b", "c"]


def test_references_may_recur_through_a_union_and_point_into_a_list():
    tree = {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#/properties/a"}}]}
    subject = Tool("t", "A tool.", {"properties": {"a": tree, "b": {"$ref": "#/properties/a/anyOf/0"}}}, dict)
    assert subject.prepare({"a": [1, [2, [3]]], "b": "4"})[0] == {"a": [1, [2, [3]]], "b": 4}


@pytest.mark.parametrize("field", [{"$ref": "#/properties/a"}, {"$dynamicRef": "#nowhere"}])
def test_a_schema_that_breaks_its_validator_gives_a_refusal(field):
    with refused_with("invalid_arguments"):
        Tool("t", "A tool.", {"properties": {"a": field}}, dict).prepare({"a": {}})


def test_a_dict_with_integer_keys_can_be_given():
    @tool
    def lookup(table: dict[int, str]):
        """Look up."""
        return table[1]

    assert lookup.run(lookup.prepare({"table": {"1": "one"}})[0], None) == "one"
