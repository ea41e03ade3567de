"""Which paths git tracks. This is asked on every command, so an index is parsed only when it changes."""

import os
import stat
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

from agentguard.core.files import UMASK, Draft, Entry, View, join, parents
from agentguard.core.git.formats import disk
from agentguard.core.git.formats.disk import Checkout, checkouts
from agentguard.core.git.formats.index import BadData, GitIndex, parse
from agentguard.core.git.layout import place, role
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import (
    algorithm_of,
    by_repository,
    formats_of,
    plan_path,
    read_index,
    text_in,
)


class TrackedPaths:
    """An index, searchable by path."""

    def __init__(self, index: GitIndex) -> None:
        self.index = index

    def at(self, path: str) -> range:
        """The positions of the entries for `path`."""
        return self._between(os.fsencode(path), os.fsencode(path) + b"\0")

    def beneath(self, folder: str) -> range:
        name = os.fsencode(folder)
        return self._between(name + b"/", name + b"0") if name else range(len(self.index.items))

    def _between(self, low: bytes, high: bytes) -> range:
        # Items are tuples that start with the path.
        return range(bisect_left(self.index.items, (low,)), bisect_left(self.index.items, (high,)))


def listing_on_disk(checkout: Checkout) -> TrackedPaths | None:
    path = f"{checkout.folder}/index"
    try:
        found = os.stat(path)
    except OSError:
        return None
    identity = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return _load(path, checkout.folder, identity) if stat.S_ISREG(found.st_mode) else None


def listing_in_plan(view: View, checkout: Checkout) -> TrackedPaths | None:
    path = plan_path(view.workspace, f"{checkout.folder}/index")
    change = view.change(path) if path else None
    if not (path and change and change.new):
        return None
    config = f"{os.path.dirname(path)}/config"  # only a repository that the plan creates has it staged
    algorithm = formats_of(disk.parse(text_in(view, config)))[0] if config in view.staged else ""
    return _load(view.blobs.path(change.new.hash), checkout.folder, (), algorithm)


@lru_cache(maxsize=8)
def _load(path: str, folder: str, identity: tuple[int, ...], algorithm: str = "") -> TrackedPaths | None:
    """`identity` only keys the cache."""
    try:
        with open(path, "rb") as file:
            beside = partial(disk.index_file, folder)
            return TrackedPaths(parse(file.read(), algorithm or algorithm_of(folder), beside))
    except (OSError, BadData):
        return None


def tracks(view: View, path: str, is_dir: bool) -> bool:
    """Whether an index, on disk or in the plan, lists `path` or something beneath it.

    Git's own data counts too: a scratch pattern such as `logs/` is not about `.git/logs`.
    """
    if role(path, is_dir):
        return True
    absolute = os.path.join(view.workspace.path, path).rstrip("/")
    for checkout in {*checkouts(absolute if is_dir else os.path.dirname(absolute)), *_planned(view, path)}:
        name = checkout.name_of(absolute)
        for listing in (listing_on_disk(checkout), listing_in_plan(view, checkout)):
            if listing and (listing.at(name) or (is_dir and listing.beneath(name))):
                return True
    return False


def _planned(view: View, path: str) -> Iterator[Checkout]:
    """The work trees around `path` whose repositories the plan creates."""
    for folder in (path, *parents(path), ""):
        if join(folder, ".git/config") in view.staged:
            tree = os.path.join(view.workspace.path, folder).rstrip("/")
            yield Checkout(tree, f"{tree}/.git")


def newly_tracked(draft: Draft, is_scratch: Callable[[str], bool]) -> dict[str, tuple[str, Entry]]:
    """The scratch files that a command added to an index, each with its blob's id and what that holds."""
    indexes = [place(path, False) for path in draft.edits if role(path, False) == "index"]
    before, found = View(draft.workspace, draft.staged), {}
    for repository in filter(None, by_repository(draft, list(filter(None, indexes)))):
        with suppress(BadData, OSError):
            known = {item.path for item in read_index(before, repository).items}
            objects = Objects(draft, repository)
            for item in read_index(draft, repository).items:
                was_a_file = any(item.stat[:8]) and stat.S_IFMT(item.mode) in (stat.S_IFREG, stat.S_IFLNK)
                is_new = was_a_file and item.path not in known
                path = repository.path_of(os.fsdecode(item.path)) if is_new else None
                if path and path not in draft.edits and is_scratch(path):
                    data = objects.data(item.oid.hex(), "blob")
                    found[path] = item.oid.hex(), _entry(item.mode, draft.blobs.put(data), len(data))
    return found


def _entry(mode: int, hash: str, size: int) -> Entry:
    if stat.S_ISLNK(mode):
        return Entry("link", 0o777, hash, size)
    return Entry("file", (0o777 if mode & 0o100 else 0o666) & ~UMASK, hash, size)
