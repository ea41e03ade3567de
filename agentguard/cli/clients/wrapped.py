"""From a client's name, or any program, and the person's variables, to what `wrap` starts."""

import os
import re
import shlex
from collections.abc import Sequence

from agentguard.base.display import visible_line
from agentguard.core.backend import CLIENT_SETTINGS
from agentguard.core.policy.programs import installed, trusted_path
from agentguard.core.wrap.given import END_OF_TURN, ModelServer, Program
from agentguard.errors import Failed
from agentguard.integrations import clients
from agentguard.integrations.clients.hooks import hooks_for
from agentguard.integrations.clients.settings import layered
from agentguard.integrations.clients.versions import major_for_wrap
from agentguard.integrations.clients.wrap import Provider, for_any_program

_PACKAGE = re.compile(r".*?/node_modules/(?:\.pnpm|(?:@[^/]+/)?[^/]+)")


def program_for(name: str, arguments: Sequence[str], workspace: str, *, model_tools: bool) -> Program:
    is_client = name in clients.NAMES
    # Never the workspace's own file of that name, which an agent may have written.
    path = installed(os.path.abspath(name) if "/" in name else name, workspace)
    if is_client and not path:
        raise _not_installed(name)
    major = major_for_wrap(name, path, trusted_path(workspace)) if is_client and path else ""
    wrap = clients.load(name, major).wrap if is_client else for_any_program()
    values = {"folder": CLIENT_SETTINGS}
    settings, servers = [wrap.filled(values)], []
    if is_client:
        settings.append(hooks_for(name, major, CLIENT_SETTINGS, END_OF_TURN))
    if not model_tools:
        settings.append(wrap.without_model_tools.filled(values))
    variables = {name: os.environ[name] for name in wrap.passed if name in os.environ}
    for provider in wrap.providers:
        keys = [key for key in provider.keys if os.environ.get(key)]
        if not (keys or os.environ.get(provider.url_variable)):
            continue
        servers.append(server := _server(provider, keys[0] if keys else None))
        # Each is set, so that `sandbox.env` cannot pass the real one.
        variables |= dict.fromkeys(keys, "") | dict.fromkeys(keys[:1], server.stand_in)
        variables[provider.url_variable] = server.address
        settings.append(provider.filled({"address": server.address, "stand_in": server.stand_in}))
    start = path if path and (is_client or "/" in name) else name
    total = layered(settings)
    return Program(
        name=re.sub(r"[^\w+-]", "_", os.path.basename(name))[:100] or "_",
        command=shlex.join([name, *arguments]),
        argv=[start, *total.arguments, *arguments],
        own=_own_files(path, is_client=is_client) if path else "",
        variables=variables | total.environment,
        files={path: text.encode() for path, text in total.files.items()},
        servers=servers,
        without_key="" if servers else wrap.without_key,
        telemetry=clients.telemetry(name),
    )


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


def _server(provider: Provider, key_variable: str | None) -> ModelServer:
    return ModelServer(
        name=provider.name,
        url=os.environ.get(provider.url_variable) or provider.url,
        api=provider.api,
        routes=provider.routes,
        tool_routes=provider.tool_routes,
        headers=provider.headers,
        key=os.environ[key_variable] if key_variable else "",
        key_header=provider.keys[key_variable] if key_variable else "",
        makers_url=provider.url,
        url_variable=provider.url_variable,
    )
