"""The public surface as lines of text, each a fact that a program can rely on.

A release keeps its lines in a file here: `python -m tests.surface.facts > tests/surface/N.txt`.
"""

import ast
import dataclasses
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
MODULES = ("errors", "sandbox.protocol", "sandbox.shell", "sandbox.mirror")
STATUSES = {"Denied": "denied", "Invalid": "invalid", "Conflict": "conflict", "Failed": "failed"}
PROTOCOL_METHODS = ("__init__", "__iter__", "__enter__", "__exit__")


def signature(name, function):
    """What it requires is one fact, so that a new argument can only be an optional one."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    yield f"{name} requires {[it.name for it in named if it.default is it.empty]}"
    for position, it in enumerate(parameters):
        place = "" if it.kind in (it.KEYWORD_ONLY, it.VAR_KEYWORD) else f" {position}"
        plain = isinstance(it.default, str | int | float | tuple | None) and len(repr(it.default)) < 40
        default = f" = {it.default!r}" if plain else ""  # the wording of a prompt may change
        yield f"{name} takes {it.kind.description}{place} {it.name}{default}"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from signature(name, value)
    if not inspect.isclass(value):
        return
    bases = [it for it in value.__mro__[1:-1] if it.__module__ in ("builtins", "agentguard.errors")]
    yield from (f"{name} is a {base.__name__}" for base in bases)
    if issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
        return
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields") or hasattr(value, "__struct_fields__"):
        yield from signature(name, value)
        skipped = "__init__"
    else:
        skipped = "__init__" if getattr(value, "_is_protocol", False) else None
    for key, member in vars(value).items():
        if key != skipped and (not key.startswith("_") or key in PROTOCOL_METHODS):
            yield from members(f"{name}.{key}", member)


def public_names(module):
    """Its `__all__`, or else what its own text defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    tree = ast.parse(inspect.getsource(module))
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [node.targets[0].id for node in tree.body if isinstance(node, ast.Assign)]
    return [name for name in names if not name.startswith("_")]


def python_api():
    for module in (agentguard, *(importlib.import_module(f"agentguard.{name}") for name in MODULES)):
        for name in public_names(module):
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    # What a backend is handed in a job, or must make for an effect.
    protocol = importlib.import_module("agentguard.sandbox.protocol")
    for name in ("Entry", "Policy", "Script", "View"):
        yield from members(f"agentguard.sandbox.protocol.{name}", getattr(protocol, name))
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
    for it in (it for it in command.params if isinstance(it, click.Option)):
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


if __name__ == "__main__":
    print("\n".join(sorted(facts())))
