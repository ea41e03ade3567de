"""Find the git folders that a plan can reach, and notice when what was read of them has changed."""

import os
import time
from contextlib import suppress

from agentguard.core.files import Type, View, Workspace, join
from agentguard.core.files.credentials import SETTLED_NS
from agentguard.core.git.layout import place
from agentguard.core.git.tracking import tracks


class Watch:
    """The folders that one answer was worked out from."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._moment = workspace.drift.look(None).moment
        self._folders: set[str] = set()
        self._sees_all = True

    def is_quiet(self) -> bool:
        look = self.workspace.drift.look(self._moment)
        if not self._sees_all or look.changed is None or not look.changed.isdisjoint(self._folders):
            return False
        self._moment = look.moment
        return True

    def add(self, folder: str | None) -> None:
        """Before it is read, and after its parent. None is for one that no plan reaches, and no watch."""
        if folder is None:
            self._sees_all = False
        elif folder not in self._folders:
            self._folders.add(folder)
            outside = self.workspace.git_root
            self.workspace.drift.watch(folder, is_top=outside is not None and folder == outside.path)

    def names(self, folder: str) -> dict[str, Type]:
        self.add(folder)
        with suppress(OSError):
            return self.workspace.names(folder)
        return {}

    def files_under(self, folder: str) -> list[str]:
        files: list[str] = []
        waiting = [folder]
        while waiting:
            folder = waiting.pop()
            for name, kind in self.names(folder).items():
                (waiting if kind == "dir" else files).append(join(folder, name))
        return files

    def folders_under(self, top: str) -> list[str]:
        """Itself too."""
        folders = [top]
        for folder in folders:  # it grows
            folders += sorted(
                join(folder, name) for name, kind in self.names(folder).items() if kind == "dir"
            )
        return folders


def stamp(absolute: str) -> str:
    """Differs once the file does, or the folder's names do."""
    with suppress(OSError):
        status, now = os.lstat(absolute), time.time_ns()
        is_settled = now - status.st_ctime_ns > SETTLED_NS
        return f"{status.st_ino}:{status.st_ctime_ns}" if is_settled else f"unsettled at {now}"
    return "missing"


def git_folders(watch: Watch) -> list[str]:
    """Those of repositories, submodules and linked worktrees, in the workspace and in its outside one."""
    workspace = watch.workspace
    found = [folder for folder in sorted(workspace.git_folders()) if not _is_fixture(workspace, folder)]
    waiting = [workspace.git_root.path] if workspace.git_root else []
    while waiting:
        folder = waiting.pop()
        names = watch.names(folder)
        folders = {name for name, kind in names.items() if kind == "dir"}
        if "HEAD" in names:
            found.append(folder)
            folders &= {"modules", "worktrees"}
        waiting += [join(folder, name) for name in sorted(folders)]
    return found


def _is_fixture(workspace: Workspace, folder: str) -> bool:
    """A repository that another one tracks is a part of the project, like any other files."""
    return place(folder, True) is None and tracks(View(workspace), join(folder, "HEAD"), False)
