"""How two indexes differ."""

import os
from collections import defaultdict

from agentguard.core.git.formats.index import (
    INTENT_TO_ADD,
    SKIP_WORKTREE,
    GitIndex,
    Item,
    meaning_of,
)
from agentguard.core.git.objects import TREE, Objects

NO_CONTENT = INTENT_TO_ADD | SKIP_WORKTREE  # a sparse, partial clone lacks what it skips


def changed_items(old: GitIndex, new: GitIndex, objects: Objects) -> dict[str, tuple[list[Item], list[Item]]]:
    """For each path whose entries differ, those that only one side has. A sparse folder is its files."""
    removed = expanded(only_in(old.items, new.items), objects)
    added = expanded(only_in(new.items, old.items), objects)
    gone, come = defaultdict(list), defaultdict(list)
    for item in only_in(removed, added):
        gone[item.path].append(item)
    for item in only_in(added, removed):
        come[item.path].append(item)
    return {os.fsdecode(path): (gone[path], come[path]) for path in sorted({*gone, *come})}


def only_in(items: list[Item], others: list[Item]) -> list[Item]:
    known = set(map(meaning_of, others))
    return [item for item in items if meaning_of(item) not in known]


def expanded(items: list[Item], objects: Objects) -> list[Item]:
    found = []
    for item in items:
        inside = objects.differences(None, item.oid.hex()) if item.mode == TREE else {}
        if not inside:
            found.append(item)
        for name, (_, leaf) in inside.items():
            if leaf:
                path = item.path.removesuffix(b"/") + b"/" + os.fsencode(name)
                found.append(item._replace(path=path, mode=leaf.mode, oid=bytes.fromhex(leaf.oid)))
    return found
