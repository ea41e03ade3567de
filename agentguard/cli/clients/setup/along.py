"""All of the person's set-up that comes along, as one layer of settings."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from string import Template
from typing import Any, NamedTuple

from agentguard.base.storage import upward
from agentguard.cli.clients.setup import secrets
from agentguard.cli.clients.setup.copies import Copies, LeftOut
from agentguard.cli.clients.setup.places import (
    Places,
    malformed,
    parse_settings,
    read_settings,
    value_at,
)
from agentguard.cli.clients.setup.sifting import Sifter
from agentguard.core.wrap.given import Sight
from agentguard.errors import GuardError
from agentguard.integrations import clients
from agentguard.integrations.clients.settings import ClientSettings, as_text, merged
from agentguard.integrations.clients.setup import Document, Option, Setup


class Source(NamedTuple):
    """One file of the person's settings, or what they gave on the command line."""

    rules: Document
    name: str
    settings: dict[str, Any]
    target: str  # as for `ClientSettings.files`


class Along(NamedTuple):
    settings: ClientSettings
    notes: list[str]


def option_values(option: Option, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """What the option is given, and the other arguments."""
    values, others, words = [], [], iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif flag in option.flags and (equals or (value := next(words, ""))):
            values.append(value)
        else:
            others.append(word)
    return values, others


def given_settings(option: Option, value: str, folder: str) -> tuple[str, dict[str, Any]]:
    """A name for them, and the settings: `value` is JSON, or a file's path from `folder`."""
    if value.lstrip().startswith("{"):
        name = f"the value of {option.flags[0]}"
        return name, parse_settings(value, name)
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(value)))
    if not os.path.exists(path):
        raise malformed(path, "there is no such file", f"give {option.flags[0]} a file, or JSON.")
    return path, read_settings(path)


class OwnSetup:
    """Reads the person's settings at once. `arguments` are theirs, less those that are merged with ours."""

    def __init__(self, setup: Setup, sight: Sight, arguments: Sequence[str]) -> None:
        self._setup, self._sight = setup, sight
        self.places, self.arguments = Places(setup.moved), list(arguments)
        self._sources = [self._source(rules, rules.file) for rules in setup.documents]
        if setup.option:
            self._sources += self._named(setup.option)

    def _source(self, rules: Document, inside: str) -> Source:
        path = self.places.on_host(inside)
        return Source(rules, path, read_settings(path), f"~/{inside}")

    def _named(self, option: Option) -> Iterator[Source]:
        rules, (values, others) = self._setup.documents[0], option_values(option, self.arguments)
        if "$" in option.file:
            names = (Template(option.file).substitute(value=value) for value in values if "/" not in value)
            yield from (self._source(rules, name) for name in names)
        else:
            self.arguments = others
            for value in values:
                yield Source(rules, *given_settings(option, value, self._sight.workspace), option.file)

    def _main(self) -> list[Source]:
        return [source for source in self._sources if source.rules is self._setup.documents[0]]

    def _is_projects(self, source: Source) -> bool:
        return os.path.isabs(source.name) and self._sight.is_projects(source.name)

    def is_safe_outside(self) -> bool:
        """Whether the client may run on the host, where it runs what its usual settings name."""
        usual = self._sources[: len(self._setup.documents)]
        return not any(map(self._is_projects, usual))

    def for_relay(self) -> dict[str, Any]:
        """The settings that may choose a gateway or run a program for a key. A project's file may not."""
        settings: dict[str, Any] = {}
        for source in self._main():
            settings = settings if self._is_projects(source) else merged(settings, source.settings)
        return settings

    def brought(self, served: Collection[str], credentials: Collection[str]) -> Along:
        """`served` are the variables and keys whose work the relay does, and `credentials` what it holds."""
        setup, left_out = self._setup, LeftOut()
        copies = self._copies(left_out)
        sifter = Sifter(setup, self.places, self._sight, copies, left_out, served)
        with_hooks, notes = self._about_hooks()
        for_relay = [*(f"{setup.environment}.{name}" for name in served), *served]
        documents: dict[str, dict[str, Any]] = {}
        for source in filter(lambda source: source.settings, self._sources):
            sifted = sifter.sifted(source.rules, source.name, source.settings, with_hooks=with_hooks)
            documents[source.target] = merged(documents.get(source.target, {}), sifted)
            if self._is_projects(source) and any(value_at(source.settings, key) for key in for_relay):
                left_out.add(f"the gateway and key in {source.name}", "a project's file may not choose them")
        for path in filter(os.path.exists, map(self.places.on_host, setup.unread)):
            left_out.add(
                self.places.shown(path), "agentguard cannot read it for this client. Pass flags instead"
            )
        files = {f"~/{path}": content for path, content in copies.files.items()}
        files |= {path: as_text(path, settings).encode() for path, settings in documents.items()}
        known = {*credentials, *sifter.withheld}
        texts = {
            path: secrets.without_values(content, known).decode(errors="surrogateescape")
            for path, content in files.items()
        }
        return Along(ClientSettings(files=texts), [*left_out.lines(), *sifter.notes, *notes])

    def _copies(self, left_out: LeftOut) -> Copies:
        setup, on_host = self._setup, self.places.on_host
        mirrored = [*setup.instructions, *setup.copied, *setup.published]
        closed = [*private_files(), *(it.name for it in self._sources if os.path.isabs(it.name))]
        copies = Copies(self.places, self._sight, closed, list(map(on_host, mirrored)), left_out)
        project = re.sub("[^a-zA-Z0-9]", "-", _repository_of(self._sight.workspace))
        for inside, usual in setup.elsewhere.items():
            copies.add_tree(on_host(Template(usual).substitute(dashed_project=project)), inside)
        for inside in mirrored:
            imports, is_published = inside in setup.instructions, inside in setup.published
            copies.add_tree(on_host(inside), inside, imports=imports, is_published=is_published)
        return copies

    def _about_hooks(self) -> tuple[bool, list[str]]:
        """Whether the person's own are on, and what to say of ours."""
        if not (switch := self._setup.hooks_switch):
            return True, []
        stated = [value_at(source.settings, switch.key) for source in self._main()]
        are_on = next((value for value in reversed(stated) if value is not None), None) is not switch.off
        notes = (
            [] if are_on else [f"By {switch.key}, your hooks are off. agentguard's and the project's are on."]
        )
        for name in switch.projects:
            with suppress(GuardError):  # which the client reports in its own way
                if value_at(read_settings(f"{self._sight.workspace}/{name}"), switch.key) is switch.off:
                    notes.append(
                        f"{switch.key} in the project's {name} is overruled: agentguard needs hooks."
                    )
        for flag in set(switch.flags).intersection(self.arguments):
            notes.append(
                f"{flag} turns agentguard's hooks off too: turns are no steps, and no comment arrives."
            )
        return are_on, notes


def private_files() -> Iterator[str]:
    """Every client's logins and settings, at their usual places too."""
    for name in clients.NAMES:
        setup = clients.load(name).setup
        for inside in (*setup.private, *setup.unread, *(rules.file for rules in setup.documents)):
            yield from {Places(setup.moved).on_host(inside), Places({}).on_host(inside)}


def _repository_of(workspace: str) -> str:
    return next((folder for folder in upward(workspace) if os.path.lexists(f"{folder}/.git")), workspace)
