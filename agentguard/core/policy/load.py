"""Read a policy and the files that it extends, and merge them."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from agentguard.base.text import decode_document
from agentguard.core.policy.model import Policy, Source
from agentguard.core.policy.rules import add_to, programs_in
from agentguard.core.policy.schema import PATTERN_LISTS, Toml, invalid, is_preset, nearest, parse

WORKSPACE_POLICY = "agentguard.toml"
BASE = "policies/base.toml"
PRESETS = ("default", "dev", "readonly", "install")
MAX_BYTES = 1 << 20
MAX_FILES = 64

_PRESETS = os.path.join(os.path.dirname(__file__), "presets")
if not os.path.isdir(_PRESETS):  # a checkout
    _PRESETS = os.path.normpath(os.path.join(__file__, "../../../../policies"))
_HOST_PATHS = {"sandbox.read", "sandbox.ssh.identity_file", "sandbox.ssh.known_hosts", "tools.folders"}
_ADDING = {"network.allow", "paths.readable", "sandbox.read", "sandbox.env", "tools.modules", "tools.folders"}
_PATTERNS = {".".join(key) for key in PATTERN_LISTS}


def read_sources(name: str, *, from_base: bool = True) -> list[Source]:
    """In the order of merging. A file that is extended twice counts at its first place."""
    found: dict[str, Source] = {}

    def visit(name: str, chain: tuple[str, ...]) -> None:
        source = _read(name, chain[-1] if chain else "")
        if source.name in chain:
            raise invalid(chain[-1], f'extending "{name}" makes a circle', "remove it from extends.")
        if source.name in found:
            return
        if not is_preset(source.name) and len(chain) + sum(not is_preset(it) for it in found) >= MAX_FILES:
            raise invalid(chain[0], f"a policy may be made of at most {MAX_FILES} files", "join some.")
        if not source.name.startswith("policies/commands/"):
            for parent in parse(source).get("extends", ()):
                visit(parent, (*chain, source.name))
        found[source.name] = source

    if from_base:
        visit("base", ())  # so that no policy loses the hidden list by leaving out `extends`
    visit(name, ())
    return list(found.values())


def _read(name: str, referrer: str) -> Source:
    if re.fullmatch(r"(commands/)?[a-z0-9-]+", name):
        try:
            with open(f"{_PRESETS}/{name}.toml", "rb", buffering=0) as preset:
                return Source(f"policies/{name}.toml", preset.read().decode())
        except OSError:
            pass  # then it names a file
    try:
        path = os.path.abspath(os.path.join(os.path.dirname(referrer), os.path.expanduser(name)))
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not hang us
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise invalid(path, "not a regular file", "name a TOML file or a preset.")
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(MAX_BYTES + 1)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        presets = list(PRESETS)
        hint = nearest(name, presets) + f"Name a TOML file or a preset ({', '.join(presets)})."
        cause = getattr(error, "strerror", error)
        raise invalid(referrer or "policy", f'cannot read "{name}": {cause}', hint) from None
    if len(data) > MAX_BYTES:
        raise invalid(path, f"larger than the limit of {MAX_BYTES:,} bytes", "split it, with extends.")
    return Source(path, decode_document(data, path, "invalid_policy"))


def hash_of(sources: Iterable[Source]) -> str:
    return hashlib.sha256("".join(f"{len(s.text)}:{s.text}" for s in sources).encode()).hexdigest()


def files_of(sources: Iterable[Source]) -> tuple[str, ...]:
    """Both ends of a link need protecting."""
    files = [source.name for source in sources if not is_preset(source.name)]
    return tuple(dict.fromkeys(path for file in files for path in (file, os.path.realpath(file))))


def settings_in(sources: list[Source]) -> Toml:
    """All that the files state, but for their command rules."""
    settings: Toml = {}
    for source in sources:
        if not source.name.startswith("policies/commands/"):
            table = {k: v for k, v in parse(source).items() if k not in ("extends", "version", "commands")}
            _overlay(settings, table, "", os.path.dirname(source.name))
    return settings


def merge(sources: list[Source]) -> Policy:
    commands: dict[str, tuple[Source, ...]] = {}
    for source in sources:
        for program in programs_in(source):
            commands[program] = (*commands.get(program, ()), source)
    policy = msgspec.convert(settings_in(sources), Policy)
    return msgspec.structs.replace(policy, commands=commands, hash=hash_of(sources), files=files_of(sources))


@lru_cache
def preset(name: str) -> Policy:
    return merge(read_sources(name))


def _overlay(old: Toml, new: Toml, where: str, folder: str) -> None:
    for key, value in new.items():
        name = where + key
        if name in _HOST_PATHS and value:
            value = [_place(v, folder) for v in value] if isinstance(value, list) else _place(value, folder)
        if isinstance(value, dict):
            _overlay(old.setdefault(key, {}), value, name + ".", folder)
        elif name in _PATTERNS:
            old[key] = [*old.get(key, ()), *value]
        else:
            old[key] = add_to(old.get(key, ()), value) if name in _ADDING else value


def _place(path: str, folder: str) -> str:
    mark = "!" if path.startswith("!") else ""
    return mark + os.path.normpath(os.path.join(folder, os.path.expanduser(path.removeprefix("!"))))
