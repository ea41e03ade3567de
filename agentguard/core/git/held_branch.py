"""Keep the branch that is checked out where it is, for as long as a run lasts.

An overlay shows the person's next commit, but a run may have its own, older index by then. Its commit would
follow theirs, and take back what they changed. From the earlier tip, it is replayed as any other.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from agentguard.core.files import Change, Entry, Staged, View, parents
from agentguard.core.git.formats import reftable
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place, place, stands_for
from agentguard.core.git.reach import checkouts_of
from agentguard.core.git.repository import Refs, Repository, by_repository, content, plan_path, text_in


def with_branches_held(view: View) -> View:
    """In each repository that a run can work in."""
    workspace = view.workspace
    folders = filter(None, (plan_path(workspace, checkout.folder) for checkout in checkouts_of(workspace)))
    held: dict[str, Change] = {}
    for repository in filter(None, by_repository(view, [Place(it, "HEAD", "ref") for it in folders])):
        with suppress(BadData):  # git will say so
            for path, data in list(_files(view, repository)):
                missing = takewhile(lambda folder: view.stat(folder) is None, parents(path))
                held |= {folder: Change(folder, None, Entry("dir", 0o755)) for folder in missing}
                held[path] = Change(path, None, Entry("file", 0o644, view.blobs.put(data), len(data)))
    held = {path: change for path, change in held.items() if path not in view.staged}
    if not held:
        return view
    revision = f"{view.staged.revision}+{[(path, change.new) for path, change in sorted(held.items())]}"
    return View(workspace, Staged(view.staged | held, revision, view.staged.stand_ins))


def tables_beside(view: View, paths: Iterable[str]) -> list[str]:
    """The reftables of each stack that one of these belongs to. Git removes them as it merges them."""
    places = filter(None, (place(path, False) for path in paths))
    found = []
    for folder in {it.folder for it in places if it.name.startswith("reftable/")}:
        with suppress(BadData):
            names = reftable.names_in(text_in(view, f"{folder}/{reftable.LIST}"))
            found += [f"{folder}/reftable/{name}" for name in names]
    return found


def _files(view: View, repository: Repository) -> Iterator[tuple[str, bytes]]:
    """Those that say which branch it is, and where."""
    if repository.has_tables:
        for folder in {repository.common, repository.folder}:
            listing = text_in(view, f"{folder}/{reftable.LIST}")
            yield f"{folder}/{reftable.LIST}", os.fsencode(listing)
            for path in (f"{folder}/reftable/{name}" for name in reftable.names_in(listing)):
                if (table := content(view, path)) is None:
                    raise BadData("git has just merged the tables")
                yield path, table
        return
    refs = Refs(view, repository)
    name = stands_for(refs.value("HEAD")) or "HEAD"
    if name != "HEAD":
        yield f"{repository.folder}/HEAD", os.fsencode(f"ref: {name}\n")
    if commit := refs.resolve("HEAD"):
        yield f"{refs.home(name)}/{name}", f"{commit}\n".encode()
