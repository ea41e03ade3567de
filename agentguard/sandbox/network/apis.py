"""What the relay knows of each provider's API. A client's own routes and headers are in its `wrap.toml`.

The names of a body's fields are folded: in lower case, with no underscore.
"""

from typing import NamedTuple


class Api(NamedTuple):
    headers: tuple[str, ...]  # patterns; none may choose a stranger's account, a method or a path
    parameters: tuple[str, ...]  # of the query
    # A pattern for the kinds of tool that are known to use no network but the client's own. A tool's kind
    # is its `type`; or, where tools are `typed_by_field`, the name of each of its fields.
    own_tools: str
    # Fields with a tool's arguments, results or schema. They can hold anything, and the provider only reads
    # them. A name belongs here only if the API gives it no other meaning, at any depth.
    data_fields: frozenset[str]
    typed_by_field: bool = False


APIS = {
    "anthropic": Api(
        headers=(
            "anthropic-version",
            "anthropic-beta",
            "anthropic-dangerous-direct-browser-access",
            "x-stainless-*",
        ),
        parameters=("beta", "limit", "after_id", "before_id"),
        # The last two run at the provider, but only search the request's own tools or ask another model.
        own_tools=r"custom|(bash|text_editor|computer|memory|wait|(browser|computer)_toolset)_\d{8}"
        r"|tool_search_tool_(regex|bm25)(_\d{8})?|advisor_\d{8}",
        data_fields=frozenset(
            {"input", "inputschema", "inputexamples", "schema", "citations", "tabs", "statechanges"}
        ),
    ),
    "openai": Api(
        headers=("openai-beta", "openai-organization", "openai-project", "x-stainless-*"),
        parameters=("client_version",),
        own_tools="function|custom|namespace|local_shell|apply_patch|tool_search|clock|computer(_use_preview)?",
        data_fields=frozenset(
            {"arguments", "parameters", "schema", "outputschema", "annotations", "action"}
            | {"metadata", "clientmetadata"}
        ),
    ),
    "google": Api(
        headers=("x-goog-api-client", "x-server-timeout"),
        parameters=("alt", "pageSize", "pageToken"),
        own_tools="functiondeclarations|computeruse",
        data_fields=frozenset(
            {"args", "response", "parameters", "parametersjsonschema", "responseschema", "responsejsonschema"}
        ),
        typed_by_field=True,
    ),
}
