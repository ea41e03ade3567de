"""Keep an index's cached file data true of the files that git will find.

A file has one inode and ctime in this sandbox, another in the next, and a third once it is applied. Most of
git then compares content. `merge --abort`, `reset --keep` and `apply --index` fail instead.
"""

import hashlib
import os
import re
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from agentguard.core.files import Change, View, Workspace
from agentguard.core.git.formats import index, lfs
from agentguard.core.git.formats.index import BadData, Item
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.layout import Place, place, role_of
from agentguard.core.git.objects import LINK
from agentguard.core.git.repository import Repository, by_repository, read_index
from agentguard.core.git.setup.attributes import Conversions
from agentguard.core.policy.programs import installed
from agentguard.core.policy.script import Pipeline, Redirect, Script, Stage

_TRUSTING = re.compile(r"\b(?:reset|apply|abort|skip|read-tree|checkout-index|diff-files|diff-index)\b")
_REFRESH = ("git", "-c", "core.hooksPath=/dev/null", "update-index", "-q", "--unmerged", "--refresh")
_SILENT = (Redirect(1, "write", os.devnull), Redirect(2, "write", os.devnull))
_LARGEST_READ = 64 << 20
_MOST_READ = 512 << 20  # for an index; git's next refresh sees to the rest


def refreshing(script: Script, view: View, *, may_do_anything: bool = False) -> Script:
    """For a sandbox: git first refreshes its index there, if the script may be about to trust it."""
    if script.read_only or script.unsandboxed:
        return script
    if not (may_do_anything or (re.search(r"\bgit\b", script.text) and _TRUSTING.search(script.text))):
        return script
    program = installed("git", view.workspace.path)
    folders = {stage.cwd for stage in script.stages}
    folders.update(
        repository.tree for repository in _with_new_index(view, list(view.staged.values())) if repository.tree
    )
    first = [Pipeline((Stage(_REFRESH, program, cwd, redirects=_SILENT),)) for cwd in sorted(folders)]
    return replace(script, pipelines=(*first, *script.pipelines))


def refreshed_indexes(workspace: Workspace, applied: list[Change]) -> Iterator[tuple[str, bytes]]:
    """Each index that was applied, with the same meaning and the file data of the workspace."""
    view = View(workspace)
    paths = {change.path for change in applied}
    for repository in _with_new_index(view, applied):
        with suppress(BadData):
            old = read_index(view, repository)
            items = _refreshed(workspace, repository, old.items, paths)
            if items != old.items:
                yield f"{repository.folder}/index", index.serialise(old._replace(items=items))


def _with_new_index(view: View, changes: list[Change]) -> list[Repository]:
    paths = [change.path for change in changes if change.new and role_of(change) == "index"]
    places: list[Place] = list(filter(None, (place(path, False) for path in paths)))
    return [
        repository for repository in by_repository(view, places) if repository and repository.tree is not None
    ]


def _refreshed(workspace: Workspace, repository: Repository, old: list[Item], first: set[str]) -> list[Item]:
    conversions = Conversions(repository.top(workspace.path), os.path.join(workspace.path, repository.common))
    paths = [repository.path_of(os.fsdecode(item.path)) for item in old]
    # The index is now younger than git made it, so git would believe what it noted in its last second.
    now = time.time_ns()
    last_ns = max((ns for ns in map(index.mtime_ns, old) if ns <= now), default=0)
    items, room = [index.doubted(item, last_ns) for item in old], _MOST_READ
    for at in sorted(range(len(old)), key=lambda at: paths[at] not in first):
        item, path = items[at], paths[at]
        if path is None or item.stage or item.flags or ".." in path.split("/"):
            continue
        with suppress(OSError):
            # Before the content is read, so that a save in between leaves the entry out of date.
            found = os.lstat(os.path.join(workspace.path, path))
            cached = _cached(found, item.mode)
            if cached == item.stat or found.st_size > min(room, _LARGEST_READ):
                continue
            room -= found.st_size
            if _is_clean(workspace, path, found, item, repository.algorithm, conversions):
                items[at] = item._replace(stat=cached)
    return items


def _cached(found: os.stat_result, mode: int) -> bytes:
    times = (*divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9))
    fields = (*times, found.st_dev, found.st_ino, mode, found.st_uid, found.st_gid, found.st_size)
    return struct.pack(">10I", *(field & 0xFFFF_FFFF for field in fields))


def _is_clean(
    workspace: Workspace,
    path: str,
    found: os.stat_result,
    item: Item,
    algorithm: str,
    conversions: Conversions,
) -> bool:
    if item.mode == LINK:
        forms = [os.fsencode(workspace.readlink(path))]
    elif stat.S_ISREG(found.st_mode):
        with workspace.file(path) as file:
            data = file.read(found.st_size + 1)  # Python sets aside all that is asked for
        if object_id(algorithm, "blob", data) == item.oid.hex():
            return True
        forms = []
        # No filter can run here. Git recorded the size of the file that it converted, and these are the
        # two conversions that can be checked.
        if int.from_bytes(item.stat[-4:]) == len(data):
            name = os.fsdecode(item.path)
            if conversions.to_lf(name):
                forms.append(data.replace(b"\r\n", b"\n"))
            if conversions.to_pointer(name):
                forms.append(lfs.pointer(hashlib.sha256(data).hexdigest(), len(data)))
    else:
        return False
    return any(object_id(algorithm, "blob", form) == item.oid.hex() for form in forms)
