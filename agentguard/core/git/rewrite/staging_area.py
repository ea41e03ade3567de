"""An index, as entries that can be looked up and replaced by name."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from agentguard.core.files import parents
from agentguard.core.git.formats import index
from agentguard.core.git.formats.index import SKIP_WORKTREE, GitIndex, Item, meaning_of
from agentguard.core.git.objects import Leaf


class StagingArea:
    def __init__(self, source: GitIndex, written_ns: int = 0) -> None:
        """`written_ns` is the index's own time, for one that will be written again."""
        self.source = source
        self._items: dict[str, list[Item]] = defaultdict(list)
        for item in source.items:
            self._items[os.fsdecode(item.path)].append(index.doubted(item, written_ns))

    def items(self, name: str) -> list[Item]:
        """One, or one for each side of an unmerged file."""
        return self._items.get(name, [])

    def meaning(self, name: str) -> list[tuple[object, ...]]:
        return list(map(meaning_of, self.items(name)))

    def leaf(self, name: str) -> Leaf | None:
        return next(map(leaf_of, reversed(self.items(name))), None)

    def is_skipped(self, name: str) -> bool:
        return any(item.flags & SKIP_WORKTREE for item in self.items(name))

    def differences(self, other: "StagingArea") -> set[str]:
        changed = set(self.all_meanings()).symmetric_difference(other.all_meanings())
        return {os.fsdecode(meaning[0]) for meaning in changed}

    def all_meanings(self) -> Iterable[tuple[bytes, ...]]:
        return (meaning_of(item) for items in self._items.values() for item in items)

    def set_items(self, name: str, items: list[Item]) -> None:
        self._items[name] = items

    def set_leaf(self, name: str, leaf: Leaf | None) -> None:
        items = self.items(name)
        if leaf != self.leaf(name) or any(item.stage for item in items):
            blank = Item(
                os.fsencode(name),
                stage=0,
                mode=0,
                oid=b"",
                flags=SKIP_WORKTREE * self.is_skipped(name),
                stat=b"",
            )
            self._items[name] = [holding(blank, leaf)] if leaf else []

    def forget_resolved(self, names: Collection[str]) -> bool:
        """The sides of the conflicts that these files had. Returns whether there were any."""
        before = self.source.resolve_undo
        kept = tuple(item for item in before if os.fsdecode(item.path) not in names)
        self.source = self.source._replace(resolve_undo=kept)
        return kept != before

    def is_a_tree(self) -> bool:
        """False if it lists a path beneath a file, or beneath a folder that it lists as a whole."""
        names = {name.removesuffix("/") for name, items in self._items.items() if items}
        return names.isdisjoint(folder for name in names for folder in parents(name))

    def serialised(self) -> bytes:
        items = sorted(item for items in self._items.values() for item in items)
        return index.serialise(self.source._replace(items=items))


def leaf_of(item: Item) -> Leaf:
    return Leaf(item.mode, item.oid.hex())


def holding(item: Item, leaf: Leaf) -> Item:
    """With no file data, so that git compares the content."""
    file_data = bytes(24) + leaf.mode.to_bytes(4) + bytes(12)
    return item._replace(mode=leaf.mode, oid=bytes.fromhex(leaf.oid), stat=file_data)
