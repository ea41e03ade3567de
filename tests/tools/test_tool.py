import asyncio
import dataclasses
import enum
import sys
import threading
from typing import Annotated, Literal

import pydantic
import pytest

from agentguard import Tool, ToolConfigurationError, ToolPermission, ToolRegistry, tool
from agentguard.core.policy.model import Policy, Tools
from agentguard.errors import Failed, Invalid
from tests.support import refused_with

GOOD = {"name": "t", "description": "A tool.", "input_schema": {"type": "object"}, "execute": dict}


def call(tool, **arguments):
    return tool.run(tool.prepare(arguments)[0], None)


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": ""},
        {"input_schema": {"$schema": 3}},
        {"name": "two words"},
        {"name": None},
        {"description": "  "},
        {"input_schema": []},
        {"input_schema": {"default": {1, 2}}},
        {"input_schema": {"maximum": float("nan")}},
        {"input_schema": {"type": "string"}},
        {"input_schema": {"properties": {"a": {"type": "text"}}}},
        {"input_schema": {"properties": {"a": {"$ref": "other.json"}}}},
        {"execute": "print"},
        {"timeout_seconds": 0},
        {"timeout_seconds": -1},
        {"timeout_seconds": float("nan")},
        {"timeout_seconds": True},
        {"permission": "pure"},
        {"side_effect": ToolPermission.PURE},
        {"check_fn": True},
        {"requires_env": "TOKEN"},
    ],
    ids=str,
)
def test_a_wrong_definition_is_refused_at_once(wrong):
    assert Tool(**GOOD).timeout_seconds == 30.0
    with pytest.raises(ToolConfigurationError):
        Tool(**GOOD | wrong)


def test_a_function_that_gives_no_schema_is_refused_at_once():
    def unhinted(a): ...
    def starred(*a: int): ...
    def opaque(a: threading.Event): ...
    def unresolved(a: "Missing"): ...  # noqa: F821
    def undescribed(a: int): ...

    for function in (unhinted, starred, opaque, unresolved, 5):
        with pytest.raises(ToolConfigurationError):
            tool(description="Described.")(function)
    with pytest.raises(ToolConfigurationError, match="description"):
        tool(undescribed)


def test_the_schema_comes_from_hints_annotations_and_the_docstring():
    @tool
    def convert(amount: Annotated[float, "how much"], unit: Literal["m", "ft"] = "m", exact: bool = False):
        """Convert a length.

        Args:
            unit (str): the unit,
                as a symbol
            exact: no rounding

        Returns:
            the length
        """

    assert (convert.name, convert.description) == ("convert", "Convert a length.")
    assert convert.input_schema["required"] == ["amount"]
    fields = convert.input_schema["properties"]
    assert fields["amount"] == {"type": "number", "description": "how much"}
    assert fields["unit"] == {"enum": ["ft", "m"], "description": "the unit, as a symbol", "default": "m"}
    assert fields["exact"]["description"] == "no rounding"


def test_sphinx_fields_describe_parameters_too():
    @tool
    def add(a: int, b: int):
        """Add.

        :param a: the first
        :param b: the second
        """

    assert add.description == "Add."
    assert [f["description"] for f in add.input_schema["properties"].values()] == ["the first", "the second"]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Page(pydantic.BaseModel):
    size: int = pydantic.Field(gt=0)


def test_the_function_gets_typed_values_and_its_value_comes_back_plain():
    @tool
    def draw(colour: Colour, at: Point, page: Page | None = None):
        """Draw."""
        assert (colour, at, page) == (Colour.RED, Point(1), Page(size=2))
        return [colour, at, page]

    given = {"colour": "red", "at": {"x": 1}, "page": {"size": 2}}
    assert call(draw, **given) == list(given.values())
    with pytest.raises(Invalid, match="page"):
        call(draw, **given | {"page": {"size": 0}})


def test_a_validator_that_raises_refuses_the_call():
    @dataclasses.dataclass
    class Fragile:
        x: int

        def __post_init__(self):
            raise KeyError(self.x)

    @tool
    def take(it: Fragile):
        """Take."""

    with pytest.raises(Invalid, match="KeyError"):
        call(take, it={"x": 1})


def test_a_parameter_named_context_does_not_make_a_tool_built_in():
    @tool
    def quote(context: str):
        """Quote."""
        return context

    assert not quote.builtin
    assert call(quote, context="x") == "x"


