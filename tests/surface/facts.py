"""What the manual shows, as lines of text, each a fact that a program can rely on.

A release keeps its new lines in a file here: `python -m tests.surface.facts > tests/surface/N.txt`.
"""

import ast
import enum
import importlib
import inspect
import tempfile
import typing
from pathlib import Path

import click

import agentguard
from agentguard.cli.main import cli
from agentguard.errors import exit_status

ROOT = Path(agentguard.__file__).parent.parent
# By module and name, the members that the manual describes. `()` stands for the arguments of the name itself.
DOCUMENTED = {
    "agentguard": {
        "Agent": "() name instructions tools context context_files context_tokens history todo save load",
        "AgentRunner": "() run run_workflow",
        "ApprovalRequest": "tool arguments summary diff digest always",
        "Guard": "() __enter__ __exit__ close call check tools status diff approve reject comment steps"
        " rewind jobs stop_job wait restore refresh undo export gc",
        "GuardError": "",
        "Message": "() role content tool_calls extra prompt_tokens",
        "ModelAdapter": "complete",
        "OpenAICompatibleAdapter": "() complete",
        "Result": "status output data plan notices error to_dict",
        "RunResult": "success output error tool_calls trace",
        "ScriptedAdapter": "() complete",
        "SideEffectLevel": "NONE REVERSIBLE IRREVERSIBLE",
        "Tool": "()",
        "ToolCall": "() name arguments id result extra",
        "ToolConfigurationError": "",
        "ToolPermission": "PURE READ_LOCAL WRITE_LOCAL READ_NETWORK EXTERNAL_ACTION SENSITIVE",
        "ToolRegistry": "() register get list",
        "langchain_tools": "()",
        "openai_agents_tools": "()",
        "pydantic_ai_tools": "()",
        "redact_sensitive_text": "()",
        "tool": "()",
    },
    "agentguard.errors": {"Failed": "()"},
    "agentguard.sandbox.mirror": {"Mirror": "() sync finish"},
    "agentguard.sandbox.shell": dict.fromkeys(
        ["attempt", "conclude", "converse", "quote", "refuse_network", "render", "supervised"], "()"
    ),
    "agentguard.sandbox.protocol": {
        "Backend": "unavailable run close",
        "Job": "folder",
        "Outcome": "stopped",
    },
}
STATUSES = {"Denied": "denied", "Invalid": "invalid", "Conflict": "conflict", "Failed": "failed"}


def signature(name, function):
    """What it requires is one fact, so that a new argument can only be an optional one."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name} requires {[each.name for each in named if each.default is each.empty]}"
    for position, parameter in enumerate(parameters):
        kind, default = parameter.kind, parameter.default
        place = "" if kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f" {position}"
        is_plain = isinstance(default, str | int | float | tuple | None) and len(repr(default)) < 40
        value = f" = {default!r}" if is_plain else ""  # the wording of a prompt may change
        yield f"{name} takes {kind.description}{place} {parameter.name}{value}"


def members(name, value, documented):
    yield name
    bases = value.__mro__[1:-1] if inspect.isclass(value) else ()
    for base in bases:
        if base.__module__ in ("builtins", "agentguard.errors") and base is not tuple:
            yield f"{name} is a {base.__name__}"
    for key in documented:
        member = getattr(value, key, None)
        if key == "()":
            yield from signature(name, value)
        elif isinstance(member, enum.Enum):
            yield f"{name}.{key} = {member.value!r}"
        elif inspect.isfunction(member) and not key.startswith("__"):
            yield from signature(f"{name}.{key}", member)
        elif hasattr(value, key) or key in getattr(value, "__annotations__", ()):
            yield f"{name}.{key}"


def python_api():
    for module, names in DOCUMENTED.items():
        for name, documented in names.items():
            if value := getattr(importlib.import_module(module), name, None):
                yield from members(f"{module}.{name}", value, documented.split())
    plan = typing.get_args(typing.get_type_hints(agentguard.Result)["plan"])[0]
    parts = [typing.get_args(typing.get_type_hints(plan)[key])[0] for key in ("changes", "actions")]
    error = typing.get_args(typing.get_type_hints(agentguard.Result)["error"])[0]
    for kind in (plan, *parts, error):
        yield from (f"a result's {kind.__name__} has {field}" for field in kind.__struct_fields__)


def command_line(name, command):
    yield f"{name} requires {[it.name for it in command.params if it.required]}"
    arguments = [it for it in command.params if isinstance(it, click.Argument)]
    for position, it in enumerate(arguments):
        yield f"{name} takes argument {position}, nargs {it.nargs}"
    for it in (it for it in command.params if isinstance(it, click.Option) and not it.hidden):
        kind = "a switch" if it.is_flag else f"repeated {it.type.name}" if it.multiple else it.type.name
        yield from (f"{name} {flag} is {kind}" for flag in it.opts)
        yield from (f"{name} {it.opts[0]} accepts {choice}" for choice in getattr(it.type, "choices", ()))
        if it.envvar:
            yield f"{name} {it.opts[0]} reads {it.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from command_line(f"{name} {word}", command.get_command(context, word))


def tools():
    with tempfile.TemporaryDirectory() as folder, agentguard.Guard(folder) as guard:
        for tool in guard.tools():
            schema = tool.input_schema
            yield f"tool {tool.name} is in {tool.category}, and requires {schema.get('required', [])}"
            for name, field in schema["properties"].items():
                for option in field.get("anyOf", [field]):
                    yield f"tool {tool.name} takes {name}: {option['type']} = {field.get('default')!r}"


def error_codes():
    for file in ROOT.glob("agentguard/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if not (isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant)):
                continue
            maker, code = getattr(node.func, "id", ""), node.args[0].value
            if status := STATUSES.get(maker):
                yield f"error {code} is {status}, and exits {exit_status(status, code)}"
            if maker in (*STATUSES, "Error", "_failing_as"):
                yield f"error {code}"


def facts():
    wrappers = (f"wrapper {path.name}" for path in ROOT.glob("wrappers/ag-*"))
    return {*python_api(), *command_line("agentguard", cli), *wrappers, *tools(), *error_codes()}


def released():
    return {line for file in Path(__file__).parent.glob("*.txt") for line in file.read_text().splitlines()}


if __name__ == "__main__":
    print("\n".join(sorted(facts() - released())))
