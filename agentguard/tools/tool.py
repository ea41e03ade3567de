"""A tool: a name, a schema and something to run. Built-in and custom tools are defined the same way."""

import contextvars
import inspect
import json
import math
import re
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypedDict, Unpack, overload

import msgspec

from agentguard.core.call.context import Context
from agentguard.core.tool import SideEffectLevel, ToolPermission
from agentguard.errors import Failed, ToolConfigurationError
from agentguard.tools.arguments import prepare_arguments
from agentguard.tools.schema import Hints, RawSchema, split_docstring

# What the model APIs and MCP all accept.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """`execute` is given the validated arguments as one dict. It may be a coroutine function."""

    builtin = False
    _shape: RawSchema | Hints

    def __init__(
        self,
        name: str,
        description: str,
        input_schema: dict[str, Any],
        execute: Callable[[dict[str, Any]], Any],
        timeout_seconds: float = 30.0,
        *,
        category: str = "custom",
        permission: ToolPermission = ToolPermission.PURE,
        side_effect: SideEffectLevel = SideEffectLevel.NONE,
        check_fn: Callable[[], object] | None = None,
        requires_env: Iterable[str] = (),
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ToolConfigurationError(f"a tool's name is 1 to 64 letters, digits, _ or -, not {name!r}")
        variables = _names(requires_env)
        for right, rule in (
            (isinstance(description, str) and description.strip(), "needs a description (or a docstring)"),
            (callable(execute), "execute must be callable"),
            (_is_positive(timeout_seconds), "timeout_seconds must be a positive, finite number"),
            (isinstance(category, str) and category.strip(), "category must be a name"),
            (isinstance(permission, ToolPermission), "permission must be a ToolPermission"),
            (isinstance(side_effect, SideEffectLevel), "side_effect must be a SideEffectLevel"),
            (check_fn is None or callable(check_fn), "check_fn must be callable"),
            (variables is not None, "requires_env must be a list of variable names"),
        ):
            if not right:
                raise ToolConfigurationError(f"tool {name}: {rule}")
        self.name = name
        self.description = description.strip()
        self.execute = execute
        self.timeout_seconds = timeout_seconds
        self.category = category
        self.permission = permission
        self.side_effect = side_effect
        self.check_fn = check_fn
        self.requires_env = variables or ()
        self._adopt(input_schema)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _adopt(self, input_schema: dict[str, Any]) -> None:
        self._shape = RawSchema(self.name, input_schema)

    @property
    def input_schema(self) -> dict[str, Any]:
        """Everything that is enforced. Models are shown a flattened form: see formats.py."""
        return self._shape.schema

    def prepare(self, arguments: object) -> tuple[dict[str, Any], list[str]]:
        """A valid, plain-JSON copy of `arguments` (defaults are not filled in), and what was repaired."""
        return prepare_arguments(self.name, self._shape, arguments, argv=self.builtin)

    def run(self, arguments: dict[str, Any], context: Context) -> Any:
        """Run on prepared arguments. A custom tool's value comes back as plain JSON data."""
        outcome: list[Any] = []

        def work() -> None:
            try:
                value = self.execute(arguments)
                if inspect.isawaitable(value):
                    import asyncio

                    value = asyncio.run(asyncio.wait_for(value, self.timeout_seconds))
                value = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
                json.dumps(value)  # an integer can be too long to print
                outcome.append(value)
            except BaseException as error:  # SystemExit too: a tool must not end its host
                outcome.append(error)

        # A daemon, so that a tool that never returns cannot keep the process alive.
        thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
        thread.start()
        thread.join(min(self.timeout_seconds, threading.TIMEOUT_MAX))
        if not outcome or (isinstance(outcome[0], TimeoutError) and not outcome[0].args):
            hint = "it may still be running, or have had its effect: check before you call it again."
            raise Failed("tool_timeout", f"{self.name} did not finish in {self.timeout_seconds:g} s", hint)
        if isinstance(error := outcome[0], BaseException):
            # The exception's text can quote anything that the tool fetched, so it is framed as content.
            message = f"{self.name} raised {type(error).__name__}"
            raise Failed("tool_error", message, content=str(error) or None)
        return outcome[0]


class ToolOptions(TypedDict, total=False):
    timeout_seconds: float
    category: str
    permission: ToolPermission
    side_effect: SideEffectLevel
    check_fn: Callable[[], object] | None
    requires_env: Iterable[str]


class _FunctionTool(Tool):
    def __init__(
        self, function: Callable[..., Any], name: str | None, description: str | None, options: ToolOptions
    ) -> None:
        if not inspect.isroutine(function):
            raise ToolConfigurationError(f"@tool goes on a function, not on {function!r}")
        self._function = function
        # A custom tool may have a `context` of its own; only ours gives access to the plan.
        self.builtin = next(iter(getattr(function, "__annotations__", {}).values()), None) is Context
        summary, self._notes = split_docstring(inspect.getdoc(function) or "")
        super().__init__(
            function.__name__ if name is None else name,
            summary if description is None else description,
            {},
            lambda arguments: function(**self._shape.keywords(arguments)),
            **options,
        )

    @cached_property
    def _shape(self) -> Hints:  # type: ignore[override]
        return Hints(self.name, self._function, self._notes, skip=int(self.builtin))

    def _adopt(self, input_schema: dict[str, Any]) -> None:
        # A wrong hint in a custom tool is an error at definition. Built-ins wait, for a quick start.
        if not self.builtin:
            _ = self._shape

    def run(self, arguments: dict[str, Any], context: Context) -> Any:
        if self.builtin:
            return self._function(context, **self._shape.keywords(arguments))
        return super().run(arguments, context)


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a Tool of a typed function. The schema comes from its hints and its docstring."""

    def define(function: Callable[..., Any]) -> Tool:
        return _FunctionTool(function, name, description, options)

    return define if function is None else define(function)


def _is_positive(number: object) -> bool:
    return isinstance(number, int | float) and not isinstance(number, bool) and 0 < number < math.inf


def _names(given: object) -> tuple[str, ...] | None:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return None
    names = tuple(given)
    return names if all(isinstance(name, str) and name for name in names) else None


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
