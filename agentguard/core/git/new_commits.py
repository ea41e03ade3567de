"""The commits that a plan adds to its branches, each with its own changes."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from agentguard.core.files import Change, Entry, View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import place
from agentguard.core.git.objects import LINK, SUBMODULE, Commit, Leaf, Objects
from agentguard.core.git.repository import Refs, Repository, by_repository, differing
from agentguard.errors import Failed

_MOST = 250  # of a repository; a clone brings thousands
_AUTHOR = re.compile(r"(?m)^author (.*) ([0-9]{1,11}) [-+][0-9]+$")


class NewCommit(NamedTuple):
    repository: Repository
    oid: str
    parents: list[str]
    author: str
    time: int  # the author's, in seconds since 1970
    message: str

    @property
    def identity(self) -> str:
        """What a rebase, a cherry-pick, a signature and an added trailer all leave as it is."""
        subject = self.message.partition("\n")[0]
        return sha256(os.fsencode(f"{self.author}\0{self.time}\0{subject}")).hexdigest()[:32]


def new_commits(view: View) -> list[NewCommit]:
    """Parents first. What cannot be read is left out here, and named by `describe`."""
    places = sorted(filter(None, (place(path, it.is_folder) for path, it in view.staged.items())))
    found: list[NewCommit] = []
    for repository, own in by_repository(view, places).items():
        with suppress(BadData, OSError):
            if repository:
                refs = {it.name for it in own if it.role == "ref"}
                found += (described(repository, it) for it in _added(view, repository, refs))
    return found


def _added(view: View, repository: Repository, changed: set[str]) -> Iterator[Commit]:
    disk = View(view.workspace)
    objects, had, refs = Objects(view, repository), Objects(disk, repository), Refs(view, repository)
    moved = changed | differing(Refs(disk, repository).listed, refs.listed)
    names = [*sorted(name for name in moved if name.startswith("refs/heads/")), "HEAD"]
    todo: list[str | Commit] = [tip for name in names if (tip := refs.resolve(name))]
    seen: set[str] = set()
    while todo:
        if isinstance(item := todo.pop(), Commit):
            yield item
        elif item not in seen and len(seen) < _MOST and objects.has(item) and not had.has(item):
            seen.add(item)
            commit = objects.commit(item)
            todo += [commit, *reversed(commit.parents)]


def described(repository: Repository, commit: Commit) -> NewCommit:
    headers, _, message = commit.text.partition("\n\n")
    author = _AUTHOR.search(headers)
    return NewCommit(
        repository=repository,
        oid=commit.oid,
        parents=commit.parents,
        author=author[1] if author else "",
        time=int(author[2]) if author else 0,
        message=message.strip(),
    )


def commit_changes(view: View, commit: NewCommit) -> list[Change]:
    """From its first parent. Their content is put among the view's blobs, which keep it until a `gc`."""
    repository, objects = commit.repository, Objects(view, commit.repository)

    def entry(leaf: Leaf | None) -> Entry | None:
        if leaf is None:
            return None
        if leaf.mode == SUBMODULE:
            data = f"Subproject commit {leaf.oid}\n".encode()
        elif objects.has(leaf.oid):
            data = objects.data(leaf.oid, "blob")
        else:  # a partial clone
            data = f"(the object {leaf.oid} is not in this repository)\n".encode()
        if leaf.mode == LINK:
            return Entry("link", 0o777, view.blobs.put(data), len(data))
        return Entry("file", 0o755 if leaf.mode & 0o100 else 0o644, view.blobs.put(data), len(data))

    outside = "../" * repository.prefix.count("/")
    try:
        parent = next((it for it in commit.parents[:1] if objects.has(it)), None)
        changed = objects.differences(objects.tree_of(parent), objects.tree_of(commit.oid))
        return [
            Change(repository.path_of(name) or outside + name, entry(old), entry(new))
            for name, (old, new) in changed.items()
        ]
    except BadData as error:
        message = f"the commit {commit.oid[:10]} cannot be read: {error}"
        raise Failed("git_failed", message, "reject the plan's git data, or have it made again.") from None
