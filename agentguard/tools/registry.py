"""The tools that exist, and which of them a policy exposes."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterable, Iterator, Sequence

from agentguard.base.display import visible_line
from agentguard.core.policy import machine
from agentguard.core.policy.model import Policy
from agentguard.errors import Invalid, ToolConfigurationError
from agentguard.tools.arguments import suggestion
from agentguard.tools.tool import Tool

Tools = list[Tool]  # inside the class, `list` is the method

_lent: contextvars.ContextVar[tuple[ToolRegistry, ToolRegistry] | None] = contextvars.ContextVar(
    "lent", default=None
)


class ToolRegistry:
    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            self.register(tool)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.list())

    def register(self, tool: Tool) -> Tool:
        """Returns the tool, so it can be stacked on `@tool`."""
        if not isinstance(tool, Tool):
            raise ToolConfigurationError(f"{tool!r} is not a Tool; put @tool on a function to make one")
        if tool.name in self._tools:
            raise ToolConfigurationError(f"there is already a tool named {tool.name}")
        self._tools[tool.name] = tool
        return tool

    def get(self, name: str) -> Tool | None:
        return self._current().get(name)

    def list(self) -> Tools:
        return [*self._current().values()]

    @contextlib.contextmanager
    def lending(self, tools: Iterable[Tool]) -> Iterator[None]:
        """Add tools for the calling thread alone, so that agents sharing a guard each keep their own."""
        own = self._tools.values()
        token = _lent.set((self, ToolRegistry([*own, *(tool for tool in tools if tool not in own)])))
        try:
            yield
        finally:
            _lent.reset(token)

    def _current(self) -> dict[str, Tool]:
        lent = _lent.get()
        return lent[1]._tools if lent and lent[0] is self else self._tools

    def exposed(self, policy: Policy) -> Tools:
        return [tool for tool in self if self.why_not(tool, policy) is None]

    def find(self, name: object, policy: Policy) -> Tool:
        """The exposed tool of that name."""
        tool = self.get(name) if isinstance(name, str) else None
        why = tool and self.why_not(tool, policy)
        if tool and not why:
            return tool
        names: Sequence[str] = [tool.name for tool in self.exposed(policy)]
        shown = visible_line(str(name)[:100])
        message = f"{shown} is not available: {why}" if why else f"there is no tool named {shown}"
        hint = ("" if why else suggestion(shown, names)) + f"the tools are: {', '.join(names) or 'none'}."
        raise Invalid("unknown_tool", message, hint)

    def why_not(self, tool: Tool, policy: Policy) -> str | None:
        """Why the tool is left out, or None when it is exposed."""
        if tool.category not in policy.tools.toolsets:
            limited = policy.machine if machine.decides(policy, "tools.toolsets") else None
            whose = limited.title if limited else "the policy"
            return f'its category "{tool.category}" is not among the [tools] toolsets of {whose}'
        if missing := [name for name in tool.requires_env if not os.environ.get(name)]:
            return f"it needs the environment variable {', '.join(missing)}"
        try:
            return None if tool.check_fn is None or tool.check_fn() else "its check_fn returned false"
        except Exception as error:
            return f"its check_fn raised {type(error).__name__}"
