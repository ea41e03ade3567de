"""The object stores that a repository borrows from, as after `git clone --shared` or `--reference`."""

import os
from typing import BinaryIO

from agentguard.core.files import Node, Type, node_of
from agentguard.core.git.formats import disk

_DEEPEST = 6  # git's own limit


def stores_of(common: str) -> list[str]:
    """Their real paths, for the git folder at this absolute path."""
    own = os.path.realpath(f"{common}/objects")
    found, level = {own: None}, [own]
    for _ in range(_DEEPEST):
        level = [store for borrower in level for store in _named_by(borrower) if store not in found]
        found |= dict.fromkeys(level)
    return list(found)[1:]


def _named_by(store: str) -> list[str]:
    lines = disk.text_of(f"{store}/info/alternates").split("\n")
    named = [os.path.realpath(os.path.join(store, line)) for line in lines if line and line[0] != "#"]
    return list(filter(os.path.isdir, dict.fromkeys(named)))


class OnHost:
    """Reads such a store as a view reads the repository's own, but by absolute path."""

    def stat(self, path: str) -> Node | None:
        try:
            return node_of(os.lstat(path))
        except OSError:
            return None

    def names(self, folder: str) -> dict[str, Type]:
        nodes = {name: self.stat(f"{folder}/{name}") for name in os.listdir(folder)}
        return {name: node.type for name, node in nodes.items() if node}

    def open(self, path: str) -> BinaryIO:
        return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
