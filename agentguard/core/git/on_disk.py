"""A commit of the workspace's repository, found by the name that a person gives it, and its files."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from agentguard.core.files import View, Workspace
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import is_ref
from agentguard.core.git.new_commits import NewCommit, described
from agentguard.core.git.objects import SUBMODULE, Leaf, Objects
from agentguard.core.git.repository import Refs, Repository, own_repository
from agentguard.errors import Failed, Invalid

_NAME = re.compile(r"(?P<start>[^~^]+)(?P<steps>(?:[~^][0-9]{0,6})*)")
_SPACES = ("", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/")  # in the order that git tries them
_MOST_COMPARED = 50  # removed files, past which only an unchanged one is seen to have moved


class CommittedFile(NamedTuple):
    path: str
    parents: list[bytes | None]  # its content in each parent; None where there is no such file
    content: bytes | None


class StoredCommit(NamedTuple):
    commit: NewCommit
    committed: int  # when, in seconds since 1970
    files: Iterator[CommittedFile]  # of the workspace; of a merge, those that differ from every parent


def find_commit(workspace: Workspace, name: str) -> StoredCommit | None:
    """By an id or its start, or a ref, with any `~N` and `^N`."""
    view, parts = View(workspace), _NAME.fullmatch(name)
    repository = own_repository(view)
    if not (repository and parts):
        return None
    objects = Objects(view, repository)
    try:
        oid = _by_ref(Refs(view, repository), objects, parts["start"]) or _by_id(objects, parts["start"])
        for sign, digits in re.findall(r"([~^])([0-9]*)", parts["steps"]):
            oid = _ancestor(objects, oid, sign, int(digits or 1))
        if oid is None:
            return None
        commit = objects.commit(oid)
    except BadData as error:
        raise _unreadable(error) from None
    return StoredCommit(described(repository, commit), commit.time, _files(objects, repository, oid))


def _unreadable(error: BadData) -> Failed:
    hint = "`git fsck` checks the repository; a shallow or partial clone may have to fetch more."
    return Failed("git_failed", f"the commit cannot be read: {error}", hint)


def _by_ref(refs: Refs, objects: Objects, name: str) -> str | None:
    names = ["HEAD"] if name in ("HEAD", "@") else filter(is_ref, (space + name for space in _SPACES))
    oid = next(filter(None, map(refs.resolve, names)), None)
    return _as_commit(objects, oid) if oid else None


def _by_id(objects: Objects, start: str) -> str | None:
    if not re.fullmatch(r"[0-9a-fA-F]{4,64}", start):
        return None
    commits = {commit for oid in objects.starting_with(start.lower()) if (commit := _as_commit(objects, oid))}
    if len(commits) > 1:
        raise Invalid("invalid_arguments", f"{len(commits)} commits start with {start}", "give more digits.")
    return commits.pop() if commits else None


def _as_commit(objects: Objects, oid: str) -> str | None:
    kind, peeled = objects.peel(oid)
    return peeled if kind == "commit" else None


def _ancestor(objects: Objects, oid: str | None, sign: str, number: int) -> str | None:
    if oid and sign == "^" and number:
        return next(iter(objects.commit(oid).parents[number - 1 :]), None)
    while oid and sign == "~" and number:
        oid, number = objects.commit(oid).first_parent, number - 1
    return oid


def _files(objects: Objects, repository: Repository, oid: str) -> Iterator[CommittedFile]:
    def content(leaf: Leaf | None) -> bytes | None:
        return objects.data(leaf.oid, "blob") if leaf and leaf.mode != SUBMODULE else None

    @cache
    def lines(leaf: Leaf) -> frozenset[bytes]:
        return frozenset((content(leaf) or b"").splitlines())

    def source(new: Leaf, removed: dict[str, Leaf]) -> Leaf | None:
        """The removed file that a new one has at least half of its lines from."""
        if new.oid in removed or not 0 < len(removed) <= _MOST_COMPARED:
            return removed.get(new.oid)
        own = lines.__wrapped__(new)
        shares = {
            old: 2 * len(lines(old) & own) / (len(lines(old)) + len(own) or 1) for old in removed.values()
        }
        best = max(shares, key=shares.__getitem__)
        return best if shares[best] >= 1 / 2 else None

    try:
        parents: list[str | None] = [*objects.commit(oid).parents] or [None]
        first, *others = (objects.differences(objects.tree_of(it), objects.tree_of(oid)) for it in parents)
        removed = {old.oid: old for old, new in first.values() if old and not new}
        for name, (old, new) in first.items():
            if (path := repository.path_of(name)) and all(name in other for other in others):
                moved = source(new, removed) if new and not old else None
                sides = [old or moved, *(other[name][0] for other in others)]
                yield CommittedFile(path, parents=list(map(content, sides)), content=content(new))
    except BadData as error:
        raise _unreadable(error) from None
