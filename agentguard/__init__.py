"""Narrow tools for LLM agents. These names are the whole public API; each is imported on first use."""

TYPE_CHECKING = False  # not from `typing`: nothing is imported before __main__ has cleaned the path

if TYPE_CHECKING:
    from agentguard.agent.loop import Agent, AgentRunner, RunResult
    from agentguard.agent.model import Message, ModelAdapter, ScriptedAdapter, ToolCall
    from agentguard.agent.openai import OpenAICompatibleAdapter
    from agentguard.core.log.redact import redact_sensitive_text
    from agentguard.core.tool import SideEffectLevel, ToolPermission
    from agentguard.errors import GuardError, ToolConfigurationError
    from agentguard.guard import Guard
    from agentguard.integrations.frameworks import langchain_tools, openai_agents_tools, pydantic_ai_tools
    from agentguard.results import ApprovalRequest, Result
    from agentguard.tools.registry import ToolRegistry
    from agentguard.tools.tool import Tool, tool

_HOMES = {
    "agent.loop": ("Agent", "AgentRunner", "RunResult"),
    "agent.model": ("Message", "ModelAdapter", "ScriptedAdapter", "ToolCall"),
    "agent.openai": ("OpenAICompatibleAdapter",),
    "core.log.redact": ("redact_sensitive_text",),
    "core.tool": ("SideEffectLevel", "ToolPermission"),
    "errors": ("GuardError", "ToolConfigurationError"),
    "guard": ("Guard",),
    "integrations.frameworks": ("langchain_tools", "openai_agents_tools", "pydantic_ai_tools"),
    "results": ("ApprovalRequest", "Result"),
    "tools.registry": ("ToolRegistry",),
    "tools.tool": ("Tool", "tool"),
}

__all__ = [
    "Agent",
    "AgentRunner",
    "ApprovalRequest",
    "Guard",
    "GuardError",
    "Message",
    "ModelAdapter",
    "OpenAICompatibleAdapter",
    "Result",
    "RunResult",
    "ScriptedAdapter",
    "SideEffectLevel",
    "Tool",
    "ToolCall",
    "ToolConfigurationError",
    "ToolPermission",
    "ToolRegistry",
    "langchain_tools",
    "openai_agents_tools",
    "pydantic_ai_tools",
    "redact_sensitive_text",
    "tool",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"agentguard.{module}"), name)
    raise AttributeError(f"module 'agentguard' has no attribute {name!r}")
