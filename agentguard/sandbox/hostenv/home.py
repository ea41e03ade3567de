"""The files in a command's private home folder: the user's settings, without their credentials."""

import os
import re
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

from agentguard.core import git
from agentguard.sandbox.hostenv.toolchains import HOMES, is_beyond, tool_home

_MAX_FILE_BYTES = 1 << 20
_CREDENTIAL = re.compile(rb"token|password|secret|credential|://[^/\s]*@", re.IGNORECASE)


def home_links() -> dict[str, str]:
    parts = {f".cargo/{part}": f"{tool_home('CARGO_HOME')}/{part}" for part in HOMES["CARGO_HOME"][1]}
    return {link: target for link, target in parts.items() if os.path.isdir(target)}


def home_files(workspace: str, settings: git.Settings) -> dict[str, bytes]:
    files = git_files(workspace, settings)
    # It says which mirror the registry's crates came from, but it can also hold a token.
    cargo = tool_home("CARGO_HOME") + "/config.toml"
    if is_beyond(cargo, workspace) and not _CREDENTIAL.search(content := _read(cargo)):
        files[".cargo/config.toml"] = content
    return {name: content for name, content in files.items() if content}


def git_files(workspace: str, settings: git.Settings) -> dict[str, bytes]:
    """A ~/.gitconfig with what git may have of the user's settings, and the files that go with it."""
    files = {".gitconfig": b""}
    for branches, group in groupby(git.carried(settings, workspace), attrgetter("branches")):
        text = b"".join(_entry(setting.key, setting.value) for setting in group)
        # A command can switch branches before it commits, so these conditions are left to its own git.
        for pattern in branches:
            name = f".gitconfig-{len(files)}"
            files[name] = text
            text = _entry(f"includeif.onbranch:{pattern}.path", name)
        files[".gitconfig"] += text
    for name, path in git.pattern_files(settings, workspace).items():
        if content := _read(path):
            files[f".config/git/{name}"] = content
    return files


def _entry(key: str, value: str) -> bytes:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if dot else section
    return os.fsencode(f"[{header}]\n\t{name} = {_quoted(value)}\n")


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_FILE_BYTES)
    return b""
