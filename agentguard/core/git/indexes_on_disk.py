"""What the person's own indexes hold: the plan has no say in which of their files are hidden.

Every call asks, and parsing a large index would double a cold start. So its bytes are searched first.
"""

import glob
import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from weakref import ref

from agentguard.core.files import View, Workspace
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.disk import Checkout, checkouts, common_folder, index_file
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.objects import Objects
from agentguard.core.git.repository import Repository, algorithm_of, plan_path
from agentguard.core.git.tracking import listing_on_disk
from agentguard.errors import GuardError

_VERSION_4 = b"DIRC\0\0\0\4"  # which spells no path in full


class IndexesOnDisk:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = ref(workspace)  # which holds this, and closes itself once nothing holds it

    def stamp(self, folder: str) -> object:
        nearest = next(checkouts(folder), None)
        return nearest and _stamp(nearest)

    def has(self, path: str, content: bytes) -> bool:
        nearest = next(checkouts(os.path.dirname(path)), None)
        if nearest is None:
            return False
        index, algorithm = _read(nearest, _stamp(nearest))
        as_pointer = lfs.pointer(hashlib.sha256(content).hexdigest(), len(content))
        forms = (content, content.replace(b"\r\n", b"\n"), as_pointer)
        return any(bytes.fromhex(object_id(algorithm, "blob", form)) in index for form in forms)

    def version_of(self, path: str) -> bytes | None:
        workspace, nearest = self._workspace(), next(checkouts(os.path.dirname(path)), None)
        if not (workspace and nearest):
            return None
        name, (index, algorithm) = nearest.name_of(path), _read(nearest, _stamp(nearest))
        may_list = index.startswith(_VERSION_4) or os.fsencode(name) + b"\0" in index
        listing = listing_on_disk(nearest) if may_list else None
        if not (listing and (found := listing.at(name))):
            return None
        with suppress(BadData, OSError, GuardError):
            if common := plan_path(workspace, common_folder(nearest.folder)):
                objects = Objects(View(workspace), Repository(common, common, None, algorithm))
                return objects.data(listing.index.items[found[0]].oid.hex(), "blob")
        return None


def _stamp(checkout: Checkout) -> tuple[int, ...]:
    with suppress(OSError):
        status = os.stat(f"{checkout.folder}/index")
        return status.st_ino, status.st_size, status.st_ctime_ns
    return ()


@lru_cache(maxsize=4)
def _read(checkout: Checkout, stamp: tuple[int, ...]) -> tuple[bytes, str]:
    """The index and its hash algorithm. `stamp` only keys the cache."""
    # A split index keeps most of its entries in a shared one.
    files = ["index", *glob.glob("sharedindex.*", root_dir=checkout.folder)]
    parts = (index_file(checkout.folder, name) for name in files)
    return b"".join(parts), algorithm_of(checkout.folder)
