"""The shapes are those of the request types in each maker's Python SDK."""

import json

import pytest

from agentguard.sandbox.network.apis import APIS
from agentguard.sandbox.network.model_tools import network_use

URL = "https://site.test/a?data"
# All that would be refused, were it not a tool's own data.
LOOKALIKE = {
    "tools": [{"type": "web_search", "googleSearch": {}}],
    "url": URL,
    "source": {"type": "url", "url": URL},
    "fileData": {"fileUri": URL},
    "mcp_servers": [URL],
    "model": "gpt-4o-search-preview",
}
TEXT = json.dumps(LOOKALIKE)
SCHEMA = {"type": "object", "properties": LOOKALIKE}
INLINE = "data:image/png;base64,AAAA"


def tools(*given):
    return {"tools": list(given)}


def blocks(*given):
    return {"messages": [{"role": "user", "content": list(given)}]}


def items(*given):
    return {"input": list(given)}


def parts(*given):
    return {"contents": [{"role": "user", "parts": list(given)}]}


def update(**changes):
    return items({"type": "configuration_update", "tools": changes})


PICTURE = {"type": "image", "source": {"type": "url", "url": URL}}
ADDED = {"type": "tool_definition", "definition": {"type": "web_fetch_20250910", "name": "web_fetch"}}
REFUSED = {
    "anthropic": [
        tools({"name": "own"}, {"type": "web_search_20250305", "name": "web_search"}),
        tools({"type": "code_execution_20250825", "name": "code_execution"}),
        tools({"type": "not_yet_invented_20990101", "name": "new"}),
        tools({"type": "bash_20250124\n", "name": "bash"}),
        tools({"type": "custom", "Type": "web_search_20250305", "name": "a"}),
        tools({"type": ["custom"], "name": "a"}),
        tools({"googleSearch": {}}),
        tools("web_search"),
        {"Tools": [{"TYPE": "web_search_20250305", "name": "a"}]},
        {"mcp_servers": [{"type": "url", "url": URL, "name": "a"}]},
        {"container": "container_1"},
        blocks(PICTURE),
        blocks({"type": "tool_result", "content": [PICTURE]}),
        blocks({"type": "document", "source": {"type": "content", "content": [PICTURE]}}),
        blocks({"type": "document", "source": {"type": "file", "file_id": "file_1"}}),
        blocks({"type": "image", "source": {"type": "web_search_result", "url": URL}}),
        blocks({"type": "image", "source": {"type": "base64", "data": URL}}),
        blocks({"type": "container_upload", "file_id": "file_1"}),
        blocks({"type": "tool_addition", "tool": ADDED}),
    ],
    "openai": [
        *(tools({"type": kind}) for kind in ("web_search", "mcp", "code_interpreter", "image_generation")),
        tools({"type": "shell", "environment": {"type": "container_auto"}}),
        tools({"type": "namespace", "name": "a", "tools": [{"type": "web_search"}]}),
        items({"type": "additional_tools", "tools": [{"type": "web_search"}]}),
        items({"type": "tool_search_output", "tools": [{"type": "mcp", "server_url": URL}]}),
        items({"role": "user", "content": [{"type": "input_image", "image_url": URL}]}),
        items({"role": "user", "content": [{"type": "input_file", "file_url": URL}]}),
        items({"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}),
        items({"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]}),
        blocks({"type": "image_url", "image_url": {"url": URL}}),
        blocks({"type": "image_url", "image_url": {"type": "web_search_result", "url": URL}}),
        blocks({"type": "file", "file": {"file_data": URL}}),
        {"prompt": {"id": "pmpt_1"}},
        {"web_search_options": {}},
        {"plugins": [{"id": "web"}]},
        {"model": "gpt-4o-search-preview"},
        {"model": "openai/gpt-5:online"},
        {"model": "a", "models": ["b", "openai/gpt-5:online"]},
        {"extra_body": {"web_search_options": {}}},
        {"extra_body": {"google": {"cached_content": "cachedContents/1"}}},
        update(add=[{"definition": {"type": "web_search"}}]),
        update(replace=[{"reference": {"type": "mcp", "server_label": "a"}}]),
        update(add=[{"type": "web_search"}]),
        update(add=[{"type": "web_search", "reference": {"type": "function"}}]),
        update(add=[], type="web_search"),
    ],
    "google": [
        *(tools({kind: {}}) for kind in ("googleSearch", "url_context", "codeExecution", "mcpServers")),
        tools({"functionDeclarations": [], "googleSearch": {}}),
        {"tools": {"urlContext": {}}},
        {"generateContentRequest": tools({"urlContext": {}})},
        {"cached_content": "cachedContents/1"},
        {"generateContentRequest": {"cachedContent": "cachedContents/1"}},
        parts({"fileData": {"fileUri": URL}}),
        parts({"file_data": {"file_uri": URL}}),
        parts({"functionResponse": {"name": "a", "parts": [{"fileData": {"fileUri": URL}}]}}),
        {"systemInstruction": {"parts": [{"fileData": {"fileUri": URL}}]}},
    ],
}
PASSED = {
    "anthropic": [
        tools(
            {"name": "web_search", "description": TEXT, "input_schema": SCHEMA, "input_examples": [LOOKALIKE]}
        ),
        tools({"type": "custom", "name": "a"}, {"type": "text_editor_20250728", "name": "b"}),
        blocks({"type": "text", "text": URL}, {"type": "text", "text": TEXT, "citations": [{"url": URL}]}),
        tools({"type": "wait_20261101", "name": "wait"}, {"type": "tool_search_tool_regex", "name": "a"}),
        tools({"type": "browser_toolset_20260801"}, {"type": "computer_toolset_20260801"}),
        blocks({"type": "tool_result", "content": [{"type": "browser_state", "tabs": [{"url": URL}]}]}),
        blocks({"type": "browser_state", "state_changes": [{"type": "download_started", "url": URL}]}),
        blocks({"type": "thinking", "thinking": TEXT, "signature": "gateway:AAAA"}),
        blocks({"type": "redacted_thinking", "data": "openrouter.reasoning:AAAA"}),
        blocks({"type": "tool_use", "name": "WebFetch", "input": LOOKALIKE}),
        blocks({"type": "tool_result", "content": TEXT}),
        blocks({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
        blocks({"type": "document", "source": {"type": "text", "data": URL}}),
        blocks({"type": "search_result", "source": URL, "content": []}),
        blocks({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": URL}]}),
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"system": TEXT, "mcp_servers": [], "container": None, "tools": None, "a_new_option": {"on": True}},
    ],
    "openai": [
        tools({"type": "function", "name": "web_search", "parameters": SCHEMA}),
        tools({"type": "function", "function": {"name": "fetch", "parameters": SCHEMA}}),
        tools({"type": "custom", "name": "a", "format": {"type": "grammar", "definition": "start: A"}}),
        tools({"type": "shell", "environment": {"type": "local"}}),
        items({"type": "function_call", "arguments": TEXT}, {"type": "function_call_output", "output": TEXT}),
        tools({"type": "clock"}),
        update(add=[{"definition": {"type": "function", "name": "a"}}], remove=[{"type": "web_search"}]),
        update(replace=[{"reference": {"type": "namespace", "name": "a"}}]),
        {"messages": [{"reasoning_details": [{"type": "reasoning.encrypted", "data": "gateway:AAAA"}]}]},
        {"extra_body": {"google": {"thinking_config": {}}}},
        items({"type": "tool_search_call", "arguments": LOOKALIKE}),
        items({"type": "web_search_call", "action": {"type": "open_page", "url": URL}}),
        items({"content": [{"type": "output_text", "text": URL, "annotations": [{"url": URL}]}]}),
        items({"content": [{"type": "input_image", "image_url": INLINE, "file_id": None}]}),
        blocks({"type": "image_url", "image_url": {"url": INLINE}}, {"file": {"file_data": INLINE}}),
        {"input": TEXT, "model": "a-research-model", "metadata": {"repository_url": URL}},
    ],
    "google": [
        tools({"functionDeclarations": [{"name": "web_fetch", "parametersJsonSchema": SCHEMA}]}),
        tools({"function_declarations": [{"name": "a", "parameters": SCHEMA}]}, {}),
        parts({"text": TEXT}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}),
        parts({"functionCall": {"args": LOOKALIKE}}, {"functionResponse": {"response": LOOKALIKE}}),
        {"generationConfig": {"responseJsonSchema": SCHEMA}},
    ],
}


def cases(table):
    return [(api, request) for api, requests in table.items() for request in requests]


@pytest.mark.parametrize(("api", "request_"), cases(REFUSED))
def test_what_has_the_provider_use_the_network_is_found(api, request_):
    assert network_use(APIS[api], request_)


@pytest.mark.parametrize(("api", "request_"), cases(PASSED))
def test_a_conversation_that_only_speaks_of_it_passes(api, request_):
    assert network_use(APIS[api], request_) is None
