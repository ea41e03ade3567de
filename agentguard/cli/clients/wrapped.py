"""From a client's name, or any program, and the person's variables, to what `wrap` starts."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from string import Template

import msgspec

from agentguard.base.display import visible_line
from agentguard.cli.clients.setup.access import Access, Person, access_to, served_settings, served_variables
from agentguard.cli.clients.setup.along import OwnSetup
from agentguard.core.backend import CLIENT_SETTINGS
from agentguard.core.policy.programs import installed, trusted_path
from agentguard.core.wrap.dialect import COMMANDS, NUDGE, Dialect
from agentguard.core.wrap.given import Program, Sight
from agentguard.errors import Failed
from agentguard.integrations import clients
from agentguard.integrations.clients.hooks import Hooks, hooks_for
from agentguard.integrations.clients.settings import layered
from agentguard.integrations.clients.setup import Setup
from agentguard.integrations.clients.versions import installed_version, major_for_wrap
from agentguard.integrations.clients.wrap import Wrap, for_any_program

_PACKAGE = re.compile(r".*?/node_modules/(?:\.pnpm|(?:@[^/]+/)?[^/]+)")


def program_for(name: str, arguments: Sequence[str], sight: Sight, *, model_tools: bool) -> Program:
    workspace = sight.workspace
    is_client = name in clients.NAMES
    # Never the workspace's own file of that name, which an agent may have written.
    path = installed(os.path.abspath(name) if "/" in name else name, workspace)
    if is_client and not path:
        raise _not_installed(name)
    major = major_for_wrap(name, path, trusted_path(workspace)) if is_client and path else ""
    wrap = clients.load(name, major).wrap if is_client else for_any_program()
    setup = clients.load(name, major).setup if is_client else Setup()
    own = OwnSetup(setup, sight, arguments)
    accesses = _accesses(wrap, setup, own, path or name, workspace)
    served = [variable for provider in wrap.providers for variable in served_variables(provider)]
    served += [key for provider in wrap.providers for key in served_settings(provider)]
    along = own.brought(served, [secret for access in accesses for secret in access.credentials])
    values = {"folder": CLIENT_SETTINGS}
    defaults = setup.defaults.filled({"workspace": json.dumps(workspace, ensure_ascii=False)[1:-1]})
    settings = [defaults, along.settings, wrap.filled(values)]
    hooks = hooks_for(name, major, values | _for_hooks(path)) if is_client and path else Hooks()
    settings.append(hooks)
    if not model_tools:
        settings.append(wrap.without_model_tools.filled(values))
    settings += [access.settings for access in accesses]
    variables = {name: os.environ[name] for name in wrap.passed if name in os.environ}
    start = path if path and (is_client or "/" in name) else name
    total = layered(settings)
    own_files = _own_files(path, is_client=is_client) if path else ""
    return Program(
        name=re.sub(r"[^\w+-]", "_", os.path.basename(name))[:100] or "_",
        command=shlex.join([name, *arguments]),
        argv=[start, *total.arguments, *own.arguments],
        own=own_files,
        version=installed_version(own_files),
        variables=variables | total.environment,
        files={path: text.encode(errors="surrogateescape") for path, text in total.files.items()},
        servers=[access.server for access in accesses],
        without_key="" if accesses else wrap.without_key,
        kept=None if wrap.kept is None else _in_home(wrap.kept, workspace),
        sessions=_in_home(wrap.sessions, workspace),
        notes=[*(access.note for access in accesses if access.note), *along.notes],
        telemetry=clients.telemetry(name),
        dialect=msgspec.convert(hooks.dialect, Dialect),
    )


def _for_hooks(path: str) -> dict[str, str]:
    return COMMANDS | {"nudge": NUDGE, "program": shlex.quote(path)}


def _not_installed(name: str) -> Failed:
    client = clients.load(name)
    message = f"{client.title} is not installed: no {visible_line(name)} is on PATH"
    return Failed("not_found", message, f"install it: npm install -g {client.package}")


def _own_files(path: str, *, is_client: bool) -> str:
    """The npm package that holds the program, or else a known client's one file."""
    real = os.path.realpath(path)
    if package := _PACKAGE.match(real):
        return package[0]
    return real if is_client else ""


def _accesses(wrap: Wrap, setup: Setup, own: OwnSetup, program: str, workspace: str) -> list[Access]:
    settings = own.for_relay()
    stated = settings.get(setup.environment)
    variables = {name: str(value) for name, value in stated.items()} if isinstance(stated, dict) else {}
    renewer = program if own.is_safe_outside() else None
    person = Person(dict(os.environ) | variables, settings, own.places, renewer, workspace)
    return [access for provider in wrap.providers if (access := access_to(provider, person))]


def _in_home(paths: Sequence[str], workspace: str) -> list[str]:
    short_name = re.sub("[^a-z0-9]+", "-", os.path.basename(workspace).lower()).strip("-") or "project"
    return [Template(path).substitute(short_name=short_name) for path in paths]
