"""The text files of git's folders that can hold a secret: settings, and records of what git did."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, cast

from agentguard.core.files import View, join
from agentguard.core.git.formats import disk
from agentguard.core.git.repository import plan_path
from agentguard.core.git.secrets.credentials import (
    record_without_credentials,
    settings_without_credentials,
    table_without_credentials,
)
from agentguard.core.git.secrets.folders import Watch
from agentguard.core.git.secrets.history import History
from agentguard.core.git.secrets.names import SHORTEST_SECRET
from agentguard.core.git.secrets.stores import Stores
from agentguard.core.git.setup.settings import included
from agentguard.errors import Denied

TextKind = Literal["settings", "record", "table", "excerpt"]  # an excerpt can quote the work tree's files

REWRITES = {
    "settings": settings_without_credentials,
    "record": record_without_credentials,
    "table": table_without_credentials,
}

_MOST_BYTES = 64 << 20
_BINARY = b"\nGIT binary patch\n"
_FOLDERS = (
    "logs",
    "reftable",
    "remotes",
    "branches",
    "rr-cache",
    "rebase-merge",
    "rebase-apply",
    "lost-found",
)
_KINDS = re.compile(
    r"(?P<settings>config[^/]*)"
    r"|(?P<table>reftable/(?!tables\.list).*)"
    r"|(?P<excerpt>(?:rr-cache|lost-found)/.*|rebase-(?:merge|apply)/(?:patch|[0-9]+)|[^/]*(?:MSG|\.patch|\.diff))"
    r"|(?!(?:shared)?index|packed-refs)(?P<record>[^/]+|(?:logs|remotes|branches)/.*)",
    re.DOTALL,
)


def kind_of(name: str) -> TextKind | None:
    """By a file's name within its git folder."""
    found = _KINDS.fullmatch(name)
    return cast(TextKind, found.lastgroup) if found else None


def texts_in(watch: Watch, git_folder: str) -> Iterator[tuple[str, TextKind]]:
    """Those on disk."""
    names = watch.names(git_folder)
    files = [join(git_folder, name) for name, kind in names.items() if kind == "file"]
    for name in _FOLDERS:
        if names.get(name) == "dir":
            files += watch.files_under(join(git_folder, name))
    for path in files:
        if kind := kind_of(path.removeprefix(join(git_folder, ""))):
            yield path, kind


def settings_of(watch: Watch, git_folder: str) -> Iterator[str]:
    """With all that they include, on any condition. By their real paths: `config` itself can be a link."""
    workspace = watch.workspace
    watch.add(git_folder)
    waiting = [os.path.join(workspace.path, git_folder, name) for name in ("config", "config.worktree")]
    seen = set()
    while waiting:
        file = waiting.pop()
        if (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        if path := plan_path(workspace, real):  # also one that is yet to be made
            watch.add(os.path.dirname(path))
            yield path
        waiting += filter(None, (included(file, key, value) for key, value in disk.entries(file)))


def without_credentials(view: View, path: str, kind: TextKind) -> bytes | None:
    """None if the file can be shown as it is."""
    if kind not in REWRITES:
        return None
    with suppress(OSError, Denied):  # what we may not read, a command may not either
        with view.open(path) if path in view.staged else view.workspace.file(path) as file:
            content = file.read()
        if (rest := REWRITES[kind](content)) != content:
            return rest
    return None


def quoting(history: History, excerpts: list[str]) -> list[str]:
    """Those that share a line with a withheld blob. They do not say which file they come from."""
    on_disk, quotes = history.on_disk, {}
    recovered = [path for path in excerpts if "/lost-found/other/" in path]  # blobs that nothing names
    for path in set(excerpts).difference(recovered) if history.withheld else ():
        content = disk.bytes_of(os.path.join(on_disk.workspace.path, path), _MOST_BYTES)
        if "/rr-cache/" in path or b"\n@@" in content or _BINARY in content:
            quotes[path] = content
    stores, secret = Stores(on_disk.stores, on_disk.repository.algorithm), set[bytes]()
    for oid in history.withheld if quotes else ():
        secret |= _lines(stores.read(bytes.fromhex(oid)) or b"")
    return recovered + sorted(
        path
        for path, content in quotes.items()
        if _BINARY in content or not secret.isdisjoint(_lines(content))
    )


def _lines(content: bytes) -> set[bytes]:
    """Without a diff's signs, and without those too short to tell anything."""
    lines = (line.lstrip(b"+- \t").rstrip() for line in content.splitlines())
    return {line for line in lines if len(line) >= SHORTEST_SECRET}
