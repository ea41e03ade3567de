"""Which of the workspace's files have changed since a run started, without those that git ignores.

A run notes only a time and the names that there were. Every write gives a file a later ctime, which no
program can set back, so any process can find out afterwards, and no command waits for it.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from agentguard.core import git
from agentguard.core.files import IgnoreFile, View, ignore_files, ignored_names, join, parent, rules_in
from agentguard.core.files.credentials import SETTLED_NS
from agentguard.core.files.hidden_index import Listed, listed_in
from agentguard.errors import GuardError


class _Folder(NamedTuple):
    inode: int
    newest: int  # ctime, of itself and its files
    files: dict[str, int]  # with ctimes
    subfolders: set[str]  # those that count
    rules: list[IgnoreFile]


class Survey:
    """The workspace of `view` as it is now. Each folder is read once, however many runs are asked about."""

    def __init__(self, view: View) -> None:
        self._view, self._workspace, self._disk = view, view.workspace, View(view.workspace)
        self._ignored: set[str] = set()  # the folders that count only for what git tracks in them
        self._folder, self._listing = cache(self._read), cache(self._load)

    def changed_since(self, ctime_ns: int, listing: str) -> list[str]:
        """Added, edited and removed. `listing` is the hash of the names at that time."""
        return sorted(
            path for path in self._touched(ctime_ns, self._listing(listing)) if not self._is_base(path)
        )

    def _load(self, listing: str) -> dict[str, Listed]:
        with suppress(GuardError):
            return listed_in(self._workspace.blobs.read(listing))
        return {}  # in doubt, every file is new

    def _touched(self, ctime_ns: int, listing: dict[str, Listed]) -> Iterator[str]:
        pending = [""]
        while pending:
            folder = pending.pop()
            now, then = self._folder(folder), listing.get(folder, Listed(0, ""))
            subfolders, is_same = (
                now.subfolders,
                now.inode == then.inode,
            )  # a moved folder's files keep their ctimes
            if not is_same or now.newest >= ctime_ns:
                names = set(filter(None, then.names.split("/")))
                folders = {name for name in names if join(folder, name) in listing}
                kept = {
                    name for name in names - folders if is_same and now.files.get(name, ctime_ns) < ctime_ns
                }
                touched = ((names - folders) | now.files.keys()) - kept
                yield from (join(folder, name) for name in self._counting(folder, now.rules, touched, ""))
                subfolders = subfolders | self._counting(folder, now.rules, folders - subfolders, "/")
            pending += (join(folder, name) for name in subfolders)

    def _read(self, folder: str) -> _Folder:
        """One that is gone, or closed to us, is empty."""
        inode, newest, files, subfolders = 0, 0, dict[str, int](), set[str]()
        with suppress(OSError):
            fd = self._workspace.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                own = os.fstat(fd)
                inode, newest = own.st_ino, _ctime(own)
                for name in os.listdir(fd):
                    with suppress(FileNotFoundError):
                        status = os.lstat(name, dir_fd=fd)
                        if stat.S_ISDIR(status.st_mode):
                            subfolders.add(name)
                        else:
                            files[name] = _ctime(status)
            finally:
                os.close(fd)
        rules = self._folder(parent(folder)).rules if folder else []
        if not folder or ".gitignore" in files or ".git" in files or ".git" in subfolders:
            rules = ignore_files(self._disk, folder, rules)
        subfolders = self._counting(folder, rules, subfolders, "/")
        return _Folder(inode, max([newest, *files.values()]), files, subfolders, rules)

    def _counting(self, folder: str, rules: list[IgnoreFile], names: set[str], suffix: str) -> set[str]:
        """Of files; with a slash for `suffix`, of folders. No command sees a hidden one."""
        prefix, are_folders = join(folder, ""), bool(suffix)
        spelt = {name + suffix for name in names - {".git"}}
        ignored = (
            spelt if folder in self._ignored else ignored_names(self._users_rules + rules, prefix, spelt)
        )
        if are_folders:
            self._ignored.update(prefix + name[:-1] for name in ignored)
        ignored = {
            name for name in ignored if not git.tracks(self._disk, prefix + name.rstrip("/"), are_folders)
        }
        shown = (name.rstrip("/") for name in spelt - ignored)
        return {name for name in shown if not self._is_hidden(prefix + name, are_folders)}

    def _is_hidden(self, path: str, is_folder: bool) -> bool:
        # The listing does not say whether a hidden name was a folder's.
        return self._workspace.is_hidden(path, True) or (not is_folder and self._workspace.is_hidden(path))

    @cached_property
    def _users_rules(self) -> list[IgnoreFile]:
        root = self._workspace.path
        path = git.pattern_files(git.settings_for(root), root).get("ignore")
        with suppress(OSError), open(path or os.devnull, "rb") as file:
            return rules_in(file, "")
        return []

    def _is_base(self, path: str) -> bool:
        """Whether it still holds what the plan's change was made against. Of no other is the past known."""
        change = self._view.change(path)
        with suppress(OSError):
            return change is not None and not change.stale and self._workspace.entry(path) == change.old
        return False


def _ctime(status: os.stat_result) -> int:
    """The latest that it can stand for: some file systems keep only seconds, or every other one."""
    return status.st_ctime_ns if status.st_ctime_ns % 10**9 else status.st_ctime_ns + SETTLED_NS
