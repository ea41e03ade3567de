"""Keep the disguise out of a plan, and a withheld blob out of any path that is not hidden.

A switch across a change to a hidden file writes a stub there, which git takes for an edit until the command
ends. So a second switch needs a call of its own. No commit can take a stub, and the index takes withheld
content only under a name that stays hidden. That also refuses a switch to an old commit whose `test.pem` held
another key, and a merge or revert that needs that version.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse

from agentguard.base.storage import is_within
from agentguard.core.files import Change, Entry, Staged, View, is_dir, parent
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import role
from agentguard.core.git.objects import Objects, file_leaf
from agentguard.core.git.repository import Repository
from agentguard.core.git.secrets.credentials import record_restored, table_restored
from agentguard.core.git.secrets.disguise import disguise
from agentguard.core.git.secrets.history import History
from agentguard.core.git.secrets.names import Names
from agentguard.core.git.secrets.repack import stubbed_in
from agentguard.core.git.secrets.scan import named_by
from agentguard.core.git.secrets.survey import last_survey, survey_of

Effects = dict[str, Entry | None]

_LARGEST_SEARCHED = 16 << 20


def undisguised(view: View, effects: Mapping[str, Entry | None]) -> Effects:
    """A command's effects, as if it had worked on the real files. Changed settings are left as they are."""
    found = dict(effects)
    if not any(role(path, False) for path in effects):
        return found
    survey = survey_of(view.workspace)
    for path, given in survey.rewritten(view).items():
        left = effects.get(path)
        if left is None or left.type != "file":
            continue
        if left.hash == hashlib.sha256(given).hexdigest():
            del found[path]
        elif survey.kind_of(path) == "record":
            found[path] = _holding(view, left, record_restored(view.blobs.read(left.hash), view.read(path)))
    tables = [path for path in survey.rewritten(view) if survey.kind_of(path) == "table"]
    for path, left in found.items() if tables else ():
        if left and left.type == "file" and survey.kind_of(path) == "table":
            real = (view.read(table) for table in tables if parent(table) == parent(path))
            found[path] = _holding(view, left, table_restored(view.blobs.read(left.hash), real))
    for history in survey.histories(view):
        files, written = history.verdict.files, list(_written_anew(view, history, effects))
        # Git touches a pack that holds what it was about to write, and writes again what it finds missing.
        for path in [path for path in files if path in effects and role(path, False) == "object"]:
            del found[path]
        if written:
            history.note_known(written)
    # Putting the disguise on a running client can leave such a folder, once the person's `git gc` removes it.
    filled = {parent(path) for path, new in found.items() if new}
    stores = {history.on_disk.own_store for history in survey.histories(view)}
    return {
        path: new
        for path, new in found.items()
        if not is_dir(new) or path in filled or parent(path) not in stores
    }


def _holding(view: View, entry: Entry, content: bytes) -> Entry:
    return entry._replace(hash=view.blobs.put(content), size=len(content))


def _written_anew(view: View, history: History, effects: Mapping[str, Entry | None]) -> Iterator[str]:
    """The absent blobs that the command's own objects hold."""
    if not history.absent:
        return
    paths = [
        path for path, new in effects.items() if new and path.startswith(f"{history.on_disk.own_store}/")
    ]
    changes = {path: Change(path, None, effects[path]) for path in paths}
    objects = Objects(View(view.workspace, Staged(changes)), history.repository)
    for path in (path for path in paths if role(path, False) == "object"):
        with suppress(BadData):
            if ids := history.absent.intersection(objects.ids_in(path)):
                objects.verify([path])
                yield from ids


def stubs_among(view: View, effects: Mapping[str, Entry | None]) -> list[str]:
    """The files that hold a stub, as after a switch across a change to a hidden file."""
    files = {
        path: new
        for path, new in effects.items()
        if new and new.type == "file" and new.size <= _LARGEST_SEARCHED and not role(path, False)
    }
    histories = last_survey(view.workspace).histories(view) if files else []
    if not any(history.withheld for history in histories):
        return []
    return [path for path, new in files.items() if _holds_a_stub(histories, view.blobs.read(new.hash))]


def _holds_a_stub(histories: list[History], content: bytes) -> bool:
    ids = stubbed_in(content)
    return any(ids & history.withheld for history in histories)


def histories_of(view: View, repository: Repository) -> list[History]:
    histories = survey_of(view.workspace).histories(view)
    return [history for history in histories if history.repository.common == repository.common]


class Naming:
    """What a command's objects, refs and index may name, in one repository. Each check raises `BadData`."""

    def __init__(self, before: View, after: View, repository: Repository) -> None:
        self._before, self._after, self._repository = before, after, repository
        self._histories = histories_of(before, repository)
        self._names = Names(before.workspace, repository)
        self._old, self._new = Objects(before, repository), Objects(after, repository)

    def check(self, holder: str, name: str, oid: str) -> None:
        """Of one file in a commit or the index."""
        path = self._repository.path_of(name)
        # What stays hidden or lies outside has checks of its own.
        if path is None or (
            self._after.workspace.is_hidden(path) and self._names.is_hidden_if_tracked(os.fsencode(name))
        ):
            return
        if os.path.basename(path) == "HEAD" and self._is_disguised(parent(path)):
            raise BadData(f"the {holder} would track {parent(path)}, a repository that holds a secret")
        holders = [it for it in self._histories if oid in it.withheld or oid in it.absent]
        if not holders:
            return
        saved = file_leaf(self._after, path, self._repository.algorithm)
        if saved is None or saved.oid != oid:
            remedy = f"If that is no secret, an operator can add !{path} to `hidden` under [paths]"
            raise BadData(
                f"the {holder} would give {name} content from git's history that the policy hides. {remedy}"
            )
        for history in holders:
            history.note_known([oid])

    def _is_disguised(self, folder: str) -> bool:
        """It would be so no longer, since a repository that another one tracks counts as a fixture."""
        return folder in survey_of(self._before.workspace).folders and any(
            is_within(change.path, folder) for change in disguise(self._before)
        )

    def check_objects(self, paths: list[str]) -> None:
        """Of these new files of the store, whatever leads to them."""
        if not any(history.withheld or history.absent for history in self._histories):
            return
        for oid in filterfalse(self._old.has, (oid for path in paths for oid in self._new.ids_in(path))):
            kind, data = self._new.read(oid)
            if kind == "blob" and _holds_a_stub(self._histories, data):
                raise BadData("git would store a stub, in place of content that the policy hides")
            for named in named_by(kind, data, len(oid) // 2):
                self.check_target(named.hex())

    def check_target(self, oid: str) -> None:
        """A blob is absent only for as long as nothing names it."""
        if any(oid in history.absent for history in self._histories):
            raise BadData(f"git would name {oid}, which could be content that the policy hides")

    def check_dropped(self, stashes: Iterable[str]) -> None:
        """Git wrote a stub for a hidden file in one, so the stash may have the only copy."""
        withheld = {oid for history in self._histories for oid in history.withheld}
        for stash in filter(self._old.has, sorted(stashes)) if withheld else ():
            parents = self._old.commit(stash).parents
            base = next(iter(parents), None)
            for part in (stash, *parents[1:]):
                changed = self._old.differences(self._old.tree_of(base), self._old.tree_of(part))
                for name, (_, leaf) in changed.items():
                    if leaf and leaf.oid in withheld:
                        raise BadData(
                            f"the stash holds {name}, which is hidden, so only the person can drop it"
                        )
