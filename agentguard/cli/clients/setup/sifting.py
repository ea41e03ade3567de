"""Write a person's settings anew, with what can work in the sandbox and holds no credential."""

import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from agentguard.base.display import map_leaves
from agentguard.base.storage import is_within
from agentguard.cli.clients.setup import secrets
from agentguard.cli.clients.setup.copies import Copies, LeftOut
from agentguard.cli.clients.setup.places import Places
from agentguard.core.log.blanks import is_credential
from agentguard.core.policy.programs import installed
from agentguard.core.wrap.given import Sight
from agentguard.integrations.clients.setup import Document, Setup

Key = tuple[str, ...]

_SCRIPTS = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq")
_DOWNLOADERS = ("npx", "bunx", "pnpx", "uvx", "pipx")
_VARIABLE_TABLES = ("env", "environment")
_NAMES_OF_VARIABLES = ("bearer_token_env_var", "env_http_headers", "env_vars", "allowedEnvVars")
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_CREDENTIAL = "it seems to hold a credential. Move that to a variable, and list its name under sandbox.env"
_VARIABLE = "its value could be a credential. To pass it, list its name under sandbox.env"


class _CannotCome(Exception):
    """With the reason, which says how to grant it. With none, nobody needs to be told."""


class Sifter:
    """`served` are the variables whose work the relay does. `withheld` collects credentials."""

    def __init__(
        self,
        setup: Setup,
        places: Places,
        sight: Sight,
        copies: Copies,
        left_out: LeftOut,
        served: Collection[str],
    ) -> None:
        self._setup, self._places, self._sight, self._copies = setup, places, sight, copies
        self._left_out, self._served = left_out, served
        self._source = ""  # the name of the settings in hand
        self.withheld: set[str] = set()
        self.notes: list[str] = []

    def sifted(
        self, rules: Document, source: str, settings: dict[str, Any], *, with_hooks: bool
    ) -> dict[str, Any]:
        self._source = source
        if not with_hooks:
            settings = {name: it for name, it in settings.items() if name not in ("hooks", "statusLine")}
        return dict(self._items(rules, (), settings.items()))

    def _items(self, rules: Document, above: Key, items: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
        for name, value in items:
            key = (*above, str(name))
            try:
                yield self._copies.relocated(key[-1]), self._value(rules, key, value)
            except _CannotCome as refusal:
                if str(refusal):
                    self._left_out.add(self._title(rules, key), str(refusal))

    def _title(self, rules: Document, key: Key) -> str:
        if self._matches(rules.servers, key):
            return f"the MCP server {key[-1]}"
        if self._matches(rules.variables, key[:-1]):
            return f"the variable {key[-1]}"
        listed = next((index for index, name in enumerate(key) if name.isdigit()), None)
        return ".".join(key) if listed is None else f"an entry of {'.'.join(key[:listed])}"

    def _matches(self, patterns: Iterable[str], key: Key, *, partly: bool = False) -> bool:
        def fits(name: str, pattern: str) -> bool:
            return (
                is_within(self._sight.workspace, name)
                if pattern == "@project"
                else fnmatchcase(name, pattern)
            )

        split = (pattern.split(".") for pattern in patterns)
        return any((partly or len(names) == len(key)) and all(map(fits, key, names)) for names in split)

    def _value(self, rules: Document, key: Key, value: Any) -> Any:
        if self._matches(rules.replaced, key) or (
            rules.only and not self._matches(rules.only, key, partly=True)
        ):
            raise _CannotCome
        if self._matches(rules.withheld, key):
            raise _CannotCome("it cannot work in the sandbox")
        if self._matches(rules.variables, key[:-1]):
            return self._variable(key[-1], value)
        if self._matches(rules.hooks, key):
            return self._program(value, server=None)
        if self._matches(rules.servers, key):
            return self._program(value, server=key[-1])
        if isinstance(value, dict):
            return dict(self._items(rules, key, value.items()))
        if isinstance(value, list):
            return [item for _, item in self._items(rules, key, enumerate(value))]
        if not isinstance(value, str):
            return value
        if self._matches(rules.paths, key):
            return self._file(value, os.path.dirname(self._places.on_host(rules.file)))
        if self._matches(rules.prose, key):
            return self._copies.relocated(secrets.blanked(value))
        if is_credential(key[-1], value) or (not key[-1].endswith("hash") and secrets.is_in_setting(value)):
            raise _CannotCome("it seems to hold a credential")
        return self._copies.relocated(value)

    def _variable(self, name: str, value: Any) -> Any:
        text = str(value)
        if name in self._served:
            raise _CannotCome
        if name in self._sight.variables or secrets.is_plain(name, text):
            return value
        if secrets.is_in_value(name, text):
            self.withheld.add(text)
        elif any(fnmatchcase(name, pattern) for pattern in self._setup.plain_variables):
            return value
        elif os.path.isabs(text) and all(map(os.path.exists, text.split(":"))):
            return self._copies.relocated(text)
        raise _CannotCome(_VARIABLE)

    def _file(self, name: str, folder: str) -> str:
        path = os.path.normpath(os.path.join(folder, self._places.expanded(name)))
        if not os.path.isfile(path):
            raise _CannotCome("it names no file")
        if copy := self._copies.add_file(path, self._source):
            return copy
        raise _CannotCome

    def _program(self, given: Any, server: str | None) -> Any:
        """A hook or a server: a table, or only its words."""
        fields = dict(given) if isinstance(given, dict) else {"command": given}
        if fields.get("enabled") is False:
            raise _CannotCome
        self._check_credentials(fields)
        for url in filter(None, map(fields.get, ("url", "httpUrl"))):
            self._check_host(str(url))
        words = [*_texts(fields.get("command")), *_texts(fields.get("args"))]
        if server and words:
            self._check_command(server, words[0])
        for name in {"command", "args", "cwd"} & fields.keys():
            fields[name] = map_leaves(fields[name], lambda word: self._with_files(word, is_hook=not server))
        if "prompt" in fields:
            fields["prompt"] = secrets.blanked(str(fields["prompt"]))
        return fields if isinstance(given, dict) else fields["command"]

    def _check_credentials(self, fields: dict[str, Any]) -> None:
        needed: list[str] = []
        for field, value in fields.items():
            if field in _NAMES_OF_VARIABLES:
                needed += [name for name in _texts(value) if name not in self._sight.variables]
            elif field in _VARIABLE_TABLES and isinstance(value, dict):
                needed += filter(None, (self._lacking(name, str(text)) for name, text in value.items()))
            elif field.endswith("headers") and isinstance(value, dict):
                for text in (str(text) for name, text in value.items() if name.lower() not in _PLAIN_HEADERS):
                    if not (reference := secrets.REFERENCE.fullmatch(text)):
                        raise _CannotCome(_CREDENTIAL)
                    needed += {reference[1]} - set(self._sight.variables)
            elif field != "prompt" and _holds_credential(field, value):
                raise _CannotCome(_CREDENTIAL)
        if needed:
            names = ", ".join(dict.fromkeys(needed))
            raise _CannotCome(
                f"it needs {names}, which the model could read. To allow that, add to sandbox.env"
            )

    def _lacking(self, name: str, value: str) -> str | None:
        """The variable that the policy would have to pass."""
        if reference := secrets.REFERENCE.fullmatch(value):
            return None if reference[1] in self._sight.variables else reference[1]
        try:
            self._variable(name, value)
        except _CannotCome:
            return name
        return None

    def _check_host(self, url: str) -> None:
        try:
            if not self._sight.reaches(url):
                raise _CannotCome(f"it needs {urlsplit(url).netloc.rpartition('@')[2]} under network.allow")
        except ValueError:
            raise _CannotCome("its address is malformed") from None

    def _check_command(self, server: str, program: str) -> None:
        name = os.path.basename(program)
        if name in ("docker", "podman"):
            raise _CannotCome("no container can start in the sandbox")
        if name == program and not installed(program, self._sight.workspace):
            self.notes.append(f"The MCP server {server} may not start: {program} is not on PATH.")
        elif name in _DOWNLOADERS and not self._sight.hosts:
            self.notes.append(
                f"The MCP server {server} starts by {name}: list its registry under network.allow."
            )

    def _with_files(self, text: Any, *, is_hook: bool) -> Any:
        """With each file that it names where the sandbox has that."""
        if not isinstance(text, str):
            return text
        for word in dict.fromkeys(self._words(text)):
            path = os.path.normpath(self._places.expanded(word))
            if os.path.isabs(path) and os.path.exists(path):
                text = text.replace(word, self._placed(path, is_hook=is_hook) or word)
        return text

    def _words(self, text: str) -> Iterator[str]:
        yield text
        lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        if not os.path.exists(text):
            with suppress(ValueError):
                for word in lexer:
                    yield from self._words(word) if len(word) < len(text) else ()

    def _placed(self, path: str, *, is_hook: bool) -> str | None:
        """A hook's script is copied. A server is seldom one file, so it takes a grant."""
        if (copy := self._copies.relocated(path)) != path:
            return copy
        folder, name = os.path.split(path)
        if folder == "/dev" or (folder in os.get_exec_path() and self._sight.reads(folder)):
            return path
        if self._sight.reads(folder) and self._sight.reads(path):
            return os.path.join(os.path.realpath(folder), name)
        if os.path.exists(f"{os.path.dirname(folder)}/pyvenv.cfg"):  # its programs work only in their place
            raise _CannotCome(f"it needs {self._places.shown(os.path.dirname(folder))} under sandbox.read")
        if self._sight.reads(path):
            return os.path.realpath(path)
        is_script = os.path.isfile(path) and (path.endswith(_SCRIPTS) or os.access(path, os.X_OK))
        if is_hook and not is_script:
            return None  # such as its log
        if is_hook and (brought := self._copies.add_file(path, self._source)):
            return brought
        raise _CannotCome(f"it needs {self._places.shown(path)}, or its folder, under sandbox.read")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(inner)


def _holds_credential(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_holds_credential(*item) for item in value.items())
    return secrets.is_in_value(name, " ".join(_texts(value)))
