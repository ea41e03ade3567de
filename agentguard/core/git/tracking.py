"""Which paths git tracks. This is asked on every command, so an index is parsed only when it changes."""

import os
import stat
from bisect import bisect_left
from functools import lru_cache

from agentguard.core.files import View
from agentguard.core.git.disk import Checkout, checkouts
from agentguard.core.git.index import BadData, Index, parse
from agentguard.core.git.layout import role
from agentguard.core.git.repository import algorithm_of, plan_path


class Listing:
    """An index, searchable by path."""

    def __init__(self, index: Index) -> None:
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


def listing_on_disk(checkout: Checkout) -> Listing | None:
    path = f"{checkout.folder}/index"
    try:
        found = os.stat(path)
    except OSError:
        return None
    identity = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return _load(path, checkout.folder, identity) if stat.S_ISREG(found.st_mode) else None


def listing_in_plan(view: View, checkout: Checkout) -> Listing | None:
    path = plan_path(view.workspace, f"{checkout.folder}/index")
    change = view.change(path) if path else None
    return _load(view.blobs.path(change.new.hash), checkout.folder, ()) if change and change.new else None


@lru_cache(maxsize=8)
def _load(path: str, folder: str, identity: tuple[int, ...]) -> Listing | None:
    """`identity` only keys the cache."""
    try:
        with open(path, "rb") as file:
            return Listing(parse(file.read(), algorithm_of(folder)))
    except (OSError, BadData):
        return None


def tracks(view: View, path: str, is_dir: bool) -> bool:
    """Whether an index, on disk or in the plan, lists `path` or something beneath it.

    Git's own data counts too: a scratch pattern such as `logs/` is not about `.git/logs`.
    """
    if role(path, is_dir):
        return True
    absolute = os.path.join(view.workspace.path, path).rstrip("/")
    for checkout in checkouts(absolute if is_dir else os.path.dirname(absolute)):
        name = checkout.name_of(absolute)
        for listing in (listing_on_disk(checkout), listing_in_plan(view, checkout)):
            if listing and (listing.at(name) or (is_dir and listing.beneath(name))):
                return True
    return False
