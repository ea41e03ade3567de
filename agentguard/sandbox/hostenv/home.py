"""The files in a command's private home folder: the user's settings, without their credentials."""

import os
from collections.abc import Mapping
from itertools import groupby
from operator import attrgetter

from agentguard.core import git
from agentguard.sandbox.hostenv.settings import read
from agentguard.sandbox.hostenv.tools import CACHES, TOOLS, locate, matching


def home_links(variables: Mapping[str, str], caches: Mapping[str, str]) -> dict[str, str]:
    links = {CACHES[name].linked: path for name, path in caches.items() if os.path.isdir(path)}
    for tool in TOOLS.values():
        folder = locate(tool.places, variables) if tool.linked else ""
        links |= {tool.linked + part.removeprefix(folder): part for part in matching(folder, tool.read)}
    links.pop("", None)
    return links


def git_files(workspace: str, settings: git.Settings) -> dict[str, bytes]:
    """A ~/.gitconfig with what git may have of the user's settings, and the files that go with it."""
    files = config_files(".gitconfig", git.carried(settings, workspace))
    for name, path in git.pattern_files(settings, workspace).items():
        if content := read(path):
            files[f".config/git/{name}"] = content
    return files


def config_files(name: str, settings: list[git.Setting]) -> dict[str, bytes]:
    """The file of that name with these settings, and those that it includes."""
    files = {name: b""}
    for branches, group in groupby(settings, attrgetter("branches")):
        text = b"".join(_entry(setting.key, setting.value) for setting in group)
        # A command can switch branches before it commits, so these conditions are left to its own git.
        for pattern in branches:
            included = f"{name}-{len(files)}"
            files[included] = text
            text = _entry(f"includeif.onbranch:{pattern}.path", included)
        files[name] += text
    return files


def _entry(key: str, value: str) -> bytes:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if dot else section
    return os.fsencode(f"[{header}]\n\t{name} = {_quoted(value)}\n")


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
