"""Each adapter inside its real framework, driven by that framework's fake model."""

import asyncio
import importlib
import os

import pytest

from agentguard import langchain_tools, openai_agents_tools, pydantic_ai_tools, tool
from tests.integrations.round import BROKEN, FIXED, ROUND, project


def need_module(name):
    """Skip where an extra is not installed. CI installs them all, so there it is a failure."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def openai_agents(guard, calls):
    agents = need_module("agents")
    from agents.testing import ScriptedModel, assistant_message, function_call

    steps = [[function_call(name, given, call_id=f"id{n}")] for n, (name, given) in enumerate(calls)]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    agent = agents.Agent(name="fixer", model=model, tools=openai_agents_tools(guard))
    result = asyncio.run(
        agents.Runner.run(agent, "fix it", run_config=agents.RunConfig(tracing_disabled=True))
    )
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def langchain(guard, calls, run=lambda agent, given: agent.invoke(given)):
    agents = need_module("langchain.agents")
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    steps = [
        AIMessage("", tool_calls=[{"name": c[0], "args": c[1], "id": f"id{n}"}]) for n, c in enumerate(calls)
    ]
    agent = agents.create_agent(Model(messages=iter([*steps, "done"])), langchain_tools(guard))
    messages = run(agent, {"messages": [("user", "fix it")]})["messages"]
    return [message.content for message in messages if message.type == "tool"]


def langchain_async(guard, calls):
    return langchain(guard, calls, lambda agent, given: asyncio.run(agent.ainvoke(given)))


def pydantic_ai(guard, calls):
    framework = need_module("pydantic_ai")
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    parts = iter([*(ToolCallPart(*call) for call in calls), TextPart("done")])
    model = FunctionModel(lambda messages, info: ModelResponse([next(parts)]))
    result = asyncio.run(framework.Agent(model, tools=pydantic_ai_tools(guard)).run("fix it"))
    return [
        p.content for message in result.all_messages() for p in message.parts if p.part_kind == "tool-return"
    ]


@pytest.fixture(params=[openai_agents, langchain, langchain_async, pydantic_ai])
def drive(request, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    return request.param


def test_edit_test_submit_approve(drive, make_guard, ws, monkeypatch):
    file, asked = project(ws, monkeypatch), []

    def approver(request):
        asked.append((file.read_text(), "+    return a + b" in request.diff))
        return True

    before, _, after, _ = drive(make_guard(approver=approver), ROUND)
    assert "1 failed" in before and "1 passed" in after
    assert (asked, file.read_text()) == ([(BROKEN, True)], FIXED)


def test_the_guard_alone_judges_arguments_and_refusals_are_text(drive, make_guard):
    @tool
    def echo(config: int, callbacks: str):
        """Echo."""
        return f"{config + 1} {callbacks}"

    calls = [
        ("echo", {"config": "41", "callbacks": "x"}),
        ("read_file", {"pth": "a"}),
        ("read_file", {"path": ".env"}),
    ]
    echoed, misspelt, hidden = drive(make_guard(tools=[echo]), calls)
    assert "42 x" in echoed and "did you mean path" in misspelt and hidden.startswith("denied")
