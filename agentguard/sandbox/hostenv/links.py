"""The host's links by which paths lead to the workspace, or from it to a folder that commands are granted.

A link opens nothing. It is repeated in a sandbox only if it leads to what is there anyway, or to a folder
above that. So it does not matter that the workspace and the command have a say in which paths are tried.
"""

import heapq
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within, upward
from agentguard.core.files import View, Workspace, parent, trace
from agentguard.core.files.links import leaves
from agentguard.core.policy.script import Script
from agentguard.sandbox.hostenv.settings import read
from agentguard.sandbox.hostenv.toolchains import Grants

_MOST_PATHS = 200
_SANDBOXS_OWN = ("/proc", "/dev", "/run/agentguard")
_ABSOLUTE = re.compile(r"""(?<![\w./)}])/[^\s"'`;:|&<>()$]+""")
_ACTIVATED = re.compile(rb"""VIRTUAL_ENV=["']?(/[^"'\n\0]+)""")


class Exit(NamedTuple):
    """A link in the workspace that leads out of it."""

    target: str  # absolute, and not resolved
    is_open: bool  # commands may read there


def exits_in(view: View) -> dict[str, str]:
    """The shallowest links that are spelt as leading out, each with its absolute target."""
    found = {path: target for path, target in view.workspace.exits().items() if path not in view.staged}
    for path, change in view.staged.items():
        if change.new and change.new.type == "link" and not path.startswith("/"):
            target = _stored_target(view.blobs.path(change.new.hash))
            if leaves(path, target):
                found[path] = target
    shallowest = heapq.nsmallest(_MOST_PATHS, found, key=lambda path: path.count("/"))
    return {path: os.path.join(view.workspace.path, parent(path), found[path]) for path in shallowest}


@lru_cache(maxsize=1 << 14)  # an install can stage thousands
def _stored_target(blob: str) -> str:
    return os.fsdecode(read(blob))


def likely_paths(workspace: Workspace, pythons: Iterable[str]) -> Iterator[str]:
    """The spellings that the project's files and tools may have for it."""
    yield from (workspace.named_as, os.environ.get("PWD", "/"))
    for folder in ("/", os.path.expanduser("~")):
        yield folder
        with suppress(OSError), os.scandir(folder) as items:
            yield from [item.path for item in items if item.is_symlink()]
    for python in pythons:
        yield from map(os.fsdecode, _ACTIVATED.findall(read(f"{os.path.dirname(python)}/activate")))


def paths_in(script: Script) -> list[str]:
    words = [word for stage in script.stages for word in stage.argv if "/" in word]
    found = [*(word for word in words if word.startswith("/")), *_ABSOLUTE.findall(" ".join(words))]
    return list(dict.fromkeys(found))[:_MOST_PATHS]


def is_through_link(path: str) -> bool:
    """But not through one such as /dev/stdout, which means something else to each process."""
    links = trace(path).links
    return bool(links) and not any(map(_is_sandboxs_own, links))


def _is_sandboxs_own(path: str) -> bool:
    return path == "/run" or _inside(path, _SANDBOXS_OWN)


class Links:
    """For one workspace and what its commands are granted."""

    def __init__(self, workspace: Workspace, grants: Grants) -> None:
        self._workspace = workspace.path
        self._secret = grants.secret
        self._seen = [*(root.path for root in workspace.roots), *grants.read, *workspace.survey().folders]

    def on_the_way(self, paths: Iterable[str]) -> dict[str, str]:
        """The links that a sandbox needs for these paths, each with its target."""
        links = {link: target for path in paths for link, target in trace(path).links.items()}
        left = {
            link: os.path.realpath(link) for link in links if not _inside(link, [*self._seen, state_home()])
        }
        needed: list[str] = []
        # Each link that is made puts the folders above it in sight, and another link may lead to those.
        while more := [link for link, real in left.items() if self._shows(real, needed)]:
            needed += more
            left = {link: real for link, real in left.items() if link not in more}
        return {link: links[link] for link in needed}

    def _shows(self, real: str, links: list[str]) -> bool:
        return self._is_open(real) or any(is_within(path, real) for path in (*self._seen, *links))

    def _is_open(self, real: str) -> bool:
        return _inside(real, self._seen) and not _inside(real, self._secret)

    def aliases(self, paths: Iterable[str]) -> dict[str, str]:
        """The other names that these paths give the workspace or something in it, each with the real one."""
        names = (self._name_in(os.path.normpath(path)) for path in paths)
        return {name: real for name, real in names if name != real}

    def _name_in(self, path: str) -> tuple[str, str]:
        """The start of a path up to the workspace, or the path continued to there; and its real path."""
        real = trace(path).real or path
        if real != self._workspace and is_within(self._workspace, real):
            return os.path.join(path, os.path.relpath(self._workspace, real)), self._workspace
        starts = ((start, trace(start).real or start) for start in reversed(upward(path)))
        return next((start for start in starts if is_within(start[1], self._workspace)), (path, path))

    def exits(self, targets: dict[str, str]) -> dict[str, Exit]:
        """Of `exits_in`, those that do not lead back in."""
        reals = {link: trace(target).real or target for link, target in targets.items()}
        return {
            link: Exit(os.path.normpath(targets[link]), self._is_open(real))
            for link, real in reals.items()
            if not (is_within(real, self._workspace) or _is_sandboxs_own(real))
        }


def _inside(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)
