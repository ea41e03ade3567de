"""Whether the objects that a change names are still there."""

from contextlib import suppress

from agentguard.core.files import View
from agentguard.core.git.formats import reftable
from agentguard.core.git.formats.index import (
    BadData,
)
from agentguard.core.git.index_changes import NO_CONTENT, only_in
from agentguard.core.git.layout import (
    Place,
    is_ref,
    place,
    stands_for,
)
from agentguard.core.git.objects import SUBMODULE, Objects, closed_stores
from agentguard.core.git.repository import (
    Refs,
    Repository,
    by_repository,
    is_partial,
    read_index,
)

_OF_REFS = ("packed-refs", reftable.LIST)


def pruned(after: View) -> list[str]:
    """The staged refs and indexes that name an object which `git gc` has removed since they were made."""
    files = [change.path for change in after.staged.values() if change.new and change.new.type == "file"]
    places = filter(None, (place(path, False) for path in files))
    naming = [each for each in places if each.name in ("HEAD", "index", *_OF_REFS) or is_ref(each.name)]
    found = []
    for repository, own in by_repository(after, naming).items():
        if repository and not closed_stores(after.workspace, repository.common):
            with suppress(BadData):  # undo puts back what was there, readable or not
                objects = Objects(after, repository)
                found += [
                    each.path for each in own if not all(map(objects.has, _named(after, repository, each)))
                ]
    return sorted(found)


def _named(after: View, repository: Repository, found: Place) -> list[str]:
    on_disk = View(after.workspace)
    if found.name in _OF_REFS:
        added_refs = Refs(after, repository).listed.items() - Refs(on_disk, repository).listed.items()
        values = [value for name, (value, _) in added_refs if name == "HEAD" or is_ref(name)]
        return [value for value in values if not stands_for(value)]
    if found.role == "ref":
        target = Refs(after, repository).resolve(found.name)
        return [target] if target else []
    if is_partial(after.workspace, repository.common):  # it need not have what its index names
        return []
    old, new = read_index(on_disk, repository), read_index(after, repository)
    added = only_in([*new.items, *new.resolve_undo], [*old.items, *old.resolve_undo])
    return [item.oid.hex() for item in added if item.mode != SUBMODULE and not item.flags & NO_CONTENT]
