"""What the person's own indexes hold: the plan has no say in which of their files are hidden."""

import hashlib
import os
from contextlib import suppress
from weakref import WeakKeyDictionary, ref

from agentguard.core.files import View, Workspace
from agentguard.core.git import lfs
from agentguard.core.git.disk import checkouts, common_folder
from agentguard.core.git.index import BadData
from agentguard.core.git.objects import Objects
from agentguard.core.git.packs import object_id
from agentguard.core.git.repository import Repository, plan_path
from agentguard.core.git.tracking import Listing, listing_on_disk
from agentguard.errors import GuardError

_ids: WeakKeyDictionary[Listing, frozenset[bytes]] = WeakKeyDictionary()


class Tracking:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = ref(workspace)  # which holds this, and closes itself once nothing holds it

    def stamp(self, folder: str) -> object:
        nearest = next(checkouts(folder), None)
        with suppress(OSError):
            if nearest:
                status = os.stat(f"{nearest.folder}/index")
                return status.st_ino, status.st_size, status.st_ctime_ns
        return None

    def has(self, path: str, content: bytes) -> bool:
        nearest = next(checkouts(os.path.dirname(path)), None)
        listing = nearest and listing_on_disk(nearest)
        if not listing:
            return False
        if listing not in _ids:
            _ids[listing] = frozenset(item.oid for item in listing.index.items)
        as_pointer = lfs.pointer(hashlib.sha256(content).hexdigest(), len(content))
        forms = {content, content.replace(b"\r\n", b"\n"), as_pointer}
        ids = {bytes.fromhex(object_id(listing.index.algorithm, "blob", form)) for form in forms}
        return not ids.isdisjoint(_ids[listing])

    def version_of(self, path: str) -> bytes | None:
        workspace, nearest = self._workspace(), next(checkouts(os.path.dirname(path)), None)
        listing = nearest and listing_on_disk(nearest)
        if not (workspace and nearest and listing and (found := listing.at(nearest.name_of(path)))):
            return None
        common = plan_path(workspace, common_folder(nearest.folder))
        with suppress(BadData, OSError, GuardError):
            if common:
                objects = Objects(View(workspace), Repository(common, common, None, listing.index.algorithm))
                return objects.data(listing.index.items[found[0]].oid.hex(), "blob")
        return None
