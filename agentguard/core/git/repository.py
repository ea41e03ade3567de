"""One repository as a view shows it: where its parts are, its refs and its index."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import NamedTuple

from agentguard.base.storage import is_within
from agentguard.core.files import View, Workspace, join, parent
from agentguard.core.git.formats import disk, index, reftable
from agentguard.core.git.formats.index import BadData, GitIndex
from agentguard.core.git.layout import (
    OID,
    Place,
    is_listable,
    is_planned,
    is_ref,
    is_shared,
    is_table,
    stands_for,
)

_LARGEST_FILE = 512 << 20
_VALUE = re.compile(rf"(ref: refs/[^\x00-\x20\x7f]+|{OID})\n?")
_PACKED = re.compile(rf"({OID}) (refs/[^\x00-\x20\x7f]+)\n(?:\^({OID})\n)?")
_LOGGED = re.compile(rf"^{OID} ({OID}) ", re.MULTILINE)
_MOST_HOPS = 5
STASHES = "logs/refs/stash"
# Each holds one stash, as a ref would.
AUTOSTASHES = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge/head-name": "rebase",
    "rebase-apply/rebasing": "rebase",
    "rebase-apply/applying": "am",
    "BISECT_START": "bisection",
}


class Repository(NamedTuple):
    """Paths are as a plan has them."""

    folder: str  # HEAD and the index are here
    common: str  # objects and branches are here
    tree: str | None  # where its work tree starts in the workspace; None when it is elsewhere
    algorithm: str
    has_tables: bool = False  # its refs and reflogs are in reftables
    prefix: str = ""  # git's name for the workspace, with a slash, when that is one folder of the work tree

    def top(self, workspace: str) -> str:
        """Of its work tree, as an absolute path."""
        return os.path.normpath(os.path.join(workspace, self.tree or "../" * self.prefix.count("/")))

    def path_of(self, name: str) -> str | None:
        """The plan's path for a name in a commit or the index. None for one outside the workspace."""
        return join(self.tree or "", name[len(self.prefix) :]) if name.startswith(self.prefix) else None


def plan_path(workspace: Workspace, absolute: str) -> str | None:
    if is_within(absolute, workspace.path):
        return absolute[len(workspace.path) :].lstrip("/")
    outside = workspace.git_root
    return absolute if outside and is_within(absolute, outside.path) else None


def _own_folder(workspace: Workspace) -> str | None:
    """The git folder that git finds from the workspace, if a plan can reach it."""
    nearest = next(disk.checkouts(workspace.path), None)
    return plan_path(workspace, nearest.folder) if nearest else None


def index_path(workspace: Workspace) -> str | None:
    folder = _own_folder(workspace)
    return f"{folder}/index" if folder else None


def config_path(workspace: Workspace) -> str | None:
    nearest = next(disk.checkouts(workspace.path), None)
    return plan_path(workspace, f"{disk.common_folder(nearest.folder)}/config") if nearest else None


def algorithm_of(folder: str) -> str:
    return formats_of(disk.entries(f"{disk.common_folder(folder)}/config"))[0]


def formats_of(entries: list[tuple[str, str]]) -> tuple[str, bool]:
    """A configuration's hash algorithm, and whether it asks for reftables."""
    config = dict(entries)
    algorithm = "sha256" if config.get("extensions.objectformat") == "sha256" else "sha1"
    return algorithm, config.get("extensions.refstorage") == "reftable"


def is_partial(workspace: Workspace, common: str) -> bool:
    config = dict(disk.settings(os.path.join(workspace.path, common, "config")))
    return "remote.*.promisor" in config or "extensions.partialclone" in config


def _repository_at(view: View, folder: str) -> Repository | None:
    workspace = view.workspace
    if is_planned(workspace, folder):
        config = text_in(view, f"{folder}/config")
        return Repository(folder, folder, parent(folder), *formats_of(disk.parse(config))) if config else None
    absolute = os.path.join(workspace.path, folder)
    common = plan_path(workspace, disk.common_folder(absolute))
    if common is None or not workspace.stat(f"{folder}/HEAD") or not workspace.stat(f"{common}/objects"):
        return None
    tree = disk.work_tree(absolute)
    formats = formats_of(disk.entries(os.path.join(workspace.path, common, "config")))
    if workspace.enclosing_git and absolute == workspace.enclosing_git.folder:
        prefix = os.path.relpath(workspace.path, workspace.enclosing_git.tree)
        return Repository(folder, common, "", *formats, f"{prefix}/")
    inside = plan_path(workspace, tree) if tree and is_within(tree, workspace.path) else None
    return Repository(folder, common, inside, *formats)


def own_repository(view: View) -> Repository | None:
    folder = _own_folder(view.workspace)
    return _repository_at(view, folder) if folder else None


def by_repository(view: View, places: list[Place]) -> dict[Repository | None, list[Place]]:
    """Under None are those that are in no repository."""
    if not places:
        return {}
    workspace = view.workspace
    repository_at = cache(partial(_repository_at, view))
    folder = _own_folder(workspace)
    own = repository_at(folder) if folder else None
    found: dict[Repository | None, list[Place]] = {}
    for place in places:
        # A linked worktree's branches are stored with the main work tree's, but their paths are ours.
        is_common = is_shared(place.name) or is_table(place.name) or place.name in ("logs", "logs/refs")
        ours = own and own.common == place.folder and is_common
        found.setdefault(own if ours else repository_at(place.folder), []).append(place)
    return found


