"""How the person reaches a model: the server, and the credential that the relay will hold for it."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from agentguard.cli.clients.setup import secrets
from agentguard.cli.clients.setup.login import KeyCommand, Outside, OwnLogin
from agentguard.cli.clients.setup.places import Places, malformed, read_settings, value_at
from agentguard.core.wrap.given import ModelServer
from agentguard.errors import Invalid
from agentguard.integrations.clients.settings import ClientSettings
from agentguard.integrations.clients.wrap import Gateway, Login, Provider


class Person(NamedTuple):
    """What can name a server or a credential. For an unknown program, only `variables` do."""

    variables: Mapping[str, str]
    settings: Mapping[str, Any]
    places: Places
    program: str | None  # the client, unless it may not run outside
    workspace: str


class Access(NamedTuple):
    server: ModelServer
    settings: ClientSettings  # with the stand-in
    credentials: list[str]
    note: str = ""


def served_variables(provider: Provider) -> list[str]:
    return [*provider.keys, provider.url_variable, provider.headers_variable, *provider.other_routes]


def served_settings(provider: Provider) -> list[str]:
    chosen = [provider.gateway and provider.gateway.chosen_by, provider.login and provider.login.url_setting]
    return [key for key in (provider.key_command, provider.url_setting, *chosen) if key]


def access_to(provider: Provider, person: Person) -> Access | None:
    """None if the person has nothing for this provider."""
    chosen = provider.gateway and value_at(person.settings, provider.gateway.chosen_by)
    if provider.gateway and chosen and chosen != provider.gateway.makers:
        table = value_at(person.settings, provider.gateway.tables)
        if isinstance(table, dict) and isinstance(table.get(chosen := str(chosen)), dict):
            return _by_gateway(provider, provider.gateway, chosen, table[chosen], person)
        return _past(provider, f"{provider.gateway.chosen_by} = {chosen}", person)
    for name in provider.other_routes:
        if person.variables.get(name, "").lower() not in ("", "0", "false"):
            return _past(provider, name, person)
    return _by_usual_way(provider, person)


def _past(provider: Provider, choice: str, person: Person) -> Access:
    """The person has chosen a cloud that the relay does not know. Their code goes nowhere else unasked."""
    names = (*provider.keys, provider.url_variable)
    if not any(os.environ.get(name) and person.variables.get(name) for name in names):
        message = f"your settings have {choice}, and the relay cannot serve that provider"
        hint = f"use `agentguard launch`, or set {provider.url_variable} or a key for this run."
        raise Invalid("invalid_arguments", message, hint)
    access = _by_usual_way(provider, person)
    assert access
    return access._replace(note=f"Left out {choice}: the relay cannot serve that provider.")


def _by_usual_way(provider: Provider, person: Person) -> Access | None:
    by_variable = person.variables.get(provider.url_variable)
    url = by_variable or _text(person.settings, provider.url_setting)
    server = _server(
        provider, url or provider.url, is_by_variable=by_variable == os.getenv(provider.url_variable)
    )
    lines = person.variables.get(provider.headers_variable, "").splitlines()
    pairs = (line.partition(":") for line in lines if line.strip())
    server = server._replace(added_headers={name.strip(): value.strip() for name, _, value in pairs})
    if name := next((name for name in provider.keys if person.variables.get(name)), None):
        return _with(
            provider, server._replace(key=person.variables[name], key_header=provider.keys[name]), name
        )
    if command := _text(person.settings, provider.key_command):
        return _by_command(provider, server, ["/bin/sh", "-c", command], provider.key_command, person)
    # A login goes only where the client itself would send it.
    is_own_choice = not by_variable or (provider.login and provider.login.follows_variable)
    if is_own_choice and (stored := _by_stored(provider, server, url, person)):
        return stored
    return _with(provider, server, "") if url else None


def _by_gateway(
    provider: Provider, gateway: Gateway, name: str, table: Mapping[str, Any], person: Person
) -> Access:
    url = _text(table, gateway.url)
    named = _table(table, gateway.header_variables)
    headers = _table(table, gateway.headers) | {
        header: person.variables[variable]
        for header, variable in named.items()
        if variable in person.variables
    }
    server = _server(provider, url or provider.url, is_by_variable=False)
    server = server._replace(added_headers=headers, added_query=_table(table, gateway.query))
    variable, key = _text(table, gateway.key_variable), _text(table, gateway.key)
    if variable and not (key := person.variables.get(variable, "")):
        message = f"the provider {name} in your settings takes its key from {variable}, which is not set"
        raise Invalid("invalid_arguments", message, "set it.")
    if key:
        return _with(provider, server._replace(key=key, key_header=provider.keys[provider.key_variable]), "")
    if command := _text(table, gateway.key_command):
        listed = value_at(table, gateway.key_arguments)
        words = map(str, listed if isinstance(listed, list) else ())
        return _by_command(provider, server, [command, *words], f"the key command of {name}", person)
    stored = table.get(gateway.takes_login) is True and _by_stored(provider, server, url, person)
    return stored or _with(provider, server, "")


def _by_command(
    provider: Provider, server: ModelServer, argv: list[str], setting: str, person: Person
) -> Access:
    carriers = sorted(set(provider.keys.values()))
    command = KeyCommand(argv, setting, carriers, Outside(person.workspace, person.variables))
    access = _with(provider, server._replace(credential=command), provider.key_variable)
    return access._replace(credentials=[*access.credentials, command.key])


def _by_stored(provider: Provider, server: ModelServer, url: str, person: Person) -> Access | None:
    """By the login or the key that the client itself has stored."""
    if provider.login and (access := _by_login(provider, provider.login, server, url, person)):
        return access
    for file, at in provider.stored_keys.items():
        if key := _text(read_settings(person.places.on_host(file)), at):
            server = server._replace(key=key, key_header=provider.keys[provider.key_variable])
            return _with(provider, server, provider.key_variable)
    return None


def _by_login(
    provider: Provider, login: Login, server: ModelServer, url: str, person: Person
) -> Access | None:
    path = person.places.on_host(login.file)
    stored = read_settings(path)
    if stored.get(login.token.partition(".")[0]) is None:  # logged out
        return None
    outside = {name: value for name, value in os.environ.items() if name not in served_variables(provider)}
    own = OwnLogin(login, path, person.program, Outside(person.workspace, outside | person.places.variables))
    base = _text(person.settings, login.url_setting).rstrip("/") or login.url
    server = server._replace(url=url or base + login.path, makers_url=login.url, credential=own)
    plan = _text(stored, login.plan)
    if not re.fullmatch(r"\w*", plan):
        raise malformed(path, f"{login.plan} is not a name", f"{own.remedy}.")
    access = _with(provider, server, "")
    stand_in = login.filled({"stand_in": server.stand_in, "plan": plan})
    access.settings.files.update(stand_in.files)
    tokens = [*access.credentials, *_tokens_in(stored)]
    return access._replace(credentials=tokens, note="It uses your login, which stays outside.")


def _server(provider: Provider, url: str, *, is_by_variable: bool) -> ModelServer:
    return ModelServer(
        name=provider.name,
        url=url,
        api=provider.api,
        routes=provider.routes,
        tool_routes=provider.tool_routes,
        headers=provider.headers,
        makers_url=provider.url,
        url_variable=provider.url_variable if is_by_variable else "the base URL in your settings",
    )


def _with(provider: Provider, server: ModelServer, variable: str) -> Access:
    """`variable` gets the stand-in."""
    settings = provider.filled({"address": server.address, "stand_in": server.stand_in})
    # Each is set, so that `sandbox.env` cannot pass the real one.
    names = [name for name in served_variables(provider) if os.environ.get(name)]
    variables = dict.fromkeys(names, "") | {provider.url_variable: server.address}
    settings.environment.update(variables | ({variable: server.stand_in} if variable else {}))
    added = [*server.added_headers.items(), *server.added_query.items()]
    credentials = [value for name, value in added if secrets.is_in_value(name, value)]
    return Access(server, settings, [server.key, *credentials])


def _text(table: Mapping[str, Any], key: str) -> str:
    value = value_at(table, key)
    return value if isinstance(value, str) else ""


def _table(table: Mapping[str, Any], key: str) -> dict[str, str]:
    value = value_at(table, key)
    return {name: str(text) for name, text in value.items()} if isinstance(value, dict) else {}


def _tokens_in(stored: Mapping[str, Any]) -> Iterator[str]:
    for name, value in stored.items():
        if isinstance(value, dict):
            yield from _tokens_in(value)
        elif isinstance(value, str) and name.lower().endswith("token"):
            yield value
