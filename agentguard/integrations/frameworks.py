"""A guard's tools in the forms that agent frameworks take. Each passes the arguments on unjudged."""

import contextlib
import importlib
import json
import threading
from types import ModuleType
from typing import Any

from agentguard.guard import Guard
from agentguard.tools.formats import model_text, published_schema
from agentguard.tools.tool import Tool


def openai_agents_tools(guard: Guard) -> list[Any]:
    """For `agents.Agent(tools=...)`."""
    agents = _framework("agents", "openai-agents")

    def adapt(tool: Tool) -> Any:
        async def invoke(_: object, text: str) -> str:
            arguments = text
            with contextlib.suppress(ValueError, RecursionError):
                arguments = json.loads(text or "{}")
            return await _call(guard, tool, arguments)

        # Strict mode would make every optional argument required.
        schema = published_schema(tool)
        return agents.FunctionTool(tool.name, tool.description, schema, invoke, strict_json_schema=False)

    return [adapt(tool) for tool in guard.tools()]


def langchain_tools(guard: Guard) -> list[Any]:
    """For `langchain.agents.create_agent(tools=...)` or a model's `bind_tools`."""
    base: Any = _framework("langchain_core.tools", "langchain").BaseTool

    def adapt(tool: Tool) -> Any:
        # Not StructuredTool, which keeps arguments named `config` or `run_manager` for itself.
        class Guarded(base):  # type: ignore[misc]
            def _run(self, /, **arguments: Any) -> str:
                return model_text(guard.call(tool.name, arguments))

            async def _arun(self, /, **arguments: Any) -> str:
                return await _call(guard, tool, arguments)

        return Guarded(name=tool.name, description=tool.description, args_schema=published_schema(tool))

    return [adapt(tool) for tool in guard.tools()]


def pydantic_ai_tools(guard: Guard) -> list[Any]:
    """For `pydantic_ai.Agent(tools=...)`."""
    pydantic_ai = _framework("pydantic_ai", "pydantic-ai")

    def adapt(tool: Tool) -> Any:
        async def invoke(**arguments: Any) -> str:
            return await _call(guard, tool, arguments)

        # In order: an edit and the test run that follows it must not race.
        schema = published_schema(tool)
        return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, schema, sequential=True)

    return [adapt(tool) for tool in guard.tools()]


async def _call(guard: Guard, tool: Tool, arguments: Any) -> str:
    import asyncio

    cancel = threading.Event()
    try:
        return model_text(await asyncio.to_thread(guard.call, tool.name, arguments, cancel=cancel))
    except asyncio.CancelledError:
        cancel.set()
        raise


def _framework(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'{error}: install agentguard with its "{extra}" extra') from error