def content(view: View, path: str) -> bytes | None:
    node = view.stat(path)
    if node is None or node.type == "dir":
        return None
    if node.type != "file" or node.size > _LARGEST_FILE:
        raise BadData(f"{path} is too large, or not a regular file")
    return view.read(path)


def read_index(view: View, repository: Repository) -> GitIndex:
    data = content(view, f"{repository.folder}/index")
    if data is None:
        return GitIndex(2, repository.algorithm, [])
    return index.parse(data, repository.algorithm, lambda name: content(view, f"{repository.folder}/{name}"))


def same_index(workspace: Workspace, path: str, a: bytes, b: bytes) -> bool:
    """Whether two versions of the index at `path` are equal but for a refresh, such as an editor makes."""
    both = parsed_indexes(workspace, path, [a, b])
    return both[0].meaning() == both[1].meaning() if both else a == b


def parsed_indexes(workspace: Workspace, path: str, versions: list[bytes]) -> list[GitIndex] | None:
    """Of the index at `path`. None if one cannot be read."""
    beside = partial(disk.index_file, os.path.join(workspace.path, parent(path)))
    for algorithm in index.ID_BYTES:
        with suppress(BadData):
            return [index.parse(data, algorithm, beside) for data in versions]
    return None


def text_in(view: View, path: str) -> str:
    return os.fsdecode(content(view, path) or b"")


def stack_in(view: View, folder: str, algorithm: str) -> reftable.ReftableStack:
    names = reftable.names_in(text_in(view, f"{folder}/{reftable.LIST}"))
    tables = [content(view, f"{folder}/reftable/{name}") for name in names]
    if None in tables:
        raise BadData(f"{reftable.LIST} names a table that is missing")
    return reftable.merged(tuple(table or b"" for table in tables), algorithm)


@lru_cache(maxsize=4)  # each command asks
def _packed_in(text: str) -> dict[str, reftable.Listed]:
    traits = ""
    if text.startswith("# pack-refs with:"):
        traits, _, text = text.partition("\n")
    lines = _PACKED.findall(text)
    packed = {name: (oid, peeled) for oid, name, peeled in lines}
    # Git bisects a list that says it is sorted, and would miss what is out of place.
    misplaced = "sorted" in traits and list(packed) != sorted(packed, key=os.fsencode)
    if _PACKED.sub("", text) or len(packed) != len(lines) or misplaced:
        raise BadData("packed-refs is damaged")
    return packed


def differing(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    return {name for name, _ in old.items() ^ new.items()}


class Refs:
    """As one work tree sees them. `listed` and `logs` hold those that have no file of their own."""

    def __init__(self, view: View, repository: Repository) -> None:
        self._view, self._repository = view, repository
        self.listed: dict[str, reftable.Listed] = {}
        self.logs: dict[str, str] = {}
        if not repository.has_tables:
            self.listed = _packed_in(text_in(view, f"{repository.common}/packed-refs"))
            return
        for folder in {repository.common, repository.folder}:
            refs, logs = stack_in(view, folder, repository.algorithm)
            self.listed |= {name: ref for name, ref in refs.items() if self.home(name) == folder}
            self.logs |= {name: log for name, log in logs.items() if self.home(name) == folder}

    def home(self, name: str) -> str:
        """The git folder that keeps this ref."""
        return self._repository.common if is_shared(name) else self._repository.folder

    def log(self, name: str) -> str:
        if self._repository.has_tables:
            return self.logs.get(name, "")
        return text_in(self._view, f"{self.home(name)}/logs/{name}")

    def has(self, name: str) -> bool:
        """Also of a file that is no ref."""
        return name in self.listed or self._view.stat(f"{self.home(name)}/{name}") is not None

    def value(self, name: str) -> str | None:
        """An object's id, or `ref: ` and another ref's name."""
        has_no_file = self._repository.has_tables and is_listable(name)
        data = None if has_no_file else content(self._view, f"{self.home(name)}/{name}")
        if data is None and name not in self.listed:
            return None
        if found := _VALUE.fullmatch(self.listed[name][0] if data is None else os.fsdecode(data)):
            return found[1]
        raise BadData(f"{name} is not a valid ref")

    def resolve(self, name: str) -> str | None:
        """None for a branch that has no commit yet."""
        for _ in range(_MOST_HOPS):
            value = self.value(name)
            name = stands_for(value)
            if not name:
                return value
            if not is_ref(name):
                break
        raise BadData(f"a symbolic ref leads to {name}, which cannot be followed")

    def stashes(self) -> list[str]:
        logged = _LOGGED.findall(self.log("refs/stash"))
        ids = dict.fromkeys([*logged, self.resolve("refs/stash")])
        return [oid for oid in ids if oid]

    def shallow(self) -> set[str]:
        """The commits whose parents git does not look for."""
        return set(text_in(self._view, f"{self._repository.common}/shallow").split())
