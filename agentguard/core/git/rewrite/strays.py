"""The objects of a plan that no ref, reflog, index or stopped operation names. They never land."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from agentguard.core.files import Change, Staged, View, is_dir, parent
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.layout import OID, Place, is_table
from agentguard.core.git.objects import TREE, Objects
from agentguard.core.git.repository import Refs, Repository, read_index, text_in
from agentguard.core.git.rewrite.moves import before_plan, repositories
from agentguard.core.git.rewrite.store import Store

_ID = re.compile(rf"\b{OID}\b")


def ids_in(text: str) -> list[str]:
    return _ID.findall(text)


def without_strays(view: View) -> View:
    """The same view, if it has none."""
    sharing: dict[str, dict[Repository, list[Place]]] = defaultdict(dict)
    for repository, places in repositories(view).items():
        sharing[repository.common][repository] = places
    changes: dict[str, Change | None] = {}
    for work_trees in sharing.values():
        with suppress(BadData):  # the review says what it cannot read
            changes |= _pruning(view, work_trees)
    if not changes:
        return view
    staged = {path: change for path, change in (view.staged | changes).items() if change}
    return View(view.workspace, Staged(_without_emptied(staged, set(changes) - set(staged))))


def _pruning(view: View, work_trees: dict[Repository, list[Place]]) -> dict[str, Change | None]:
    repository = next(iter(work_trees))
    store = Store(view, repository)
    large = [it.path for places in work_trees.values() for it in places if lfs.is_stored(it.name)]
    if not (store.new or large):
        return {}
    # What a partial clone fetches on demand is named by the commits that it already has.
    promised = [store.files.get(it[:-8] + "idx", []) for it in store.files if it.endswith(".promisor")]
    named = {oid for ids in promised for oid in ids}
    named |= _reached(store, {oid for each in work_trees.items() for oid in _roots(view, store, *each)})
    strays = store.new - named
    going = []
    for path, ids in store.files.items():
        if not strays.isdisjoint(ids):
            stem = path.removesuffix(".idx")
            going += [stem] if stem == path else [path, f"{stem}.pack"]
            for oid in named.intersection(ids):
                store.put_loose(oid, *store.objects.read(oid))
    going += _without_pointer(view, repository, store, named, large) if large else []
    return {**dict.fromkeys(path for path in going if path in view.staged), **store.draft.edits}


def _roots(view: View, store: Store, repository: Repository, places: list[Place]) -> Iterator[str]:
    for found in places:
        change = view.staged[found.path]
        if found.name == "shallow":  # the history now goes on below these
            for end in filter(store.objects.has, ids_in(text_in(before_plan(view), found.path))):
                yield from store.objects.commit(end).parents
        if change.new is None or change.new.type != "file" or found.role == "object":
            continue
        if found.role == "index":
            index = read_index(view, repository)
            yield from (item.oid.hex() for item in (*index.items, *index.resolve_undo))
        elif not is_table(found.name):
            yield from ids_in(os.fsdecode(view.read(found.path)))
    if repository.has_tables:
        refs = Refs(view, repository)
        yield from ids_in(" ".join([*(value for value, _ in refs.listed.values()), *refs.logs.values()]))


def _reached(store: Store, roots: set[str]) -> set[str]:
    """Of the plan's objects."""
    found: set[str] = set()
    todo = list(roots)
    while todo:
        oid = todo.pop()
        if oid in found or oid not in store.new:
            continue
        found.add(oid)
        kind, data = store.objects.read(oid)
        if kind == "commit":
            todo += [store.objects.commit(oid).tree, *store.objects.commit(oid).parents]
        elif kind == "tag":
            todo += ids_in(os.fsdecode(data.partition(b"\n")[0]))
        elif kind == "tree":
            leaves = store.objects.tree(oid).values()
            todo += [leaf.oid for leaf in leaves if leaf.mode == TREE]
            found |= {leaf.oid for leaf in leaves if leaf.mode != TREE} & store.new
    return found


def _without_pointer(
    view: View, repository: Repository, store: Store, named: set[str], paths: list[str]
) -> Iterator[str]:
    """Of Git LFS's files. One that was downloaded has its pointer in the repository already."""
    on_disk = Objects(View(view.workspace), repository)
    pointed_to = {lfs.pointed_to(store.objects.read(oid)[1]) for oid in named}
    for path in paths:
        entry = view.staged[path].new
        if entry and entry.type == "file" and entry.hash not in pointed_to:
            pointer = object_id(repository.algorithm, "blob", lfs.pointer(entry.hash, entry.size))
            if not on_disk.has(pointer):
                yield path


def _without_emptied(staged: dict[str, Change], gone: set[str]) -> dict[str, Change]:
    """The folders that were made only for what is gone. A new repository keeps its own two."""
    while gone:
        occupied = set(map(parent, staged))
        folders = [staged[path] for path in set(map(parent, gone)) - occupied if path in staged]
        made = [it.path for it in folders if it.old is None and is_dir(it.new)]
        gone = {path for path in made if not path.endswith((".git/objects", ".git/objects/pack"))}
        staged = {path: change for path, change in staged.items() if path not in gone}
    return staged
