"""What commands get of the folders in `paths.readable`, and what is said where that is less than all."""

import os
from contextlib import suppress

from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Workspace, parents
from agentguard.sandbox.hostenv.provisions import Provisions


def granting(workspace: Workspace, provisions: Provisions) -> Provisions:
    """The same, with the readable folders, and with what is hidden in them among the secrets."""
    folders, secret = workspace.readable(), git.revealing_stores(workspace)
    if not (folders or secret):
        return provisions
    own = [root.path for root in workspace.roots]  # the plan's view goes in their place
    watched: list[str] = []
    for folder in folders:
        hidden = sorted(folder.hidden().union(git.revealing(folder)))
        # A link shows nothing but its target, which is judged by its own name.
        secret += [path for path in map(folder.name, hidden) if path not in own and not os.path.islink(path)]
        watched += map(folder.name, sorted({""}.union(*map(parents, hidden))))
    grants = provisions.grants
    grants = grants._replace(
        read=sorted({*grants.read, *(folder.path for folder in folders)}),
        links=grants.links | workspace.survey().links,
        secret=sorted({*grants.secret, *secret}),
    )
    return provisions._replace(grants=grants, stamp=[*provisions.stamp, *map(_stamp, watched)])


def _stamp(folder: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(folder)
        return status.st_ino, status.st_ctime_ns
    return None


def link_beside(workspace: Workspace, mirror: str) -> None:
    """So that `../lib` leads from a mirror where it leads from the workspace. A link grants nothing."""
    above = os.path.dirname(workspace.path)
    folders = [] if workspace.enclosing_git else workspace.readable()  # git would take a link for a file
    paths = [*(folder.path for folder in folders), *(workspace.survey().links if folders else ())]
    names = {os.path.relpath(path, above).partition("/")[0] for path in paths}
    for folder in folders:
        if is_within(above, folder.path):
            inner = above[len(folder.path) + 1 :]
            names.update(folder.without_hidden(inner, folder.names(inner)))
    for name in names - {".", ".."}:
        with suppress(FileExistsError):
            os.symlink(os.path.join(above, name), os.path.join(os.path.dirname(mirror), name))


def shortfalls(workspace: Workspace, backend: str) -> list[str]:
    """Each way in which a command on this backend had less of them than the policy names."""
    said, folders = workspace.unusable(), workspace.readable()
    if not folders or backend in ("namespaces", "none"):
        return said
    if backend != "landlock":
        return [
            *said,
            f"on the {backend} backend only the file tools can read the folders in paths.readable.",
        ]
    above = os.path.dirname(workspace.path)
    for folder in folders:
        if folder.hidden():
            said.append(
                f"landlock keeps commands from listing a folder of {folder.path} that has something hidden"
                " beneath it. They can open its files by name, and list_files and search_files work."
            )
        if workspace.enclosing_git or not is_within(folder.path, above):
            said.append(f"under landlock a command runs in a copy, so give {folder.path} by that full path.")
    return said
