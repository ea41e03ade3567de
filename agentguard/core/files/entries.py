"""What a path holds, and a change from one holding to another."""

from enum import StrEnum
from typing import Literal, NamedTuple

from agentguard.results import Kind

Type = Literal["file", "dir", "link", "other"]
# Whether a file is a build's product: a build tool wrote it; or another command did, and git ignores it.
Built = Literal["surely", "maybe", ""]
FOLDER_BITS = 0o3777  # of a mode, that a command can give a folder: all but setuid


class Area(StrEnum):
    """The folder that a plan's path lies in. Only `of` knows how a path spells that."""

    WORK = "work"  # the workspace
    GIT = "git"  # its git folder, when that is outside: of a linked worktree, a submodule or a monorepo

    @staticmethod
    def of(path: str) -> "Area":
        """Paths in the workspace are relative to it, and those in its outside git folder are absolute."""
        return Area.GIT if path[:1] == "/" else Area.WORK


class Node(NamedTuple):
    """What `lstat` tells."""

    type: Type
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int = 0
    links: int = 1
    inode: int = 0


class Entry(NamedTuple):
    """`hash` is the SHA-256 of a file's bytes or of a link's target. A link's mode is always 0o777."""

    type: Type
    mode: int
    hash: str = ""
    size: int = 0


class Change(NamedTuple):
    """`old` is what the workspace held when the path was first staged."""

    path: str
    old: Entry | None
    new: Entry | None
    mtime_ns: int = 0
    stale: bool = False  # a person changed the file while the command that wrote it ran
    old_ctime_ns: int = 0  # lets a quick look for conflicts skip hashing; apply never relies on it
    installed: bool = False  # the call that last wrote it was a command with the network
    stopped: bool = False  # that call was a command that did not run to its end
    built: Built = ""
    old_mtime_ns: int = 0  # of a product that an apply has replaced
    typed: bool = False  # a file tool or the person gave it this content, so no review folds it

    @property
    def kind(self) -> Kind:
        if self.old is None:
            return "add"
        if self.new is None:
            return "delete"
        return "mode" if self.old._replace(mode=self.new.mode) == self.new else "modify"

    @property
    def is_folder(self) -> bool:
        """Of what it leaves, or else of what it removes."""
        return is_dir(self.new or self.old)

    @property
    def relinks(self) -> bool:
        return any(entry and entry.type == "link" for entry in (self.old, self.new))

    def reversed(self) -> "Change":
        return Change(
            self.path,
            old=self.new,
            new=self.old,
            mtime_ns=self.old_mtime_ns,
            built=self.built,
            old_mtime_ns=self.mtime_ns,
        )

    def for_log(self) -> dict[str, str | None]:
        before = self.old and (self.old.hash or self.old.type)
        after = self.new and (self.new.hash or self.new.type)
        return {"path": self.path, "kind": self.kind, "before": before, "after": after}


def is_dir(entry: Entry | Node | None) -> bool:
    return entry is not None and entry.type == "dir"


def join(folder: str, name: str) -> str:
    """Paths are relative to the workspace, which itself is the empty string."""
    return f"{folder}/{name}" if folder else name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def parents(path: str) -> list[str]:
    """Nearest first, without the workspace itself."""
    found = []
    while path := parent(path):
        found.append(path)
    return found