@pytest.mark.parametrize("error", [ValueError("boom"), SystemExit("boom")])
def test_an_exception_becomes_a_failed_result(make_guard, error):
    def execute(arguments):
        raise error

    result = make_guard(tools=[Tool(**GOOD | {"execute": execute})]).call("t")
    assert (result.status, result.error.code) == ("failed", "tool_error")
    assert type(error).__name__ in result.error.message
    assert "boom" in result.output


def test_a_timeout_frees_the_caller_while_a_plain_function_goes_on():
    release = threading.Event()
    slow = Tool(**GOOD | {"execute": lambda _: release.wait(), "timeout_seconds": 0.05})
    with pytest.raises(Failed, match="may still be running") as caught:
        call(slow)
    release.set()
    assert caught.value.code == "tool_timeout"


def test_a_timeout_cancels_a_coroutine():
    cancelled = threading.Event()

    @tool(timeout_seconds=0.5)
    async def nap(seconds: float):
        """Sleep."""
        try:
            return await asyncio.sleep(seconds, "rested")
        except asyncio.CancelledError:
            cancelled.set()
            raise

    with refused_with("tool_timeout"):
        call(nap, seconds=60)
    assert cancelled.wait(10)
    nap.timeout_seconds = 30
    assert call(nap, seconds=0) == "rested"


@pytest.mark.parametrize("permission", ToolPermission)
def test_the_last_four_permissions_run_only_when_approved(make_guard, permission):
    ran = []
    guard = make_guard(tools=[Tool(**GOOD | {"execute": ran.append}, permission=permission)])
    free = permission in (ToolPermission.PURE, ToolPermission.READ_LOCAL)
    assert guard.call("t").status == ("ok" if free else "denied")
    assert guard.call("t", approver=lambda request: False).status == ("ok" if free else "denied")
    assert len(ran) == (2 if free else 0)
    assert guard.call("t", {"n": 1}, approver=lambda request: request.arguments == {"n": 1}).status == "ok"
    assert ran[-1] == {"n": 1}


def test_a_name_is_registered_once():
    registry = ToolRegistry()
    first = registry.register(Tool(**GOOD))
    with pytest.raises(ToolConfigurationError, match="already"):
        registry.register(Tool(**GOOD))
    with pytest.raises(ToolConfigurationError, match="@tool"):
        registry.register(print)
    assert (registry.get("t"), registry.get("u"), registry.list()) == (first, None, [first])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"category": "web"}, "toolsets"),
        ({"requires_env": ["AGENTGUARD_TEST_KEY"]}, "AGENTGUARD_TEST_KEY"),
        ({"check_fn": lambda: False}, "returned false"),
        ({"check_fn": lambda: sys.missing}, "raised AttributeError"),
    ],
)
def test_a_tool_that_is_left_out_cannot_be_called_and_says_why(options, why):
    registry = ToolRegistry([Tool(**GOOD, **options)])
    assert registry.exposed(Policy()) == []
    with pytest.raises(Invalid, match=why):
        registry.find("t", Policy())


def test_a_tool_is_exposed_once_its_toolset_and_variable_are_there(monkeypatch):
    web = Tool(**GOOD, category="web", requires_env=["AGENTGUARD_TEST_KEY"], check_fn=lambda: True)
    monkeypatch.setenv("AGENTGUARD_TEST_KEY", "x")
    assert ToolRegistry([web]).exposed(Policy(tools=Tools(toolsets=("web",)))) == [web]


def test_an_unknown_tool_gets_a_suggestion():
    with pytest.raises(Invalid, match="did you mean read_file"):
        ToolRegistry([Tool(**GOOD | {"name": "read_file"})]).find("ReadFile", Policy())


def test_lent_tools_are_seen_by_one_thread_for_a_while():
    registry, lent, elsewhere = ToolRegistry(), Tool(**GOOD), []
    with registry.lending([lent]):
        thread = threading.Thread(target=lambda: elsewhere.append(registry.list()))
        thread.start()
        thread.join()
        assert registry.find("t", Policy()) is lent
    assert (elsewhere, registry.list()) == ([[]], [])


def test_a_pydantic_field_gives_its_description_and_its_bounds_are_not_silently_dropped():
    def described(count: Annotated[int, pydantic.Field(description="how many")]):
        """Count."""

    def bounded(counts: list[Annotated[int, pydantic.Field(le=5)]]):
        """Count."""

    assert tool(described).input_schema["properties"]["count"]["description"] == "how many"
    with pytest.raises(ToolConfigurationError, match=r"msgspec\.Meta"):
        tool(bounded)


def test_a_value_that_json_cannot_hold_is_a_failed_result(make_guard):
    guard = make_guard(tools=[Tool(**GOOD | {"execute": lambda _: 10**5000})])
    assert guard.call("t").error.code == "tool_error"
