"""Keep the disguise out of a plan, and a withheld blob out of any path that is not hidden."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from agentguard.core.files import Change, Entry, Staged, View, is_dir, parent
from agentguard.core.git.index import BadData
from agentguard.core.git.layout import role
from agentguard.core.git.objects import Objects, file_leaf
from agentguard.core.git.packs import object_id
from agentguard.core.git.repository import Repository
from agentguard.core.git.secrets.credentials import record_restored
from agentguard.core.git.secrets.history import History
from agentguard.core.git.secrets.repack import STUB_BYTES, stub
from agentguard.core.git.secrets.survey import last_survey, survey_of

Effects = dict[str, Entry | None]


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
            content = record_restored(view.blobs.read(left.hash), view.read(path))
            found[path] = left._replace(hash=view.blobs.put(content), size=len(content))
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
    """The files that hold nothing but a stub, as after a switch across a change to a hidden file."""
    alike = {path: new for path, new in effects.items() if new and new.size in STUB_BYTES}
    withheld = (
        [oid for it in last_survey(view.workspace).histories(view) for oid in it.withheld] if alike else []
    )
    hashes = {hashlib.sha256(stub(oid)).hexdigest() for oid in withheld}
    return [path for path, new in alike.items() if new.hash in hashes]


def histories_of(view: View, repository: Repository) -> list[History]:
    histories = survey_of(view.workspace).histories(view)
    return [history for history in histories if history.repository.common == repository.common]


class Naming:
    """What a command's commits and index may name, in one repository."""

    def __init__(self, before: View, after: View, repository: Repository) -> None:
        self._after, self._repository = after, repository
        self._histories = histories_of(before, repository)
        withheld = (oid for history in self._histories for oid in history.withheld)
        self._stubs = {object_id(repository.algorithm, "blob", stub(oid)) for oid in withheld}

    def check(self, holder: str, name: str, oid: str) -> None:
        if oid in self._stubs:
            raise BadData(f"the {holder} would give {name} a stub, in place of content that the policy hides")
        holders = [it for it in self._histories if oid in it.withheld or oid in it.absent]
        path = self._repository.path_of(name)
        # What is hidden or lies outside has checks of its own.
        if not holders or path is None or self._after.workspace.is_hidden(path):
            return
        saved = file_leaf(self._after, path, self._repository.algorithm)
        if saved is None or saved.oid != oid:
            raise BadData(f"the {holder} would give {name} content from git's history that the policy hides")
        for history in holders:
            history.note_known([oid])
